//! Poison, who is told of a failure, and lost devices.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use weftline::ErrorKind::*;
use weftline::sim::{Call, Model};
use weftline::*;

use crate::process;
use crate::support::*;

fn fail(q: &Queue, to: Writes<i32>, cause: &'static str) -> Event {
    q.host_task(to, move |_| Err(cause)).unwrap()
}

#[test]
fn poison_covers_the_written_range_and_a_discard_heals_it() -> Result<()> {
    both_ways(|rt, q| {
        let (mut x, source) = (rt.buffer_from(&[1; 16])?, rt.buffer_from(&[2; 4])?);
        q.host_task((source.read(..), x.read_write(4..12)), |_| Err("broken"))?;
        q.prefetch(&x, ..)?;
        apply(q, &add(), &x, 0..4, 1)?.wait()?;
        assert_eq!((source.to_vec()?, x.host_read(12..)?.to_vec()), (vec![2; 4], vec![1; 4]));
        fails(x.host_read(11..13), TaskFailed, &["broken"]);
        fails(x.host_read_write(3..5), TaskFailed, &["broken"]);

        q.fill(x.discard_write(4..6), 3)?.wait()?;
        unsafe { q.launch(&set(), 2, (x.discard_write(6..8), 3)) }?.wait()?;
        x.host_discard_write(8..11)?.fill(3);
        fails(x.to_vec(), TaskFailed, &["broken"]);
        q.upload(&[3], x.discard_write(11..12))?;
        assert_eq!(x.to_vec()?, [[2; 4], [3; 4], [3; 4], [1; 4]].concat());
        fails(q.wait(), TaskFailed, &["broken"]);
        rt.wait()
    })
}

#[test]
fn readers_are_skipped_and_carry_the_first_cause_however_late() -> Result<()> {
    both_ways(|rt, q| {
        let (x, y, ran) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, Arc::new(AtomicUsize::new(0)));
        let (origin, line) = (q.host_task(x.read_write(..), |_| Err("first"))?, line!());
        fails(origin.wait(), TaskFailed, &["first"]);
        fails(rt.wait(), TaskFailed, &["first"]);
        // Enough work to recycle whatever the runtime keeps for each task.
        (0..3000).try_for_each(|_| q.fill(y.discard_write(..), 1).map(drop))?;

        let launch = unsafe { second_queue(rt).launch(&shift(), 4, (x.read(..), y.discard_write(..), 1))? };
        let counter = ran.clone();
        let task = q.host_task(y.read_write(..), move |_| Err(counter.fetch_add(1, Ordering::SeqCst).to_string()))?;
        for result in [launch.wait(), task.wait(), origin.wait(), y.to_vec().map(drop)] {
            let error = fails(result, TaskFailed, &["first"]);
            assert!(error.to_string().contains(&format!("{}:{line}", file!())), "{error}");
        }
        assert_eq!(ran.load(Ordering::SeqCst), 0);
        rt.wait()
    })
}

#[test]
fn a_panic_fails_its_task_with_its_message() -> Result<()> {
    let (rt, q) = setup();
    let (x, host) = (rt.zeros::<i32>(4)?, q.on(&rt.device("host")?));
    let kernel = Kernel::<Writes<i32>>::new("fragile").host::<()>(|_, _| panic!("item {}", 7));
    fails(unsafe { host.launch(&kernel, 4, x.read_write(..))? }.wait(), TaskFailed, &["fragile", "item 7"]);
    fails(q.host_task::<_, ()>((), |()| panic!("plain"))?.wait(), TaskFailed, &["plain"]);
    fails(q.host_task::<_, ()>((), |()| std::panic::panic_any(7))?.wait(), TaskFailed, &["panic"]);
    fails(q.host_task((), |()| rayon_core::join(|| panic!("worker"), || ()).1)?.wait(), TaskFailed, &["worker"]);
    fails(rt.wait(), TaskFailed, &["item 7"]);
    q.host_task((), |()| ())?.wait()
}

