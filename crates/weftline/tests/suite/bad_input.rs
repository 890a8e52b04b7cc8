//! A bad call gets a typed error that names the thing, the value, the limit and the line, and changes nothing.

use std::ops::Bound;

use weftline::ErrorKind::*;
use weftline::*;

use crate::process;
use crate::support::*;

/// Makes the calls directly, in a group and in a recording, and checks that they left no trace.
fn everywhere(calls: impl Fn(&Queue, &Buffer<i32>, &Buffer<i32>)) -> Result<()> {
    let (rt, q) = setup();
    let (x, y) = (rt.buffer_from(&[1; 64])?.named("pixels"), rt.buffer_from(&[2; 48])?.named("weights"));
    let body = |q: &Queue| {
        calls(q, &x, &y);
        Ok(())
    };
    body(&q)?;
    q.group(body)?;
    q.record(body)?.replay()?;
    rt.wait()?;
    assert_eq!(rt.stats(), Stats::default());
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![1; 64], vec![2; 48]));
    Ok(())
}

#[test]
fn a_range_beyond_its_buffer_is_refused_by_every_command() -> Result<()> {
    let (add, parts) = (add(), &["pixels", "70", "64"]);
    everywhere(|q, x, y| {
        refused(unsafe { q.launch(&add, 10, (x.read_write(60..70), 1)) }, OutOfBounds, parts);
        refused(unsafe { q.launch(&add, 0, (x.read_write(60..70), 1)) }, OutOfBounds, parts);
        refused(q.host_task((y.read_write(..), vec![x.read(..70)]), |_| ()), OutOfBounds, parts);
        refused(q.copy(x.read(60..70), y.discard_write(..10)), OutOfBounds, parts);
        refused(q.copy(y.read(..10), x.discard_write(60..70)), OutOfBounds, parts);
        refused(q.fill(x.discard_write(70..70), 1), OutOfBounds, parts);
        refused(q.fill(x.discard_write(70..), 1), OutOfBounds, parts);
        refused(q.upload(&[0; 10], x.discard_write(60..70)), OutOfBounds, parts);
        refused(q.allocate(x, ..70), OutOfBounds, parts);
        refused(q.prefetch(x, ..70), OutOfBounds, parts);
    })
}

#[test]
fn a_range_beyond_its_buffer_is_refused_on_the_host() -> Result<()> {
    let (rt, _) = setup();
    let (mut x, parts) = (rt.buffer_from(&[1; 64])?.named("pixels"), &["pixels", "70", "64"]);
    refused(x.host_read(..70), OutOfBounds, parts);
    refused(x.host_read_async(..70).wait(), OutOfBounds, parts);
    refused(x.host_read_write(..70), OutOfBounds, parts);
    refused(x.host_discard_write(..70), OutOfBounds, parts);
    assert_eq!(x.to_vec()?, [1; 64]);
    Ok(())
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn reversed_and_overflowing_ranges_are_out_of_bounds() -> Result<()> {
    everywhere(|q, x, _| {
        refused(q.fill(x.discard_write(37..21), 1), OutOfBounds, &["pixels", "37", "21"]);
        refused(q.fill(x.discard_write(..=64), 1), OutOfBounds, &["pixels"]);
        refused(q.fill(x.discard_write(..=usize::MAX), 1), OutOfBounds, &["pixels"]);
        refused(q.prefetch(x, (Bound::Excluded(usize::MAX), Bound::Unbounded)), OutOfBounds, &["pixels"]);
        // In bytes, this end wraps round to 4.
        refused(q.fill(x.discard_write(..usize::MAX / 4 + 2), 1), OutOfBounds, &["pixels"]);
    })
}

#[test]
fn lengths_must_agree() -> Result<()> {
    everywhere(|q, x, y| {
        refused(q.copy(x.read(..), y.discard_write(..)), LengthMismatch, &["pixels", "weights", "64", "48"]);
        refused(q.upload(&[0; 13], x.discard_write(..)), LengthMismatch, &["pixels", "13", "64"]);
        refused(q.upload(&[0; 13], x.discard_write(..0)), LengthMismatch, &["pixels", "13"]);
    })
}

#[test]
fn a_write_may_overlap_no_other_argument() -> Result<()> {
    let shift = shift();
    everywhere(|q, x, y| {
        refused(unsafe { q.launch(&shift, 8, (x.read(..8), x.discard_write(7..15), 1)) }, Aliased, &["pixels", "15"]);
        refused(q.host_task((x.read_write(..), x.read_write(..)), |_| ()), Aliased, &["pixels"]);
        refused(q.host_task((x.discard_write(5..6), y.read(..), x.read(..)), |_| ()), Aliased, &["pixels"]);
        let mut many: Vec<_> = (0..64).map(|i| x.read_write(i..i + 1)).collect();
        many.push(x.read_write(31..32));
        refused(q.host_task(many, |_| ()), Aliased, &["pixels", "31"]);
    })
}

#[test]
fn reads_may_overlap_and_an_empty_range_overlaps_nothing() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.buffer_from(&[1, 2, 3, 0])?;
    let args = (x.read(..3), x.read(1..3), x.read_write(3..), x.read_write(1..1));
    q.host_task(args, |(a, b, sum, _)| sum[0] = a.iter().chain(b).sum())?;
    assert_eq!(x.to_vec()?, [1, 2, 3, 11]);
    Ok(())
}

