//! The C runtime that the Shine compiler's OpenCL programs call. Its interface is the headers in `runtime/`, and
//! `docs/shine.md` is its manual. It has no Rust interface, and is empty on any system but Linux.
#![cfg(target_os = "linux")]

// Calls go down this list, never up.
mod entry;

mod exit;

mod kernel;

mod buffer;

mod context;

mod profile;

mod fault;
mod handles;
mod settings;
mod status;
