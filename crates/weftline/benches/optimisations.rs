//! What each optimisation buys: a workload that is built for it, with it on and off, in turns.
//!
//! `cargo bench -p weftline --bench optimisations [NAME ...]`, on the device that `WEFTLINE_DEVICE` names.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weftline::{Backend, Buffer, Kernel, Queue, Reads, Result, Runtime, Writes};

const REPETITIONS: usize = 9;
const LEN: usize = 64;

/// Gives the time that it measured, and the number of steps that took it.
type Workload = fn(&Rig) -> Result<(Duration, usize)>;

/// The optimisation, the device that it is measured on, and its workload. `gpu` is the default device, and the
/// OpenCL ones are the first of their kind.
const CASES: &[(&str, &str, &str, Workload)] = &[
    ("lanes", "gpu", "long independent kernels", long_kernels),
    ("batching", "gpu", "chain", chain),
    ("offload", "gpu", "chain", chain),
    ("waiter_sends", "gpu", "four launches, read", short_burst),
    ("standby", "opencl cpu", "chain", chain),
    ("gates", "opencl cpu", "chain", chain),
    ("batch_delay", "gpu", "stencil", stencil),
    ("inline_transfers", "gpu", "round trip", round_trip),
    ("shared_markers", "gpu", "round trip", round_trip),
    ("upload_reuse", "gpu", "round trip with `upload`", uploaded_round_trip),
    ("direct_wait", "gpu", "round trip", round_trip),
    ("poller_spin", "gpu", "long kernel, host task", alternation),
    ("poller_linger", "gpu", "occasional launch", occasional_launch),
    ("prefetch", "gpu", "stencil", stencil),
    ("pools", "gpu", "temporary buffers", temporaries),
    ("graphs", "gpu", "replayed stencil", replayed_stencil),
    ("waiter_spin", "host", "round trip", round_trip),
    ("worker_spin", "host", "round trip", round_trip),
    ("host_batches", "host", "chain", chain),
    ("host_batch_delay", "host", "chain", chain),
    ("lock_backoff", "host", "stencil", stencil),
    ("turns", "host", "a chain on each core", threads),
    ("copy_threads", "host", "`to_vec` of 32 MiB", large_read),
    ("cuda_sequences", "cuda", "a cycle of two kernels", cycle),
    ("opencl_plain_queue", "opencl gpu", "round trip", round_trip),
    ("opencl_views", "opencl gpu", "stencil", stencil),
    ("opencl_slabs", "opencl gpu", "new small buffers", new_buffers),
    ("opencl_direct_copies", "opencl cpu", "round trip", round_trip),
];

type Blend = Kernel<(Reads<u32>, Reads<u32>, Reads<u32>, Writes<u32>)>;

struct Rig {
    disabled: &'static str,
    runtime: Runtime,
    queue: Queue,
    tiles: Vec<Buffer<u32>>,
    /// Takes time in proportion to its scalar.
    step: Kernel<(Writes<u32>, u32)>,
    blend: Blend,
}

fn kernel<A: weftline::Args>(name: &str, parameters: &str, body: &str) -> Kernel<A> {
    let opencl = format!("#define G global\nkernel void {name}({parameters}) {{ int i = get_global_id(0); {body} }}");
    let index = "int i = blockIdx.x * blockDim.x + threadIdx.x;";
    let cuda = format!("#define G\nextern \"C\" __global__ void {name}({parameters}) {{ {index} {body} }}");
    Kernel::new(name).opencl(&opencl).cuda(&cuda)
}

fn disable(optimisation: &str) {
    // SAFETY: `main` sets the variable before there are other threads. After that the C library only swaps one pointer of
    // the environment, and keeps the old text, so drivers' threads that read other variables meanwhile see either.
    unsafe { std::env::set_var("WEFTLINE_DISABLE", optimisation) };
}

