//! Many threads on one runtime.

use std::fmt::Debug;
use std::sync::mpsc;

use weftline::sim::Model;
use weftline::*;

use crate::support::*;

const THREADS: usize = 16;

fn on_threads(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// Each thread counts in a range of its own and in one that all share, in every way there is to submit.
fn count_together(rt: &Runtime, queues: &[Queue]) -> Result<()> {
    const ROUNDS: i32 = 60;
    let (x, add) = (rt.zeros::<i32>(4 * THREADS + 8)?, add());
    let shared = 4 * THREADS..x.len();
    let graph = queues[0].record(|q| apply(q, &add, &x, shared.clone(), 1).map(drop))?;
    on_threads(|index| {
        let (own, mut last_seen) = (4 * index..4 * index + 4, 0);
        for round in 1..=ROUNDS {
            let q = &queues[(index + round as usize / 8) % queues.len()];
            apply(q, &add, &x, own.clone(), 1)?;
            match round % 4 {
                0 => graph.replay(),
                1 => q.group(|q| {
                    apply(q, &add, &x, shared.clone(), 1001).and(apply(q, &add, &x, shared.clone(), -1000)).map(drop)
                }),
                2 => q.host_task(x.read_write(shared.clone()), |x| x.iter_mut().for_each(|x| *x += 1)),
                _ => apply(q, &add, &x, shared.clone(), 1),
            }?;
            if round % 10 == 0 {
                let seen = x.host_read(..)?;
                assert_eq!(seen[own.clone()], [round; 4]);
                // No read comes between the two commands of a group.
                let total = seen[shared.start];
                assert!(seen[shared.clone()] == [total; 8] && (last_seen + 10..1000).contains(&total), "{total}");
                last_seen = total;
                q.wait()?;
            }
        }
        Ok(())
    })?;
    assert_eq!(*x.host_read(shared)?, [ROUNDS * THREADS as i32; 8]);
    rt.wait()
}

#[test]
fn sixteen_threads_submit_at_once() -> Result<()> {
    both_ways(|rt, q| count_together(rt, &[q.clone(), second_queue(rt), rt.default_device().new_queue()]))
}

#[test]
fn sixteen_threads_submit_under_pressure_on_sim() -> Result<()> {
    for seed in 0..6 {
        let models = vec![Model::default().lanes(2, 4).peer(seed % 2 == 0); 3];
        let rt = Simulated::with(seed, models, |builder| builder.device_memory_limit(128).max_unfinished_tasks(24));
        count_together(&rt, &[rt.queue(0), rt.queue(1), rt.queue(2)])?;
    }
    Ok(())
}

#[test]
fn a_kernel_is_built_once_however_many_threads_want_it() -> Result<()> {
    let rt = Simulated::new(0);
    let (x, add) = (rt.zeros::<i32>(4)?, add());
    on_threads(|_| apply(&rt.queue(0), &add.clone(), &x, 0..4, 1).map(drop))?;
    assert_eq!((x.to_vec()?[0], rt.sim.calls(sim::Call::Build)), (THREADS as i32, 1));
    Ok(())
}

#[test]
fn every_waiter_of_one_event_wakes() -> Result<()> {
    let (rt, q) = setup();
    let (x, (waiting, arrivals)) = (rt.zeros::<i32>(4)?, mpsc::channel());
    let gate = move |_: &mut [i32]| (0..THREADS).try_for_each(|_| arrivals.recv_timeout(PATIENCE));
    q.host_task(x.read_write(..), gate)?;
    let event = apply(&q, &add(), &x, 0..4, 1)?;
    on_threads(|index| {
        waiting.send(()).unwrap();
        match index % 4 {
            0 => event.wait(),
            1 => q.wait(),
            2 => rt.wait(),
            _ => x.to_vec().map(|x| assert_eq!(x, [1; 4])),
        }?;
        assert!(event.is_done());
        Ok(())
    })
}

#[test]
fn runtimes_may_come_and_go_side_by_side() -> Result<()> {
    let add = add();
    on_threads(|index| {
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(4)?;
        apply(&q, &add, &x, 0..4, index as i32)?;
        assert_eq!(x.to_vec()?, [index as i32; 4]);
        Ok(())
    })
}

const _: () = {
    const fn is_shareable<T: Send + Sync + Debug>() {}
    is_shareable::<(Runtime, RuntimeBuilder, Device, Queue, Graph, Event, EventFuture, Error, Stats, Grid)>();
    is_shareable::<(Buffer<u8>, Snapshot<u8>, PendingSnapshot<u8>, HostWrite<'static, u8>, Param<u8>, InPlace)>();
    is_shareable::<(Reads<u8>, Writes<u8>, Local<u8>, Value<u8>)>();
};
