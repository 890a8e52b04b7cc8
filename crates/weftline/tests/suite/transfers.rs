//! Copies, and which bytes move.

use weftline::sim::{HostAccess, Model, Operation};
use weftline::*;

use crate::support::*;

#[test]
fn an_overlapping_copy_is_copy_within() -> Result<()> {
    both_ways(|rt, q| {
        for (from, to) in [(0..900, 1), (1..901, 0), (100..600, 300), (300..800, 100), (5..500, 5), (0..500, 500)] {
            let mut expected: Vec<i32> = (0..1000).collect();
            let x = rt.buffer_from(&expected)?;
            q.copy(x.read(from.clone()), x.discard_write(to..to + from.len()))?;
            expected.copy_within(from, to);
            assert_eq!(x.to_vec()?, expected);
        }
        Ok(())
    })
}

#[test]
fn an_upload_takes_its_data_before_it_returns() -> Result<()> {
    both_ways(|rt, q| {
        for len in [1, MIB] {
            let (x, mut data) = (rt.zeros::<i32>(len)?, vec![1; len]);
            let release = hold(q);
            q.upload(&data, x.discard_write(..))?;
            data.fill(2);
            drop((data, release));
            assert!(x.to_vec()? == vec![1; len]);
        }
        rt.wait()
    })
}

