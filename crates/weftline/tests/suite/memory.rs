//! Budgets, eviction and back-pressure.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use weftline::sim::{Call, HostAccess, Model, Operation};
use weftline::*;

use crate::support::*;

const LEN: usize = 16 * KIB;
const BYTES: usize = 4 * LEN;

fn with_room_for(buffers: usize) -> Simulated {
    Simulated::with(0, [Model::default()], |builder| builder.device_memory_limit((buffers * BYTES) as u64))
}

#[test]
fn eviction_takes_stale_copies_then_shared_ones_then_the_oldest() -> Result<()> {
    let rt = with_room_for(4);
    let (q, add) = (rt.queue(0), add());
    let [oldest, newer, shared, mut stale] = [1, 2, 3, 4].map(|value| rt.buffer_from(&[value; LEN]).unwrap());
    apply(&q, &add, &oldest, 0..LEN, 10)?;
    apply(&q, &add, &newer, 0..LEN, 10)?;
    q.prefetch(&shared, ..).and(q.prefetch(&stale, ..))?;
    stale.host_discard_write(..)?.fill(5);
    rt.sent();

    let mut fresh = Vec::new();
    let mut push_one_out = || {
        fresh.push(rt.zeros::<i32>(LEN).unwrap());
        q.fill(fresh.last().unwrap().discard_write(..), 1).unwrap();
        bytes(&rt.sent(), Operation::Download)
    };
    assert_eq!(push_one_out(), 0);
    q.prefetch(&shared, ..)?;
    assert_eq!(bytes(&rt.sent(), Operation::Upload), 0);
    assert_eq!((push_one_out(), push_one_out()), (0, BYTES));
    assert_eq!((oldest.to_vec()?[0], bytes(&rt.sent(), Operation::Download)), (11, 0));
    assert_eq!([newer, shared, stale].map(|x| x.to_vec().unwrap()[0]), [12, 3, 5]);
    Ok(())
}

#[test]
fn the_budget_is_never_exceeded() -> Result<()> {
    for seed in 0..10 {
        // The driver would refuse a byte more.
        let model = Model::default().memory(3 * BYTES as u64);
        let rt = Simulated::with(seed, [model], |builder| builder.device_memory_limit(3 * BYTES as u64));
        let (q, x, shift) = (rt.queue(0), rt.buffer_from(&vec![0; 12 * LEN])?, shift());
        for part in 0..11 {
            let (from, to) =
                (x.read(part * LEN..(part + 1) * LEN), x.discard_write((part + 1) * LEN..(part + 2) * LEN));
            unsafe { q.launch(&shift, LEN, (from, to, 1))? };
        }
        assert!(x.host_read(..)?.chunks(LEN).zip(0..).all(|(part, value)| *part == [value; LEN]));
        rt.wait()?;
    }
    Ok(())
}

#[test]
fn a_drivers_refusal_leads_to_eviction_and_only_then_to_an_error() -> Result<()> {
    for seed in 0..10 {
        let model = Model::default().memory(3 * BYTES as u64).claimed_memory(1 << 30);
        let rt = Simulated::with(seed, [model], |builder| builder);
        let (q, add) = (rt.queue(0), add());
        let buffers: Vec<_> = (0..8).map(|value| rt.buffer_from(&[value; LEN])).collect::<Result<_>>()?;
        buffers.iter().cycle().take(24).try_for_each(|x| apply(&q, &add, x, 0..LEN, 1).map(drop))?;
        let large = rt.buffer_from(&vec![1; 4 * LEN])?;
        fails(apply(&q, &add, &large, 0..4 * LEN, 1), ErrorKind::OutOfMemory, &[]);
        apply(&q, &add, &large, LEN..3 * LEN, 1)?;
        assert!(buffers.iter().zip(3..).all(|(x, value)| x.to_vec().unwrap() == [value; LEN]));
        assert_eq!(*large.host_read(LEN - 1..LEN + 1)?, [1, 2]);
        rt.wait()?;
    }
    Ok(())
}

