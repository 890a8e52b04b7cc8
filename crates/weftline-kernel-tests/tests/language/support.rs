//! What the tests share.

use weftline::prelude::*;

/// The device under test, with memory of its own.
pub fn start() -> (Runtime, Queue) {
    let runtime = Runtime::builder().zero_copy(false).build().unwrap();
    let queue = runtime.default_device().new_queue();
    (runtime, queue)
}

/// Runs a kernel that has one input and one output for each item.
pub fn map<A: Element, B: Element>(inputs: &[A], call: impl FnOnce(&Buffer<A>, &Buffer<B>) -> KernelCall) -> Vec<B> {
    let (runtime, queue) = start();
    let (from, to) = (runtime.buffer_from(inputs).unwrap(), runtime.zeros(inputs.len()).unwrap());
    queue.run(call(&from, &to)).unwrap();
    to.to_vec().unwrap()
}
