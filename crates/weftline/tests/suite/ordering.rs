//! Only true conflicts and barriers order tasks.

use std::sync::{Arc, Barrier, mpsc};

use weftline::sim::Model;
use weftline::*;

use crate::support::*;

#[test]
fn each_kind_of_conflict_waits_and_a_neighbour_does_not() -> Result<()> {
    both_ways(|rt, q| {
        let (add, shift) = (add(), shift());
        for (first_writes, second_writes) in [(true, true), (true, false), (false, true), (false, false)] {
            let (x, y) = (rt.buffer_from(&[1; 96])?, rt.zeros::<i32>(64)?);
            let (_, release) = if first_writes { stall(q, x.read_write(32..64)) } else { stall(q, x.read(32..64)) };
            let second = |start: usize, to: usize| match second_writes {
                true => apply(q, &add, &x, start..start + 8, 1),
                false => unsafe { q.launch(&shift, 8, (x.read(start..start + 8), y.discard_write(to..to + 8), 1)) },
            };
            second(24, 0)?.wait()?;
            second(64, 8)?.wait()?;
            let overlapping = second(63, 16)?;
            second(80, 24)?.wait()?;
            // A device with its own memory may write there while the host still reads the old values.
            if first_writes || second_writes && !has_own_memory(rt) {
                assert!(!overlapping.is_done());
                drop(release);
            }
            overlapping.wait()?;
        }
        rt.wait()
    })
}

#[test]
fn a_barrier_waits_for_its_queue_and_events_and_holds_clones_of_the_queue() -> Result<()> {
    both_ways(|rt, q| {
        let (other, host) = (rt.default_device().new_queue(), rt.device("host")?);
        let x = rt.zeros::<i32>(4)?;
        let (_, release_own) = stall(q, ());
        let (foreign, release_foreign) = stall(&other, ());
        let barrier = q.barrier(&[&foreign])?;
        let held = [q.clone().fill(x.discard_write(..1), 1)?, q.on(&host).fill(x.discard_write(1..2), 2)?];
        other.fill(x.discard_write(2..3), 3)?.wait()?;
        drop(release_foreign);
        foreign.wait()?;
        other.fill(x.discard_write(3..), 4)?.wait()?;
        assert!(!barrier.is_done() && !held.iter().any(Event::is_done));
        drop(release_own);
        assert_eq!(x.to_vec()?, [1, 2, 3, 4]);
        rt.wait()
    })
}

#[test]
fn data_that_a_held_task_will_need_is_not_held_with_it() -> Result<()> {
    both_ways(|rt, held| {
        let (free, shift) = (rt.default_device().new_queue(), shift());
        let (x, y, z) = (rt.buffer_from(&[1; 8])?, rt.zeros::<i32>(8)?, rt.zeros::<i32>(8)?);
        let (_, release) = stall(held, ());
        held.barrier(&[])?;
        held.prefetch(&x, ..)?;
        unsafe { held.launch(&shift, 8, (x.read(..), y.discard_write(..), 1))? };
        unsafe { free.launch(&shift, 8, (x.read(..), z.discard_write(..), 2))? };
        assert_eq!(z.to_vec()?, [3; 8]);
        drop(release);
        rt.wait()
    })
}

#[test]
fn waiting_for_a_queue_does_not_wait_for_another() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.zeros::<i32>(4)?;
    let (slow, release) = stall(&rt.default_device().new_queue(), x.read_write(..2));
    let own = q.fill(x.discard_write(2..), 1)?;
    q.wait()?;
    assert!(own.is_done() && !slow.is_done());
    drop(release);
    rt.wait()
}

#[test]
fn a_queue_does_not_wait_for_the_writers_of_other_ranges_when_host_blocks_are_gathered() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, x) = (rt.queue(0), rt.buffer_from(&[0; 16])?);
    let (stalled, release) = stall(&rt.queue(0), x.read_write(..1));
    // Each write goes round the last snapshot to a new block, in which one element stays current.
    let mut snapshots = Vec::new();
    for start in 1..16 {
        snapshots.push(x.host_read(start..)?);
        q.host_task(x.read_write(start..), |x| x.iter_mut().for_each(|x| *x += 1))?;
        q.host_task(x.read(start..), |_| ())?;
    }
    q.wait()?;
    assert!(!stalled.is_done());
    drop(release);
    assert_eq!(x.to_vec()?, Vec::from_iter(0..16));
    rt.wait()
}