#[test]
fn a_replay_that_the_driver_cannot_hold_at_once_runs_command_by_command() -> Result<()> {
    let model = Model::default().memory(3 * BYTES as u64).claimed_memory(5 * BYTES as u64);
    let rt = Simulated::with(0, [model], |builder| builder);
    let (q, add) = (rt.queue(0), add());
    let buffers: Vec<_> = (0..4).map(|value| rt.buffer_from(&[value; LEN])).collect::<Result<_>>()?;
    let graph = q.record(|q| buffers.iter().try_for_each(|x| apply(q, &add, x, 0..LEN, 1).map(drop)))?;
    graph.replay().and(graph.replay())?.wait()?;
    assert!(buffers.iter().zip(2..).all(|(x, value)| x.to_vec().unwrap() == [value; LEN]));
    rt.wait()
}

#[test]
fn a_group_runs_once_although_it_evicts_a_block_larger_than_the_lowered_budget() -> Result<()> {
    let model = Model::default().memory(BYTES as u64).claimed_memory(1 << 30);
    let rt = Simulated::with(0, [model], |builder| builder);
    let (q, add) = (rt.queue(0), add());
    let [small, full, large] = [1, LEN, 2 * LEN].map(|len| rt.zeros::<i32>(len).unwrap());
    apply(&q, &add, &full, 0..LEN, 1)?.wait()?;
    fails(apply(&q, &add, &large, 0..2 * LEN, 1), ErrorKind::OutOfMemory, &[]);
    q.group(|q| apply(q, &add, &small, 0..1, 1).and(apply(q, &add, &full, 0..LEN, 1)).map(drop))?;
    assert_eq!((small.to_vec()?[0], full.to_vec()?[0]), (1, 2));
    rt.wait()
}

#[test]
fn a_replay_passes_a_held_reader_only_with_memory_that_the_driver_has_given() -> Result<()> {
    for has_room in [true, false] {
        let model = Model::default().memory(((3 + usize::from(has_room)) * BYTES) as u64).claimed_memory(1 << 30);
        let rt = Simulated::with(0, [model], |builder| builder.zero_copy(false));
        let (q, held, add, shift) = (rt.queue(0), rt.queue(0), add(), shift());
        let [mut x, y, z] = [1, 0, 0].map(|value| rt.buffer_from(&[value; LEN]).unwrap());
        let graph = q.record(|q| {
            unsafe { q.launch(&shift, LEN, (x.read(..), z.discard_write(..), 10))? };
            apply(q, &add, &x, 0..LEN, 1).map(drop)
        })?;
        graph.replay()?.wait()?;
        let release = hold(&held);
        unsafe { held.launch(&shift, LEN, (x.read(..), y.discard_write(..), 10))? };
        x.host_discard_write(..)?.fill(3);
        graph.replay()?;
        if has_room {
            assert_eq!(z.to_vec()?[0], 13);
        }
        drop(release);
        assert_eq!((x.to_vec()?[0], y.to_vec()?[0], z.to_vec()?[0]), (4, 12, 13));
    }
    Ok(())
}

/// Device 0 gives the host its memory, so that this can be refused. Device 1 has room for `2 * LEN` elements.
fn with_refusable_host() -> Simulated {
    let shared = Model::default().host_access(HostAccess::Shared);
    let own = Model::default().host_access(HostAccess::Plain).memory(2 * BYTES as u64);
    Simulated::with(0, [shared, own], |builder| builder)
}

/// Twice, since a refused pool empties itself and asks again.
fn refuse_next_host_block(rt: &Simulated) {
    (0..2).for_each(|after| rt.sim.fail(Call::HostMemory, after, ErrorKind::OutOfMemory));
}

#[test]
fn a_host_that_refuses_a_whole_buffer_is_asked_for_the_range() -> Result<()> {
    const PART: std::ops::Range<usize> = LEN..3 * LEN;
    type Use = fn(&Simulated, &mut Buffer<i32>) -> Result<()>;
    let uses: [Use; 5] = [
        |rt, x| apply(&rt.queue(0), &add(), x, PART, 7)?.wait(),
        |rt, x| rt.queue(0).group(|q| apply(q, &add(), x, PART, 7).map(drop))?.wait(),
        |_, x| x.host_discard_write(PART).map(|mut part| part.fill(7)),
        |rt, x| apply(&rt.queue(1), &add(), x, PART, 7).and(x.host_read(PART)).map(drop),
        // The second task evicts the first one's range.
        |rt, x| apply(&rt.queue(1), &add(), x, PART, 7).and(apply(&rt.queue(1), &add(), x, 0..1, 1))?.wait(),
    ];
    for write_sevens in uses {
        let rt = with_refusable_host();
        let mut x = rt.zeros::<i32>(8 * LEN)?;
        refuse_next_host_block(&rt);
        write_sevens(&rt, &mut x)?;
        rt.wait()?;
        assert_eq!(rt.sim.cancel_failures(), 0);
        assert_eq!(*x.host_read(PART)?, [7; 2 * LEN]);
    }
    Ok(())
}

