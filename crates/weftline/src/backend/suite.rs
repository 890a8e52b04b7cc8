//! What every real device must do, whatever its back end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytemuck::{Pod, bytes_of, cast_slice};

use crate::backend::cache::DiskCache;
use crate::backend::*;
use crate::error::{Error, ErrorKind};

/// Declares the suite as tests, each run on every device that `$devices` gives.
macro_rules! suite {
    ($(#[$attribute:meta])* on $devices:expr) => {
        suite!(@each [$(#[$attribute])*] $devices;
            copies_and_fills_touch_exactly_their_bytes
            a_kernel_sees_each_range_from_index_zero
            values_local_memory_and_empty_ranges_arrive
            lanes_share_an_allocation_and_wait_for_each_other
            threads_launch_one_function_at_once
            batches_of_every_length_run_in_order
            a_graph_follows_its_edges_and_its_changes
            each_fault_is_reported_for_its_own_launch
            pitched_copies_match_the_hosts
            pitched_transfers_and_fills_match_the_hosts
            a_function_may_be_dropped_while_it_runs
            timed_markers_lie_between_sending_and_waiting
            the_devices_own_host_memory_holds_data
            a_native_call_keeps_values_and_reports_its_error
            bad_code_is_a_build_error
            a_cached_kernel_is_the_same_and_a_damaged_one_is_rebuilt
            a_changed_header_is_compiled_again
            too_much_memory_is_refused_and_the_device_goes_on
        );
    };
    (@each $attributes:tt $devices:expr; $($name:ident)*) => { $(suite!(@one $attributes $devices; $name);)* };
    (@one [$(#[$attribute:meta])*] $devices:expr; $name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            for driver in $devices {
                println!("on {}, {:?}", driver.description().name, driver.description().host_memory);
                suite::$name(&mut suite::Rig::new(driver));
            }
        }
    };
}
pub(super) use suite;

const OPENCL: &str = "
#define KERNEL kernel
#define GLOBAL global
#define INDEX get_global_id(0)
#define LANE get_local_id(0)
#define SCRATCH_PARAMETERS , local uint* none, local uchar* small, local uint* large
#define SCRATCH
#define CLAIM atomic_cmpxchg
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
";

const CUDA: &str = "
#define KERNEL extern \"C\" __global__
#define GLOBAL
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define LANE threadIdx.x
#define SCRATCH_PARAMETERS
#define SCRATCH extern __shared__ uchar small[]; uint* large = (uint*)(small + 16)
#define CLAIM atomicCAS
#define SYNC __syncthreads()
typedef unsigned uint;
typedef unsigned char uchar;
";

const STEP: &str = "KERNEL void advance(GLOBAL uint* x, uint by) { x[INDEX] = x[INDEX] * 3 + by; }";
const ADD: &str = "KERNEL void add(GLOBAL const uint* x, GLOBAL uint* y) { y[INDEX] += x[INDEX]; }";
const MIXED: &str = "
typedef struct { uint a, b, c; } Triple;
KERNEL void mixed(uchar tag, GLOBAL uint* out, GLOBAL uint* empty, Triple triple, uint last SCRATCH_PARAMETERS) {
    SCRATCH;
    small[LANE] = tag;
    large[last - LANE] = triple.c + LANE;
    SYNC;
    out[LANE] = small[2 - LANE] * 1000 + large[last - 2 + LANE] + (empty ? 500 : 0);
}";

/// A device with one lane, whose allocations are freed at the end.
pub(super) struct Rig {
    pub driver: Arc<dyn Driver>,
    pub lane: Box<dyn Lane>,
    allocations: Vec<Allocation>,
}

impl Rig {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { lane: driver.new_lane(true).unwrap(), driver, allocations: Vec::new() }
    }

    pub fn source(&self, name: &str, text: &str) -> Source {
        let code = match self.driver.description().backend {
            Backend::Cuda => Code::Cuda(format!("{CUDA}{text}").into()),
            _ => Code::OpenCl(format!("{OPENCL}{text}").into()),
        };
        Source::new(name, code, [])
    }

    pub fn build(&self, name: &str, text: &str) -> Arc<Function> {
        Arc::new(self.driver.build(&self.source(name, text), &DiskCache::default()).unwrap())
    }

    pub fn upload<T: Pod>(&mut self, data: &[T]) -> Region {
        let allocation = self.driver.allocate(size_of_val(data)).unwrap();
        self.allocations.push(allocation);
        let region = Region { allocation, offset: 0, len: size_of_val(data), written: true, has_gaps: false };
        self.run(&command(Work::Copy(Route::Up), &[on_host(data.as_ptr(), region.len), region]));
        region
    }

    pub fn download<T: Pod>(&mut self, region: Region) -> Vec<T> {
        let mut data = vec![T::zeroed(); region.len / size_of::<T>()];
        self.run(&command(Work::Copy(Route::Down), &[region, on_host(data.as_mut_ptr(), region.len)]));
        data
    }

    pub fn send(&mut self, command: &Command) {
        assert_eq!(send(&mut *self.lane, command, None), None);
    }

    pub fn run(&mut self, command: &Command) {
        let marker = send(&mut *self.lane, command, Some(Mark::Done)).unwrap();
        self.finish(marker);
    }

    pub fn finish(&mut self, marker: Marker) {
        self.lane.flush().unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { self.driver.wait(marker) }.unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        assert!(unsafe { self.driver.is_reached(marker) }.unwrap());
        // SAFETY: tests give up the markers that they finish.
        unsafe { self.driver.release(marker) };
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: each test ends by waiting for its work.
            self.allocations.iter().for_each(|allocation| unsafe { self.driver.free(*allocation) });
        }
    }
}

pub(super) fn send(lane: &mut dyn Lane, command: &Command, mark: Option<Mark>) -> Option<Marker> {
    // SAFETY: tests keep their memory until they have waited, and order what conflicts.
    unsafe { lane.enqueue(command, mark) }.unwrap()
}

pub(super) fn command(work: Work, regions: &[Region]) -> Command {
    Command { work, regions: regions.into() }
}

pub(super) fn on_host<T>(start: *const T, len: usize) -> Region {
    Region { allocation: Allocation(start as usize), offset: 0, len, written: true, has_gaps: false }
}

pub(super) fn part(region: Region, offset: usize, len: usize) -> Region {
    Region { offset: region.offset + offset, len, ..region }
}

fn read_only(region: Region) -> Region {
    Region { written: false, ..region }
}

/// One item for each word of the first region, with the ranges and then the values as arguments.
pub(super) fn launch(function: &Arc<Function>, regions: &[Region], values: &[u32]) -> Command {
    let list = regions.iter().map(|_| Argument::Range).chain(values.iter().map(|_| Argument::Value(4))).collect();
    let geometry = Geometry::new([regions[0].len / 4, 1, 1], Some([1; 3]), 1);
    let arguments = Arguments { list, values: cast_slice(values).into() };
    command(Work::Launch(Launch { function: function.clone(), geometry, arguments }), regions)
}

fn step(x: u32, by: u32) -> u32 {
    x.wrapping_mul(3).wrapping_add(by)
}

pub(super) fn copies_and_fills_touch_exactly_their_bytes(rig: &mut Rig) {
    let mut expected: Vec<u8> = (0..200).collect();
    let all = rig.upload(&expected);
    for (offset, len, bytes, width) in
        [(3, 5, [9; 4], 1), (10, 6, [1, 2, 1, 2], 2), (20, 12, [4, 5, 6, 7], 4), (40, 8, [8; 4], 1)]
    {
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

pub(super) fn a_kernel_sees_each_range_from_index_zero(rig: &mut Rig) {
    let add = rig.build("add", ADD);
    let mut expected: Vec<u32> = (0..1024).collect();
    let all = rig.upload(&expected);
    for (from, to) in [(0, 256), (256, 0), (1, 513), (512, 3), (7, 768)].repeat(100) {
        rig.send(&launch(&add, &[read_only(part(all, from * 4, 40)), part(all, to * 4, 40)], &[]));
        (0..10).for_each(|at| expected[to + at] = expected[to + at].wrapping_add(expected[from + at]));
    }
    assert_eq!(rig.download::<u32>(all), expected);
}

pub(super) fn values_local_memory_and_empty_ranges_arrive(rig: &mut Rig) {
    use Argument::*;
    let function = rig.build("mixed", MIXED);
    let out = rig.upload(&[0u32; 3]);
    let nearly_all = (function.limits.local_bytes - function.limits.static_local_bytes).min(200_000) as u32 / 4 - 256;
    for (words, other, mark) in
        [(3, Region::default(), 0), (3, rig.upload(&[0u32]), 500), (nearly_all, Region::default(), 0)]
    {
        let list = [Value(1), Count(2), Range, Range, Value(12), Value(4), Local(0), Local(3), Local(words * 4)];
        let values = [&[7], cast_slice(&[1u32, 2, 30]), bytes_of(&(words - 1))].concat();
        let geometry = Geometry::new([3, 1, 1], Some([3, 1, 1]), 1);
        let arguments = Arguments { list: list[..].into(), values: values.into() };
        rig.send(&command(Work::Launch(Launch { function: function.clone(), geometry, arguments }), &[out, other]));
        assert_eq!(rig.download::<u32>(out), [7032 + mark, 7031 + mark, 7030 + mark]);
    }
    let sizes: Vec<_> = function.parameters.as_ref().unwrap().iter().map(|parameter| parameter.size).collect();
    assert_eq!((sizes[0], sizes[3].unwrap_or(12), sizes[4]), (Some(1), 12, Some(4)));
}

pub(super) fn lanes_share_an_allocation_and_wait_for_each_other(rig: &mut Rig) {
    let (advance, all) = (rig.build("advance", STEP), rig.upload(&[1u32; 9]));
    let mut lanes: Vec<_> = (0..3).map(|_| rig.driver.new_lane(false).unwrap()).collect();
    let mut last: [Option<Marker>; 3] = [None; 3];
    for round in 0..30 {
        // Each third of the allocation moves on to the next lane in every round.
        for (third, last) in last.iter_mut().enumerate() {
            let lane = &mut *lanes[(third + round) % 3];
            if let Some(marker) = *last {
                // SAFETY: the marker is of this device, and has not been released.
                unsafe { lane.wait_for(marker) }.unwrap();
                // SAFETY: it is replaced below.
                unsafe { rig.driver.release(marker) };
            }
            *last = send(lane, &launch(&advance, &[part(all, third * 12, 12)], &[round as u32]), Some(Mark::Done));
            lane.flush().unwrap();
        }
    }
    last.into_iter().flatten().for_each(|marker| rig.finish(marker));
    assert_eq!(rig.download::<u32>(all), [(0..30).fold(1, step); 9]);
}

pub(super) fn threads_launch_one_function_at_once(rig: &mut Rig) {
    let advance = &rig.build("advance", STEP);
    let regions = [0, 1, 2, 3].map(|thread: u32| rig.upload(&[thread]));
    std::thread::scope(|scope| {
        for region in regions {
            let driver = rig.driver.clone();
            scope.spawn(move || {
                let mut rig = Rig::new(driver);
                (0..100).for_each(|by| rig.send(&launch(advance, &[region], &[by])));
                rig.run(&Command::default());
            });
        }
    });
    for (thread, region) in (0..).zip(regions) {
        assert_eq!(rig.download::<u32>(region), [(0..100).fold(thread, step)]);
    }
}

pub(super) fn batches_of_every_length_run_in_order(rig: &mut Rig) {
    let (advance, add) = (rig.build("advance", STEP), rig.build("add", ADD));
    let (x, one) = (rig.upload(&[0u32; 2]), read_only(rig.upload(&[1u32; 2])));
    let (mut expected, mut random) = ([0; 2], 1u32);
    // Lengths that come often may be sent in another way than rare ones.
    for length in (2..=MAX_BATCH).chain([7; 12]) {
        let mut next = || {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let (words, by) = (1 + (random >> 31) as usize, random >> 20 & 3);
            expected[..words]
                .iter_mut()
                .for_each(|x| *x = if by == 0 { u32::wrapping_add(*x, 1) } else { step(*x, by) });
            match by {
                0 => launch(&add, &[part(one, 0, words * 4), x], &[]),
                _ => launch(&advance, &[part(x, 0, words * 4)], &[by]),
            }
        };
        let launches: Vec<_> = (0..length).map(|_| next()).collect();
        // SAFETY: the regions outlive the download below, and the marker is not used again.
        unsafe {
            match rig.lane.enqueue_batch(&launches, [Mark::Done, Mark::Timed][length % 2]).unwrap() {
                Some(marker) => rig.driver.release(marker),
                None => launches.iter().for_each(|launch| rig.send(launch)),
            }
        }
    }
    assert_eq!(rig.download::<u32>(x), expected);
}

pub(super) fn a_graph_follows_its_edges_and_its_changes(rig: &mut Rig) {
    let (advance, add) = (rig.build("advance", STEP), rig.build("add", ADD));
    let [a, b, c, d] = [(); 4].map(|()| rig.upload(&[0u32; 4]));
    let diamond = |seed: u32, by, [a, b]: [Region; 2]| {
        [
            command(Work::Fill(Pattern { bytes: seed.to_ne_bytes(), width: 4 }), &[a]),
            command(Work::Copy(Route::Within), &[a, b]),
            launch(&advance, &[a], &[by]),
            launch(&advance, &[b], &[1]),
            launch(&add, &[read_only(a), b], &[]),
        ]
    };
    let edges = [vec![], vec![0], vec![1, 0], vec![1], vec![2, 3, 2]];
    let shorter = [part(c, 4, 8), part(d, 4, 8)];
    let replays: [(_, _, _, &[u32]); 5] = [
        (5, 2, [a, b], &[]),
        (5, 2, [a, b], &[]),
        (6, 9, [a, b], &[0, 2]),
        (7, 9, [c, d], &[0, 1, 2, 3, 4]),
        (8, 9, shorter, &[0, 1, 2, 3, 4]),
    ];
    let mut native = None;
    for (seed, by, regions, changed) in replays {
        rig.lane = rig.driver.new_lane(true).unwrap();
        let graph = GraphView { commands: &diamond(seed, by, regions), edges: &edges, changed };
        // SAFETY: the regions outlive the wait.
        let marker = unsafe { rig.lane.enqueue_graph(graph, &mut native, Mark::Timed) }.unwrap();
        if seed == 8 {
            native = None;
        }
        rig.finish(marker);
        assert_eq!(rig.download::<u32>(regions[1]), vec![step(seed, by) + step(seed, 1); regions[1].len / 4]);
    }
}

pub(super) fn pitched_transfers_and_fills_match_the_hosts(rig: &mut Rig) {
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
            unsafe { super::host::run(&made(from_host, on_host(expected.as_mut_ptr(), 4096))) }.unwrap();
            assert!(to == expected && expected[start] != 0xEE, "{route:?} {shape:?}");
        }
    }
}

pub(super) fn pitched_copies_match_the_hosts(rig: &mut Rig) {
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

pub(super) fn a_function_may_be_dropped_while_it_runs(rig: &mut Rig) {
    let x = rig.upload(&[0u32]);
    for _ in 0..3 {
        let advance = rig.build("advance", STEP);
        (0..50).for_each(|by| rig.send(&launch(&advance, &[x], &[by])));
    }
    assert_eq!(rig.download::<u32>(x), [(0..150).map(|by| by % 50).fold(0, step)]);
}

pub(super) fn timed_markers_lie_between_sending_and_waiting(rig: &mut Rig) {
    let (advance, x) = (rig.build("advance", STEP), rig.upload(&[0u32; 2048]));
    for command in [launch(&advance, &[x], &[1]), launch(&advance, &[part(x, 4, 8000)], &[1])] {
        let before = Instant::now();
        let marker = send(&mut *rig.lane, &command, Some(Mark::Timed)).unwrap();
        rig.lane.flush().unwrap();
        // SAFETY: the marker is of this device, and has not been released.
        unsafe { rig.driver.wait(marker) }.unwrap();
        let (after, slack) = (Instant::now(), Duration::from_millis(1));
        // SAFETY: the marker is of this device, and has not been released.
        let ran = unsafe { rig.driver.times(marker) }.unwrap();
        assert!(
            before - slack <= ran.start && ran.start < ran.end && ran.end <= after + slack,
            "{before:?} {ran:?} {after:?}"
        );
        rig.finish(marker);
    }
}

pub(super) fn the_devices_own_host_memory_holds_data(rig: &mut Rig) {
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

pub(super) fn a_native_call_keeps_values_and_reports_its_error(rig: &mut Rig) {
    struct Handle(Arc<AtomicBool>);
    impl Drop for Handle {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let dropped = Arc::new(AtomicBool::new(false));
    let flag = dropped.clone();
    let call = Work::Native(Arc::new(move |lane| {
        if !lane.locals().is_empty() {
            return Err(Error::new(ErrorKind::TaskFailed, "called twice"));
        }
        lane.locals().push(Box::new(Handle(flag.clone())));
        Ok(())
    }));
    let call = command(call, &[rig.upload(&[0u8]), Region::default()]);
    rig.run(&call);
    // SAFETY: the call sends nothing.
    assert_eq!(unsafe { rig.lane.enqueue(&call, Some(Mark::Done)) }.unwrap_err().kind(), ErrorKind::TaskFailed);
    rig.run(&Command::default());
    assert!(!dropped.load(Ordering::Relaxed));
    rig.lane = rig.driver.new_lane(false).unwrap();
    assert!(dropped.load(Ordering::Relaxed));
}

pub(super) fn bad_code_is_a_build_error(rig: &mut Rig) {
    let refusal = |source: Source| {
        let error = rig.driver.build(&source, &DiskCache::default()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Build, "{error}");
        error.to_string()
    };
    let message = refusal(rig.source("broken", "KERNEL void broken() { undeclared_thing = 1; }"));
    assert!(message.split_once('\n').unwrap().1.contains("undeclared_thing"), "{message}");
    assert!(refusal(rig.source("absent", STEP)).contains("absent"));
    assert!(refusal(rig.source("advance", "\0")).contains("NUL"));
    refusal(Source { options: ["--no-such-option".into()].into(), ..rig.source("advance", STEP) });
}

const STORE: &str = "KERNEL void store(GLOBAL uint* x) { x[0] = VALUE; }";

fn stored(rig: &mut Rig, source: &Source, cache: &DiskCache) -> (u32, Arc<Function>) {
    let (function, x) = (Arc::new(rig.driver.build(source, cache).unwrap()), rig.upload(&[0u32]));
    rig.send(&launch(&function, &[x], &[]));
    (rig.download(x)[0], function)
}

pub(super) fn a_cached_kernel_is_the_same_and_a_damaged_one_is_rebuilt(rig: &mut Rig) {
    let folder = tempfile::tempdir().unwrap();
    let cache = DiskCache { folder: Some(folder.path().into()) };
    let [seven, eight] =
        [7, 8].map(|value| Source { options: [format!("-DVALUE={value}")].into(), ..rig.source("store", STORE) });

    let (value, fresh) = stored(rig, &seven, &cache);
    let entry = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let file = same_file::Handle::from_path(&entry).unwrap();
    let (again, cached) = stored(rig, &seven, &cache);
    assert_eq!(same_file::Handle::from_path(&entry).unwrap(), file, "a hit stores nothing");
    assert_eq!((value, again, &fresh.limits, &fresh.parameters), (7, 7, &cached.limits, &cached.parameters));
    assert_eq!(stored(rig, &eight, &cache).0, 8);

    // The first fails its checksum. The second passes it, so the driver must refuse the binary.
    let name = entry.file_name().unwrap().to_str().unwrap();
    for damaged in [b"torn".to_vec(), cache::entry_for_test(name, b"store\0this is no binary of any driver's\0")] {
        std::fs::write(&entry, &damaged).unwrap();
        assert_eq!(stored(rig, &seven, &cache).0, 7);
        assert_ne!(std::fs::read(&entry).unwrap(), damaged);
    }
}

pub(super) fn a_changed_header_is_compiled_again(rig: &mut Rig) {
    let folder = tempfile::tempdir().unwrap();
    let (cache, header) = (DiskCache { folder: Some(folder.path().join("cache")) }, folder.path().join("value.h"));
    let source = rig.source("store", &format!("#include \"{}\"\n{STORE}", header.display()));
    for value in [1, 2] {
        std::fs::write(&header, format!("#define VALUE {value}\n")).unwrap();
        assert_eq!(stored(rig, &source, &cache).0, value);
    }
}

pub(super) fn too_much_memory_is_refused_and_the_device_goes_on(rig: &mut Rig) {
    for bytes in [1 << 46, usize::MAX] {
        assert_eq!(rig.driver.allocate(bytes).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    let x = rig.upload(&[5u8]);
    assert_eq!(rig.download::<u8>(x), [5]);
}

const CHECKED: &str = "
KERNEL void checked(GLOBAL uint* x, uint site, GLOBAL uint* fault) {
    x[INDEX] += 1;
    if (site != 0 && CLAIM(fault, 0, site) == 0) { fault[2] = site * 2; fault[3] = 0; }
}";

pub(super) fn each_fault_is_reported_for_its_own_launch(rig: &mut Rig) {
    let mut checked = Arc::into_inner(rig.build("checked", CHECKED)).unwrap();
    checked.explain_fault = Some(Arc::new(|record| format!("{} {}", record.site, record.values[0])));
    let (checked, x) = (Arc::new(checked), rig.upload(&[0u32; 5000]));
    let (mut native, mut random, mut launched) = (None, fastrand::Rng::with_seed(1), 0);
    // Enough launches for pages of records to be used again. Several calls are in flight at once.
    for _ in 0..12 {
        let mut calls = Vec::new();
        for (form, length) in
            [("singly", 40), ("batch", random.usize(2..=MAX_BATCH)), ("graph", 70), ("graph", 70), ("singly", 1)]
        {
            let sites: Vec<u32> = (0..length).map(|_| random.u32(..100).saturating_sub(90)).collect();
            let launch = |site: &u32| {
                let mut command = launch(&checked, &[if length == 1 { x } else { part(x, 0, 8) }], &[*site]);
                let Work::Launch(Launch { arguments, .. }) = &mut command.work else { unreachable!() };
                arguments.list.push(Argument::Fault);
                command
            };
            let commands: Vec<_> = sites.iter().map(launch).collect();
            let changed: Vec<_> = (0..length as u32).collect();
            let edges: Vec<_> = changed.iter().map(|index| Vec::from_iter(index.checked_sub(1))).collect();
            let (lane, graph) = (&mut *rig.lane, GraphView { commands: &commands, edges: &edges, changed: &changed });
            let mark = [Mark::Done, Mark::Timed][random.usize(..2)];
            // SAFETY: the region outlives the wait below.
            let mut marker = unsafe {
                match form {
                    "batch" => lane.enqueue_batch(&commands, mark).unwrap(),
                    "graph" => Some(lane.enqueue_graph(graph, &mut native, mark).unwrap()),
                    _ => None,
                }
            };
            let mut reports = Vec::from_iter(lane.take_fault_report().map(|report| (0, report)));
            for (index, command) in commands.iter().enumerate().take(if marker.is_none() { length } else { 0 }) {
                marker = send(lane, command, (index + 1 == length).then_some(mark));
                reports.push((index, lane.take_fault_report().unwrap()));
            }
            launched += length as u32;
            calls.push((form, sites, marker.unwrap(), reports));
        }
        for (form, sites, marker, reports) in calls {
            rig.finish(marker);
            let mut found = Vec::new();
            for (first, report) in reports {
                // SAFETY: the call's marker has been reached.
                found
                    .extend(unsafe { report.faults() }.iter().map(|(index, error)| (first + index, error.to_string())));
            }
            let faulty = sites.into_iter().enumerate().filter(|(_, site)| *site != 0);
            assert_eq!(
                found,
                Vec::from_iter(faulty.map(|(index, site)| (index, format!("{site} {}", site * 2)))),
                "{form}"
            );
        }
    }
    assert_eq!(rig.download::<u32>(part(x, 0, 12)), [launched, launched, 12]);
}
