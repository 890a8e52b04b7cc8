//! Fails each driver call of a program in turn. Any call may then fail, with that error; none may hang, leak, break a
//! driver's rules or give a wrong value.

use std::sync::atomic::{AtomicU64, Ordering};

use weftline::ErrorKind;
use weftline::sim::Call;

use crate::stage::Stage;
use crate::watch::Watch;
use crate::{for_each_stage, setting};

/// Tells whether the program came as far as the fault.
fn run_with_fault(watch: &Watch, seed: u64, call: Call, after: u64, kind: ErrorKind) -> bool {
    let stage = Stage::new(seed, true).unwrap();
    let simulator = stage.simulator.clone().unwrap();
    simulator.fail(call, after, kind);
    watch.check(&stage, seed, Some(kind), format!(" with {kind:?} after {after} calls of {call:?}"));
    let has_struck = simulator.cancel_failures() == 0;
    if kind != ErrorKind::DeviceLost && ![Call::WaitFor, Call::Flush].contains(&call) {
        watch.check(&stage, seed + 1, None, format!(" following {kind:?} after {after} calls of {call:?} in {seed}"));
    }
    stage.close();
    has_struck
}

fn sweep(programs: u64, calls: &[Call], kind: ErrorKind) {
    let struck = AtomicU64::new(0);
    for_each_stage(programs, 1, |watch, seeds| {
        for &call in calls {
            let count = (0..).take_while(|&after| run_with_fault(watch, seeds.start, call, after, kind)).count();
            struck.fetch_add(count as u64, Ordering::Relaxed);
        }
    });
    let struck = struck.into_inner();
    println!("{struck} faults of {calls:?}");
    assert!(struck > 0 || setting("WEFTLINE_TEST_PROGRAMS", programs) < programs, "no fault struck");
}

#[test]
fn each_allocation_may_be_refused() {
    sweep(24, &[Call::Allocate, Call::HostMemory], ErrorKind::OutOfMemory);
}

#[test]
fn each_build_may_fail() {
    sweep(16, &[Call::Build], ErrorKind::Build);
}

#[test]
fn each_call_may_fail() {
    let calls = [Call::Allocate, Call::HostMemory, Call::NewLane, Call::Enqueue, Call::WaitFor, Call::Flush];
    sweep(8, &calls, ErrorKind::Driver);
}

#[test]
fn the_device_may_be_lost_at_each_call() {
    let calls = [Call::Allocate, Call::HostMemory, Call::Build, Call::NewLane, Call::Enqueue, Call::WaitFor];
    sweep(8, &[&calls[..], &[Call::Flush, Call::Run]].concat(), ErrorKind::DeviceLost);
}
