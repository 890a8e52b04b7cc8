//! The library as its users see it. One program, because linking is the slow part.
//!
//! Most tests run on the device that `WEFTLINE_DEVICE` names; `sim` there means a simulated one. Tests of scheduling
//! make their own simulator.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each is a launch of a kernel here, within its ranges")]

mod arguments;
mod bad_input;
mod batching;
mod cancelling;
mod compilers;
mod conveniences;
mod cuda_only;
mod exits;
mod failures;
mod futures;
mod graphs;
mod growth;
mod guards;
mod host_runs;
mod host_tasks;
mod interop;
mod kernels;
mod lifetimes;
mod long_runs;
mod memory;
mod modules;
mod native;
mod ordering;
mod piles;
mod process;
mod rodinia;
mod scenarios;
mod stalls;
mod support;
mod threads;
mod transfers;

#[path = "."]
mod separate_memory {
    const ZERO_COPY: bool = false;
    mod contract;
}

#[path = "."]
#[allow(clippy::duplicate_mod, reason = "the contract holds under both settings")]
mod zero_copy {
    const ZERO_COPY: bool = true;
    mod contract;
}
