//! Host reads and writes, none of which can cause a deadlock.

use std::sync::{Arc, mpsc};

use weftline::ErrorKind::*;
use weftline::*;

use crate::support::*;

#[test]
fn a_snapshot_of_any_size_survives_every_kind_of_write_and_its_buffer() -> Result<()> {
    both_ways(|rt, q| {
        let (add, host) = (add(), rt.device("host")?);
        for len in [4, 16 * KIB, 16 * KIB + 1, 256 * KIB] {
            let mut x = rt.buffer_from(&vec![0; len])?;
            let mut snapshots = vec![x.host_read(..)?];
            for write in 1..=6 {
                match write {
                    1 => drop(apply(q, &add, &x, 0..len, 1)?),
                    2 => drop(apply(&q.on(&host), &add, &x, 0..len, 1)?),
                    3 => drop(q.fill(x.discard_write(..), 3)?),
                    4 => drop(q.upload(&vec![4; len], x.discard_write(..))?),
                    5 => x.host_read_write(..)?.iter_mut().for_each(|x| *x += 1),
                    _ => x.host_discard_write(..)?.fill(6),
                }
                snapshots.push(x.host_read(..)?);
            }
            drop(x);
            assert!(snapshots.iter().zip(0..).all(|(snapshot, value)| **snapshot == vec![value; len]));
        }
        Ok(())
    })
}

#[test]
fn a_write_into_part_of_a_large_snapshot_keeps_the_rest_of_the_buffer() -> Result<()> {
    both_ways(|rt, q| {
        let (len, add) = (128 * KIB, add());
        let mut expected: Vec<i32> = (0..len as i32).collect();
        let (x, mut kept) = (rt.buffer_from(&expected)?, Vec::new());
        for round in 0..100 {
            let (seen, written) = (round * 500..round * 500 + 40 * KIB, round * 700..round * 700 + 900);
            kept.push((x.host_read(seen.clone())?, expected[seen].to_vec()));
            apply(q, &add, &x, written.clone(), 1)?;
            expected[written].iter_mut().for_each(|x| *x += 1);
        }
        assert!(x.to_vec()? == expected && kept.iter().all(|(snapshot, values)| **snapshot == *values));
        Ok(())
    })
}

#[test]
fn a_live_host_write_refuses_what_the_compiler_cannot_see() -> Result<()> {
    let (rt, q) = setup();
    let (mut x, y) = (rt.zeros::<i32>(64)?.named("pixels"), rt.zeros::<i32>(4)?);
    let (far_away, source) = (x.read_write(60..), x.read(60..));
    let graph = q.record(|q| q.fill(y.discard_write(..), 1).and(q.fill(x.discard_write(60..), 1)).map(drop))?;
    let (mut guard, taken) = (x.host_read_write(..4)?, format!("{}:{}", file!(), line!()));
    guard.fill(5);
    let errors = [q.fill(far_away, 1), q.copy(source, y.discard_write(..)), graph.replay()];
    for result in errors {
        assert!(fails(result, HostWriteAlive, &["pixels"]).to_string().contains(&taken));
    }
    drop(guard);
    assert_eq!((x.host_read(3..5)?.to_vec(), x.host_read(60..)?[0], y.to_vec()?), (vec![5, 0], 0, vec![0; 4]));
    graph.replay()?.wait()
}

#[test]
fn a_leaked_host_write_covers_its_buffer_until_the_next_one() -> Result<()> {
    let (rt, q) = setup();
    let mut x = rt.buffer_from(&[1; 64])?.named("pixels");
    std::mem::forget(x.host_read_write(..4)?);
    refused(x.host_read(60..), HostWriteAlive, &["pixels"]);
    refused(x.host_read_async(60..).wait(), HostWriteAlive, &["pixels"]);
    refused(q.prefetch(&x, 60..), HostWriteAlive, &["pixels"]);
    rt.wait()?;
    x.host_discard_write(8..9)?[0] = 2;
    apply(&q, &add(), &x, 0..64, 1)?;
    assert_eq!(*x.host_read(7..10)?, [2, 3, 2]);
    Ok(())
}

