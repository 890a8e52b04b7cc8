//! Fills, copies, uploads, host reads and host tasks on regions. The random programs check their values.

use std::sync::mpsc::channel;

use weftline::prelude::*;

use crate::support::*;

#[test]
fn only_a_regions_own_bytes_move() -> Result<()> {
    let (runtime, queue) = start()?;
    let array = runtime.buffer_from(&counting(64 * 64))?.shaped([64, 64])?;
    let (left, right) = (array.region([0..64, 0..8]), array.region([0..64, 8..16]));
    queue.fill_region(&left, 5)?;
    queue.upload_region(&[6; 512], &right)?;
    queue.run(step(2, array.region([0..64, 4..20])))?;
    assert_eq!(array.region([0..2, 3..5]).to_vec()?, [5, 11, 5, 11]);
    let (stats, moves) = (runtime.stats(), u64::from(queue.device().backend() != Backend::Host));
    assert_eq!((stats.bytes_to_device, stats.bytes_to_host), (moves * 4 * (512 + 256), moves * 16));
    Ok(())
}

#[test]
fn a_copy_packs_and_unpacks_rows() -> Result<()> {
    let (runtime, queue) = start()?;
    let (cube, packed) = (runtime.buffer_from(&counting(27))?.shaped([3, 3, 3])?, runtime.zeros(10)?);
    queue.copy_region(cube.region([1..3, 0..2, 1..3]), packed.slice(1..9))?;
    assert_eq!(packed.to_vec()?, [0, 10, 11, 13, 14, 19, 20, 22, 23, 0]);
    queue.copy_region(packed.slice(1..5), cube.region([0..2, 0..2, 0..1]))?;
    assert_eq!(cube.region([0..2, 0..2, 0..2]).to_vec()?, [10, 1, 11, 4, 13, 10, 14, 13]);
    queue.copy_region(packed.slice(..0), cube.region([0..2, 1..1, 0..3]))?.wait()
}

#[test]
fn a_host_task_holds_back_only_its_own_region_and_a_read_keeps_its_place() -> Result<()> {
    let (runtime, queue) = start()?;
    let array = runtime.buffer_from(&counting(8))?.shaped([2, 4])?;
    let (left, right, (open, gate)) = (array.region([0..2, 0..2]), array.region([0..2, 2..4]), channel());
    queue.host_task(left.discard_write(), move |mut left| {
        let value = gate.recv().unwrap();
        assert_eq!(left.shape(), [2, 2]);
        left.rows_mut().for_each(|row| row.fill(value));
        left[[1, 0]] += 1;
    })?;
    let early = left.host_read_async();
    queue.run(step(2, &left))?;
    queue.host_task(right.read_write(), |mut right| right[[0, 1]] = right[[1, 0]])?;
    queue.run(step(10, &right))?;
    assert_eq!(right.to_vec()?, [21, 61, 61, 71]);
    assert!(!early.is_done());
    open.send(100).unwrap();
    assert_eq!(early.wait()?[..], [100, 100, 101, 100]);
    assert_eq!(array.to_vec()?, [201, 201, 21, 61, 203, 201, 61, 71]);
    Ok(())
}

#[test]
fn a_snapshot_task_keeps_a_regions_old_values() -> Result<()> {
    let (runtime, queue) = start()?;
    let array = runtime.buffer_from(&counting(8))?.shaped([2, 4])?;
    let ((open, gate), (send, seen)) = (channel(), channel());
    queue.snapshot_task("save", array.region([0..2, 1..3]).read(), move |tile| {
        gate.recv().unwrap();
        send.send(format!("{tile:?}")).unwrap();
    })?;
    queue.on(&runtime.device("host")?).run(step(0, &array))?;
    assert_eq!(array.to_vec()?, [1; 8]);
    open.send(()).unwrap();
    assert_eq!(seen.recv().unwrap(), "[[1, 2], [5, 6]]");
    Ok(())
}

#[test]
fn bad_commands_on_regions_are_refused_and_change_nothing() -> Result<()> {
    use ErrorKind::*;
    let ((runtime, queue), (other, _)) = (start()?, start()?);
    let (array, foreign) = (runtime.buffer_from(&counting(12))?.named("a").shaped([3, 4])?, other.zeros::<u32>(4)?);
    let (good, bad) = (array.region([0..2, 0..3]), array.region([0..2, 3..5]));
    let outside = ["[0..2, 3..5] of buffer `a`", "[3, 4]", "regions.rs"];
    assert_refused(queue.fill_region(&bad, 0), OutOfBounds, &outside);
    assert_refused(queue.upload_region(&[0; 4], &bad), OutOfBounds, &outside);
    assert_refused(queue.copy_region(&bad, array.region([0..2, 0..2])), OutOfBounds, &outside);
    assert_refused(queue.host_task(bad.read(), |_| ()), OutOfBounds, &outside);
    assert_refused(bad.host_read_async().wait(), OutOfBounds, &outside);
    assert_refused(queue.fill_region(&foreign, 0), InvalidArgument, &["another runtime"]);
    assert_refused(queue.host_task(foreign.slice(..).read(), |_| ()), InvalidArgument, &["another runtime"]);
    assert_refused(queue.upload_region(&[0; 5], &good), LengthMismatch, &["5 elements", "has 6"]);
    assert_refused(queue.copy_region(&good, array.region([0..3, 0..2])), LengthMismatch, &["different shapes"]);
    assert_refused(queue.copy_region(&good, array.slice(..5)), LengthMismatch, &["different shapes"]);
    assert_refused(queue.host_task((good.read_write(), array.region([1..3, 2..4]).read()), |_| ()), Aliased, &[]);
    if queue.device().backend() != Backend::Host {
        let native = Kernel::<RegionReads<u32, 2>>::new("native").host(|_, _| ());
        // SAFETY: it touches nothing.
        assert_refused(unsafe { queue.launch(&native, 1, good.read()) }, InvalidArgument, &["only host tasks"]);
    }
    let beyond = queue.host_task(good.read(), |tile| assert_eq!(tile[[0, 3]], 3))?;
    assert_refused(beyond.wait(), TaskFailed, &["[0, 3] is outside a region of [2, 3]"]);
    assert_eq!(array.to_vec()?, counting(12));
    Ok(())
}
