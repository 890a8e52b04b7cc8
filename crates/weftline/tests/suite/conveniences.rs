//! Slices in and out, resizing, and the kinds of argument that spare conversions.

use std::collections::HashSet;

use weftline::ErrorKind::*;
use weftline::sim::Model;
use weftline::*;

use crate::support::*;

#[test]
fn a_read_into_a_slice_gives_the_range_or_leaves_the_slice_alone() -> Result<()> {
    both_ways(|rt, q| {
        let (x, mut into) = (rt.buffer_from(&[1, 2, 3, 4])?.named("x"), [0; 2]);
        apply(q, &add(), &x, 0..4, 10)?;
        x.read_into(1..3, &mut into)?;
        x.read_into(4.., &mut [])?;
        refused(x.read_into(..1, &mut into), LengthMismatch, &["`read_into`", "`x` has 1 element,", "slice has 2"]);
        refused(x.read_into(3..5, &mut into), OutOfBounds, &["3..5"]);
        q.host_task(x.discard_write(..1), |_| Err("broken"))?;
        fails(x.read_into(..2, &mut into), TaskFailed, &["broken"]);
        assert_eq!(into, [12, 13]);
        Ok(())
    })
}

#[test]
fn large_copies_are_the_same_with_one_thread_and_with_several() -> Result<()> {
    let data: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(13 * MIB / 251);
    for threads in [1, 3] {
        let (rt, q) = setup_from(builder().zero_copy(false).copy_threads(threads));
        let (x, y, mut into) = (rt.buffer_from(&data)?, rt.zeros(data.len())?, vec![0; data.len() - 1]);
        q.copy(x.read(..), y.discard_write(..))?;
        q.upload(&data[1..], x.discard_write(..into.len()))?;
        x.read_into(..into.len(), &mut into)?;
        assert!(y.to_vec()? == data && into == data[1..]);
    }
    Ok(())
}

#[test]
fn a_resized_buffer_has_the_values_of_the_moment_and_is_made_without_a_wait() -> Result<()> {
    both_ways(|rt, q| {
        let (x, add) = (rt.buffer_from(&[1, 2, 3])?, add());
        let held = hold(q);
        apply(q, &add, &x, 0..3, 10)?;
        let [longer, shorter, empty] = [5, 2, 0].map(|len| x.resized(len).unwrap());
        apply(q, &add, &x, 0..3, 100)?;
        refused(x.resized(usize::MAX), InvalidArgument, &["`resized`"]);
        drop((x, held));
        assert_eq!([longer.to_vec()?, shorter.to_vec()?], [&[11, 12, 13, 0, 0][..], &[11, 12]]);
        assert_eq!(empty.resized(1)?.to_vec()?, [0]);
        q.host_task(shorter.discard_write(..), |_| Err("broken"))?;
        fails(shorter.resized(4)?.to_vec(), TaskFailed, &["broken"]);
        Ok(())
    })
}

#[test]
fn resizing_leaves_values_on_their_device_unless_it_has_no_room() -> Result<()> {
    let rt = Simulated::with(0, [Model::default()], |builder| builder.device_memory_limit(4 * KIB as u64));
    for (len, downloaded) in [(KIB, 0), (3 * KIB, 3 * KIB)] {
        let (x, before) = (rt.zeros::<u8>(len)?, rt.stats().bytes_to_host);
        rt.queue(0).fill(x.discard_write(..), 1)?;
        let y = x.resized(len + 1)?;
        rt.wait()?;
        assert_eq!(rt.stats().bytes_to_host - before, downloaded as u64);
        assert_eq!(y.to_vec()?, [vec![1; len], vec![0]].concat());
    }
    Ok(())
}

#[test]
#[allow(clippy::mutable_key_type, reason = "a device's hash depends on nothing that changes")]
fn devices_are_equal_only_within_one_runtime() {
    let ((rt, q), (other, _)) = (setup(), setup());
    assert!(*q.device() == rt.default_device() && *q.device() != other.default_device());
    let twice: HashSet<Device> = rt.devices().iter().chain(rt.clone().devices()).cloned().collect();
    assert_eq!(twice.len(), rt.devices().len());
}

#[test]
fn arrays_of_ranges_a_usize_and_an_array_as_grid_reach_the_kernel() -> Result<()> {
    let (rt, q) = setup();
    let (x, sum) = (rt.buffer_from(&[1, 2, 30, 40])?, rt.zeros::<i32>(2)?);
    let wide = if q.device().backend() == Backend::Cuda { "size_t" } else { "ulong" };
    let parameters = format!("G const int* a, G const int* b, G int* sum, {wide} n");
    let kernel: Kernel<([Reads<i32>; 2], Writes<i32>, usize)> =
        device_code("sum", &parameters, "sum[i] = a[i] + b[i] + (n >> 32);");
    let kernel = kernel.host(|grid, ([a, b], sum, n)| {
        assert_eq!(grid.items(), [2, 1, 1]);
        (0..2).for_each(|i| sum[i] = a[i] + b[i] + (n >> 32) as i32);
    });
    unsafe { q.launch(&kernel, [2, 1], ([x.read(..2), x.read(2..)], sum.discard_write(..), 500 << 32)) }?;
    assert_eq!(sum.to_vec()?, [531, 542]);
    let n = Param::new(100usize << 32);
    unsafe { q.launch(&kernel, [2], ([x.read(..2), x.read(..2)], sum.discard_write(..), &n)) }?;
    assert_eq!(sum.to_vec()?, [102, 104]);
    assert_eq!(Grid::from([640, 480]), Grid::new([640, 480]));
    refused(q.host_task([x.read_write(..2), x.read_write(1..)], |_| ()), Aliased, &[]);

    if matches!(q.device().backend(), Backend::Cuda | Backend::OpenCl) {
        let narrow: Kernel<(Writes<i32>, usize)> = device_code("narrow", "G int* a, int n", "a[i] = n;");
        fails(unsafe { q.launch(&narrow, 2, (sum.discard_write(..), 1)) }, InvalidArgument, &["is an 8-byte value"]);
        let short: Kernel<Writes<i32>> = device_code("narrow", "G int* a, int n", "a[i] = n;");
        fails(
            unsafe { q.launch(&short, 2, sum.discard_write(..)) },
            InvalidArgument,
            &["2 parameters, but 1 argument was given"],
        );
    }
    Ok(())
}
