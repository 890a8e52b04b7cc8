//! The routines on OpenCL: CLBlast, loaded at run time, and one kernel.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::{Library, Symbol};
use weftline::{Event, Grid, Kernel, NativeTask, Queue, Reads, Writes};

use crate::Result;
use crate::steps::{Call, Routine};

/// A `cl_mem`, a `cl_command_queue` or a `cl_event`.
pub type Object = *mut c_void;

// From clblast_c.h. A matrix is a buffer, an offset and a pitch, both in elements.
const COLUMN_MAJOR: i32 = 102;
const PLAIN: i32 = 111;
const TRANSPOSED: i32 = 112;
const LOWER: i32 = 122;

#[rustfmt::skip]
type Syrk = unsafe extern "C" fn(
    i32, i32, i32, usize, usize, f64, Object, usize, usize, f64, Object, usize, usize, *mut Object, *mut Object,
) -> i32;
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    i32, i32, i32, usize, usize, usize, f64, Object, usize, usize, Object, usize, usize, f64, Object, usize, usize,
    *mut Object, *mut Object,
) -> i32;

/// Finds a function of CLBlast.
///
/// # Safety
/// `F` is its type.
pub unsafe fn function<F>(name: &str) -> Result<Symbol<'static, F>> {
    const FILE: &str = "libclblast.so.1";
    // SAFETY: loading it runs only its own initialisers.
    static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(FILE) }.ok());
    let library = LIBRARY.as_ref().ok_or_else(|| format!("cannot load {FILE}; install CLBlast"))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { library.get(name) }?)
}

/// Submits `call`.
///
/// # Safety
/// The ranges have the sizes that `call` gives.
pub(crate) unsafe fn update(queue: &Queue, call: Call, ranges: (Reads<f64>, Writes<f64>)) -> weftline::Result<Event> {
    // SAFETY: the caller's promise. Each item of the kernel keeps to its own row, and CLBlast gets the task's queue.
    unsafe {
        match call.routine {
            Routine::Trsm => {
                let grid = Grid::new([call.rows]).group([64]).round_up();
                queue.launch(&SOLVE, grid, (ranges, call.rows as u32, call.columns as u32))
            }
            Routine::Syrk | Routine::Gemm => queue.native(ranges, move |task| multiply(task, call)),
        }
    }
}

/// # Safety
/// The task's ranges are the source and the target of `call`.
#[rustfmt::skip]
unsafe fn multiply(task: &mut NativeTask<'_>, call: Call) -> Result<()> {
    let Call { routine, rows, columns, pitch, depth, top } = call;
    let mut matrix = |range| task.opencl_buffer(range).map(|(buffer, bytes)| (buffer, bytes / size_of::<f64>()));
    let ((source, start), (target, at)) = (matrix(0)?, matrix(1)?);
    let (s, t, queue) = (start + top, start + top + columns, &mut task.opencl_queue()?);
    // SAFETY: the caller's promise, and these are the types in the header.
    let status = unsafe {
        if routine == Routine::Syrk {
            function::<Syrk>("CLBlastDsyrk")?(
                COLUMN_MAJOR, LOWER, PLAIN, columns, depth,
                -1.0, source, s, pitch, 1.0, target, at, rows, queue, null_mut(),
            )
        } else {
            function::<Gemm>("CLBlastDgemm")?(
                COLUMN_MAJOR, PLAIN, TRANSPOSED, rows, columns, depth,
                -1.0, source, t, pitch, source, s, pitch, 1.0, target, at, rows, queue, null_mut(),
            )
        }
    };
    if status == 0 { Ok(()) } else { Err(format!("CLBlast's {routine:?} failed with status {status}").into()) }
}

type Solve = ((Reads<f64>, Writes<f64>), u32, u32);

/// CLBlast's `trsm` cannot be a native task: it saves and writes back its `cl_mem` from byte 0, where other buffers may
/// lie, and it waits for the device.
static SOLVE: LazyLock<Kernel<Solve>> = LazyLock::new(|| {
    Kernel::new("solve").opencl(
        "kernel void solve(global const double* triangle, global double* x, unsigned rows, unsigned columns) {
            size_t i = get_global_id(0);
            if (i >= rows) return;
            for (size_t j = 0; j < columns; j++) {
                double rest = x[j * rows + i];
                for (size_t k = 0; k < j; k++) rest -= x[k * rows + i] * triangle[k * columns + j];
                x[j * rows + i] = rest / triangle[j * columns + j];
            }
        }",
    )
});
