//! The shared suite with and without SVM, and what only OpenCL has.

use std::ptr::{null, null_mut};
use std::sync::{Arc, LazyLock};

use super::api::Api;
use super::discovery;
use super::kernel::Kernel;
use super::slabs::LARGEST_PIECE;
use super::views::LAUNCHES_BEFORE_VIEW;
use crate::backend::cache::DiskCache;
use crate::backend::suite::{self, Rig, command, launch, part, suite};
use crate::backend::{Code, Command, Description, Driver, HostMemory, Mark, ParameterKind, Route, Source, Work};
use crate::error::ErrorKind;

pub(super) fn devices() -> Vec<Arc<dyn Driver>> {
    static DEVICES: LazyLock<Vec<Arc<dyn Driver>>> = LazyLock::new(|| {
        [true, false]
            .into_iter()
            .flat_map(|svm| discovery::devices(discovery::Choices { allow_svm: svm, costs_like_a_gpu: svm }).unwrap())
            .collect()
    });
    DEVICES.clone()
}

/// `devices` lists each with SVM first, if it has any.
fn uses_svm(driver: &Arc<dyn Driver>) -> bool {
    let all = devices();
    driver.description().platform != "Oclgrind" && all[..all.len() / 2].iter().any(|other| Arc::ptr_eq(other, driver))
}

suite!(on devices());

/// On NVIDIA's driver, a failure is a crash.
#[test]
#[cfg(target_os = "linux")]
fn freeing_memory_spares_what_another_thread_maps_meanwhile() {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use crate::sys::Pages;
    for driver in devices() {
        for megabytes in [2, 8, 32, 64, 256] {
            let (allocation, is_freed) = (driver.allocate(megabytes << 20).unwrap(), AtomicBool::new(false));
            let mapped: Vec<_> = std::thread::scope(|scope| {
                scope.spawn(|| {
                    // SAFETY: nothing uses it.
                    unsafe { driver.free(allocation) };
                    is_freed.store(true, Relaxed);
                });
                let map = |_| (!is_freed.load(Relaxed)).then(|| Pages::new(4 << 20).unwrap());
                (0..20_000).map_while(map).collect()
            });
            // SAFETY: each is a live mapping of this thread's.
            assert!(mapped.iter().all(|pages| unsafe { pages.start().read_volatile() } == 0));
        }
    }
}

#[test]
fn parameters_and_limits_are_described() {
    use ParameterKind::*;
    let text = "__attribute__((reqd_work_group_size(4, 2, 1)))
        kernel void described(global float4* a, global const unsigned int* b, constant int* c, local int* d, short3 e) {
            local volatile int own[64];
            own[*b] = *c;
            barrier(CLK_LOCAL_MEM_FENCE);
            a->x = own[e.x] + *d;
        }";
    for driver in devices() {
        let Description { platform, version, .. } = driver.description();
        println!("on {platform}, {version}");
        // That release answers 0 for every kernel.
        let tells_local_bytes = !(platform == "Portable Computing Language" && version.contains("driver 5."));
        let function = Rig::new(driver).build("described", text);
        let parameters = function.parameters.as_ref().unwrap().iter();
        let found: Vec<_> =
            parameters.map(|p| (p.name.as_deref().unwrap(), p.type_name.as_deref().unwrap(), p.kind, p.size)).collect();
        let expected = [
            ("a", "float4*", Range, None),
            ("b", "uint*", ConstRange, None),
            ("c", "int*", ConstRange, None),
            ("d", "int*", Local, None),
            ("e", "short3", Value, Some(8)),
        ];
        assert_eq!(found, expected);
        assert_eq!(function.limits.required_group, Some([4, 2, 1]));
        let expected = if tells_local_bytes { 256..512 } else { 0..1 };
        assert!(expected.contains(&function.limits.static_local_bytes), "{:?}", function.limits);
    }
}

#[test]
fn a_native_call_reaches_its_range_through_a_buffer() {
    let fill = Work::Native(Arc::new(|lane| {
        let ((buffer, offset), api) = (lane.opencl_buffer(0)?, Api::get().unwrap());
        // SAFETY: the range is 8 bytes long, and the driver copies the pattern.
        let status = unsafe { api.clEnqueueFillBuffer(lane.queue(), buffer, &1, 1, offset, 8, 0, null(), null_mut()) };
        assert_eq!(status, 0);
        Ok(())
    }));
    for driver in devices() {
        let rig = &mut Rig::new(driver);
        let (twice, x) =
            (rig.build("twice", "kernel void twice(global uint* x) { x[INDEX] *= 2; }"), rig.upload(&[3u32; 4]));
        for _ in 0..2 {
            rig.send(&command(fill.clone(), &[part(x, 4, 8)]));
            rig.send(&launch(&twice, &[x], &[]));
        }
        assert_eq!(rig.download::<u32>(x), [12, 0x0202_0202, 0x0202_0202, 12]);
    }
}

