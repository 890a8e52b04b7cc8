//! The edges and copies that must exist, and those that must not.

mod growth;
mod memory;
mod order;
mod rig;
mod tiles;
mod transfers;
