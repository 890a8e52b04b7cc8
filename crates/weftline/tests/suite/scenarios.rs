//! Faults that users of other runtimes have reported, each as its smallest case and then as a kind.

use bytemuck::Pod;
use weftline::*;

use crate::support::*;

#[test]
fn empty_things_do_nothing() -> Result<()> {
    both_ways(|rt, q| {
        let (empty, b) = (rt.zeros::<i32>(0)?, rt.buffer_from(&[7])?);
        let beside: Map = device_code("beside", "G const int* unused, G int* b, int n", "b[i] += n;");
        let beside = beside.host(|_, (unused, b, n)| b[0] += n + unused.len() as i32);
        unsafe { q.launch(&beside, 1, (empty.read(..), b.read_write(..), 1))? };
        assert_eq!(b.to_vec()?, [8]);

        let mut also_empty = rt.buffer_from::<i32>(&[])?;
        let events = [
            unsafe { q.launch(&add(), 0, (b.read_write(..), 1))? },
            unsafe { q.launch(&set(), Grid::new([4, 0, 4]).group([2, 1, 2]), (b.discard_write(..), 1))? },
            q.fill(b.discard_write(1..1), 1)?,
            q.fill(empty.discard_write(..), 1)?,
            q.copy(empty.read(..), b.discard_write(0..0))?,
            q.upload(&[], also_empty.discard_write(..))?,
            q.allocate(&empty, ..)?,
            q.prefetch(&b, 1..)?,
            q.barrier(&[])?,
            q.host_task((), |()| ())?,
            q.host_task(Vec::<Reads<i32>>::new(), |none| assert!(none.is_empty()))?,
            q.host_task((empty.read_write(..), empty.read_write(..)), |(a, b)| assert_eq!(a.len() + b.len(), 0))?,
            q.group(|_| Ok(()))?,
            q.record(|_| Ok(()))?.replay()?,
        ];
        events.iter().try_for_each(Event::wait)?;
        assert!(empty.is_empty() && empty.to_vec()?.is_empty() && b.host_read(1..)?.is_empty());
        assert!(also_empty.host_read_write(..)?.is_empty() && also_empty.host_discard_write(..)?.is_empty());
        assert_eq!(b.to_vec()?, [8]);
        rt.wait()?;
        assert_eq!(rt.stats().launches, 1);
        Ok(())
    })
}

#[test]
fn a_fill_keeps_to_its_offsets() -> Result<()> {
    both_ways(|rt, q| {
        let x = rt.zeros::<i32>(12)?;
        q.fill(x.discard_write(3..5), 9)?;
        assert_eq!(x.to_vec()?, [0, 0, 0, 9, 9, 0, 0, 0, 0, 0, 0, 0]);
        Ok(())
    })
}

#[test]
fn overlapping_ranges_are_ordered() -> Result<()> {
    both_ways(|rt, q| {
        let (x, add) = (rt.zeros::<i32>(256)?, add());
        apply(q, &add, &x, 64..96, 1)?;
        apply(q, &add, &x, 64..192, 10)?;
        assert_eq!(x.to_vec()?.iter().sum::<i32>(), 1312);
        Ok(())
    })
}

#[test]
fn ranges_may_overlap_across_devices() -> Result<()> {
    both_ways(|rt, d0| {
        let x = rt.zeros::<i32>(768)?;
        unsafe { d0.launch(&set(), 512, (x.discard_write(..512), 1))? };
        apply(&second_queue(rt), &add(), &x, 256..768, 2)?;
        assert_eq!(x.to_vec()?, [[1; 256], [3; 256], [2; 256]].concat());
        Ok(())
    })
}

#[test]
fn a_stale_copy_is_never_used() -> Result<()> {
    both_ways(|rt, d0| {
        let (x, add) = (rt.buffer_from(&[1; 32])?, add());
        apply(d0, &add, &x, 0..32, 2)?;
        apply(&second_queue(rt), &multiply(), &x, 0..32, 10)?;
        apply(d0, &add, &x, 0..32, 4)?;
        assert_eq!(x.to_vec()?, [34; 32]);
        Ok(())
    })
}

#[test]
fn a_partial_discard_keeps_the_rest() -> Result<()> {
    both_ways(|rt, q| {
        let (x, total) = (rt.buffer_from(&[7; 1024])?, rt.zeros::<i32>(1)?);
        let body = "int s = 0; for (int j = 0; j < n; j++) s += a[j]; b[i] = s;";
        let sum: Map = device_code("sum", "G const int* a, G int* b, int n", body);
        let sum = sum.host(|_, (a, b, _)| b[0] = a.iter().sum());
        unsafe { q.launch(&set(), 256, (x.discard_write(256..512), 1))? };
        unsafe { q.launch(&sum, 1, (x.read(..), total.discard_write(..), 1024))? };
        assert_eq!(total.to_vec()?, [5632]);
        Ok(())
    })
}