#[test]
fn launches_on_views_and_on_pointers_see_the_same_memory() {
    const ROUNDS: u32 = 3 * LAUNCHES_BEFORE_VIEW;
    for (driver, space) in
        devices().into_iter().flat_map(|driver| ["global const", "constant"].map(|space| (driver.clone(), space)))
    {
        let text = format!("kernel void add(global uint* x, {space} uint* y) {{ x[INDEX] += y[INDEX]; }}");
        let add = Rig::new(driver.clone()).build("add", &text);
        // Pieces of slabs, and allocations of their own, whose addresses may come round again.
        for len in [4, 4, LARGEST_PIECE, LARGEST_PIECE] {
            let rig = &mut Rig::new(driver.clone());
            let [x, y] = [0u32, 1].map(|value| rig.upload(&vec![value; len]));
            for _ in 0..ROUNDS {
                for offset in [0, 4] {
                    rig.send(&launch(&add, &[part(x, offset, 8), part(y, 0, 8)], &[]));
                }
            }
            assert_eq!(rig.download::<u32>(part(x, 0, 16)), [ROUNDS, 2 * ROUNDS, ROUNDS, 0]);
        }
        let has_had_views = add.native.downcast_ref::<Kernel>().unwrap().has_had_views();
        assert_eq!(has_had_views, space != "constant" && uses_svm(&driver), "{space} on {:?}", driver.description());
    }
}

/// Without `widening`, PoCL before 7.0 aborts here.
#[test]
fn one_kernel_runs_on_several_lanes_and_devices_while_its_grid_grows() {
    let text =
        "kernel void slow(global uint* x, uint turns) { for (volatile uint i = 0; i < turns; i++) {} x[INDEX] += 1; }";
    let mut lanes: Vec<_> = [devices(), devices()]
        .concat()
        .into_iter()
        .map(Rig::new)
        .map(|mut rig| (rig.build("slow", text), rig.upload(&[0u32; 256]), rig))
        .collect();
    let (count, turns) = (lanes.len(), if lanes[0].2.driver.description().platform == "Oclgrind" { 1 } else { 20_000 });
    let width = move |round: usize, lane: usize| (1 + round * count + lane).min(256);
    for round in 0..20 {
        for (lane, (slow, x, rig)) in lanes.iter_mut().enumerate() {
            rig.send(&launch(slow, &[part(*x, 0, width(round, lane) * 4)], &[turns]));
            rig.lane.flush().unwrap();
        }
        lanes.iter_mut().for_each(|(_, _, rig)| rig.run(&Command::default()));
    }
    for (lane, (_, x, rig)) in lanes.iter_mut().enumerate() {
        let expected: Vec<_> =
            (0..256).map(|at| (0..20).filter(|round| at < width(*round, lane)).count() as u32).collect();
        assert_eq!(rig.download::<u32>(*x), expected);
    }
}

#[test]
fn a_kernel_may_be_built_again_and_run_wider_while_its_dropped_self_runs() {
    // The bound ends the wait on a driver that has only one thread.
    let text = "kernel void again(global uint* x, volatile global uint* gate) {
        for (uint i = 0; i < 1u << 31 && !*gate; i++) {}
        x[INDEX] += 1;
    }";
    // Only in shared memory can the host open the gate of a running kernel.
    for driver in devices().into_iter().filter(|driver| driver.description().host_memory == HostMemory::Shared) {
        let [mut first, mut second, mut third] = [(); 3].map(|()| Rig::new(driver.clone()));
        let (narrow, wide, open) = (first.upload(&[0u32]), second.upload(&[0u32; 2]), second.upload(&[1u32]));
        let gate = driver.allocate_host(4).unwrap();
        // SAFETY: the gate is four aligned bytes, which kernels only read, and they have ended when it is freed.
        unsafe {
            gate.cast().write_volatile(0u32);
            first.send(&launch(&first.build("again", text), &[narrow, suite::on_host(gate.as_ptr(), 4)], &[]));
            first.lane.flush().unwrap();
            second.send(&launch(&second.build("again", text), &[wide, open], &[]));
            second.lane.flush().unwrap();
            third.run(&Command::default());
            gate.cast().write_volatile(1u32);
            assert_eq!((second.download::<u32>(wide), first.download::<u32>(narrow)), (vec![1; 2], vec![1]));
            driver.free_host(gate);
        }
    }
}

