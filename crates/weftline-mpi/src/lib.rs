//! MPI messages and collectives as [weftline] tasks. They declare their ranges like any other task, so they overlap with
//! kernels, data reaches and leaves devices by itself, and nobody writes a wait.
//!
//! ```no_run
//! use weftline::Runtime;
//! use weftline_mpi::{Communicator, mpi};
//!
//! let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
//! let runtime = Runtime::new()?;
//! let queue = runtime.default_device().new_queue();
//! let mut world = Communicator::new(&universe.world())?;
//! let (rank, size) = (world.rank(), world.size());
//!
//! let x = runtime.buffer_from(&[rank as f32; 8])?;
//! world.send(&queue, x.read(..4), (rank + 1) % size, 0)?;
//! world.receive(&queue, x.discard_write(4..), (rank + size - 1) % size, 0)?;
//! println!("{:?}", x.to_vec()?);
//! # Ok::<(), weftline::Error>(())
//! ```

// Calls go down this list, never up.
mod communicator;
mod finalize;
mod progress;

mod collectives;
mod messages;

mod cause;
mod inbox;
mod reduction;
mod stream;
mod wire;

pub use communicator::Communicator;
/// The version of the `mpi` crate that this one takes communicators from.
pub use mpi;
pub use reduction::{Reducible, Reduction};

// The manual's page is this crate's README. Cargo moves it when it packages the crate, and says where it is.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
