//! The C runtime that the Shine compiler's OpenCL programs call. Its interface is the headers in `runtime/`, and
//! `docs/shine.md` is its manual. It has no Rust interface.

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
