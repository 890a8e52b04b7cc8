//! Cost does not grow with history. Each test has a process to itself, because it counts for all of it.

use weftline::*;

use crate::process::{self, alone};
use crate::support::*;

/// Calls `round` ten times, and checks that the last eight took no more memory than `slack`.
fn stays_flat(slack: usize, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    let mut after =
        |rounds| (0..rounds).try_for_each(|_| round()).map(|()| [process::heap_bytes(), process::resident_bytes()]);
    let (early, late) = (after(2)?, after(8)?);
    println!("heap and resident bytes: {early:?}, then {late:?}");
    assert!(late[0] <= early[0] + slack && late[1] <= early[1] + 16 * MIB + slack);
    Ok(())
}

fn fills_stay_flat(count: usize) {
    alone(|| {
        let (rt, q) = setup_from(builder().zero_copy(false).max_unfinished_tasks(500));
        let x = rt.zeros::<i32>(16)?;
        stays_flat(MIB, || (0..count / 10).try_for_each(|_| q.fill(x.discard_write(..), 1).map(drop)))?;
        rt.wait()
    });
}

#[test]
fn memory_is_flat_over_200_000_fills() {
    fills_stay_flat(200_000);
}

#[test]
#[ignore = "slow"]
fn memory_is_flat_over_10_million_fills() {
    fills_stay_flat(10_000_000);
}

#[test]
fn memory_is_flat_over_10_000_temporaries() {
    alone(|| {
        let (rt, q) = setup_from(builder().zero_copy(false).max_superseded_bytes(16 * MIB as u64));
        let temporary = || q.fill(rt.zeros::<u8>(MIB)?.discard_write(..16 * KIB), 1).map(drop);
        stays_flat(48 * MIB, || (0..1000).try_for_each(|_| temporary()))?;
        rt.wait()
    });
}

#[test]
fn memory_is_flat_over_readers_snapshots_queues_graphs_and_healed_failures() {
    alone(|| {
        let (rt, q) = setup();
        let (a, r, shift) = (rt.buffer_from(&[1; 16])?, rt.zeros::<i32>(16)?, shift());
        let once = || {
            let q = rt.default_device().new_queue();
            q.host_task(r.read_write(..), |_| Err("again"))?;
            let body = |q: &Queue| unsafe { q.launch(&shift, 16, (a.read(..), r.discard_write(..), 1)).map(drop) };
            q.group(body).and(q.barrier(&[])).and(q.record(body)?.replay())?;
            assert_eq!(r.host_read(..)?[0], 2);
            Ok(())
        };
        stays_flat(256 * KIB, || {
            (0..500).try_for_each(|_| once())?;
            fails(rt.wait(), ErrorKind::TaskFailed, &["again"]);
            Ok(())
        })?;
        q.wait()
    });
}

#[test]
fn memory_is_flat_over_queues_that_are_dropped_with_a_failure_unreported() {
    alone(|| {
        let (rt, q) = setup();
        let fail = |q: &Queue, why: &'static str| {
            fails(q.host_task((), move |()| Err(why))?.wait(), ErrorKind::TaskFailed, &[why]);
            Ok(())
        };
        fail(&rt.default_device().new_queue(), "first").and(fail(&q, "kept"))?;
        stays_flat(256 * KIB, || (0..1000).try_for_each(|_| fail(&rt.default_device().new_queue(), "later")))?;
        fails(q.wait(), ErrorKind::TaskFailed, &["kept"]);
        fails(rt.wait(), ErrorKind::TaskFailed, &["first"]);
        Ok(())
    });
}

