//! Seeded random programs over the whole API, checked against a sequential model.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WEFTLINE_TEST_PROGRAMS` | how many programs each test runs |
//! | `WEFTLINE_TEST_SEED` | the first program's seed |
//! | `WEFTLINE_TEST_THREADS` | how many runtimes work at once |
//! | `WEFTLINE_TEST_ALSO` | more real devices to mix in, as selectors with commas between |

mod check;
mod faults;
mod generate;
mod kernels;
mod model;
mod program;
mod stage;
mod submit;
mod watch;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use weftline::sim::Operation;

use stage::Stage;
use watch::Watch;

/// Programs whose seeds differ only within this many share a runtime and its settings.
const PROGRAMS_PER_STAGE: u64 = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Calls `run` with the seeds of each stage in turn, on several threads.
fn for_each_stage(default_count: u64, per_stage: u64, run: impl Fn(&Watch, std::ops::Range<u64>) + Sync) {
    let first = setting("WEFTLINE_TEST_SEED", 0);
    let end = first + setting("WEFTLINE_TEST_PROGRAMS", default_count);
    let next = AtomicU64::new(first - first % per_stage);
    let work = || {
        let watch = Watch::start(|| next.store(end, Ordering::Relaxed));
        while let start = next.fetch_add(per_stage, Ordering::Relaxed)
            && start < end
        {
            run(&watch, start.max(first)..end.min(start + per_stage));
        }
    };
    std::thread::scope(|scope| (0..setting("WEFTLINE_TEST_THREADS", 2)).for_each(|_| drop(scope.spawn(work))));
}

fn run_stage(watch: &Watch, seeds: std::ops::Range<u64>, is_simulated: bool, mut after_each: impl FnMut(&Stage)) {
    let stage = Stage::new(seeds.start / PROGRAMS_PER_STAGE, is_simulated).unwrap();
    for seed in seeds {
        watch.check(&stage, seed, None, String::new());
        after_each(&stage);
    }
    stage.close();
}

#[test]
fn programs_on_sim_match_the_model() {
    const COUNT: u64 = 2000;
    // Launches in batches, launches in native graphs, and copies between peers.
    let covered = Mutex::new([0; 3]);
    for_each_stage(COUNT, PROGRAMS_PER_STAGE, |watch, seeds| {
        run_stage(watch, seeds, true, |stage| {
            let log = stage.simulator.as_ref().unwrap().take_log();
            let mut covered = covered.lock().unwrap();
            covered[0] += log.iter().filter(|sent| sent.batch.is_some()).count();
            covered[1] += log.iter().filter(|sent| sent.in_graph).count();
            covered[2] += log.iter().filter(|sent| sent.operation == Operation::PeerCopy).count();
        });
    });
    let covered = covered.into_inner().unwrap();
    println!("commands in batches, in native graphs and between peers: {covered:?}");
    assert!(setting("WEFTLINE_TEST_PROGRAMS", COUNT) < COUNT || !covered.contains(&0), "a path was never taken");
}

#[test]
fn programs_on_the_device_match_the_model() {
    for_each_stage(300, PROGRAMS_PER_STAGE, |watch, seeds| run_stage(watch, seeds, false, |_| ()));
}