#[test]
fn a_group_must_be_positive_and_divide_its_grid() -> Result<()> {
    let add = add();
    everywhere(|q, x, _| {
        let grid = |items, group| Grid::new([items]).group([group]);
        refused(unsafe { q.launch(&add, grid(64, 0), (x.read_write(..), 1)) }, InvalidGroupSize, &["add", "0"]);
        refused(unsafe { q.launch(&add, grid(0, 0), (x.read_write(..), 1)) }, InvalidGroupSize, &["add"]);
        refused(unsafe { q.launch(&add, grid(64, 0).round_up(), (x.read_write(..), 1)) }, InvalidGroupSize, &["add"]);
        refused(unsafe { q.launch(&add, grid(64, 24), (x.read_write(..), 1)) }, InvalidGroupSize, &["64", "24"]);
        let huge = Grid::new([1 << 32; 3]).group([1 << 32; 3]);
        assert!(matches!(
            kind(unsafe { q.launch(&add, huge, (x.read_write(..), 1)) }),
            Some(InvalidGroupSize | InvalidArgument)
        ));
        let overflowing = grid(usize::MAX, 2).round_up();
        refused(unsafe { q.launch(&add, overflowing, (x.read_write(..), 1)) }, InvalidArgument, &["add"]);
    })
}

#[test]
fn a_device_limits_groups_and_their_memory() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, x, add) = (rt.queue(0), rt.zeros::<i32>(4096)?, add());
    let (wide, deep) = (Grid::new([4096]).group([2048]), Grid::new([1, 1, 128]).group([1, 1, 128]));
    refused(unsafe { q.launch(&add, wide, (x.read_write(..), 1)) }, InvalidGroupSize, &["add", "2048", "1024"]);
    refused(unsafe { q.launch(&add, deep, (x.read_write(..), 1)) }, InvalidGroupSize, &["add", "128", "64"]);
    let tile = Kernel::<Local<i32>>::new("tile").host(|_, _| ());
    refused(unsafe { q.launch(&tile, 1, Local::new(12_289)) }, InvalidArgument, &["tile", "49156", "49152"]);
    refused(unsafe { q.launch(&tile, 1, Local::new(usize::MAX / 2)) }, InvalidArgument, &["tile"]);
    unsafe { q.launch(&tile, 1, Local::new(12_288)) }?.wait()
}

#[test]
fn another_runtimes_objects_are_refused() -> Result<()> {
    let (other, other_queue) = setup();
    let foreign = other.zeros::<i32>(64)?.named("foreign");
    let (event, add) = (other_queue.fill(foreign.discard_write(..), 3)?, add());
    everywhere(|q, x, _| {
        refused(unsafe { q.launch(&add, 64, (foreign.read_write(..), 1)) }, InvalidArgument, &["foreign", "runtime"]);
        refused(q.copy(foreign.read(..), x.discard_write(..)), InvalidArgument, &["foreign", "runtime"]);
        refused(q.host_task(foreign.read(0..0), |_| ()), InvalidArgument, &["foreign", "runtime"]);
        refused(q.prefetch(&foreign, ..), InvalidArgument, &["foreign", "runtime"]);
        refused(q.barrier(&[&event]), InvalidArgument, &["runtime"]);
        refused(q.on(&other.default_device()).fill(x.discard_write(..), 0), InvalidArgument, &["runtime"]);
    })?;
    assert_eq!(foreign.to_vec()?, [3; 64]);
    Ok(())
}

