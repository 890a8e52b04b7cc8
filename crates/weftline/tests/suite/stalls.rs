//! A read waits for writers only, finished data is not lost, and ranges are aligned, whatever came before.

use weftline::sim::{Call, HostAccess, Model};
use weftline::*;

use crate::support::*;

const LEN: usize = 1 << 20;

/// Runs `test` on a buffer of ones that a stalled task reads, and checks that the task is still stalled afterwards.
fn past_a_stalled_reader(test: impl Fn(&Runtime, &Queue, &mut Buffer<i32>) -> Result<()>) -> Result<()> {
    both_ways(|rt, q| {
        let mut x = rt.buffer_from(&vec![1; LEN])?;
        let (reader, release) = stall(&rt.default_device().new_queue(), x.read(..));
        test(rt, q, &mut x)?;
        assert!(!reader.is_done());
        drop(release);
        rt.wait()
    })
}

#[test]
fn a_host_read_passes_a_stalled_reader_after_a_host_write() -> Result<()> {
    past_a_stalled_reader(|_, _, x| {
        x.host_discard_write(..1)?[0] = 2;
        assert_eq!(x.host_read(..)?[..2], [2, 1]);
        Ok(())
    })
}

#[test]
fn a_host_read_passes_a_stalled_reader_after_enough_writes_to_be_gathered() -> Result<()> {
    past_a_stalled_reader(|_, _, x| {
        (0..70).try_for_each(|at| x.host_discard_write(at..=at).map(|mut value| value[0] = 2))?;
        assert_eq!((x.host_read(0..1)?[0], &x.host_read(69..71)?[..]), (2, &[2, 1][..]));
        Ok(())
    })
}

#[test]
fn tasks_that_read_pass_a_stalled_reader() -> Result<()> {
    past_a_stalled_reader(|rt, q, x| {
        let (y, shift) = (rt.zeros::<i32>(LEN)?, shift());
        for count in [1, 70] {
            (0..count).try_for_each(|at| x.host_discard_write(at..=at).map(|mut value| value[0] = 2))?;
            unsafe { q.launch(&shift, LEN, (x.read(..), y.discard_write(..), 10))? };
            q.host_task(x.read(..), move |x| assert_eq!(x[count - 1..=count], [2, 1]))?.wait()?;
            assert_eq!(y.host_read(count - 1..=count)?[..], [12, 11]);
        }
        Ok(())
    })
}

#[test]
fn a_launch_passes_a_reader_on_its_device_that_is_held() -> Result<()> {
    let (rt, q) = setup();
    let (mut x, y, z, shift) = (rt.buffer_from(&[1; 64])?, rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?, shift());
    let held = rt.default_device().new_queue();
    let release = hold(&held);
    let reader = unsafe { held.launch(&shift, 64, (x.read(..), y.discard_write(..), 10))? };
    x.host_discard_write(..1)?[0] = 2;
    unsafe { q.launch(&shift, 64, (x.read(..), z.discard_write(..), 10))? };
    assert_eq!((&z.host_read(..2)?[..], reader.is_done()), (&[12, 11][..], false));
    drop(release);
    assert_eq!(y.host_read(..2)?[..], [11, 11]);
    Ok(())
}

/// At the larger size, the host task's download stays behind the stalled reader, and the read makes its own.
#[test]
fn a_host_read_passes_a_stalled_reader_after_a_devices_write_and_the_address_lasts() -> Result<()> {
    for len in [LEN, 5 * LEN] {
        let rt = Simulated::new(0);
        let (q, mut x, gate) = (rt.queue(0), rt.buffer_from(&vec![1; len])?, rt.sim.hold("add"));
        let address = x.host_read_write(..)?.as_ptr();
        let (reader, release) = stall(&rt.queue(0), x.read(..));
        apply(&q, &add(), &x, 0..2, 1)?;
        q.host_task(x.read(..), |x| assert_eq!(x[..3], [2, 2, 1]))?;
        drop(gate);
        assert_eq!((&x.host_read(..)?[..3], reader.is_done()), (&[2, 2, 1][..], false));
        drop(release);
        let guard = x.host_read_write(..)?;
        assert_eq!((guard.as_ptr(), &guard[..3]), (address, &[2, 2, 1][..]));
    }
    Ok(())
}

#[test]
fn a_host_that_refuses_a_write_back_fails_the_call_that_needs_the_room() -> Result<()> {
    for is_group in [false, true] {
        let models = [Model::default().host_access(HostAccess::Shared), Model::default()];
        let rt = Simulated::with(0, models, |builder| builder.device_memory_limit(4 * MIB as u64));
        let (q, len) = (rt.queue(1), MIB / 4);
        let buffers = (0..12).map(|_| rt.zeros::<i32>(len)).collect::<Result<Vec<_>>>()?;
        let write = |x: &Buffer<i32>| match is_group {
            true => q.group(|q| q.fill(x.discard_write(..), 7).map(drop)),
            false => q.fill(x.discard_write(..), 7),
        };
        buffers[..4].iter().try_for_each(|x| write(x)?.wait())?;
        (0..100).for_each(|after| rt.sim.fail(Call::HostMemory, after, ErrorKind::OutOfMemory));
        buffers[4..].iter().for_each(|x| assert_eq!(kind(write(x)), Some(ErrorKind::OutOfMemory)));
        rt.wait()?;
        rt.sim.cancel_failures();
        buffers[4..].iter().try_for_each(|x| write(x).map(drop))?;
        for x in &buffers {
            assert!(x.host_read(..)?.iter().all(|value| *value == 7));
        }
    }
    Ok(())
}

#[test]
fn a_range_is_as_aligned_as_its_offset_after_a_write_round_a_snapshot() -> Result<()> {
    let low_bits: InPlace = device_code("low_bits", "G int* a, int n", "a[i] = (int)((size_t)a % 128);");
    let low_bits = low_bits.host(|_, (a, _)| {
        let bits = a.as_ptr().addr() % 128;
        a.fill(bits as i32);
    });
    both_ways(|rt, q| {
        let mut x = rt.buffer_from(&vec![1; 1 << 15])?;
        let snapshot = x.host_read(..)?;
        x.host_discard_write(1..4097)?.fill(2);
        apply(q, &low_bits, &x, 1024..2048, 0)?;
        q.host_task(x.read(2052..2056), |x| assert_eq!(x.as_ptr().addr() % 16, 0))?.wait()?;
        assert_eq!((&x.host_read(1023..1025)?[..], snapshot[1024]), (&[2, 0][..], 1));
        Ok(())
    })
}
