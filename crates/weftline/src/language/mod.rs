//! The kernel language as Rust sees it: its types, what the macros' output calls, and the loops that run it on the host.
//!
//! Each operation here has a twin in `weftline-ir`, and the two must give the same bits. Where an operation can be
//! written in the language itself it is, in `library.rs`, and then has only one definition.

mod atomics;
mod call;
mod checks;
mod data;
mod groups;
mod host_loop;
mod library;
mod methods;
mod numbers;
mod parameters;
mod probes;
mod reductions;
mod views;

pub use self::atomics::{Atomic, AtomicNumber};
pub use self::call::{Argument, KernelCall};
pub use self::data::Data;
pub(crate) use self::data::packed;
pub use self::groups::{Group, Private, Row, Shared, Targets, Tile};
pub use self::numbers::{Float, Integer, Number};
pub use self::reductions::{Max, Min, Sum};
pub use self::views::{At, Near, Table};

/// What the macros' output uses. None of it is stable, and all of it is safe to misuse.
pub mod support {
    pub use weftline_ir::{Type, syntax};

    pub use super::call::Instances;
    pub use super::checks::*;
    pub use super::data::{Layout, Packer, Unpacker};
    pub use super::groups::{GroupOf, RowOf, TileOf};
    pub use super::host_loop::Parameters;
    pub use super::methods::NumberMethods;
    pub use super::parameters::*;
    pub use super::probes::*;
    pub use super::reductions::Reduced;

    /// The built-in methods, under the names by which kernels call them.
    pub mod methods {
        pub use super::super::library::{FloatLibrary as _, IntegerLibrary as _, NumberLibrary as _};
        pub use super::super::methods::{
            Conversions as _, FloatMethods as _, IntegerMethods as _, NumberMethods as _, SliceMethods as _,
        };
    }
}