#[test]
fn bad_element_types_and_absurd_sizes_are_refused_at_once() -> Result<()> {
    #[derive(Debug, Clone, Copy)]
    #[repr(C, align(256))]
    struct Wide([u8; 256]);
    unsafe impl bytemuck::Zeroable for Wide {}
    unsafe impl bytemuck::Pod for Wide {}

    let (rt, q) = setup();
    refused(rt.zeros::<()>(4), InvalidArgument, &[]);
    refused(rt.buffer_from(&[[0u8; 0]; 4]), InvalidArgument, &[]);
    refused(rt.zeros::<Wide>(1), InvalidArgument, &["256", "128"]);
    refused(rt.zeros::<i32>(usize::MAX / 2), InvalidArgument, &[&(usize::MAX / 2).to_string()]);
    refused(rt.zeros::<u8>(usize::MAX), InvalidArgument, &[]);

    // It takes no memory until it is used, and a part of it can be.
    let mut vast = rt.zeros::<u8>(1 << 60)?;
    refused(q.fill(vast.discard_write(..), 1), OutOfMemory, &[]);
    refused(q.host_task(vast.read(..), |_| ()), OutOfMemory, &[]);
    refused(vast.host_read(..), OutOfMemory, &[]);
    refused(vast.host_discard_write(..), OutOfMemory, &[]);
    q.fill(vast.discard_write(1 << 59..(1 << 59) + 2), 7)?;
    assert_eq!(*vast.host_read((1 << 59) - 1..(1 << 59) + 3)?, [0, 7, 7, 0]);
    rt.wait()
}

#[test]
fn a_bad_selector_finds_no_device() {
    let (rt, _) = setup();
    for selector in ["", "gpu", "HOST ", "host:1", "opencl:", "opencl:-1", "opencl:x", "cuda:99", "opencl:0:0", ":0"] {
        refused(rt.device(selector), DeviceNotFound, &[selector]);
    }
    refused(rt.device("opencl:99999999999999999999999"), DeviceNotFound, &["host"]);
    for device in rt.devices() {
        assert_eq!(rt.device(device.selector()).unwrap().name(), device.name());
    }
}

#[test]
fn a_bad_default_device_fails_the_runtime() {
    if process::is_child() {
        fails(Runtime::new(), DeviceNotFound, &["WEFTLINE_DEVICE", "abacus"]);
    } else {
        process::passes(process::child().env("WEFTLINE_DEVICE", "abacus"));
    }
}

#[test]
fn a_kernel_needs_a_variant_for_its_device() -> Result<()> {
    let bare = InPlace::new("bare");
    everywhere(|q, x, _| refused(unsafe { q.launch(&bare, 64, (x.read_write(..), 1)) }, Unsupported, &["bare"]))
}

#[test]
fn a_pitched_shape_must_fit_its_ranges() -> Result<()> {
    everywhere(|q, x, y| {
        let copy = |shape| q.copy_pitched(x.read(..), y.discard_write(..), shape);
        fails(copy(Pitched::rows(7, 2, 5, 8)), InvalidArgument, &["source", "7", "5"]);
        fails(copy(Pitched::rows(4, 3, 4, 4).slices(2, 12, 11)), InvalidArgument, &["target", "11"]);
        fails(copy(Pitched::rows(8, 7, 8, 8)), LengthMismatch, &["weights", "56", "48"]);
        fails(copy(Pitched::rows(1, 3, usize::MAX, 1)), LengthMismatch, &["pixels"]);
        fails(copy(Pitched::rows(1, usize::MAX, 1, 1).slices(usize::MAX, 1, 1)), InvalidArgument, &["limit"]);
    })
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_grid_whose_items_overflow_in_all_is_refused() -> Result<()> {
    let (set, grid) = (set(), Grid::new([1 << 32, 1 << 32]));
    everywhere(|q, x, _| {
        refused(unsafe { q.launch(&set, grid, (x.read_write(..), 1)) }, InvalidArgument, &["4294967296"])
    })
}

#[test]
fn a_switch_may_be_a_word() {
    if crate::process::is_child() {
        let (rt, q) = setup_from(Runtime::builder().default_device("host"));
        let (x, idle) = (rt.zeros::<i32>(4).unwrap(), InPlace::new("idle").host(|_, _| ()));
        let is_caught = unsafe { q.launch(&idle, 4, (x.discard_write(..), 0)) }.unwrap().wait().is_err();
        return println!("checked: {is_caught}");
    }
    for (value, is_on) in [("false", false), ("Off", false), ("no", false), ("0", false), ("true", true), ("1", true)] {
        let output = crate::process::passes(crate::process::child().env("WEFTLINE_CHECK", value));
        assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("checked: {is_on}")), "{value}");
    }
}
