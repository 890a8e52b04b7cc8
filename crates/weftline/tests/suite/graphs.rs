//! Recordings and groups.

use std::sync::{Arc, mpsc};

use weftline::ErrorKind::*;
use weftline::sim::Operation;
use weftline::*;

use crate::support::*;

#[test]
fn every_command_records() -> Result<()> {
    both_ways(|rt, q| {
        let (x, y, mut data) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, [1, 2]);
        let mut calls = 0;
        let graph = q.record(|q| {
            q.allocate(&y, ..)?;
            q.upload(&data, x.discard_write(..2))?;
            let filled = q.fill(x.discard_write(2..), 7)?;
            q.barrier(&[&filled])?;
            q.host_task(x.read_write(..1), move |x| {
                calls += 100;
                x[0] += calls;
            })?;
            q.prefetch(&x, ..)?;
            q.group(|q| q.copy(x.read(..), y.discard_write(..)).map(drop))?;
            apply(q, &add(), &y, 1..4, 10).map(drop)
        })?;
        data.fill(0);
        rt.wait()?;
        assert_eq!((rt.stats(), y.to_vec()?), (Stats::default(), vec![0; 4]));
        for first in [101, 201, 301] {
            graph.replay()?;
            assert_eq!(y.to_vec()?, [first, 12, 17, 17]);
        }
        Ok(())
    })
}

#[test]
fn each_replay_takes_the_parameters_of_its_own_moment() -> Result<()> {
    both_ways(|rt, q| {
        let (x, by, add, multiply) = (rt.zeros::<i32>(4)?, Param::new(0), add(), multiply());
        let graph = q.record(|q| unsafe {
            q.launch(&multiply, 4, (x.read_write(..), 10))?;
            q.launch(&add, 4, (x.read_write(..), &by)).map(drop)
        })?;
        let release = hold(q);
        for digit in [1, 2, 2, 3, 1, 4] {
            by.set(digit);
            graph.replay()?;
        }
        by.set(9);
        drop((release, by));
        assert_eq!(x.to_vec()?, [122_314; 4]);
        rt.wait()
    })
}

#[test]
fn two_rebinds_swap_buffers_and_one_is_aliased() -> Result<()> {
    both_ways(|rt, q| {
        let (a, b) = (rt.zeros::<i32>(8)?.named("a"), rt.zeros::<i32>(8)?.named("b"));
        let mut graph =
            q.record(|q| unsafe { q.launch(&shift(), 8, (a.read(..), b.discard_write(..), 1)).map(drop) })?;
        for step in 0..9 {
            let (from, to) = if step % 2 == 0 { (&a, &b) } else { (&b, &a) };
            graph.rebind(&a, from)?;
            if step > 0 {
                refused(graph.replay(), Aliased, &[]);
            }
            graph.rebind(&b, to)?;
            graph.replay()?;
        }
        assert_eq!((a.to_vec()?, b.to_vec()?), (vec![8; 8], vec![9; 8]));
        Ok(())
    })
}

#[test]
fn a_bad_rebind_changes_nothing() -> Result<()> {
    let ((rt, q), (other, _)) = (setup(), setup());
    let (x, short) = (rt.zeros::<i32>(64)?.named("pixels"), rt.zeros::<i32>(48)?.named("weights"));
    let (unused, foreign) = (rt.zeros::<i32>(64)?.named("unused"), other.zeros::<i32>(64)?);
    let mut graph = q.record(|q| q.fill(x.discard_write(..8), 1).map(drop))?;
    refused(graph.rebind(&x, &short), LengthMismatch, &["pixels", "weights", "64", "48"]);
    refused(graph.rebind(&unused, &x), InvalidArgument, &["unused"]);
    refused(graph.rebind(&x, &foreign), InvalidArgument, &["runtime"]);
    graph.replay()?;
    assert_eq!(*x.host_read(7..9)?, [1, 0]);
    Ok(())
}