#[test]
fn a_host_that_refuses_the_range_too_fails_the_call() -> Result<()> {
    let rt = with_refusable_host();
    let (q, x) = (rt.queue(0), rt.zeros::<i32>(8 * LEN)?);
    (0..4).for_each(|after| rt.sim.fail(Call::HostMemory, after, ErrorKind::OutOfMemory));
    refused(q.fill(x.discard_write(..2 * LEN), 1), ErrorKind::OutOfMemory, &[]);
    assert_eq!(x.to_vec()?, [0; 8 * LEN]);
    rt.wait()
}

#[test]
fn no_value_is_lost_when_the_host_has_no_room_to_gather_a_buffer() -> Result<()> {
    let rt = with_refusable_host();
    let (q, x) = (rt.queue(1), rt.zeros::<i32>(100 * LEN)?);
    // Each tile is written back to a small block of its own, and those come from one slab.
    let write = |tile: usize| q.fill(x.discard_write(tile * 64..(tile + 1) * 64), tile as i32);
    let other = rt.zeros::<i32>(2 * LEN)?;
    for tile in 0..200 {
        write(tile).and(q.allocate(&other, ..))?.wait()?;
        if tile == 20 {
            refuse_next_host_block(&rt);
        }
    }
    assert_eq!(rt.sim.cancel_failures(), 0);
    assert!(x.host_read(..200 * 64)?.chunks(64).zip(0..).all(|(tile, value)| *tile == [value; 64]));
    rt.wait()
}

#[test]
fn a_pitched_copy_needs_no_room_on_the_device_that_holds_its_rows() -> Result<()> {
    let rt = Simulated::with(0, [Model::default()], |builder| builder.device_memory_limit(BYTES as u64));
    let (x, ends) = (rt.zeros::<i32>(LEN)?, rt.zeros::<i32>(2)?);
    rt.queue(0).fill(x.discard_write(..), 7)?;
    let host = rt.device("host")?.new_queue();
    host.copy_pitched(x.read(..), ends.discard_write(..), Pitched::rows(1, 2, LEN - 1, 1))?;
    assert_eq!(ends.to_vec()?, [7, 7]);
    rt.wait()
}

#[test]
fn limits_apply_to_each_command_of_a_graph_whose_buffers_come_and_go() -> Result<()> {
    let (rt, q) = setup_from(builder().zero_copy(false).device_memory_limit(2 * BYTES as u64));
    let (add, buffers) = (add(), [(); 5].map(|()| rt.zeros::<i32>(LEN).unwrap()));
    let all = |q: &Queue| buffers.iter().try_for_each(|x| apply(q, &add, x, 0..LEN, 1).map(drop));
    let (large, small) = (q.record(all)?, q.record(|q| apply(q, &add, &buffers[0], 0..LEN, 10).map(drop))?);
    for _ in 0..3 {
        small.replay().and(large.replay()).and(small.replay()).and(q.group(all))?;
    }
    assert_eq!(buffers.each_ref().map(|x| x.to_vec().unwrap()[LEN - 1]), [66, 6, 6, 6, 6]);
    Ok(())
}

#[test]
fn a_task_too_large_is_refused_alike_when_recorded_and_fails_its_whole_group() -> Result<()> {
    let rt = with_room_for(1);
    let (q, x, add) = (rt.queue(0), rt.zeros::<i32>(LEN + 1)?, add());
    let body = |q: &Queue| apply(q, &add, &x, 0..1, 1).and(apply(q, &add, &x, 0..LEN + 1, 1)).map(drop);
    fails(q.group(body), ErrorKind::OutOfMemory, &["64 KiB"]);
    fails(q.record(body), ErrorKind::OutOfMemory, &["64 KiB"]);
    assert_eq!(x.host_read(..1)?[0], 0);
    Ok(())
}

