//! The OpenCL back end, for versions 1.2 to 3.x.
//!
//! A device keeps its memory in one of two ways. With shared virtual memory (`svm`), an allocation is a pointer and a
//! range is any offset from it. Without (`buffers`), an allocation is a `cl_mem`, whose use the back end must order
//! itself. `WEFTLINE_OPENCL_SVM=0` chooses the second way everywhere.
//!
//! A file uses only its own group and those below it, and no files use each other in a circle.

// The back end as the runtime sees it.
mod discovery;
mod driver;

// Sending commands.
mod lane;
mod native;
mod queues;
mod rect;
mod transfer_kernels;
mod transfers;

// Building code.
mod build_options;
mod compiler;
mod parameters;
mod program;
mod spirv;
mod types;

// What a device's lanes and programs share.
mod device;

// Memory, and the context that owns it.
mod buffers;
mod context;
mod slabs;
mod svm;
mod views;

// Kernels and events.
mod downloads;
mod faults;
mod kernel;
mod markers;
mod widening;

// The driver's calls, and what is known of it.
mod api;
mod facts;

#[cfg(test)]
mod disguised_tests;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::Driver;

/// The devices of this machine, or a sentence that says why there are none.
pub(crate) fn discover() -> Result<Vec<Arc<dyn Driver>>, String> {
    let allow_svm = weftline_launch::switch::read("WEFTLINE_OPENCL_SVM").unwrap_or(true);
    discovery::devices(discovery::Choices { allow_svm, costs_like_a_gpu: false })
}