#[test]
fn nothing_is_transferred_needlessly() -> Result<()> {
    both_ways(|rt, q| {
        let x = rt.buffer_from(&vec![5; MIB])?;
        unsafe { q.launch(&set(), MIB, (x.discard_write(..), 6))? };
        let reads = [x.host_read(..)?, x.host_read(..)?];
        assert!(reads.iter().all(|read| **read == vec![6; MIB]));
        rt.wait()?;
        let down = if has_own_memory(rt) { 4 * MIB as u64 } else { 0 };
        assert_eq!((rt.stats().bytes_to_device, rt.stats().bytes_to_host), (0, down));
        Ok(())
    })
}

#[test]
fn elements_may_have_any_size() -> Result<()> {
    fn check<T: Pod + Send + Sync>(rt: &Runtime, q: &Queue, value: T) -> Result<()> {
        for range in [0..1, 1..2, 3..10, 5..300, 0..301] {
            let mut expected = vec![T::zeroed(); 301];
            bytemuck::cast_slice_mut::<T, u8>(&mut expected).fill(0xEE);
            let x = rt.buffer_from(&expected)?;
            q.prefetch(&x, ..)?;
            q.fill(x.discard_write(range.clone()), value)?;
            expected[range.clone()].fill(value);
            // Read through a copy on the device, so that a neighbour that was harmed only there shows.
            let y = rt.zeros::<T>(301)?;
            q.copy(x.read(..), y.discard_write(..))?;
            let [got, expected] = [&y.to_vec()?, &expected].map(|all| bytemuck::cast_slice::<T, u8>(all).to_vec());
            assert!(got == expected, "{range:?} of elements of {} bytes", size_of::<T>());
        }
        Ok(())
    }
    both_ways(|rt, q| {
        check(rt, q, 1u8)?;
        check(rt, q, 0x0102u16)?;
        check(rt, q, [1u8, 2, 3])?;
        check(rt, q, [9u8; 3])?;
        check(rt, q, [1u8, 2, 3, 4])?;
        check(rt, q, [1u16, 2, 3])?;
        check(rt, q, 1.5f64)?;
        check(rt, q, [1i32, 2, 3])?;
        check(rt, q, [[1u8, 2]; 6])?;
        check(rt, q, std::array::from_fn::<u64, 25, _>(|i| i as u64 + 1))
    })
}

#[test]
#[ignore = "needs over 4 GiB"]
fn sizes_beyond_32_bits_work_or_are_refused_at_once() -> Result<()> {
    const BEYOND: usize = 1 << 32;
    both_ways(|rt, q| {
        let x = rt.zeros::<u8>(BEYOND + 16)?;
        if let Err(error) = q.fill(x.discard_write(..), 1) {
            fails::<()>(Err(error), ErrorKind::OutOfMemory, &[]);
            assert_eq!(*x.host_read(BEYOND..)?, [0; 16]);
            return rt.wait();
        }
        q.fill(x.discard_write(BEYOND..BEYOND + 8), 5)?;
        assert_eq!(*x.host_read(BEYOND - 8..)?, [[1; 8], [5; 8], [1; 8]].concat());
        assert_eq!(*x.host_read(..16)?, [1; 16]);
        rt.wait()
    })
}

#[test]
fn a_held_reader_does_not_hold_one_on_another_device() -> Result<()> {
    both_ways(|rt, d0| {
        let (x, y, z, shift) = (rt.buffer_from(&[1; 64])?, rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?, shift());
        let (_, release) = stall(d0, y.read_write(..));
        let first = unsafe { d0.launch(&shift, 64, (x.read(..), y.read_write(..), 1))? };
        unsafe { second_queue(rt).launch(&shift, 64, (x.read(..), z.discard_write(..), 2))? }.wait()?;
        assert!(!first.is_done());
        drop(release);
        assert_eq!((y.to_vec()?, z.to_vec()?), (vec![2; 64], vec![3; 64]));
        rt.wait()
    })
}

