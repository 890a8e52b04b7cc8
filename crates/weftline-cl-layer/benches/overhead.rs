//! What the layer costs, as ratios to the same work sent through a second copy of the loader, which has no layer.
//!
//! The two sides take turns, and each figure is the median of the ratios of neighbouring rounds.
//! A number on the command line sets the seconds per row; a busy machine needs more.

#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use support::*;

static CORE: LazyLock<Table> = LazyLock::new(|| loader(open(LOADER), Some(layer_path())));

const LAUNCHES: usize = 100;
static TIME_PER_ROW: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_secs_f64(std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1.5)));
const SOURCE: &str = "kernel void add(global uint *a, global uint *b, uint c, uint d) { a[0] += b[0] + c + d; }";

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the time per launch of both sides, each until the queue is idle again.
fn compare(rig: &Rig, name: &str, baseline: impl Fn(), layered: impl Fn()) {
    let time = |side: &dyn Fn()| {
        let start = Instant::now();
        side();
        rig.finish();
        start.elapsed().as_secs_f64() * 1e6 / LAUNCHES as f64
    };
    time(&baseline);
    time(&layered);
    let (start, mut rounds) = (Instant::now(), Vec::new());
    while start.elapsed() < *TIME_PER_ROW {
        let [a, b, c, d] = [time(&baseline), time(&layered), time(&layered), time(&baseline)];
        rounds.extend([(a, b), (d, c)]);
    }
    let of = |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure).collect());
    println!(
        "{name:<50}{:>9.2}{:>9.2}{:>8.3}",
        of(|round| round.0),
        of(|round| round.1),
        of(|round| round.1 / round.0)
    );
}

fn main() {
    let (rig, unordered) = (Rig::new(), Rig::with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
    let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loader_path = mapped.split_whitespace().find(|word| word.contains("/libOpenCL.so")).expect("the loader's file");
    let driver = &loader(open_copy(loader_path.as_ref()), None);
    let (a, b) = (rig.zeros(1), rig.zeros(1));
    let kernel = make!(clCreateKernel(rig.program(SOURCE, ""), c"add".as_ptr()));
    set(kernel, 0, a);
    set(kernel, 1, b);
    set(kernel, 2, 1u32);
    set(kernel, 3, 0u32);

    macro_rules! launch {
        ($table:expr, $queue:expr, $waits:expr, $event:expr) => {{
            let waits: &[Handle] = $waits;
            ok(on!(
                $table,
                clEnqueueNDRangeKernel($queue, kernel, 1, null(), &1, &1, waits.len() as u32, list(waits), $event)
            ))
        }};
    }
    macro_rules! program {
        ($table:expr, $with_events:expr) => {
            || {
                for _ in 0..LAUNCHES {
                    ok(on!($table, clSetKernelArg(kernel, 0, size_of::<Handle>(), (&raw const a).cast())));
                    ok(on!($table, clSetKernelArg(kernel, 1, size_of::<Handle>(), (&raw const b).cast())));
                    ok(on!($table, clSetKernelArg(kernel, 2, 4, [1u32].as_ptr().cast())));
                    ok(on!($table, clSetKernelArg(kernel, 3, 4, [0u32].as_ptr().cast())));
                    let mut event = null_mut();
                    launch!($table, rig.queue, &[], if $with_events { &raw mut event } else { null_mut() });
                    if $with_events {
                        ok(on!($table, clReleaseEvent(event)));
                    }
                }
            }
        };
    }
    let direct = || (0..LAUNCHES).for_each(|_| launch!(driver, rig.queue, &[], null_mut()));
    let chained = || {
        let mut previous = None::<Handle>;
        for _ in 0..LAUNCHES {
            let mut event = null_mut();
            launch!(driver, unordered.queue, previous.as_slice(), &mut event);
            previous.replace(event).into_iter().for_each(|event| ok(on!(driver, clReleaseEvent(event))));
        }
        previous.into_iter().for_each(|event| ok(on!(driver, clReleaseEvent(event))));
    };
    let recorded = |count| Buffer::of(&rig, &(0..count).map(|_| launch(kernel, &[1], &[1])).collect::<Vec<_>>());

    println!("{}", text(query!(cl, clGetDeviceInfo(rig.device, CL_DEVICE_NAME) as u8)));
    println!("{:<50}{:>9}{:>9}{:>8}", "microseconds per launch", "direct", "layer", "ratio");
    compare(&rig, "control: direct against direct", direct, direct);
    let core = &*CORE;
    compare(&rig, "no command buffer: 4 arguments and a launch", program!(driver, false), program!(core, false));
    compare(&rig, "no command buffer: the same with an event", program!(driver, true), program!(core, true));
    for count in [LAUNCHES, 10, 1] {
        let buffer = recorded(count);
        compare(&rig, &format!("replay of {count}"), direct, || {
            (0..LAUNCHES / count).for_each(|_| ok(buffer.replay()))
        });
    }
    let varied = Buffer::new(&rig);
    for index in 0..LAUNCHES as u32 {
        set(kernel, 3, index);
        ok(varied.record(&launch(kernel, &[1], &[1])));
    }
    varied.finalize();
    let direct_varied = || {
        for index in 0..LAUNCHES as u32 {
            ok(on!(driver, clSetKernelArg(kernel, 3, 4, (&raw const index).cast())));
            launch!(driver, rig.queue, &[], null_mut());
        }
    };
    compare(&rig, "replay of 100, each with its own argument", direct_varied, || ok(varied.replay()));
    let buffer = recorded(LAUNCHES);
    let substituted =
        || ok(khr!(clEnqueueCommandBufferKHR(1, [unordered.queue].as_mut_ptr(), buffer.0, 0, null(), null_mut())));
    compare(&unordered, "replay of 100 on an out-of-order queue", chained, substituted);

    let buffer = Buffer::mutable(&rig);
    let commands: Vec<_> =
        (0..LAUNCHES).map(|_| buffer.record_with(&launch(kernel, &[1], &[1]), &[]).unwrap()).collect();
    buffer.finalize();
    let change = [value(2, &1u32)];
    let configs: Vec<_> = commands.into_iter().map(|command| arguments(command, &change)).collect();
    compare(&rig, "update an argument of all 100, and replay", program!(driver, false), || {
        ok(buffer.update(&configs));
        ok(buffer.replay());
    });
}