#[test]
fn zeros_take_no_memory_and_are_made_where_they_are_needed() -> Result<()> {
    let rt = Simulated::with(0, [Model::default(), Model::default()], |builder| builder);
    let (x, y) = (rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
    assert_eq!((rt.sent(), rt.stats()), (Vec::new(), Stats::default()));
    rt.queue(0).prefetch(&x, ..)?;
    unsafe { rt.queue(1).launch(&shift(), 64, (x.read(..), y.discard_write(..), 1))? };
    assert_eq!(x.to_vec()?, [0; 64]);
    let log = rt.sent();
    assert_eq!(log.iter().map(|sent| sent.bytes).sum::<usize>(), bytes(&log, Operation::Fill));
    assert_eq!(y.to_vec()?, [1; 64]);
    Ok(())
}

#[test]
fn only_halos_move_between_devices() -> Result<()> {
    for are_peers in [true, false] {
        let rt = Simulated::with(1, vec![Model::default().peer(are_peers); 2], |builder| builder);
        let (queues, shift) = ([rt.queue(0), rt.queue(1)], shift());
        let (mut x, mut y) = (rt.buffer_from(&[0; 200])?, rt.zeros::<i32>(200)?);
        for step in 0..5 {
            unsafe { queues[0].launch(&shift, 100, (x.read(..110), y.discard_write(..100), 1))? };
            unsafe { queues[1].launch(&shift, 100, (x.read(90..), y.discard_write(100..), 1))? };
            (x, y) = (y, x);
            let log = rt.sent();
            let moved = [Operation::Upload, Operation::Download, Operation::PeerCopy].map(|kind| bytes(&log, kind));
            let halos = if are_peers { [0, 0, 80] } else { [80, 80, 0] };
            assert_eq!(moved, if step == 0 { [880, 0, 0] } else { halos });
        }
        assert_eq!(rt.stats().bytes_between_devices, if are_peers { 320 } else { 0 });
        assert_eq!(x.to_vec()?, [5; 200]);
    }
    Ok(())
}

#[test]
fn a_large_transfer_between_devices_arrives_whole() -> Result<()> {
    let (rt, q) = setup();
    let (len, add) = (5 * MIB + 3, add());
    let x = rt.buffer_from(&(0..len as i32).collect::<Vec<_>>())?;
    apply(&q, &add, &x, 1..len - 2, 1)?;
    apply(&second_queue(&rt), &add, &x, 1..len - 2, 1)?;
    let expected = (0..len).map(|i| (i + if (1..len - 2).contains(&i) { 2 } else { 0 }) as i32);
    assert!(x.host_read(..)?.iter().copied().eq(expected));
    Ok(())
}

#[test]
fn devices_that_work_in_host_memory_move_nothing_and_have_no_budget() -> Result<()> {
    let models = vec![Model::default().peer(true).host_access(HostAccess::Shared); 2];
    let rt = Simulated::with(0, models, |builder| builder.device_memory_limit(1024));
    let (x, add) = (rt.buffer_from(&[1; 4096])?, add());
    rt.queue(0).allocate(&x, ..)?;
    apply(&rt.queue(0), &add, &x, 0..4096, 1)?;
    rt.queue(1).allocate(&x, ..)?;
    apply(&rt.queue(1), &add, &x, 0..4096, 1)?;
    assert_eq!(x.to_vec()?, [3; 4096]);
    assert!(rt.sent().iter().all(|sent| sent.bytes == 0));
    let stats = rt.stats();
    assert_eq!(
        [stats.bytes_to_device, stats.bytes_to_host, stats.bytes_between_devices, stats.device_allocations],
        [0; 4]
    );
    Ok(())
}

#[test]
fn the_counters_agree_with_what_the_driver_saw() -> Result<()> {
    let rt = Simulated::with(0, vec![Model::default().peer(true); 2], |builder| builder);
    let (x, add) = (rt.buffer_from(&[1; 100])?, add());
    apply(&rt.queue(0), &add, &x, 0..70, 1)?;
    apply(&rt.queue(1), &add, &x, 50..90, 1)?;
    x.host_read(60..)?;
    let (log, stats) = (rt.sent(), rt.stats());
    let seen = [Operation::Upload, Operation::PeerCopy, Operation::Download].map(|kind| bytes(&log, kind) as u64);
    assert_eq!(seen, [360, 80, 120]);
    assert_eq!([stats.bytes_to_device, stats.bytes_between_devices, stats.bytes_to_host], seen);
    assert_eq!((stats.launches, stats.device_allocations), (2, 2));
    Ok(())
}

#[test]
fn a_pitched_copy_moves_only_its_rows() -> Result<()> {
    both_ways(|rt, q| {
        // A tile of 3 x 2 x 2 from a 10 x 5 x 4 block to a 7 x 3 x 2 one, and then one row down in place.
        let (source, mut expected): (Vec<i32>, _) = ((0..200).collect(), vec![-1; 42]);
        let (x, y) = (rt.buffer_from(&source)?, rt.buffer_from(&expected)?);
        q.copy_pitched(x.read(61..), y.discard_write(2..), Pitched::rows(3, 2, 10, 7).slices(2, 50, 21))?;
        for (from, to) in [(61, 2), (71, 9), (111, 23), (121, 30)] {
            expected[to..to + 3].copy_from_slice(&source[from..from + 3]);
        }
        rt.wait()?;
        assert_eq!(rt.stats().bytes_to_device, if has_own_memory(rt) { 48 } else { 0 });
        assert_eq!(y.to_vec()?, expected);
        q.copy_pitched(y.read(2..), y.discard_write(9..), Pitched::rows(3, 2, 7, 7))?;
        expected.copy_within(9..12, 16);
        expected.copy_within(2..5, 9);
        assert_eq!(y.to_vec()?, expected);
        Ok(())
    })
}

#[test]
fn a_pitched_copy_does_not_wait_for_what_lies_between_its_rows() -> Result<()> {
    both_ways(|rt, q| {
        let (x, y) = (rt.buffer_from(&[1; 12])?, rt.zeros::<i32>(12)?);
        let (_, release) = stall(q, (x.read_write(1..4), y.read_write(5..8)));
        q.copy_pitched(x.read(..), y.discard_write(..), Pitched::rows(1, 3, 4, 4))?.wait()?;
        drop(release);
        assert_eq!(y.to_vec()?, [1, 0, 0, 0].repeat(3));
        rt.wait()
    })
}

#[test]
fn small_uploads_that_are_held_back_each_keep_their_own_values() -> Result<()> {
    both_ways(|rt, q| {
        let (x, release) = (rt.zeros::<i32>(9)?, hold(q));
        (0..4).try_for_each(|n| q.upload(&[n as i32 + 1; 2], x.discard_write(2 * n..2 * n + 2)).map(drop))?;
        q.upload(&[5], x.discard_write(8..))?;
        drop(release);
        assert_eq!(x.to_vec()?, [1, 1, 2, 2, 3, 3, 4, 4, 5]);
        Ok(())
    })
}
