//! Work-groups: the examples' kernels, each kind of phase, and faults and limits.

mod examples;
mod faults;
mod phases;

use weftline::prelude::*;

fn start() -> (Runtime, Queue) {
    let runtime = Runtime::builder().zero_copy(false).build().unwrap();
    let queue = runtime.default_device().new_queue();
    (runtime, queue)
}

/// Values of both signs whose sums depend on the order of the additions.
fn rough(len: usize) -> Vec<f32> {
    (0..len).map(|i| ((i * 7919 + len) % 2003) as f32 / 7.0 - 140.0).collect()
}

fn matrix(runtime: &Runtime, [rows, columns]: [usize; 2]) -> Result<(Vec<f32>, Array<f32, 2>)> {
    let values = rough(rows * columns);
    runtime.buffer_from(&values)?.shaped([rows, columns]).map(|array| (values, array))
}
