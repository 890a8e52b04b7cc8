//! The kernel language, on the device that `WEFTLINE_DEVICE` names. Expected values come from plain Rust.

mod atomics;
mod constructs;
mod faults;
mod forged;
mod items;
mod limits;
mod methods;
mod printing;
mod sources;
mod support;
