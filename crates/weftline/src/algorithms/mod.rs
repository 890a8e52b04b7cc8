//! Scans, sorts, reductions, histograms, compaction and random numbers, for every number type on every device.
//!
//! Each algorithm takes a queue and then data, as a kernel does. It waits for nothing, finds its own scratch memory, can
//! be recorded, and gives the same bits on every device.
//!
//! ```
//! use weftline::{Runtime, algorithms};
//!
//! let runtime = Runtime::new()?;
//! let queue = runtime.default_device().new_queue();
//! let (x, sums) = (runtime.buffer_from(&[3, 1, 2])?, runtime.zeros(3)?);
//! algorithms::sort(&queue, &x)?;
//! algorithms::inclusive_scan(&queue, &x, &sums)?;
//! assert_eq!(sums.to_vec()?, [1, 3, 6]);
//! # Ok::<(), weftline::Error>(())
//! ```

// A file named for an algorithm checks a call and submits its steps. Those run the C in `device/`, which CUDA and OpenCL
// share, or else the Rust in `host/`.
mod binning;
mod compact;
mod format;
mod histogram;
mod host;
mod philox;
mod reduce;
mod scan;
mod sort;
mod sources;
mod tree;

pub use self::compact::compact;
pub use self::format::Count;
pub use self::histogram::histogram;
pub use self::philox::{Philox, philox4x32, philox4x64};
pub use self::reduce::{maximum, maximum_with_position, minimum, minimum_with_position, sum};
pub use self::scan::{exclusive_scan, inclusive_scan};
pub use self::sort::{sort, sort_by_key};
