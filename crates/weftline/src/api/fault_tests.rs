//! Late faults from end to end, with hand-written kernels that report as generated ones do.
//!
//! Most tests run on simulated devices, on the host, and on the default device with and without zero-copy.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::args::Packer;
use super::{Buffer, Event, Kernel, Queue, Reads, Runtime, Writes, label};
use crate::backend::cache::DiskCache;
use crate::backend::host::LiveRegions;
use crate::backend::{Argument, Backend, Code, FaultRecord, Function, Geometry, Launch, Source, Work, host};
use crate::engine::Task;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Tally;
use crate::sim::{Model, Simulator};

const OPENCL: &str = "
kernel void next(global const uint* from, global uint* to, uint limit, global uint* fault) {
    uint i = get_global_id(0);
    if (from[i] < limit) to[i] = from[i] + 1;
    else if (atomic_cmpxchg(fault, 0, 1) == 0) { ((global ulong*)fault)[1] = from[i]; ((global ulong*)fault)[2] = limit; }
}";
const CUDA: &str = r#"
extern "C" __global__ void next(const unsigned* from, unsigned* to, unsigned limit, unsigned* fault) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (from[i] < limit) to[i] = from[i] + 1;
    else if (atomicCAS(fault, 0, 1) == 0) { ((size_t*)fault)[1] = from[i]; ((size_t*)fault)[2] = limit; }
}"#;
const NO_LIMIT: u32 = u32::MAX;
const LEN: usize = 64;

fn explain(value: u64, limit: u64) -> String {
    format!("{value} is not below {limit}")
}

fn next_on_host(launch: &Launch, regions: &LiveRegions) -> Result<()> {
    let limit: u32 = bytemuck::pod_read_unaligned(&launch.arguments.values);
    let element = |region: usize, index: usize| (regions[region].address() as *mut u32).wrapping_add(index);
    (0..launch.geometry.items[0]).try_for_each(|index| {
        // SAFETY: both regions have an element for each item.
        let (value, to) = unsafe { (*element(0, index), &mut *element(1, index)) };
        *to = value.wrapping_add(1);
        if value < limit { Ok(()) } else { Err(Error::new(ErrorKind::TaskFailed, explain(value.into(), limit.into()))) }
    })
}

/// One device, and the kernel `to = from + 1`, which faults on a value that is not below its limit.
struct Rig {
    runtime: Runtime,
    queue: Queue,
    next: Arc<Function>,
}

impl Rig {
    fn new(runtime: Runtime) -> Self {
        let device = runtime.default_device();
        let code = match device.backend() {
            Backend::Cuda => Code::Cuda(CUDA.into()),
            Backend::OpenCl => Code::OpenCl(OPENCL.into()),
            _ => Code::Rust(Arc::new(next_on_host)),
        };
        let source = Source::new("next", code, []);
        let mut next = match &device.info().driver {
            Some(driver) => driver.build(&source, &DiskCache::default()).unwrap(),
            None => host::function(Arc::new(next_on_host)),
        };
        next.tolerates_poison = true;
        if !next.is_host_code {
            next.explain_fault = Some(Arc::new(|record: &FaultRecord| explain(record.values[0], record.values[1])));
        }
        Self { queue: device.new_queue(), runtime, next: Arc::new(next) }
    }

    fn simulated(simulator: &Simulator) -> Self {
        Self::new(Runtime::builder().simulate(simulator).build().unwrap())
    }

    fn buffers<const N: usize>(&self, len: usize) -> [Buffer<u32>; N] {
        std::array::from_fn(|_| self.runtime.zeros(len).unwrap())
    }

    fn next(&self, from: &Buffer<u32>, to: &Buffer<u32>, limit: u32) -> Event {
        self.next_on(&self.queue, from, to, limit).unwrap()
    }

