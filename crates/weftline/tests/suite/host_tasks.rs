//! Host tasks that have names, run once or work on a snapshot, and the errors that they return.

use std::error::Error as _;
use std::sync::mpsc;

use weftline::ErrorKind::*;
use weftline::sim::Model;
use weftline::*;

use crate::support::*;

#[test]
fn later_writers_do_not_wait_for_a_snapshot_task_and_do_not_change_what_it_sees() -> Result<()> {
    // Below and above the size up to which a snapshot gets bytes of its own, whole and in part.
    for (len, range) in [(8, 0..8), (MIB / 4, 0..MIB / 4), (MIB / 4, 5..9)] {
        both_ways(|rt, q| {
            let (mut x, add, (saved, seen)) = (rt.buffer_from(&vec![0; len])?, add(), mpsc::channel());
            let mut gates = Vec::new();
            for _ in 0..3 {
                let (saved, (gate, held)) = (saved.clone(), mpsc::channel::<()>());
                apply(q, &add, &x, 0..len, 1)?;
                q.snapshot_task("save", x.read(range.clone()), move |x| {
                    assert_eq!(held.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
                    saved.send(x.to_vec())
                })?;
                gates.push(gate);
            }
            apply(q, &add, &x, 0..len, 1)?.wait()?;
            x.host_read_write(..)?[0] += 1;
            assert_eq!(x.host_read(..2)?[..], [5, 4]);
            for (step, gate) in (1..).zip(gates) {
                drop(gate);
                assert!(seen.recv_timeout(PATIENCE).unwrap() == vec![step; range.len()]);
            }
            q.wait()
        })?;
    }
    Ok(())
}

#[test]
fn snapshots_that_tasks_keep_count_towards_back_pressure() -> Result<()> {
    let rt = Simulated::with(0, [Model::default()], |builder| builder.max_superseded_bytes(MIB as u64));
    let (q, x, unfinished) = (rt.queue(0), rt.zeros::<i32>(MIB / 4)?, std::sync::Arc::new(()));
    let held = hold(&q);
    let submit = |step| {
        let token = unfinished.clone();
        rt.queue(0).fill(x.discard_write(..), step)?;
        q.snapshot_task("save", x.read(..), move |_| drop(token))
    };
    // One snapshot is current and one is within the limit. The third can return only once a body has ended.
    (0..2).try_for_each(|step| submit(step).map(drop))?;
    std::thread::scope(|scope| {
        let third = scope.spawn(|| submit(2).map(|_| std::sync::Arc::strong_count(&unfinished) - 1));
        eventually(|| rt.stats().bytes_to_host == 3 * MIB as u64);
        drop(held);
        assert!(third.join().unwrap().unwrap() < 3);
    });
    q.wait()
}

#[test]
fn a_snapshot_task_only_reads_is_not_recorded_and_is_skipped_after_a_failure() -> Result<()> {
    let (rt, q) = setup();
    let (x, y) = (rt.buffer_from(&[1, 2])?.named("x"), rt.buffer_from(&[3])?);
    q.snapshot_task("both", (x.read(1..), y.read(..), x.read(..0)), |(x, y, none)| {
        assert_eq!([x, y, none].concat(), [2, 3])
    })?
    .wait()?;
    refused(q.snapshot_task("save", x.read_write(..), |_| ()), InvalidArgument, &["`save`", "buffer `x`"]);
    fails(q.group(|q| q.snapshot_task("save", x.read(..), |_| ()).map(drop)), Unsupported, &["`save`"]);
    q.named_host_task("load", x.discard_write(..), |_| Err("no file"))?;
    let skipped = q.snapshot_task("save", x.read(..), |_| -> () { panic!("it ran") })?;
    fails(skipped.wait(), TaskFailed, &["`load` failed: no file"]);
    Ok(())
}

#[test]
fn a_body_that_runs_once_may_consume_its_captures_and_may_be_grouped_but_not_recorded() -> Result<()> {
    let (rt, q) = setup();
    let (x, (sender, receiver)) = (rt.buffer_from(&[1, 2])?, mpsc::channel());
    let mut owned = vec![0];
    q.group(|q| {
        let body = move |x: &[i32]| {
            owned.extend(x);
            sender.send(owned)
        };
        q.host_task_once("hand over", x.read(..), body).map(drop)
    })?;
    assert_eq!(receiver.recv_timeout(PATIENCE), Ok(vec![0, 1, 2]));
    let once = |q: &Queue| q.host_task_once("once", (), |()| ()).map(drop);
    fails(q.record(once), Unsupported, &["`once`", "named_host_task"]);
    fails(q.record(|q| q.group(once).map(drop)), Unsupported, &["`once`"]);
    Ok(())
}

#[test]
fn a_tasks_own_error_is_the_source_of_its_failure_and_of_its_readers() -> Result<()> {
    fn is_unwind_safe(_: &(impl std::panic::UnwindSafe + std::panic::RefUnwindSafe)) {}
    let (rt, q) = setup();
    let (x, full) = (rt.zeros::<i32>(4)?, std::io::ErrorKind::StorageFull);
    let event = q.host_task(x.discard_write(..), move |_| Err(std::io::Error::from(full)))?;
    apply(&q, &add(), &x, 0..4, 1)?;
    for error in [event.wait().unwrap_err(), x.to_vec().unwrap_err(), q.wait().unwrap_err()] {
        is_unwind_safe(&error);
        assert_eq!(error.source().and_then(|source| source.downcast_ref()).map(std::io::Error::kind), Some(full));
    }
    assert!(q.host_task((), |()| -> () { panic!("no error") })?.wait().unwrap_err().source().is_none());
    Ok(())
}

#[test]
fn an_error_that_owns_a_buffer_is_dropped_without_deadlock() -> Result<()> {
    #[derive(Debug)]
    struct Owner(#[expect(dead_code)] (Buffer<i32>, mpsc::Sender<()>));
    impl std::fmt::Display for Owner {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("it owns a buffer")
        }
    }
    impl std::error::Error for Owner {}

    let ((rt, q), (sender, dropped)) = (setup(), mpsc::channel());
    let error = Owner((rt.buffer_from(&[1])?, sender));
    q.host_task_once("fail", (), |()| Err(error))?;
    assert!(q.wait().is_err());
    // The runtime forgets a failure in the course of later calls, under its locks.
    eventually(|| q.barrier(&[]).is_ok() && dropped.try_recv() == Err(mpsc::TryRecvError::Disconnected));
    Ok(())
}