impl Rig {
    /// `None` if there is no such device.
    fn new(device: &str, disabled: &'static str) -> Result<Option<Self>> {
        disable(disabled);
        let any = Runtime::new()?;
        let opencl =
            |is_cpu| any.devices().iter().find(|it| it.backend() == Backend::OpenCl && it.is_cpu() == is_cpu).cloned();
        let found = match device {
            "gpu" => Some(any.default_device()),
            "opencl gpu" => opencl(false),
            "opencl cpu" => opencl(true),
            selector => any.device(selector).ok(),
        };
        let Some(device) = found else { return Ok(None) };
        let runtime = Runtime::builder().default_device(device.selector()).zero_copy(false).build()?;
        let step: Kernel<(Writes<u32>, u32)> =
            kernel("advance", "G unsigned* x, unsigned n", "unsigned v = x[i]; while (n--) v = v * v + 1; x[i] = v;");
        let blend: Blend = kernel(
            "blend",
            "G const unsigned* a, G const unsigned* b, G const unsigned* c, G unsigned* x",
            "x[i] = a[i] ^ b[i] ^ c[i];",
        );
        let rig = Self {
            queue: runtime.default_device().new_queue(),
            tiles: (0..64).map(|_| runtime.zeros(LEN)).collect::<Result<_>>()?,
            step: step.host(|_, (x, n)| {
                x.iter_mut().for_each(|x| (0..n).for_each(|_| *x = x.wrapping_mul(*x).wrapping_add(1)))
            }),
            blend: blend.host(|_, (a, b, c, x)| (0..LEN).for_each(|i| x[i] = a[i] ^ b[i] ^ c[i])),
            runtime,
            disabled,
        };
        Ok(Some(rig))
    }

    /// Microseconds a step.
    fn measure(&self, workload: Workload) -> Result<f64> {
        // Back ends read the variable when they need it, not when the runtime is built.
        disable(self.disabled);
        workload(self).map(|(time, steps)| time.as_secs_f64() * 1e6 / steps as f64)
    }

    fn step(&self, queue: &Queue, tile: &Buffer<u32>, rounds: u32) -> Result<weftline::Event> {
        // SAFETY: each item touches its own element.
        unsafe { queue.launch(&self.step, LEN, (tile.read_write(..LEN), rounds)) }
    }

    /// Writes one half of the tiles from the other.
    fn blend(&self, queue: &Queue, step: usize) -> Result<weftline::Event> {
        let (half, tile) = (step / 32 % 2 * 32, step % 32);
        let from = |offset: usize| self.tiles[half + (tile + offset) % 32].read(..);
        // SAFETY: each item touches its own elements.
        unsafe {
            queue.launch(&self.blend, LEN, (from(31), from(0), from(1), self.tiles[32 - half + tile].read_write(..)))
        }
    }

    fn time<R>(&self, steps: usize, mut step: impl FnMut(usize) -> Result<R>) -> Result<(Duration, usize)> {
        let start = Instant::now();
        (0..steps).try_for_each(|index| step(index).map(drop))?;
        self.runtime.wait().map(|()| (start.elapsed(), steps))
    }
}

fn chain(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(6000, |_| rig.step(&rig.queue, &rig.tiles[0], 1))
}

fn stencil(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(6000, |step| rig.blend(&rig.queue, step))
}

fn replayed_stencil(rig: &Rig) -> Result<(Duration, usize)> {
    let graph = rig.queue.record(|queue| (0..256).try_for_each(|step| rig.blend(queue, step).map(drop)))?;
    graph.replay()?.wait()?;
    rig.time(20, |_| graph.replay()).map(|(time, replays)| (time, replays * 256))
}

fn long_kernels(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(128, |step| rig.step(&rig.queue, &rig.tiles[step % 8], 20_000))
}

fn round_trip(rig: &Rig) -> Result<(Duration, usize)> {
    let mut tile = rig.runtime.zeros::<u32>(LEN)?;
    rig.time(500, |step| {
        tile.host_discard_write(..)?.fill(step as u32);
        rig.step(&rig.queue, &tile, 1)?;
        tile.to_vec()
    })
}