    fn next_on(&self, queue: &Queue, from: &Buffer<u32>, to: &Buffer<u32>, limit: u32) -> Result<Event> {
        let mut task = Task::new(queue.device().index, label("next"));
        let mut packer = Packer::new(queue.engine(), &mut task);
        packer.pack::<(Reads<u32>, Writes<u32>, u32)>((from.read(..), to.discard_write(..), limit))?;
        let mut arguments = std::mem::take(&mut packer.arguments);
        drop(packer);
        arguments.list.extend(self.next.explain_fault.as_ref().map(|_| Argument::Fault));
        let geometry = Geometry::new([to.len(), 1, 1], Some([LEN as u32, 1, 1]), 1);
        task.work = Work::Launch(Launch { function: self.next.clone(), geometry, arguments });
        task.tally = Tally::Launches(1);
        queue.submit(&mut task)
    }
}

fn everywhere(test: impl Fn(&Rig)) {
    for seed in 0..12 {
        let simulator = Simulator::with_devices(seed, [Model::default().native_graphs(seed % 2 == 0)]);
        test(&Rig::simulated(&simulator));
        assert_eq!((simulator.violations(), simulator.leaks()), (vec![], vec![]));
    }
    test(&Rig::new(Runtime::builder().default_device("host").build().unwrap()));
    for zero_copy in [false, true] {
        test(&Rig::new(Runtime::builder().zero_copy(zero_copy).build().unwrap()));
    }
}

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(result: Result<T>, explanation: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::TaskFailed && error.to_string().contains(explanation), "{error}");
}