#[test]
fn timed_and_plain_commands_stay_in_order_and_native_calls_see_one_queue() {
    let text = "kernel void turn(global uint* x, uint by) { uint v = *x; for (volatile uint i = 0; i < 2000; i++) {} *x = v * 3 + by; }";
    for (driver, first_native) in devices().into_iter().flat_map(|driver| [(driver.clone(), 0), (driver, 1)]) {
        let rig = &mut Rig::new(driver);
        let (turn, x) = (rig.build("turn", text), rig.upload(&[0u32]));
        let seen = Arc::new(parking_lot::Mutex::new(std::collections::HashSet::new()));
        let queues = seen.clone();
        let native = command(
            Work::Native(Arc::new(move |lane| {
                queues.lock().insert(lane.queue().addr());
                Ok(())
            })),
            &[x],
        );
        let mut timed = Vec::new();
        for by in 0..60 {
            let command = if by % 10 == first_native { native.clone() } else { launch(&turn, &[x], &[by]) };
            timed.extend(suite::send(&mut *rig.lane, &command, (by % 3 == 0).then_some(Mark::Timed)));
        }
        let expected =
            (0..60).filter(|by| by % 10 != first_native).fold(0u32, |x, by| x.wrapping_mul(3).wrapping_add(by));
        assert_eq!((rig.download::<u32>(x), seen.lock().len()), (vec![expected], 1));
        for marker in timed {
            // SAFETY: the marker is of this device, and has not been released.
            unsafe { rig.driver.wait(marker) }.unwrap();
            // SAFETY: the marker is of this device, and has not been released.
            assert!(unsafe { rig.driver.times(marker) }.is_some());
            rig.finish(marker);
        }
    }
}

/// NVIDIA's driver reads the source then. Other drivers show the same by what the source holds at that moment.
#[test]
fn an_upload_from_unpinned_memory_is_sent_only_once_its_source_has_come_down() {
    let text =
        "kernel void late(global uint* x, uint turns) { for (volatile uint i = 0; i < turns; i++) {} x[INDEX] += 1; }";
    let devices = |allow_svm| discovery::devices(discovery::Choices { allow_svm, costs_like_a_gpu: true }).unwrap();
    for driver in [true, false].into_iter().flat_map(devices) {
        let turns = if driver.description().platform == "Oclgrind" { 1 } else { 5_000_000 };
        let [mut first, mut second] = [(); 2].map(|()| Rig::new(driver.clone()));
        let (late, x, y) = (first.build("late", text), first.upload(&[0u32; 2]), first.upload(&[0u32; 2]));
        for (round, crosses_lanes) in (1u32..).zip([false, true]) {
            let mut cells = [0u32; 12];
            let start = cells.as_mut_ptr();
            let host = |cell: usize| suite::on_host(start.wrapping_add(cell), 8);
            first.send(&launch(&late, &[x], &[turns]));
            // More than the list of downloads starts with room for. The upload overlaps only half of the first.
            for cell in [0, 4, 6, 8, 10] {
                first.send(&command(Work::Copy(Route::Down), &[x, host(cell)]));
            }
            let marker = suite::send(&mut *first.lane, &Command::default(), Some(Mark::Done)).unwrap();
            first.lane.flush().unwrap();
            let uploader = if crosses_lanes { &mut second } else { &mut first };
            // SAFETY: the marker is of this device, and has not been released.
            unsafe { uploader.lane.wait_for(marker) }.unwrap();
            uploader.send(&command(Work::Copy(Route::Up), &[host(1), y]));
            // SAFETY: the cell is live, and the download that writes it has ended.
            let when_sent = unsafe { start.add(1).read_volatile() };
            assert_eq!((when_sent, uploader.download::<u32>(y)), (round, vec![round, 0]));
            first.finish(marker);
        }
    }
}

