//! What the layer must remember about the application's objects, because no query reveals it.

pub mod event;
pub mod kernel;
pub mod memory;
pub mod program;
pub mod setters;
mod shortcuts;
mod table;

pub use table::{Released, Table};
