//! The OpenCL back end, for versions 1.2 to 3.x.
//!
//! A device keeps its memory in one of two ways. With shared virtual memory (`svm`), an allocation is a pointer and a
//! range is any offset from it. Without (`buffers`), an allocation is a `cl_mem`, whose use the back end must order
//! itself. `WEFTLINE_OPENCL_SVM=0` chooses the second way everywhere.

mod api;
mod buffers;
mod context;
mod device;
mod discovery;
mod downloads;
mod faults;
mod kernel;
mod lane;
mod markers;
mod parameters;
mod pitched;
mod program;
mod queues;
mod slabs;
mod svm;
mod views;
mod widening;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::Driver;

/// The devices of this machine, or a sentence that says why there are none.
pub(crate) fn discover() -> Result<Vec<Arc<dyn Driver>>, String> {
    let allow_svm = weftline_launch::switch::read("WEFTLINE_OPENCL_SVM").unwrap_or(true);
    discovery::devices(discovery::Choices { allow_svm, costs_like_a_gpu: false })
}
