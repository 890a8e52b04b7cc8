//! Runtimes, kernels and assertions that the tests share.

use std::fmt::Debug;
use std::ops::Deref;
use std::panic::Location;
use std::sync::mpsc;
use std::time::Duration;

use weftline::sim::{Model, Operation, Sent, Simulator};
use weftline::*;

/// How long a test waits for something that should happen at once. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A builder whose default device is the one under test.
pub fn builder() -> RuntimeBuilder {
    if std::env::var("WEFTLINE_DEVICE").is_ok_and(|device| device == "sim") {
        Runtime::builder().simulate(&Simulator::with_devices(0, [Model::default(), Model::default()]))
    } else {
        Runtime::builder()
    }
}

/// The device under test, with memory of its own.
pub fn setup() -> (Runtime, Queue) {
    setup_from(builder().zero_copy(false))
}

pub fn setup_from(builder: RuntimeBuilder) -> (Runtime, Queue) {
    let rt = builder.build().unwrap();
    let q = rt.default_device().new_queue();
    (rt, q)
}

/// Runs a test with zero-copy off and, where that makes a difference, on.
pub fn both_ways(test: impl Fn(&Runtime, &Queue) -> Result<()>) -> Result<()> {
    let (separate, q) = setup();
    test(&separate, &q)?;
    let (shared, q) = setup_from(builder().zero_copy(true));
    if has_own_memory(&shared) == has_own_memory(&separate) { Ok(()) } else { test(&shared, &q) }
}

pub fn has_own_memory(rt: &Runtime) -> bool {
    !rt.default_device().shares_host_memory()
}

/// A queue on another device of the same back end, or else on the host.
pub fn second_queue(rt: &Runtime) -> Queue {
    let first = rt.default_device();
    let is_sibling = |device: &&Device| device.backend() == first.backend() && device.selector() != first.selector();
    rt.devices().iter().find(is_sibling).cloned().unwrap_or_else(|| rt.device("host").unwrap()).new_queue()
}

/// A runtime on a simulator. When dropped, it checks that the runtime broke no driver's rule and leaked nothing.
pub struct Simulated {
    pub sim: Simulator,
    rt: Option<Runtime>,
}

impl Simulated {
    pub fn new(seed: u64) -> Self {
        Self::with(seed, [Model::default()], |builder| builder)
    }

    pub fn with(
        seed: u64,
        models: impl IntoIterator<Item = Model>,
        configure: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder,
    ) -> Self {
        let sim = Simulator::with_devices(seed, models);
        sim.take_log();
        Self { rt: Some(configure(Runtime::builder().simulate(&sim)).build().unwrap()), sim }
    }

    pub fn queue(&self, device: usize) -> Queue {
        self.device(&format!("sim:{device}")).unwrap().new_queue()
    }

    /// Waits for all work, and gives the commands sent since the last call.
    pub fn sent(&self) -> Vec<Sent> {
        self.wait().unwrap();
        self.sim.take_log()
    }
}

impl Deref for Simulated {
    type Target = Runtime;
    fn deref(&self) -> &Runtime {
        self.rt.as_ref().unwrap()
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.rt = None;
        if !std::thread::panicking() {
            assert_eq!(self.sim.violations(), [""; 0]);
            assert_eq!(self.sim.leaks(), [""; 0]);
        }
    }
}

/// The bytes of all commands of one kind.
pub fn bytes(log: &[Sent], operation: Operation) -> usize {
    log.iter().filter(|sent| sent.operation == operation).map(|sent| sent.bytes).sum()
}

/// A kernel whose device code runs `body` for each item `i`. `G` in its parameters stands for global memory.
pub fn device_code<A: Args>(name: &str, parameters: &str, body: &str) -> Kernel<A> {
    let opencl = format!("#define G global\nkernel void {name}({parameters}) {{ int i = get_global_id(0); {body} }}");
    let index = "int i = blockIdx.x * blockDim.x + threadIdx.x;";
    let cuda = format!("#define G\nextern \"C\" __global__ void {name}({parameters}) {{ {index} {body} }}");
    Kernel::new(name).opencl(&opencl).cuda(&cuda)
}

pub type InPlace = Kernel<(Writes<i32>, i32)>;

/// `a += n`, under a name that a simulator can hold or time.
pub fn add_named(name: &str) -> InPlace {
    let kernel: InPlace = device_code(name, "G int* a, int n", "a[i] += n;");
    kernel.host(|_, (a, n)| a.iter_mut().for_each(|a| *a += n))
}

pub fn add() -> InPlace {
    add_named("add")
}

pub fn multiply() -> InPlace {
    let kernel: InPlace = device_code("multiply", "G int* a, int n", "a[i] *= n;");
    kernel.host(|_, (a, n)| a.iter_mut().for_each(|a| *a *= n))
}

pub fn set() -> InPlace {
    let kernel: InPlace = device_code("set", "G int* a, int n", "a[i] = n;");
    kernel.host(|_, (a, n)| a.fill(n))
}

pub type Map = Kernel<(Reads<i32>, Writes<i32>, i32)>;

/// `b = a + n`
pub fn shift() -> Map {
    let kernel: Map = device_code("shift", "G const int* a, G int* b, int n", "b[i] = a[i] + n;");
    kernel.host(|_, (a, b, n)| b.iter_mut().zip(a).for_each(|(b, a)| *b = a + n))
}

/// Updates a range in place with one item for each element.
pub fn apply(q: &Queue, kernel: &InPlace, x: &Buffer<i32>, range: std::ops::Range<usize>, n: i32) -> Result<Event> {
    unsafe { q.launch(kernel, range.len(), (x.read_write(range), n)) }
}

/// A host task that stays unfinished until the sender is dropped, and fails if that takes too long.
pub fn stall<A: Args>(q: &Queue, args: A) -> (Event, mpsc::Sender<()>) {
    let (release, held) = mpsc::channel::<()>();
    let body = move || assert_eq!(held.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    (q.host_task(args, move |_| body()).unwrap(), release)
}

/// Holds all later tasks of a queue until the sender is dropped. A stalled host task alone holds only the readers of
/// what it writes: a device that overwrites its range has its own copy to write to.
pub fn hold(q: &Queue) -> mpsc::Sender<()> {
    let (_, release) = stall(q, ());
    q.barrier(&[]).unwrap();
    release
}

/// Polls until something has happened on another thread.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::yield_now();
    }
}

pub fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Checks an error's kind, and that its text has each of `parts`.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = result.expect_err("the call should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    let text = error.to_string();
    // The place's digits must not stand in for a missing value.
    let (before, place) = text.split_once(" (at ").unwrap_or((&text, ""));
    let message = format!("{before}{}", place.split_once(')').map_or("", |(_, rest)| rest));
    parts.iter().for_each(|part| assert!(message.contains(part), "{part:?} is missing from: {error}"));
    error
}

/// As [`fails`], for a call on this same line, which the error must name.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let (error, caller) = (fails(result, kind, parts), Location::caller());
    let place = format!("{}:{})", caller.file(), caller.line());
    assert!(error.to_string().contains(&place), "{place} is missing from: {error}");
}
