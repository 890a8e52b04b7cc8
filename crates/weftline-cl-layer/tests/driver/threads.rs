//! Calls from several threads at once.

use std::thread;

use crate::support::*;

const THREADS: u32 = 4;

fn on_each_thread(work: impl Fn(u32) + Sync) {
    let start = std::sync::Barrier::new(THREADS as usize);
    thread::scope(|scope| {
        for index in 0..THREADS {
            let (work, start) = (&work, &start);
            scope.spawn(move || {
                start.wait();
                work(index)
            });
        }
    });
}

#[test]
fn one_kernel_is_recorded_into_one_buffer() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let (kernel, buffer) = (rig.kernel_on(c"count", total) as usize, Buffer::new(&rig));
    on_each_thread(|_| {
        let command = launch(kernel as Handle, &[1], &[]);
        (0..200).fold(vec![], |previous, _| vec![buffer.record_after(&command, &previous)]);
    });
    buffer.finalize();
    ok(buffer.replay());
    assert_eq!(rig.read(total), [200 * THREADS]);
}

#[test]
fn buffers_come_and_go() {
    let rig = Rig::new();
    on_each_thread(|_| {
        let total = rig.zeros(1);
        for _ in 0..100 {
            let kernel = rig.kernel_on(c"count", total);
            let event = Buffer::of(&rig, &[launch(kernel, &[2], &[])]).enqueue(&[], &[]).unwrap();
            ok(cl!(clReleaseKernel(kernel)));
            ok(cl!(clReleaseEvent(event)));
        }
        assert_eq!(rig.read(total), [200]);
    });
}

/// Each replay clears a cell, writes two equal digits and counts any other result. That comes about if two replays
/// mingle, or if one sees half of an update.
#[test]
fn replays_do_not_mingle_and_see_whole_updates() {
    let rig = Rig::new();
    let source = "kernel void tally(global uint *cell, global uint *bad) { *bad += *cell != 11 && *cell != 22; }";
    let tally = make!(clCreateKernel(rig.program(source, ""), c"tally".as_ptr()));
    let (cell, bad, buffer) = (rig.zeros(1), rig.zeros(1), Buffer::mutable(&rig));
    set(tally, 0, cell);
    set(tally, 1, bad);
    ok(buffer.record(&fill(cell, &[0], 1, 0, 4)));
    let digits = [(); 2].map(|()| buffer.record_with(&launch(rig.fold(cell, 1), &[1], &[]), &[]).unwrap() as usize);
    ok(buffer.record(&launch(tally, &[1], &[])));
    buffer.finalize();
    on_each_thread(|index| {
        for round in 0..500u32 {
            let digit = 1 + round % 2;
            let changed = [value(1, &digit)];
            ok(if index == 0 {
                buffer.update(&digits.map(|c| arguments(c as Handle, &changed)))
            } else {
                buffer.replay()
            });
        }
    });
    ok(buffer.replay());
    assert_eq!((rig.read(bad), rig.read(cell)), (vec![0], vec![22]));
}

/// Only one thread changes the size, so it must always read back what it last set.
#[test]
fn updates_of_one_command_do_not_undo_each_other() {
    let rig = Rig::new();
    let buffer = Buffer::mutable(&rig);
    let command = buffer.record_with(&launch(rig.fold(rig.zeros(1), 1), &[1], &[]), &[]).unwrap() as usize;
    buffer.finalize();
    on_each_thread(|index| {
        let command = command as Handle;
        for round in 1..=2000usize {
            if index == 0 {
                ok(buffer.update(&[resize(command, &[round], &[])]));
                thread::yield_now();
                let size =
                    query!(khr, clGetMutableCommandInfoKHR(command, CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR) as usize);
                assert_eq!(size, Ok(vec![round]));
            } else {
                ok(buffer.update(&[arguments(command, &[value(1, &index)])]));
            }
        }
    });
}