#[test]
fn a_host_read_does_not_wait_for_later_or_unrelated_kernels() -> Result<()> {
    for seed in 0..20 {
        let rt = Simulated::new(seed);
        let (q, x, y) = (rt.queue(0), rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
        let gate = rt.sim.hold("long");
        apply(&q, &add(), &x, 0..64, 1)?;
        let long = add_named("long");
        let later = [apply(&q, &long, &x, 32..64, 1)?, apply(&q, &long, &y, 0..64, 1)?];
        let read = x.host_read_async(..32);
        eventually(|| read.is_done());
        assert_eq!(*read.wait()?, [1; 32]);
        assert!(!later.iter().any(Event::is_done));
        drop(gate);
    }
    Ok(())
}

#[test]
fn a_download_behind_a_held_kernel_does_not_hold_other_downloads() -> Result<()> {
    for seed in 0..20 {
        let rt = Simulated::new(seed);
        let (q, x, y) = (rt.queue(0), rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
        apply(&q, &add(), &y, 0..64, 2)?.wait()?;
        let gate = rt.sim.hold("long");
        apply(&q, &add_named("long"), &x, 0..64, 1)?;
        let (slow, fast) = (x.host_read_async(..), y.host_read_async(..));
        eventually(|| fast.is_done());
        assert!(!slow.is_done());
        drop(gate);
        assert_eq!((slow.wait()?[0], fast.wait()?[0]), (1, 2));
    }
    Ok(())
}

#[test]
fn long_independent_kernels_spread_over_lanes_and_a_chain_keeps_to_one() -> Result<()> {
    let rt = Simulated::with(0, [Model::default().lanes(4, 64)], |builder| builder);
    rt.sim.set_duration("add", std::time::Duration::from_millis(1));
    let (q, add) = (rt.queue(0), add());
    let buffers: Vec<_> = (0..4).map(|_| rt.zeros::<i32>(8)).collect::<Result<_>>()?;
    buffers.iter().try_for_each(|x| apply(&q, &add, x, 0..8, 1)?.wait())?;
    let lanes_used = |chains: &[Buffer<i32>]| {
        rt.sent();
        let gate = rt.sim.hold("add");
        chains.iter().cycle().take(16).for_each(|x| drop(apply(&q, &add, x, 0..8, 1).unwrap()));
        let mut log = Vec::new();
        eventually(|| {
            log.extend(rt.sim.take_log().into_iter().filter(|sent| sent.kernel.is_some()));
            log.len() == 16
        });
        drop(gate);
        log.iter().map(|sent| sent.lane).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!((lanes_used(&buffers), lanes_used(&buffers[..1])), (4, 1));
    Ok(())
}

#[test]
fn submitted_work_starts_with_no_further_call() -> Result<()> {
    both_ways(|rt, q| {
        let (x, add, (done, is_done)) = (rt.buffer_from(&[0; 8])?, add(), mpsc::channel());
        for _ in 0..300 {
            apply(q, &add, &x, 0..8, 1)?;
        }
        apply(&second_queue(rt), &add, &x, 0..8, 1)?;
        q.host_task(x.read(..), move |x| done.send(x[7]))?;
        assert_eq!(is_done.recv_timeout(PATIENCE), Ok(301));
        Ok(())
    })
}

#[test]
fn ready_host_work_gets_a_thread_however_many_are_blocked() -> Result<()> {
    const TASKS: usize = 100;
    let (rt, q) = setup();
    let (all_running, (done, is_done)) = (Arc::new(Barrier::new(TASKS)), mpsc::channel());
    for _ in 0..TASKS {
        let (all_running, done) = (all_running.clone(), done.clone());
        q.host_task((), move |()| done.send(all_running.wait().is_leader()))?;
    }
    assert_eq!((0..TASKS).filter(|_| is_done.recv_timeout(PATIENCE).unwrap()).count(), 1);
    rt.wait()
}

#[test]
fn submission_never_waits_for_the_device() -> Result<()> {
    let rt = Simulated::with(0, [Model::default().lanes(2, 4)], |builder| builder.device_memory_limit(4096));
    let (q, add) = (rt.queue(0), add());
    let gate = rt.sim.hold("add");
    let mut x = rt.buffer_from(&[1; 512])?;
    let first = apply(&q, &add, &x, 0..512, 1)?;
    // Far more than the lanes take, and than the budget holds.
    for _ in 0..200 {
        let temporary = rt.buffer_from(&[0; 512])?;
        q.copy(x.read(..), temporary.discard_write(..))?;
        apply(&q, &add, &temporary, 0..512, 1)?;
    }
    let before = x.host_read_async(..);
    x.host_discard_write(..)?.fill(7);
    assert!(!first.is_done());
    drop(gate);
    assert_eq!((before.wait()?[511], x.host_read(..)?[511]), (2, 7));
    rt.wait()
}