#[test]
fn a_wait_returns_the_earliest_failure_in_its_scope_once() -> Result<()> {
    let (rt, a) = setup();
    let (b, x) = (rt.default_device().new_queue(), rt.zeros::<i32>(4)?);
    // The earliest in the order of submission is the last to happen.
    let (_, release) = stall(&b, x.read(..1));
    fail(&a, x.discard_write(..1), "first on a");
    let later = [fail(&b, x.discard_write(1..2), "first on b"), fail(&a, x.discard_write(2..3), "second on a")];
    assert!(later.iter().all(|event| event.wait().is_err()));
    drop(release);
    fails(a.wait(), TaskFailed, &["first on a"]);
    a.wait()?;
    fail(&a, x.discard_write(3..), "third on a");
    fails(rt.wait(), TaskFailed, &["first on b"]);
    a.wait().and(b.wait()).and(rt.wait())
}

#[test]
fn neither_a_barrier_nor_an_overwrite_passes_a_failure_on() -> Result<()> {
    let (rt, q) = setup();
    let (other, x, y) = (rt.default_device().new_queue(), rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?);
    let failed = other.host_task((x.read(..), y.discard_write(..)), |_| Err("broken"))?;
    q.barrier(&[&failed])?.wait()?;
    apply(&q, &add(), &x, 0..4, 1)?.wait()?;
    q.wait()?;
    fails(other.wait(), TaskFailed, &["broken"]);
    Ok(())
}

#[test]
fn poison_applies_to_each_command_of_a_graph_or_group() -> Result<()> {
    both_ways(|rt, q| {
        let (bad, good, add) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, add());
        let both = |q: &Queue| apply(q, &add, &bad, 0..4, 1).and(apply(q, &add, &good, 0..4, 1)).map(drop);
        let graph = q.record(both)?;
        graph.replay()?.wait()?;
        // The failure comes only after the commands have been submitted.
        let (_, release) = stall(q, bad.read(..));
        fail(q, bad.read_write(..), "broken");
        let events = [graph.replay()?, q.group(both)?];
        drop(release);
        events.iter().for_each(|event| drop(fails(event.wait(), TaskFailed, &["broken"])));
        fails(graph.replay()?.wait(), TaskFailed, &["broken"]);
        assert_eq!(good.to_vec()?, [4; 4]);
        q.fill(bad.discard_write(..), 0)?;
        graph.replay()?.wait()?;
        assert_eq!((bad.to_vec()?, good.to_vec()?), (vec![1; 4], vec![5; 4]));
        fails(rt.wait(), TaskFailed, &["broken"]);
        Ok(())
    })
}

#[test]
fn a_lost_device_takes_its_work_and_sole_copies_and_nothing_else() -> Result<()> {
    for seed in 0..20 {
        let rt = Simulated::with(seed, [Model::default(), Model::default()], |builder| builder);
        let (lost, other, add) = (rt.queue(0), rt.queue(1), add());
        let [sole, copied, pending] = [1, 2, 3].map(|value| rt.buffer_from(&[value; 8]).unwrap());
        apply(&lost, &add, &sole, 0..4, 10)?;
        apply(&lost, &add, &copied, 0..8, 10)?;
        copied.host_read(..)?;
        rt.wait()?;
        let gate = rt.sim.hold("long");
        let running = apply(&lost, &add_named("long"), &pending, 0..8, 1)?;
        assert!(gate.wait_for_arrival(PATIENCE));
        rt.sim.lose(0);

        fails(running.wait(), DeviceLost, &["sim:0"]);
        fails(pending.to_vec(), DeviceLost, &[]);
        fails(sole.host_read(3..5), DeviceLost, &[]);
        assert_eq!(kind(apply(&lost, &add, &copied, 0..8, 1)), Some(DeviceLost));
        other.fill(sole.discard_write(..4), 0)?;
        apply(&other, &add, &sole, 0..8, 1)?;
        apply(&other, &add, &copied, 0..8, 1)?;
        assert_eq!((sole.to_vec()?, copied.to_vec()?), ([[1; 4], [2; 4]].concat(), vec![13; 8]));
        other.wait()?;
        fails(rt.wait(), DeviceLost, &[]);
    }
    Ok(())
}

