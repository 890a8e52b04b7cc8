//! Allocations, copies and fills.

use super::rig::*;
use crate::backend::*;
use crate::error::ErrorKind;

pub fn copies_and_fills_touch_exactly_their_bytes(rig: &mut Rig) {
    let mut expected: Vec<u8> = (0..=250).cycle().take(2400).collect();
    let all = rig.upload(&expected);
    let short = [(3, 5, [9; 4], 1), (10, 6, [1, 2, 1, 2], 2), (20, 12, [4, 5, 6, 7], 4), (40, 8, [8; 4], 1)];
    // With both ends ragged, around many whole vectors.
    let long = [(201, 2053, [3; 4], 1), (2258, 72, [1, 2, 1, 2], 2), (2332, 40, [4, 5, 6, 7], 4)];
    for (offset, len, bytes, width) in short.into_iter().chain(long) {
        rig.send(&command(Work::Fill(Pattern { bytes, width }), &[part(all, offset, len)]));
        (0..len).for_each(|at| expected[offset + at] = bytes[at % 4]);
    }
    rig.send(&command(Work::Copy(Route::Within), &[part(all, 1, 50), part(all, 101, 50)]));
    expected.copy_within(1..51, 101);
    rig.send(&command(Work::Copy(Route::Peer), &[part(all, 60, 7), part(all, 161, 7)]));
    expected.copy_within(60..67, 161);
    assert_eq!(rig.download::<u8>(all), expected);
    assert_eq!(rig.download::<u8>(part(all, 7, 9)), expected[7..16]);
}

pub fn pitched_transfers_and_fills_match_the_hosts(rig: &mut Rig) {
    let cases = [
        (Pitched { extent: [3, 5, 1], from: [7, 0], to: [9, 0] }, 1),
        (Pitched { extent: [16, 3, 4], from: [32, 128], to: [48, 144] }, 16),
        (Pitched { extent: [8, 2, 5], from: [12, 28], to: [12, 20] }, 4),
        (Pitched { extent: [6, 6, 2], from: [10, 62], to: [8, 50] }, 2),
        // It starts late in a row of the allocation, and its last byte is the allocation's last.
        (Pitched { extent: [8, 50, 1], from: [40, 0], to: [40, 0] }, 4096 - 49 * 40 - 8),
        // Its rows pass multiples of their pitch.
        (Pitched { extent: [8, 50, 1], from: [40, 0], to: [40, 0] }, 36),
        (Pitched { extent: [8, 5, 2], from: [40, 204], to: [40, 208] }, 36),
        (Pitched { extent: [8, 3, 4], from: [40, 200], to: [40, 200] }, 4096 - 3 * 200 - 2 * 40 - 8),
    ];
    for (shape @ Pitched { extent: [width, rows, slices], .. }, start) in cases {
        let span = |[row, slice]: [usize; 2]| width + (rows - 1) * row + (slices - 1) * slice;
        let (source, target) = (|all| part(all, start, span(shape.from)), |all| part(all, start, span(shape.to)));
        let filled = Pitched { from: shape.to, ..shape };
        let pattern = match width % 4 {
            0 => Pattern { bytes: [1, 2, 3, 4], width: 4 },
            2 => Pattern { bytes: [1, 2, 1, 2], width: 2 },
            _ => Pattern { bytes: [1; 4], width: 1 },
        };
        for route in [Some(Route::Up), Some(Route::Down), Some(Route::Peer), None] {
            let from: Vec<u8> = (0..4096u32).map(|at| (at % 251) as u8).collect();
            let (mut expected, mut to) = (vec![0xEEu8; 4096], vec![0xEEu8; 4096]);
            let made = |from, to| match route {
                Some(route) => command(Work::CopyPitched(route, shape), &[source(from), target(to)]),
                None => command(Work::FillPitched(pattern, filled), &[target(to)]),
            };
            let (from_host, from_device, to_device) =
                (on_host(from.as_ptr(), 4096), rig.upload(&from), rig.upload(&to));
            match route {
                Some(Route::Down) => rig.run(&made(from_device, on_host(to.as_mut_ptr(), 4096))),
                _ => {
                    rig.send(&made(if route == Some(Route::Up) { from_host } else { from_device }, to_device));
                    to = rig.download(to_device);
                }
            }
            // SAFETY: the regions lie in the two vectors.
            unsafe { host::run(&made(from_host, on_host(expected.as_mut_ptr(), 4096))) }.unwrap();
            assert!(to == expected && expected[start] != 0xEE, "{route:?} {shape:?}");
        }
    }
}