#[test]
fn poison_survives_eviction() -> Result<()> {
    let rt = with_room_for(1);
    let (q, x, y, add) = (rt.queue(0), rt.zeros::<i32>(LEN)?, rt.zeros::<i32>(LEN)?, add());
    q.host_task(x.read_write(..1), |_| Err("broken"))?;
    apply(&q, &add, &x, 0..2, 1)?;
    apply(&q, &add, &x, 2..LEN, 1)?;
    apply(&q, &add, &y, 0..LEN, 1)?.wait()?;
    fails(x.host_read(1..2), ErrorKind::TaskFailed, &["broken"]);
    assert_eq!(*x.host_read(2..)?, [1; LEN - 2]);
    fails(rt.wait(), ErrorKind::TaskFailed, &["broken"]);
    Ok(())
}

/// Runs `produce` many times against a consumer that goes on only when the producer is stuck or far ahead, and gives
/// the producer's greatest lead.
fn greatest_lead(limit: usize, mut produce: impl FnMut(Box<dyn FnMut() + Send>) + Send) -> usize {
    const TASKS: usize = 200;
    let (produced, consumed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let leads = (1..=TASKS).map(|count| {
        let (ahead, done) = (produced.clone(), consumed.clone());
        produce(Box::new(move || {
            eventually(|| ahead.load(SeqCst) >= TASKS.min(count + limit / 4));
            (0..20).for_each(|_| std::thread::yield_now());
            done.fetch_add(1, SeqCst);
        }));
        produced.store(count, SeqCst);
        count - consumed.load(SeqCst).min(count)
    });
    leads.max().unwrap()
}

#[test]
fn a_producer_is_slowed_at_the_limit_of_unfinished_tasks() -> Result<()> {
    let (rt, q) = setup_from(builder().max_unfinished_tasks(16));
    let x = rt.zeros::<i32>(1)?;
    let lead = greatest_lead(16, |mut consume| drop(q.host_task(x.read_write(..), move |_| consume()).unwrap()));
    assert!((4..=17).contains(&lead), "the producer was {lead} tasks ahead");
    rt.wait()
}

#[test]
fn a_producer_is_slowed_at_the_limit_of_superseded_bytes() -> Result<()> {
    let (rt, q) = setup_from(builder().max_superseded_bytes(8 * 4 * BYTES as u64));
    let (mut x, order) = (rt.zeros::<i32>(4 * LEN)?, rt.zeros::<i32>(1)?);
    let lead = greatest_lead(8, |mut consume| {
        x.host_discard_write(..).unwrap()[0] = 1;
        q.host_task((x.read(..), order.read_write(..)), move |_| consume()).unwrap();
    });
    assert!((2..=11).contains(&lead), "the producer was {lead} blocks ahead");
    rt.wait()
}

#[test]
fn back_pressure_never_starts_inside_a_task() -> Result<()> {
    let (rt, q) = setup_from(builder().max_unfinished_tasks(4));
    let (x, (done, is_done)) = (Arc::new(rt.zeros::<i32>(1)?), mpsc::channel());
    let (inner_q, inner_x) = (q.clone(), x.clone());
    q.host_task(x.read_write(..), move |_| {
        // None of these can finish before this task has.
        (0..100).for_each(|_| drop(inner_q.host_task(inner_x.read_write(..), |x| x[0] += 1).unwrap()));
        done.send(())
    })?;
    is_done.recv_timeout(PATIENCE).unwrap();
    assert_eq!(x.to_vec()?, [100]);
    Ok(())
}

#[test]
fn a_group_larger_than_the_limit_still_runs() -> Result<()> {
    let (rt, q) = setup_from(builder().max_unfinished_tasks(2));
    let x = rt.zeros::<i32>(1)?;
    let body = |q: &Queue| (0..50).try_for_each(|_| q.host_task(x.read_write(..), |x| x[0] += 1).map(drop));
    q.group(body).and(q.record(body)?.replay())?;
    assert_eq!(x.to_vec()?, [100]);
    Ok(())
}
