//! Turns the steps into tasks.

use weftline::{Backend, Buffer, NativeTask, Queue};

use crate::cuda::Handles;
use crate::matrix::Matrix;
use crate::steps::{Part, Step, steps};
use crate::{host, opencl};

/// Overwrites `matrix` with L, one task for each step. It does not wait, so it can be recorded;
/// [`Matrix::check_pivots`] tells how it went.
pub fn factor(queue: &Queue, matrix: &Matrix) -> weftline::Result<()> {
    steps(matrix).into_iter().try_for_each(|step| submit(queue, matrix, step))
}

fn submit(queue: &Queue, matrix: &Matrix, step: Step) -> weftline::Result<()> {
    let backend = queue.device().backend();
    match step {
        Step::Factor { panel, width } => {
            let args = (matrix.panels[panel].diagonal.read_write(..), matrix.info.discard_write(panel..=panel));
            match backend {
                // SAFETY: the handles are tied to the task's stream, and the call keeps to the tile and its `info`.
                Backend::Cuda => unsafe {
                    queue.native(args, move |task| {
                        let (tile, info) = (task.address(0)?, task.address(1)?);
                        Handles::of(task)?.potrf(width, tile, info)
                    })
                },
                // CLBlast has no `potrf`. The tile comes to the host and goes back by itself.
                _ => queue.host_task(args, move |(tile, info)| info[0] = host::potrf(width, tile)),
            }
        }
        Step::Update { call, source, target } => {
            let args = (buffer(matrix, source).read(..), buffer(matrix, target).read_write(..));
            match backend {
                // SAFETY: the handles are tied to the task's stream, and `call` has the sizes of these two ranges.
                Backend::Cuda => unsafe {
                    queue.native(args, move |task| {
                        let (source, target) = (task.address(0)?, task.address(1)?);
                        Handles::of(task)?.update(call, source, target)
                    })
                },
                // SAFETY: `call` has the sizes of these two ranges.
                Backend::OpenCl => unsafe { opencl::update(queue, call, args) },
                _ => queue.host_task(args, move |(source, target)| host::update(call, source, target)),
            }
        }
    }
    .map(drop)
}

fn buffer(matrix: &Matrix, part: Part) -> &Buffer<f64> {
    match part {
        Part::Diagonal(panel) => &matrix.panels[panel].diagonal,
        Part::Below(panel) => &matrix.panels[panel].below,
    }
}

/// What [`factor`] is measured against on CUDA: the same calls in the same order, made by hand on one stream. One task
/// lends the stream and the addresses. With a single tile this is one call of cuSOLVER's `potrf`.
pub fn factor_on_one_stream(queue: &Queue, matrix: &Matrix) -> weftline::Result<()> {
    let steps = steps(matrix);
    let parts =
        Vec::from_iter(matrix.panels.iter().map(|panel| (panel.diagonal.read_write(..), panel.below.read_write(..))));
    let address = |task: &NativeTask<'_>, part| match part {
        Part::Diagonal(panel) => task.address(1 + 2 * panel),
        Part::Below(panel) => task.address(2 + 2 * panel),
    };
    // SAFETY: as in `submit`, and the task declares every part.
    let submitted = unsafe {
        queue.native((matrix.info.discard_write(..), parts), move |task| {
            steps.iter().try_for_each(|step| match *step {
                Step::Factor { panel, width } => {
                    let tile = address(task, Part::Diagonal(panel))?;
                    let info = task.address(0)? + (panel * size_of::<i32>()) as u64;
                    Handles::of(task)?.potrf(width, tile, info)
                }
                Step::Update { call, source, target } => {
                    let (source, target) = (address(task, source)?, address(task, target)?);
                    Handles::of(task)?.update(call, source, target)
                }
            })
        })
    };
    submitted.map(drop)
}