#[test]
fn a_buffer_split_into_100_000_ranges_is_right_and_merges_again() {
    const RANGES: usize = 100_000;
    alone(|| {
        // The read is cut at each unfinished fill. With few of those, the pools of operations stay far below the slack.
        let (rt, q) = setup_from(builder().zero_copy(false).max_unfinished_tasks(100));
        let x = rt.zeros::<i32>(RANGES)?;
        let mut after_merging = Vec::new();
        for value in 1..=2 {
            q.fill(x.discard_write(..), 0)?.wait()?;
            (0..RANGES).step_by(2).try_for_each(|i| q.fill(x.discard_write(i..i + 1), value).map(drop))?;
            assert!(x.host_read(..)?.chunks(2).all(|pair| pair == [value, 0]));
            q.fill(x.discard_write(..), 0)?.wait()?;
            after_merging.push(process::heap_bytes());
        }
        assert!(after_merging[1] <= after_merging[0] + MIB, "{after_merging:?}");
        Ok(())
    });
}

#[test]
fn memory_is_flat_over_100_000_ranges_that_are_each_used_once() {
    const RANGES: usize = 100_000;
    alone(|| {
        let (rt, q) = setup_from(builder().zero_copy(false).max_unfinished_tasks(500));
        let (from, to, mut next) = (rt.zeros::<i32>(RANGES)?, rt.zeros::<i32>(RANGES)?, 0..RANGES);
        q.fill(from.discard_write(..), 7)?;
        let copy = |i: usize| q.copy(from.read(i..=i), to.discard_write(i..=i)).map(drop);
        stays_flat(2 * MIB, || next.by_ref().take(RANGES / 10).try_for_each(copy))?;
        assert_eq!(to.to_vec()?, [7; RANGES]);
        Ok(())
    });
}

#[test]
fn a_small_snapshot_does_not_keep_a_large_block() {
    alone(|| {
        let (rt, q) = setup_from(builder().zero_copy(true));
        let (x, mut kept) = (rt.zeros::<i32>(2 * MIB)?, Vec::new());
        stays_flat(MIB, || {
            q.fill(x.discard_write(..), kept.len() as i32)?;
            kept.push(x.host_read_async(..1));
            q.host_task(x.read_write(..), |x| x[0] += 1)?.wait()
        })?;
        assert!(kept.into_iter().zip(0..).all(|(read, value)| *read.wait().unwrap() == [value]));
        Ok(())
    });
}

#[test]
fn steady_launches_do_not_allocate() {
    alone(|| {
        let (rt, mut q) = setup();
        // A simulated device allocates for its own records.
        if q.device().backend() == Backend::Sim {
            q = rt.device("host")?.new_queue();
        }
        let (x, y, add, shift) = (rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?, add(), shift());
        let round = || {
            let before = process::allocations();
            for _ in 0..100 {
                apply(&q, &add, &x, 0..64, 1).unwrap();
                unsafe { q.launch(&shift, 64, (x.read(..), y.discard_write(..), 1)).unwrap() };
            }
            let count = process::allocations() - before;
            q.wait().unwrap();
            count
        };
        // Pools grow whenever the device lags further behind than ever before, so most rounds must be clean, not all.
        let mut counts: Vec<_> = (0..100).map(|_| round()).skip(50).collect();
        counts.sort_unstable();
        assert_eq!(counts[counts.len() * 3 / 4], 0, "allocations in each round of 200 launches: {counts:?}");
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_or_blocked_runtime_sleeps() {
    let falls_asleep = || {
        eventually(|| {
            let before = process::switches_if_asleep();
            std::thread::sleep(std::time::Duration::from_millis(300));
            before.is_some() && before == process::switches_if_asleep()
        });
    };
    alone(|| {
        let (rt, q) = setup();
        let (x, add) = (rt.zeros::<i32>(64)?, add());
        (0..1000).try_for_each(|_| apply(&q, &add, &x, 0..64, 1).map(drop))?;
        let release = hold(&q);
        apply(&q, &add, &x, 0..64, 1)?;
        assert!(!process::runtime_threads().is_empty());
        falls_asleep();
        drop(release);
        rt.wait()?;
        falls_asleep();
        Ok(())
    });
}
