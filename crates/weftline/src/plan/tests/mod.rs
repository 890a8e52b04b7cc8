//! The edges and copies that must exist, and those that must not.

mod memory;
mod order;
mod rig;
mod transfers;
