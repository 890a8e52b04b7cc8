//! Data of two and three dimensions, and stencils over it.
//!
//! ```
//! use weftline::prelude::*;
//!
//! #[kernel]
//! fn blur(from: Near<f32, 2>, to: &mut f32) {
//!     *to = 0.25 * (from[[-1, 0]] + from[[1, 0]] + from[[0, -1]] + from[[0, 1]]);
//! }
//!
//! let runtime = Runtime::new()?;
//! let from = runtime.buffer_from(&[4.0, 0.0, 0.0, 0.0])?.shaped([2, 2])?;
//! let to = runtime.zeros(4)?.shaped([2, 2])?;
//! runtime.default_device().new_queue().run(blur(from.padded(0.0), &to))?;
//! assert_eq!(to.to_vec()?, [0.0, 1.0, 1.0, 0.0]);
//! # Ok::<(), Error>(())
//! ```

pub use crate::api::arrays::{Array, Bounded, Region, RegionMut, RegionReads, RegionRef, RegionWrites};
pub use crate::api::run::NearArg;
pub use crate::language::{Near, Table};