#[test]
fn a_read_returns_while_a_later_reader_is_held() -> Result<()> {
    both_ways(|rt, q| {
        let (x, y) = (rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
        let (_, release) = stall(q, y.read_write(..));
        unsafe { q.launch(&set(), 64, (x.discard_write(..), 4))? };
        let long = unsafe { q.launch(&shift(), 64, (x.read(..), y.read_write(..), 1))? };
        assert_eq!(x.to_vec()?, [4; 64]);
        assert!(!long.is_done());
        drop(release);
        rt.wait()
    })
}

#[test]
fn a_read_returns_while_a_later_kernel_runs() -> Result<()> {
    for seed in 0..20 {
        let rt = Simulated::new(seed);
        rt.sim.set_duration("shift", std::time::Duration::from_millis(100));
        let (q, x, y) = (rt.queue(0), rt.zeros::<i32>(64)?, rt.zeros::<i32>(64)?);
        let running = rt.sim.hold("shift");
        unsafe { q.launch(&set(), 64, (x.discard_write(..), 4))? };
        let long = unsafe { q.launch(&shift(), 64, (x.read(..), y.discard_write(..), 1))? };
        assert!(running.wait_for_arrival(PATIENCE));
        let read = x.host_read_async(..);
        eventually(|| read.is_done());
        assert_eq!(*read.wait()?, [4; 64]);
        assert!(!long.is_done());
    }
    Ok(())
}

#[test]
fn a_dropped_buffer_is_not_freed_too_early() -> Result<()> {
    both_ways(|rt, q| {
        let (t, o) = (rt.buffer_from(&[2; 4096])?, rt.zeros::<i32>(4096)?);
        q.prefetch(&t, ..)?;
        let (_, release) = stall(q, o.read_write(..));
        unsafe { q.launch(&shift(), 4096, (t.read(..), o.read_write(..), 1))? };
        drop(t);
        for _ in 0..100 {
            let other = rt.buffer_from(&[8; 4096])?;
            q.fill(other.discard_write(..), 9)?.wait()?;
        }
        drop(release);
        assert_eq!(o.to_vec()?, [3; 4096]);
        rt.wait()
    })
}

#[test]
fn a_failure_does_not_become_a_hang() -> Result<()> {
    both_ways(|rt, q| {
        let (a, b, c) = (rt.zeros::<i32>(1)?, rt.zeros::<i32>(1)?, rt.zeros::<i32>(1)?);
        q.host_task(a.discard_write(..), |_| Err("the first error"))?;
        q.copy(a.read(..), b.discard_write(..))?;
        q.fill(c.discard_write(..), 5)?;
        fails(b.to_vec(), ErrorKind::TaskFailed, &["the first error"]);
        assert_eq!(c.to_vec()?, [5]);
        fails(rt.wait(), ErrorKind::TaskFailed, &["the first error"]);
        Ok(())
    })
}

#[test]
fn a_task_beyond_the_budget_is_refused_and_no_data_is_lost() -> Result<()> {
    let (rt, q) = setup_from(builder().zero_copy(false).device_memory_limit(10 * MIB as u64));
    let [a, b, c] = [1, 2, 3].map(|value| rt.buffer_from(&vec![value; MIB]).unwrap());
    let sum: Kernel<(Reads<i32>, Reads<i32>, Writes<i32>)> =
        device_code("sum", "G const int* a, G const int* b, G int* c", "c[i] += a[i] + b[i];");
    let sum = sum.host(|_, (a, b, c)| (0..c.len()).for_each(|i| c[i] += a[i] + b[i]));
    apply(&q, &add(), &a, 0..MIB, 10)?;
    let result = unsafe { q.launch(&sum, MIB, (a.read(..), b.read(..), c.read_write(..))) };
    let last = if has_own_memory(&rt) {
        fails(result, ErrorKind::OutOfMemory, &["12 MiB", "10 MiB"]);
        3
    } else {
        result.map(|_| 16)?
    };
    assert!([(a, 11), (b, 2), (c, last)].iter().all(|(x, value)| x.to_vec().unwrap() == vec![*value; MIB]));
    rt.wait()
}

#[test]
fn replays_do_not_race() -> Result<()> {
    both_ways(|rt, q| {
        let x = rt.zeros::<i32>(1)?;
        let graph = q.record(|q| apply(q, &add(), &x, 0..1, 1).map(drop))?;
        (0..20_000).try_for_each(|_| graph.replay()?.wait())?;
        (0..1_000).try_for_each(|_| graph.replay().map(drop))?;
        assert_eq!(x.to_vec()?, [21_000]);
        Ok(())
    })
}

#[test]
fn a_graph_and_its_buffers_may_be_dropped_in_any_order() -> Result<()> {
    both_ways(|rt, q| {
        let (a, o) = (rt.buffer_from(&[4; 64])?, rt.zeros::<i32>(64)?);
        let graph = q.record(|q| unsafe { q.launch(&shift(), 64, (a.read(..), o.discard_write(..), 1)).map(drop) })?;
        drop(a);
        graph.replay()?;
        assert_eq!(o.to_vec()?, [5; 64]);

        q.fill(o.discard_write(..), 0)?;
        let release = hold(q);
        let running = graph.replay()?;
        drop(graph);
        assert!(!running.is_done());
        drop(release);
        assert_eq!(o.to_vec()?, [5; 64]);
        rt.wait()
    })
}