#[test]
fn a_failed_transfer_loses_no_data_and_a_failed_build_is_tried_again() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, x, y, shift) = (rt.queue(0), rt.buffer_from(&[1; 8])?, rt.zeros::<i32>(8)?, shift());
    let launch = || unsafe { q.launch(&shift, 8, (x.read(..), y.discard_write(..), 1)) };
    rt.sim.fail(Call::Build, 0, Driver);
    fails(launch(), Driver, &["shift"]);
    rt.sim.fail(Call::Enqueue, 0, Driver);
    assert!(launch()?.wait().is_err() && y.to_vec().is_err());
    fails(rt.wait(), Driver, &["injected"]);
    launch()?.wait()?;
    rt.sim.fail(Call::Enqueue, 0, Driver);
    assert!(y.to_vec().is_err());
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![1; 8], vec![2; 8]));
    Ok(())
}

#[test]
fn a_transfer_that_is_tried_again_does_not_wait_for_the_held_readers_of_the_failed_one() -> Result<()> {
    let rt = Simulated::new(0);
    let (held, free, shift) = (rt.queue(0), rt.queue(0), shift());
    let (x, y, z) = (rt.buffer_from(&[1; 8])?, rt.zeros::<i32>(8)?, rt.zeros::<i32>(8)?);
    let release = hold(&held);
    let enqueues = rt.sim.calls(Call::Enqueue);
    rt.sim.fail(Call::Enqueue, 0, Driver);
    let skipped = unsafe { held.launch(&shift, 8, (x.read(..), y.discard_write(..), 1))? };
    // Another thread may be the one that sends the upload.
    eventually(|| rt.sim.calls(Call::Enqueue) > enqueues);
    assert_eq!(rt.sim.cancel_failures(), 0);

    // This shares the failed upload if that has not ended yet.
    let shared = free.prefetch(&x, ..)?;
    eventually(|| shared.is_done());
    let retried = unsafe { free.launch(&shift, 8, (x.read(..), z.discard_write(..), 2))? };
    eventually(|| retried.is_done());
    assert_eq!((z.to_vec()?, skipped.is_done()), (vec![3; 8], false));
    drop(release);
    fails(skipped.wait(), Driver, &["injected"]);
    fails(rt.wait(), Driver, &["injected"]);
    Ok(())
}

/// Keeps the text of each warning and error.
struct Log(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= tracing::Level::WARN
    }
    fn event(&self, event: &tracing::Event<'_>) {
        self.0.lock().unwrap().push(format!("{event:?}"));
    }
    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn a_failure_that_nobody_asked_for_is_logged_at_the_end() {
    process::alone(|| {
        let lines = Arc::new(Mutex::default());
        tracing::subscriber::set_global_default(Log(Arc::clone(&lines))).unwrap();
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(2)?;
        fail(&q, x.discard_write(..1), "was reported");
        assert!(q.wait().is_err());
        fail(&q, x.discard_write(1..), "went unnoticed");
        drop((rt, q));
        let text = lines.lock().unwrap().concat();
        assert!(text.contains("went unnoticed") && !text.contains("was reported"), "{text}");
        Ok(())
    });
}

#[test]
fn a_panic_whose_payload_panics_too_only_fails_its_task() -> Result<()> {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in the payload");
        }
    }
    let (_rt, q) = setup();
    fails(q.host_task((), |()| -> () { std::panic::panic_any(Bomb) })?.wait(), TaskFailed, &["panicked"]);
    q.host_task((), |()| ())?.wait()
}
