//! What the tests and the benchmark share. The program's root defines `CORE`, its table of core functions.

#![allow(dead_code, unused_imports, unused_macros, reason = "each program uses a part")]

mod api;
mod buffer;
mod command;
mod rig;

pub use std::ptr::{null, null_mut};

pub use api::*;
pub use buffer::*;
pub use command::*;
pub use opencl_sys::*;
pub use rig::*;

/// `opencl-sys` 0.6.5 has another value than the Khronos headers.
pub const CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR: u64 = 0x12B7;

pub type Handle = *mut std::ffi::c_void;

/// Null for an empty list.
pub fn list<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}

#[track_caller]
pub fn ok(status: i32) {
    assert_eq!(status, CL_SUCCESS);
}