/// A native kernel, which tolerates no poison: it leaves a mark in `seen` if it runs at all.
fn witness(queue: &Queue, input: &Buffer<u32>, seen: &Buffer<u32>, runs: &Arc<AtomicUsize>) -> Result<Event> {
    let runs = runs.clone();
    let kernel = Kernel::<(Reads<u32>, Writes<u32>)>::new("witness")
        .opencl("kernel void witness(global const uint* x, global uint* seen) { *seen = *x; }")
        .cuda(r#"extern "C" __global__ void witness(const unsigned* x, unsigned* seen) { *seen = *x; }"#)
        .host(move |_, (x, seen)| (seen[0], _) = (x[0], runs.fetch_add(1, Relaxed)));
    // SAFETY: the one item touches the first element of each range.
    unsafe { queue.launch(&kernel, 1, (input.read(..), seen.read_write(..))) }
}

#[test]
fn a_fault_poisons_what_derives_from_it_and_nothing_else() {
    everywhere(|rig| {
        for len in [LEN, 1 << 14] {
            let [zeros, ones, bad, derived, copy, unrelated] = rig.buffers(len);
            let good = rig.next(&zeros, &ones, 1);
            let faulty = rig.next(&ones, &bad, 1);
            // It may run, and then faults too, which must not count.
            let follower = rig.next(&bad, &derived, 0);
            rig.queue.copy(derived.read(..), copy.discard_write(..)).unwrap();
            rig.next(&ones, &unrelated, 2);

            assert_fault(copy.to_vec(), "`next` failed: 1 is not below 1");
            [faulty, follower].iter().for_each(|event| assert_fault(event.wait(), "1 is not below 1"));
            good.wait().unwrap();
            assert_eq!((ones.to_vec().unwrap(), unrelated.to_vec().unwrap()), (vec![1; len], vec![2; len]));
            assert_fault(rig.queue.wait(), "1 is not below 1");

            rig.next(&unrelated, &bad, 3);
            assert_eq!(bad.to_vec().unwrap(), vec![3; len]);
            rig.runtime.wait().unwrap();
        }
    });
}

#[test]
fn host_tasks_native_kernels_and_native_tasks_never_see_poison() {
    everywhere(|rig| {
        let [zeros, bad, derived, copy, seen] = rig.buffers(LEN);
        let runs = Arc::new(AtomicUsize::new(0));
        let count = || {
            let runs = runs.clone();
            move || _ = runs.fetch_add(1, Relaxed)
        };
        rig.next(&zeros, &bad, 0);
        rig.next(&bad, &derived, NO_LIMIT);
        rig.queue.copy(derived.read(..), copy.discard_write(..)).unwrap();
        let (on_host, native) = (count(), count());
        let mut events =
            vec![witness(&rig.queue, &copy, &seen, &runs), rig.queue.host_task(copy.read(..), move |_| on_host())];
        if rig.queue.device().backend() != Backend::Host {
            // SAFETY: it sends nothing.
            events.push(unsafe { rig.queue.native(copy.read(..), move |_| native()) });
        }
        events.into_iter().for_each(|event| assert_fault(event.unwrap().wait(), "0 is not below 0"));
        assert_eq!(runs.load(Relaxed), 0);
    });
}

#[test]
fn only_work_that_tolerates_poison_is_sent_behind_a_launch_that_may_fault() {
    let simulator = Simulator::new(0);
    let rig = Rig::simulated(&simulator);
    let [zeros, left, right, both, seen] = rig.buffers(2 * LEN);
    let (gate, runs) = (simulator.hold("next"), Arc::default());
    simulator.take_log();
    rig.next(&zeros, &left, NO_LIMIT);
    rig.next(&left, &right, NO_LIMIT);
    rig.queue.copy(left.read(..LEN), both.discard_write(..LEN)).unwrap();
    rig.queue.copy(right.read(LEN..), both.discard_write(LEN..)).unwrap();
    witness(&rig.queue, &both, &seen, &runs).unwrap();
    // It only overwrites what they read, so it needs no verdict.
    witness(&rig.queue, &rig.buffers::<1>(1)[0], &zeros, &runs).unwrap();

    let (mut sent, start) = (Vec::new(), std::time::Instant::now());
    while sent.len() < 3 && start.elapsed() < Duration::from_secs(60) {
        sent.extend(simulator.take_log().into_iter().filter_map(|sent| sent.kernel));
    }
    assert_eq!(sent, ["next", "next", "witness"].map(Arc::from));
    drop(gate);
    assert_eq!(seen.to_vec().unwrap()[0], 1);
    assert_eq!(simulator.take_log().iter().filter(|sent| sent.kernel.is_some()).count(), 1);
}

#[test]
fn in_a_burst_each_fault_fails_its_own_launch() {
    everywhere(|rig| {
        let [zeros] = rig.buffers(LEN);
        let outputs: [_; 7] = rig.buffers(LEN);
        let is_faulty = |launch: usize| launch % 97 == 50 || launch % 211 == 51;
        let launches = if rig.next.is_host_code { 300 } else { 3000 };
        let launch = |index: usize| rig.next(&zeros, &outputs[index % 7], u32::from(!is_faulty(index)));
        let events: Vec<_> = (0..launches).map(launch).collect();
        let failed: Vec<_> = (0..launches).filter(|index| events[*index].wait().is_err()).collect();
        assert_eq!(failed, (0..launches).filter(|index| is_faulty(*index)).collect::<Vec<_>>());
        assert_eq!(rig.runtime.stats().launches, launches as u64);
    });
}

#[test]
fn a_replay_faults_only_when_its_own_input_is_bad_and_spares_native_kernels() {
    everywhere(|rig| {
        let [input, middle, output, seen] = rig.buffers(LEN);
        let runs = Arc::default();
        let graph = rig.queue.record(|queue| {
            rig.next_on(queue, &input, &middle, NO_LIMIT)?;
            rig.next_on(queue, &middle, &output, 10)?;
            queue.fill(seen.discard_write(..), 0)?;
            witness(queue, &output, &seen, &runs).map(drop)
        });
        let (graph, values) = (graph.unwrap(), [1, 20, 2, 3, 30, 40, 4]);
        let replay = |value| rig.queue.fill(input.discard_write(..), value).and_then(|_| graph.replay()).unwrap();
        for (value, event) in values.into_iter().zip(values.map(replay)) {
            match value {
                ..9 => event.wait().unwrap(),
                _ => assert_fault(event.wait(), &explain(u64::from(value) + 1, 10)),
            }
        }
        assert_eq!(seen.to_vec().unwrap()[0], 6);
        assert_eq!(runs.load(Relaxed), if rig.next.is_host_code { 4 } else { 0 });
    });
}