fn uploaded_round_trip(rig: &Rig) -> Result<(Duration, usize)> {
    let tile = rig.runtime.zeros::<u32>(LEN)?;
    rig.time(500, |step| {
        rig.queue.upload(&[step as u32; LEN], tile.discard_write(..))?;
        rig.step(&rig.queue, &tile, 1)?;
        tile.to_vec()
    })
}

fn short_burst(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(500, |_| {
        (0..4).try_for_each(|_| rig.step(&rig.queue, &rig.tiles[0], 1).map(drop))?;
        rig.tiles[0].to_vec()
    })
}

fn alternation(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(100, |_| {
        rig.step(&rig.queue, &rig.tiles[0], 20_000)?;
        rig.queue.host_task(rig.tiles[0].read_write(..), |x| x[0] ^= 1)
    })
}

/// Only the launches and their waits are timed, not the pauses between them.
fn occasional_launch(rig: &Rig) -> Result<(Duration, usize)> {
    let launch = |_| {
        std::thread::sleep(Duration::from_millis(5));
        let start = Instant::now();
        rig.step(&rig.queue, &rig.tiles[0], 1)?.wait().map(|()| start.elapsed())
    };
    Ok(((0..8).map(launch).sum::<Result<_>>()?, 8))
}

fn temporaries(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(50, |_| {
        let temporary = rig.runtime.zeros::<u32>(1 << 18)?;
        rig.queue.fill(temporary.discard_write(..), 1)?;
        temporary.host_read(..).map(drop)
    })
}

fn new_buffers(rig: &Rig) -> Result<(Duration, usize)> {
    // Each size is new to the pool.
    static NEXT_LEN: AtomicUsize = AtomicUsize::new(LEN);
    rig.time(20, |_| rig.queue.fill(rig.runtime.zeros::<u32>(NEXT_LEN.fetch_add(1, Relaxed))?.discard_write(..), 1))
}

fn large_read(rig: &Rig) -> Result<(Duration, usize)> {
    let buffer = rig.runtime.zeros::<u8>(32 << 20)?;
    rig.queue.fill(buffer.discard_write(..), 1)?.wait()?;
    rig.time(1, |_| buffer.to_vec())
}

fn cycle(rig: &Rig) -> Result<(Duration, usize)> {
    rig.time(
        6000,
        |step| if step % 3 == 0 { rig.blend(&rig.queue, 0) } else { rig.step(&rig.queue, &rig.tiles[32], 1) },
    )
}

fn threads(rig: &Rig) -> Result<(Duration, usize)> {
    let (count, each) = (std::thread::available_parallelism().map_or(2, usize::from).min(rig.tiles.len()), 4000);
    let chain = |tile| (0..each).try_for_each(|_| rig.step(&rig.queue, tile, 1).map(drop));
    let all = |_| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = rig.tiles[..count].iter().map(|tile| scope.spawn(|| chain(tile))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("submitting does not panic"))
        })
    };
    rig.time(1, all).map(|(time, _)| (time, count * each))
}

fn main() -> Result<()> {
    disable("");
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!(
        "{:<21} {:<9} {:<26} {:>9} {:>9} {:>8}",
        "optimisation", "device", "workload", "on, µs", "off, µs", "off / on"
    );
    for &(name, device, title, workload) in
        CASES.iter().filter(|case| chosen.is_empty() || chosen.iter().any(|name| name == case.0))
    {
        let (Some(on), Some(off)) = (Rig::new(device, "")?, Rig::new(device, name)?) else { continue };
        let (rigs, mut times) = ([on, off], [Vec::new(), Vec::new()]);
        rigs.iter().try_for_each(|rig| rig.measure(workload).map(drop))?;
        for _ in 0..REPETITIONS {
            for (rig, times) in rigs.iter().zip(&mut times) {
                times.push(rig.measure(workload)?);
            }
        }
        let [on, off] = times.map(|mut times| *times.select_nth_unstable_by(REPETITIONS / 2, f64::total_cmp).1);
        println!(
            "{name:<21} {:<9} {title:<26} {on:>9.2} {off:>9.2} {:>8.2}",
            rigs[0].queue.device().selector(),
            off / on
        );
    }
    Ok(())
}