#[test]
fn a_body_may_only_use_its_own_queue() -> Result<()> {
    let (rt, outer) = setup();
    let (x, mut y) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?);
    let (earlier, graph) = (outer.fill(x.discard_write(..), 1)?, outer.record(|_| Ok(()))?);
    let mut escaped = Vec::new();
    let mut body = |q: &Queue| {
        let own = apply(q, &add(), &x, 0..4, 1)?;
        refused(outer.fill(x.discard_write(..), 9), InvalidArgument, &[]);
        refused(outer.group(|_| Ok(())), InvalidArgument, &[]);
        refused(q.record(|_| Ok(())), InvalidArgument, &[]);
        refused(graph.replay(), InvalidArgument, &[]);
        refused(q.wait(), InvalidArgument, &[]);
        refused(outer.wait(), InvalidArgument, &[]);
        refused(rt.wait(), InvalidArgument, &[]);
        refused(own.wait(), InvalidArgument, &[]);
        refused(earlier.wait(), InvalidArgument, &[]);
        refused(x.to_vec(), InvalidArgument, &[]);
        refused(y.host_read_write(..), InvalidArgument, &[]);
        refused(y.host_discard_write(..), InvalidArgument, &[]);
        escaped.push((q.clone(), own, x.host_read_async(..)));
        Ok(())
    };
    outer.group(&mut body)?;
    let recorded = outer.record(&mut body)?;
    for (q, event, read) in escaped {
        refused(q.fill(x.discard_write(..), 9), InvalidArgument, &[]);
        refused(outer.barrier(&[&event]), InvalidArgument, &[]);
        refused(event.wait(), InvalidArgument, &[]);
        fails(pollster::block_on(event.clone()), InvalidArgument, &[]);
        fails(outer.record(|q| q.barrier(&[&event]).map(drop)), InvalidArgument, &[]);
        fails(read.wait(), InvalidArgument, &[]);
    }
    recorded.replay()?;
    assert_eq!(x.to_vec()?, [3; 4]);
    Ok(())
}

#[test]
fn a_failed_inner_group_or_a_panic_leaves_nothing_behind() -> Result<()> {
    let (rt, q) = setup();
    let (x, add) = (rt.zeros::<i32>(4)?, add());
    q.group(|q| {
        apply(q, &add, &x, 0..4, 1)?;
        let inner = q.group(|q| apply(q, &add, &x, 0..4, 10).and(apply(q, &add, &x, 0..5, 10)).map(drop));
        assert_eq!(kind(inner), Some(OutOfBounds));
        apply(q, &add, &x, 0..4, 100).map(drop)
    })?;
    let panicking = || q.group(|q| apply(q, &add, &x, 0..4, 1000).map(|_| panic!("in the body")));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
    assert_eq!(x.to_vec()?, [101; 4]);
    Ok(())
}

#[test]
fn a_group_takes_its_place_when_its_body_returns() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.buffer_from(&[1])?;
    q.group(|inner| {
        apply(inner, &multiply(), &x, 0..1, 10)?;
        std::thread::scope(|scope| scope.spawn(|| apply(&q, &add(), &x, 0..1, 2)?.wait()).join().unwrap())
    })?;
    assert_eq!(x.to_vec()?, [30]);
    Ok(())
}

#[test]
fn replays_of_one_graph_run_in_order_even_with_no_data_between_them() -> Result<()> {
    let (rt, q) = setup();
    let (x, y) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?);
    let mut graph = q.record(|q| apply(q, &add(), &x, 0..4, 1).map(drop))?;
    let (_, release) = stall(&q, x.read_write(..));
    graph.replay()?;
    graph.rebind(&x, &y)?;
    let second = graph.replay()?;
    q.fill(rt.zeros::<i32>(4)?.discard_write(..), 1)?.wait()?;
    assert!(!second.is_done());
    drop(release);
    second.wait()
}