#[test]
fn a_discard_gives_initialised_bytes_and_changes_nothing_outside() -> Result<()> {
    both_ways(|rt, q| {
        let mut x = rt.buffer_from(&[1; 12])?;
        apply(q, &add(), &x, 0..12, 1)?;
        // Valgrind objects here if the bytes were never written.
        let unspecified = x.host_discard_write(4..8)?.to_vec();
        let (send, seen) = mpsc::channel();
        let fresh = rt.zeros::<i32>(4)?;
        q.host_task(fresh.discard_write(..), move |fresh| send.send(fresh.to_vec()))?;
        assert_eq!(x.to_vec()?, [vec![2; 4], unspecified, vec![2; 4]].concat());
        assert_eq!(seen.recv_timeout(PATIENCE), Ok(fresh.to_vec()?));
        Ok(())
    })
}

/// Tries each call that waits, on finished work, and gives what they return.
fn try_waits(rt: &Runtime, q: &Queue, x: &Buffer<i32>, finished: &Event) -> Vec<Option<ErrorKind>> {
    let mut own = rt.zeros::<i32>(1).unwrap();
    let mut kinds = vec![kind(rt.wait()), kind(q.wait()), kind(finished.wait()), kind(own.host_read_write(..))];
    kinds.extend([kind(x.host_read(..)), kind(x.to_vec()), kind(x.host_read_async(..).wait())]);
    kinds
}

#[test]
fn waiting_inside_a_task_or_its_rayon_workers_is_refused() -> Result<()> {
    let (rt, q) = setup();
    let x = Arc::new(rt.zeros::<i32>(4)?);
    let finished = q.fill(x.discard_write(..), 1)?;
    finished.wait()?;
    let (send, seen) = mpsc::channel();
    let probe = {
        let (rt, q) = (rt.clone(), q.clone());
        Arc::new(move || send.send(try_waits(&rt, &q, &x, &finished)).unwrap())
    };
    let (in_task, in_kernel, in_workers) = (probe.clone(), probe.clone(), probe.clone());
    q.host_task((), move |()| in_task())?;
    let kernel = Kernel::<()>::new("waits").host(move |_, ()| in_kernel());
    unsafe { q.on(&rt.device("host")?).launch(&kernel, 1, ())? };
    q.host_task((), move |()| drop(rayon_core::broadcast(|_| in_workers())))?;
    rt.wait()?;
    let inside: Vec<_> = seen.try_iter().collect();
    assert!(inside.len() > 2 && inside.concat().iter().all(|&kind| kind == Some(WaitInsideTask)), "{inside:?}");

    // The program's own rayon workers are inside no task.
    rayon_core::join(|| probe(), || ());
    assert_eq!(seen.recv(), Ok(vec![None; 7]));
    Ok(())
}

#[test]
fn a_task_may_submit_more_and_drop_buffers() -> Result<()> {
    let (rt, q) = setup();
    let (x, (send, submitted)) = (Arc::new(rt.zeros::<i32>(4)?), mpsc::channel());
    let (inner_rt, inner_q, inner_x) = (rt.clone(), q.clone(), x.clone());
    q.host_task(x.read_write(..), move |values| {
        values.fill(1);
        let mut temporary = inner_rt.zeros::<i32>(4)?;
        temporary.host_discard_write(..)?.fill(5);
        inner_q.copy(temporary.read(..2), inner_x.discard_write(2..))?;
        send.send(apply(&inner_q, &add(), &inner_x, 0..4, 10)?).unwrap();
        Ok::<_, Error>(())
    })?;
    submitted.recv_timeout(PATIENCE).unwrap().wait()?;
    assert_eq!(x.to_vec()?, [11, 11, 15, 15]);
    rt.wait()
}

#[test]
fn what_a_task_spawns_on_rayon_runs_however_many_tasks_are_blocked() -> Result<()> {
    let (_rt, q) = setup();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let releases: Vec<_> = (0..4 * cores).map(|_| stall(&q, ()).1).collect();
    let spawner = q.host_task((), |()| {
        let (done, heard) = std::sync::mpsc::channel();
        rayon_core::spawn(move || _ = done.send(()));
        heard.recv_timeout(std::time::Duration::from_secs(10))
    })?;
    spawner.wait()?;
    drop(releases);
    q.wait()
}
