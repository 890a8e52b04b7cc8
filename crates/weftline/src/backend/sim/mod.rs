//! Simulated devices: as unhelpful as a correct driver may be, and strict about what it is given.
//!
//! All devices of one simulator share a [`World`] under one lock. It has no thread. Commands run inside the calls made
//! to it, with the lock released, in an order drawn from the seed. Order is checked by what the caller *knows*: a
//! command counts as finished only once a marker at or behind it was reported as reached, so a missing wait is noted
//! even when the commands happened to run in the right order.

mod controls;
mod driver;
mod lane;
mod log;
mod memory;
mod model;
mod order;
mod world;

#[cfg(test)]
mod tests;

pub use controls::Call;
pub(crate) use controls::Hold;
pub(crate) use driver::SimDriver;
pub use log::{Operation, Sent};
pub use model::{HostAccess, Model};
pub(crate) use world::World;
