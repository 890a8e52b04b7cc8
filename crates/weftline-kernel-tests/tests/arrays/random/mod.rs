//! Seeded programs on regions. Whole, split, streamed or fused, each must give the bits of a sequential model.
//!
//! `WEFTLINE_TEST_PROGRAMS` sets their number and `WEFTLINE_TEST_SEED` the first. `WEFTLINE_TEST_ALSO` names a device
//! that split calls use besides the default and the host.

mod kernels;
mod model;
mod program;
mod submit;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weftline::prelude::*;

use self::model::{Model, is_aliased};
use self::program::{Action, Program, Step};
use self::submit::Stage;

/// The `Param` in each of a program's two runs.
const PARAMS: [f32; 2] = [0.25, 0.75];

#[derive(Debug, Clone, Copy)]
struct Way {
    is_split: bool,
    is_streamed: bool,
    is_recorded: bool,
}

/// What the programs came to, so that a test in which nothing is cut or fused fails.
#[derive(Default)]
struct Tally {
    fused: AtomicU64,
    streamed: AtomicU64,
}

/// By memory limit. They outlive the programs, so that each kernel is loaded once.
#[derive(Default)]
struct Runtimes(HashMap<Option<u64>, Runtime>);

impl Runtimes {
    fn get(&mut self, limit: Option<u64>) -> &Runtime {
        let builder = Runtime::builder().zero_copy(false);
        let builder = if let Some(limit) = limit { builder.device_memory_limit(limit) } else { builder };
        self.0.entry(limit).or_insert_with(|| builder.build().unwrap())
    }
}

/// Enough for the smallest piece of any step, with its partial sums, and for little more.
fn tight_limit(program: &Program) -> u64 {
    let least = |Step { rank, area, action }: &Step| {
        let (row, leaves) =
            (area.shape[4 - rank..].iter().product::<usize>(), area.len() / area.extent[2].clamp(1, 256));
        match action {
            Action::Stencil(_, radius, _) => (2 * radius + 2) * row,
            Action::Gather(table) => row + table.index(table.extent.map(|len| len - 1)) + 1 - table.index([0; 3]),
            _ => 2 * row.max(256) + leaves.min(256),
        }
    };
    // A large array in thousands of pieces would take long, and show no more.
    let floor = Some(program.shape.iter().product::<usize>() / 8).filter(|floor| *floor > 1 << 16);
    (4 * program.steps.iter().map(least).chain(floor).max().unwrap() as u64 + 1024).next_power_of_two()
}

fn run<const N: usize>(
    runtime: &Runtime,
    program: &Program,
    way: Way,
    [start, end]: [&Model; 2],
    tally: &Tally,
) -> Result<()> {
    let (stage, host, device) =
        (Stage::<N>::new(runtime, program, start)?, runtime.device("host")?, runtime.default_device());
    let mut queue = device.new_queue();
    if way.is_split {
        let also =
            std::env::var("WEFTLINE_TEST_ALSO").map_or(Ok(device.clone()), |selector| runtime.device(&selector))?;
        queue =
            queue.across_weighted(&Vec::from_iter([device, host.clone(), also].into_iter().zip(program.weights)))?;
    }
    let calls = std::cell::Cell::new(0);
    let submit = |queue: &Queue| {
        // Only calls of kernels are streamed.
        let transfers = if way.is_streamed { queue.on(&host) } else { queue.clone() };
        for (index, step) in program.steps.iter().enumerate() {
            match stage.submit(queue, &transfers, step) {
                Ok(_) if !is_aliased(step) => calls.set(calls.get() + u64::from(step.is_call())),
                Err(error) if error.kind() == ErrorKind::Aliased && is_aliased(step) => {}
                outcome => panic!("{way:?}: step {index}, {step:?}, gave {outcome:?}"),
            }
        }
        Ok(())
    };
    let (graph, before) = (way.is_recorded.then(|| queue.record(submit)).transpose()?, runtime.stats().launches);
    for param in PARAMS {
        stage.param.set(param);
        graph.as_ref().map_or_else(|| submit(&queue), |graph| graph.replay().map(drop))?;
    }
    for step in program.steps.iter().filter(|step| step.rank == N).take(2) {
        assert!(stage.region(&step.area).to_vec()? == end.read(step.area), "{way:?}: {:?} differs", step.area);
    }
    for (buffer, expected) in end.0.iter().enumerate() {
        let found = stage.buffer(buffer).to_vec()?;
        if let Some(index) = (0..found.len()).find(|index| found[*index].to_bits() != expected[*index].to_bits()) {
            panic!("{way:?}: element {index} of buffer {buffer} is {}, not {}", found[index], expected[index]);
        }
    }
    runtime.wait()?;
    let launches = runtime.stats().launches - before;
    tally.fused.fetch_add(u64::from(way.is_recorded && launches < calls.get()), Relaxed);
    tally.streamed.fetch_add(
        u64::from(way.is_streamed && !way.is_split && !way.is_recorded && launches > 2 * calls.get()),
        Relaxed,
    );
    Ok(())
}

fn check(seed: u64, program: &Program, runtimes: &mut Runtimes, tally: &Tally) {
    let (start, mut end) = (Model::new(program), Model::new(program));
    for param in PARAMS {
        program.steps.iter().filter(|step| !is_aliased(step)).for_each(|step| end.apply(step, param));
    }
    // Each alone, and one of the four mixtures.
    for bits in [0, 1, 2, 4, [3, 5, 6, 7][seed as usize % 4]] {
        let way = Way { is_split: bits & 1 != 0, is_streamed: bits & 2 != 0, is_recorded: bits & 4 != 0 };
        let runtime = runtimes.get(way.is_streamed.then(|| tight_limit(program)));
        let run = [run::<1>, run::<2>, run::<3>][program.rank - 1];
        run(runtime, program, way, [&start, &end], tally).unwrap_or_else(|error| panic!("{way:?}: {error}"));
    }
}

/// The counts are for a device that runs Rust, and for one that must compile each program.
fn check_seeds(generate: fn(u64) -> Program, [many, few]: [u64; 2]) {
    let device = Runtime::new().unwrap().default_device();
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, is_compiled) =
        (number("WEFTLINE_TEST_SEED", 0), matches!(device.backend(), Backend::Cuda | Backend::OpenCl));
    let (next, end) =
        (AtomicU64::new(first), first + number("WEFTLINE_TEST_PROGRAMS", if is_compiled { few } else { many }));
    let tally = Tally::default();
    let work = || {
        let mut runtimes = Runtimes::default();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end) {
            let program = generate(seed);
            let checked = std::panic::AssertUnwindSafe(|| check(seed, &program, &mut runtimes, &tally));
            assert!(std::panic::catch_unwind(checked).is_ok(), "seed {seed} failed: {program:?}");
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (fused, streamed) = (tally.fused.into_inner(), tally.streamed.into_inner());
    println!("{} programs on {}: {fused} runs were fused and {streamed} streamed", end - first, device.selector());
    if end - first >= 20 {
        assert!(fused > 0 && (streamed > 0 || device.backend() == Backend::Host));
    }
}

#[test]
fn programs_on_small_grids_match_the_model() {
    check_seeds(Program::small, [45, 4]);
}

#[test]
fn programs_on_large_grids_match_the_model() {
    check_seeds(Program::large, [1, 2]);
}
