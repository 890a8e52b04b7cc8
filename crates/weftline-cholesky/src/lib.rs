//! The `cholesky` example: A = L·Lᵀ in `f64`, as tasks that call cuBLAS and cuSOLVER on CUDA, CLBlast on OpenCL and
//! plain Rust on the host. No event or stream is named: the order follows from what each task reads and writes.

pub mod cuda;
mod factor;
mod host;
mod matrix;
pub mod opencl;
mod residual;
mod steps;

pub use factor::{factor, factor_on_one_stream};
pub use matrix::Matrix;
pub use residual::Probe;

/// An error of weftline, of a library or of the example.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// A result with any such error.
pub type Result<T> = std::result::Result<T, Error>;
