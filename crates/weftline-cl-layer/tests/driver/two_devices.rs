//! The rules that take a context with two devices.

use crate::support::*;

#[test]
fn a_substitute_queue_needs_the_same_device() {
    let [first, second] = Rig::pair();
    assert_eq!(Buffer::of(&first, &[]).enqueue(&[second.queue], &[]), Err(CL_INVALID_DEVICE));
}

#[test]
fn the_program_must_be_built_for_the_queues_device() {
    let rigs = Rig::pair();
    for (built, other) in [(&rigs[0], &rigs[1]), (&rigs[1], &rigs[0])] {
        let kernel = make!(clCreateKernel(built.program("kernel void idle() {}", ""), c"idle".as_ptr()));
        assert_eq!(other.verdict(&launch(kernel, &[1], &[])), CL_INVALID_PROGRAM_EXECUTABLE);
        ok(built.recording(&launch(kernel, &[1], &[])));
    }
}
