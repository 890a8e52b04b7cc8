//! Kernels that are written once, in safe Rust, and run on CUDA, OpenCL and the host.
//!
//! A kernel's body is what one *item* of a grid does, and its parameters' types say what an item touches.
//!
//! ```
//! use weftline::prelude::*;
//!
//! #[kernel]
//! fn axpy(a: f32, x: &f32, y: &mut f32) {
//!     *y += a * *x;
//! }
//!
//! let runtime = Runtime::new()?;
//! let (x, y) = (runtime.buffer_from(&[1.0, 2.0])?, runtime.buffer_from(&[10.0, 20.0])?);
//! runtime.default_device().new_queue().run(axpy(2.0, &x, &y))?;
//! assert_eq!(y.to_vec()?, [12.0, 24.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! No such kernel can race or touch memory outside its arguments, and an index out of bounds fails its task with the file
//! and the line. It gives the same bits on every device, but for `sin`, `exp` and their like, the order of atomics, and a
//! few corners of floating point. `docs/kernels.md` lists those, and is the language's reference.

/// Implements [`Data`](trait@Data) for a struct of such types, or for an enum whose variants have no fields.
pub use weftline_macros::Data;
/// Lets kernels call a function, or the methods of an `impl` block, also from other crates.
///
/// Rust can still call them. They then compute as a kernel does, so integers wrap, and a fault is a panic.
///
/// ```
/// # use weftline::prelude::*;
/// #[device]
/// fn square<T: Number>(value: T) -> T {
///     value * value
/// }
/// assert_eq!(square(3), 9);
/// ```
pub use weftline_macros::device;
/// Makes a function a kernel. It then takes the caller's side of each parameter, and returns a [`KernelCall`] for
/// [`Queue::run`](crate::Queue::run).
///
/// | Parameter | An item gets | The caller passes |
/// |---|---|---|
/// | `T` | the same value as every other | a `T`, a `&Param<T>`, or data of one element |
/// | `&T`, `&mut T` | its own element | data |
/// | `&[T]` | all of it, to read | contiguous data |
/// | [`Table<T, N>`](crate::arrays::Table) | the same, in `N` dimensions | data of `N` dimensions |
/// | [`Near<T, N, R>`](crate::arrays::Near) | its neighbours | data, perhaps `.wrapping()` or `.padded(value)` |
/// | [`At<N>`] | its position | nothing |
/// | `&mut` [`Sum<T>`], [`Min<T>`], [`Max<T>`] | a reduction to add to | data of one element |
/// | `&[`[`Atomic<T>`]`]` | all of it, to change | contiguous data |
///
/// *Data* is a [`DataArg`]. The grid has the shape that the `&T`, `&mut T` and `Near` arguments share. With a [`Group`]
/// parameter, the body is what a work-group does.
pub use weftline_macros::kernel;

pub use crate::api::run::{DataArg, ValueArg};
#[doc(hidden)]
pub use crate::language::support as __private;
pub use crate::language::{
    At, Atomic, AtomicNumber, Data, Float, Group, Integer, KernelCall, Max, Min, Number, Private, Row, Shared, Sum,
    Targets, Tile,
};
