//! The native half of weftline's Python package. It uses only weftline's public API.
//!
//! Three rules keep it from deadlocking on the interpreter's lock (the GIL):
//! - whatever may block in weftline runs inside [`call::call`], with the GIL released;
//! - a lock of ours is either taken with the GIL released, or held only while no Python code can run;
//! - weftline's device threads never take the GIL. Only host tasks and the notifier thread do.
//!
//! Python code is called through [`callback`], so that Python's exit cannot abort the process.

mod algorithms;
mod argument;
mod array;
mod borrow;
mod buffer;
mod call;
mod callback;
mod device;
mod dlpack;
mod element;
mod event;
mod graph;
mod grid;
mod host_task;
mod imports;
mod kernel;
mod loan;
mod log;
mod process;
mod queue;
mod runtime;
mod shape;
mod storage;
mod value;
mod wait;

use pyo3::prelude::*;

#[pymodule]
mod _weftline {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        algorithms::{
            compact, exclusive_scan, histogram, inclusive_scan, maximum, maximum_with_position, minimum,
            minimum_with_position, sort, sort_by_key, sum,
        },
        argument::{Access, Local, discard_write, read, read_write},
        buffer::Buffer,
        device::Device,
        event::{Event, PendingRead},
        graph::Graph,
        grid::Grid,
        kernel::Kernel,
        loan::Loan,
        queue::Queue,
        runtime::Runtime,
        value::{Param, Value},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // The `numpy` crate would panic at its first use if this failed.
        module.py().import("numpy")?;
        // What this looks up is looked up once, under a lock. If a worker did that during a `fork`, the child would
        // wait for the lock for ever.
        super::array::zeros(&numpy::dtype::<u8>(module.py()), &[0])?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        super::log::install();
        super::process::install(module)
    }
}
