//! The functions that C calls. Each has the contract of the OpenCL function whose name it logs or whose slot it takes.

#![allow(clippy::too_many_arguments, reason = "the signatures are OpenCL's")]

mod advertise;
mod hooks;
mod lifecycle;
mod loader;
mod mutable;
mod pointers;
mod record;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::refusal::Result;
use crate::settings::log;
use crate::sys::{CL_OUT_OF_HOST_MEMORY, CL_SUCCESS};

/// Runs the body of a call, and turns a refusal or a panic into its code.
fn call(name: &str, body: impl FnOnce() -> Result) -> i32 {
    match contained(body) {
        Some(Ok(())) => CL_SUCCESS,
        Some(Err(refusal)) => {
            log(format_args!("{name} returns {} because {}", refusal.code, refusal.reason));
            refusal.code
        }
        None => CL_OUT_OF_HOST_MEMORY,
    }
}

/// Stops a panic before it reaches C. No lock here is poisoned by one, so later calls go on.
#[inline]
fn contained<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_code() {
        assert_eq!(super::call("clTest", || panic!("a fault in the layer")), -6);
    }
}