pub fn pitched_copies_match_the_hosts(rig: &mut Rig) {
    let cases = [
        (Pitched { extent: [3, 5, 1], from: [7, 35], to: [3, 15] }, [1, 2001]),
        (Pitched { extent: [16, 3, 4], from: [32, 128], to: [48, 144] }, [16, 2048]),
        (Pitched { extent: [8, 2, 5], from: [12, 28], to: [8, 20] }, [4, 3000]),
        (Pitched { extent: [5, 6, 2], from: [9, 61], to: [5, 30] }, [0, 1000]),
        // One column to the next of the same matrix.
        (Pitched { extent: [4, 50, 1], from: [40, 2000], to: [40, 2000] }, [0, 4]),
    ];
    for (shape, [from, to]) in cases {
        let mut expected: Vec<u8> = (0..4096u32).map(|at| (at % 251) as u8).collect();
        let all = rig.upload(&expected);
        let [width, rows, slices] = shape.extent;
        let span = |[row, slice]: [usize; 2]| width + (rows - 1) * row + (slices - 1) * slice;
        let copy = |all| {
            command(
                Work::CopyPitched(Route::Within, shape),
                &[part(all, from, span(shape.from)), part(all, to, span(shape.to))],
            )
        };
        rig.send(&copy(all));
        // SAFETY: both regions lie in the vector.
        unsafe { host::run(&copy(on_host(expected.as_mut_ptr(), 4096))) }.unwrap();
        assert_eq!(rig.download::<u8>(all), expected, "{shape:?}");
    }
}

pub fn the_devices_own_host_memory_holds_data(rig: &mut Rig) {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    let (driver, mut page) = (rig.driver.clone(), Box::new(Page([0; 4096])));
    let (kind, advance, x) = (driver.description().host_memory, rig.build("advance", STEP), rig.upload(&[0u32; 4]));
    // SAFETY: the memory is a page long, and the host touches it only while no command does.
    unsafe {
        let memory = match kind {
            HostMemory::OwnPinned | HostMemory::Shared => driver.allocate_host(4096).unwrap(),
            HostMemory::Plain | HostMemory::Pinnable => std::ptr::NonNull::from(&mut page.0).cast(),
        };
        driver.pin(memory, 4096).unwrap();
        assert_eq!(memory.addr().get() % 128, 0);
        let words = memory.cast::<[u32; 6]>();
        words.write([1, 2, 3, 4, 5, 6]);
        let middle = part(on_host(memory.as_ptr(), 24), 4, 16);
        if kind == HostMemory::Shared {
            rig.run(&launch(&advance, &[middle], &[1]));
        } else {
            rig.send(&command(Work::Copy(Route::Up), &[middle, x]));
            rig.send(&launch(&advance, &[x], &[1]));
            rig.run(&command(Work::Copy(Route::Down), &[x, middle]));
        }
        assert_eq!(words.read(), [1, 7, 10, 13, 16, 6]);
        driver.unpin(memory);
        if matches!(kind, HostMemory::OwnPinned | HostMemory::Shared) {
            driver.free_host(memory);
        }
    }
}

pub fn too_much_memory_is_refused_and_the_device_goes_on(rig: &mut Rig) {
    for bytes in [1 << 46, usize::MAX] {
        assert_eq!(rig.driver.allocate(bytes).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    let x = rig.upload(&[5u8]);
    assert_eq!(rig.download::<u8>(x), [5]);
}