#[test]
fn a_replay_is_one_native_graph_and_moves_only_what_is_stale() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, mut x, y, by) = (rt.queue(0), rt.buffer_from(&[1; 64])?, rt.zeros::<i32>(64)?, Param::new(1));
    let graph = q.record(|q| unsafe {
        q.launch(&shift(), 64, (x.read(..), y.discard_write(..), &by))?;
        (0..4).try_for_each(|part| apply(q, &multiply(), &y, part * 16..part * 16 + 16, 2).map(drop))
    })?;
    for (round, stale_bytes) in [256, 0, 32, 0].into_iter().enumerate() {
        if round == 2 {
            x.host_discard_write(8..16)?.fill(5);
        }
        by.set(round as i32);
        graph.replay()?;
        let log = rt.sent();
        assert_eq!((bytes(&log, Operation::Upload), bytes(&log, Operation::Download)), (stale_bytes, 0));
        assert_eq!(log.iter().filter(|sent| sent.in_graph).count(), 5, "{log:?}");
    }
    assert_eq!((y.host_read(7..9)?.to_vec(), rt.stats().launches), (vec![8, 16], 20));
    Ok(())
}

#[test]
fn a_graph_lets_go_of_its_closures_when_dropped() -> Result<()> {
    let (rt, q) = setup();
    let witness = Arc::new(());
    let held = witness.clone();
    let graph = q.record(|q| q.host_task((), move |()| assert!(Arc::strong_count(&held) > 1)).map(drop))?;
    graph.replay()?;
    drop(graph);
    rt.wait()?;
    eventually(|| Arc::strong_count(&witness) == 1);
    Ok(())
}

/// An external task that has started and writes `x`.
pub fn started(q: &Queue, x: &Buffer<i32>) -> Result<(Event, ExternalTask<Writes<i32>>)> {
    let (sender, tasks) = mpsc::channel();
    let event = q.external_task("outside", x.read_write(..), move |task| _ = sender.send(task))?;
    Ok((event, tasks.recv_timeout(PATIENCE).unwrap()))
}

#[test]
fn a_task_that_runs_on_the_thread_of_a_body_is_not_inside_that_body() -> Result<()> {
    let rt = Simulated::with(0, [sim::Model::default().host_access(sim::HostAccess::Shared)], |builder| builder);
    let (q, x, (sender, results)) = (rt.queue(0), rt.buffer_from(&[0])?, mpsc::channel());
    let (_, first) = started(&q, &x)?;
    let inner = q.clone();
    let submit = move || _ = sender.send((std::thread::current().id(), kind(inner.barrier(&[]))));
    let native = submit.clone();
    unsafe { q.native(x.read(..), move |_| native())? };
    q.external_task("next", x.read(..), move |task| {
        submit();
        task.finish(Ok(()));
    })?;
    q.group(|_| {
        first.finish(Ok(()));
        refused(q.barrier(&[]), InvalidArgument, &["inside the body"]);
        Ok(())
    })?;
    rt.wait()?;
    let (threads, errors): (Vec<_>, Vec<_>) = results.try_iter().unzip();
    assert!(threads.contains(&std::thread::current().id()));
    assert_eq!(errors, [None; 2]);
    Ok(())
}

/// A rayon worker that waits inside one body starts another meanwhile. Here it is made to.
#[test]
fn a_job_that_rayon_runs_on_the_thread_of_a_body_is_not_inside_that_body() -> Result<()> {
    let (rt, q) = setup();
    let (x, pool) = (rt.zeros::<i32>(2)?, rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let (results, other_is_busy) = (std::sync::Mutex::new(Vec::new()), std::sync::Barrier::new(2));
    let fill = |q: &Queue, at: usize| q.fill(x.discard_write(at..=at), 7).map(drop);
    pool.scope(|scope| {
        scope.spawn(|_| (0..2).for_each(|_| _ = other_is_busy.wait()));
        other_is_busy.wait();
        scope.spawn(|_| results.lock().unwrap().push(kind(q.group(|q| fill(q, 0)))));
        let first = q.group(|q| {
            assert_eq!(rayon::yield_now(), Some(rayon::Yield::Executed));
            fill(q, 1)
        });
        results.lock().unwrap().push(kind(first));
        other_is_busy.wait();
    });
    assert_eq!((results.into_inner().unwrap(), x.to_vec()?), (vec![None; 2], vec![7; 2]));
    Ok(())
}