#[test]
fn a_small_kernel_runs_in_groups_of_1024() {
    for driver in devices() {
        let rig = &mut Rig::new(driver);
        let (size, x) = (
            rig.build("size", "kernel void size(global uint* x) { x[INDEX] = get_local_size(0); }"),
            rig.upload(&[0u32; 1024]),
        );
        assert!(size.limits.max_group_items >= 1024, "{:?}", size.limits);
        let mut command = launch(&size, &[x], &[]);
        let Work::Launch(launch) = &mut command.work else { unreachable!() };
        launch.geometry.group = Some([1024, 1, 1]);
        rig.send(&command);
        assert_eq!(rig.download::<u32>(x), [1024; 1024]);
    }
}

#[test]
fn devices_of_a_family_copy_from_each_other() {
    for from in devices() {
        for to in devices().into_iter().filter(|to| to.description().family == from.description().family) {
            let (mut from, mut to) = (Rig::new(from.clone()), Rig::new(to));
            let (source, target) = (from.upload(&[1u8, 2, 3]), to.upload(&[0u8; 3]));
            to.send(&command(Work::Copy(Route::Peer), &[part(source, 1, 2), part(target, 0, 2)]));
            assert_eq!(to.download::<u8>(target), [2, 3, 0]);
        }
    }
}

/// `kernel void put(global uint* x) { *x = 7; }`, for 64-bit addresses.
const PUT: &[&[u32]] = &[
    &[0x0723_0203, 0x0001_0000, 0, 9, 0],
    &[2 << 16 | 17, 4],                                   // Capability Addresses
    &[2 << 16 | 17, 6],                                   // Capability Kernel
    &[3 << 16 | 14, 2, 2],                                // MemoryModel Physical64 OpenCL
    &[4 << 16 | 15, 6, 6, u32::from_le_bytes(*b"put\0")], // EntryPoint Kernel %6
    &[2 << 16 | 19, 1],                                   // %1 = TypeVoid
    &[4 << 16 | 21, 2, 32, 0],                            // %2 = TypeInt 32
    &[4 << 16 | 32, 3, 5, 2],                             // %3 = TypePointer CrossWorkgroup %2
    &[4 << 16 | 33, 4, 1, 3],                             // %4 = TypeFunction %1 %3
    &[4 << 16 | 43, 2, 5, 7],                             // %5 = Constant %2 7
    &[5 << 16 | 54, 1, 6, 0, 4],                          // %6 = Function %4
    &[3 << 16 | 55, 3, 7],                                // %7 = FunctionParameter %3
    &[2 << 16 | 248, 8],                                  // %8 = Label
    &[3 << 16 | 62, 7, 5],                                // Store %7 %5
    &[1 << 16 | 253, 1 << 16 | 56],                       // Return, FunctionEnd
];

#[test]
fn spirv_runs_or_is_unsupported() {
    let source = |bytes: &[u8]| Source::new("put", Code::SpirV(bytes.into()), []);
    for driver in devices() {
        let rig = &mut Rig::new(driver);
        let garbage = rig.driver.build(&source(b"not a module"), &DiskCache::default()).err().unwrap();
        match rig.driver.build(&source(bytemuck::cast_slice(&PUT.concat())), &DiskCache::default()) {
            Ok(put) => {
                let x = rig.upload(&[0u32]);
                rig.send(&launch(&Arc::new(put), &[x], &[]));
                assert_eq!((rig.download::<u32>(x)[0], garbage.kind()), (7, ErrorKind::Build));
            }
            Err(error) => assert_eq!([error.kind(), garbage.kind()], [ErrorKind::Unsupported; 2], "{error}"),
        }
    }
}

#[test]
fn spirv_that_is_cut_short_or_whose_lengths_are_wrong_never_reaches_the_driver() {
    let check = |words: &[u32]| super::spirv::words(bytemuck::cast_slice(words)).map_err(|error| error.kind());
    let whole = PUT.concat();
    assert_eq!(check(&Vec::from_iter(whole.iter().map(|word| word.swap_bytes()))), Ok(whole.clone()));
    // Only the part before the entry point is a module in itself, one with no kernel.
    let whole_modules = Vec::from_iter((0..=whole.len()).filter(|len| check(&whole[..*len]).is_ok()));
    assert_eq!(whole_modules, [12, whole.len()]);
    for (at, word) in [(3, u32::MAX), (5, 17), (5, 0xffff << 16 | 17), (whole.len() - 1, 2 << 16 | 56)] {
        let mut damaged = whole.clone();
        damaged[at] = word;
        assert_eq!(check(&damaged), Err(ErrorKind::Build), "word {at}");
    }
}
