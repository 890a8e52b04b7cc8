//! The compiler behind weftline's Rust kernels. It is pure: it knows no driver, thread or file. It has no stable API.
//!
//! 1. The `#[kernel]` macro writes a function's [`syntax`] as static data, and rustc infers its types.
//! 2. [`lower`] checks that syntax, inlines every call and adds every check that can fault, which gives a [`Kernel`].
//! 3. The runtime arranges one or more calls of kernels as a [`pass::Pass`]: what one launch does.
//! 4. [`print()`] writes a pass in CUDA or OpenCL C.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the runtime uses this crate")]

mod cost;
mod discard;
mod ir;
mod lower;
pub mod pass;
mod print;
pub mod syntax;
mod types;

pub use ir::{Check, Kernel, Kind, Parameter, Reduction, Site};
pub use lower::{LOWERING_STACK, Rejection, lower};
pub use print::{Dialect, Printed, Target, print};
pub use types::{Field, Scalar, Struct, Type};
