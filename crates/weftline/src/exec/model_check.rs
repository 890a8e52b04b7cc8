//! The executor's synchronisation under `shuttle`, which picks the interleaving at every lock, atomic and park.
//!
//! Nothing lingers or times out here, so a lost wake-up is a deadlock, which `shuttle` reports.
//! Run with `RUSTFLAGS="--cfg weftline_shuttle" cargo test -p weftline --lib model_check`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::{Mutex, mpsc};
use shuttle::thread;

use super::*;
use crate::backend::cache::DiskCache;
use crate::backend::host::LiveRegions;
use crate::backend::{host, *};
use crate::error::{Error, ErrorKind};
use crate::ids::Edge;

const SCHEDULES: usize = 600;

/// A device that runs Rust code, a random step at a time whenever it is asked about a marker.
struct Toy {
    description: Description,
    queue: Arc<Mutex<ToyQueue>>,
}

/// One order for all lanes, which is a legal one.
#[derive(Default)]
struct ToyQueue {
    commands: Vec<Command>,
    done: usize,
    released: Vec<usize>,
    breaks_at: Option<usize>,
    /// The next command is taken, and yet reported as the loss of the device.
    stumbles: bool,
}

struct ToyLane(Arc<Mutex<ToyQueue>>);

impl Toy {
    fn new(breaks_at: Option<usize>) -> Arc<Self> {
        let description = Description {
            backend: Backend::Cuda,
            dialect: &crate::backend::Dialect::RUST,
            name: String::new(),
            platform: String::new(),
            version: String::new(),
            is_cpu: false,
            speed: 1,
            compute_units: 1,
            has_f64: true,
            has_int64_atomics: true,
            rounds_f32_divide_sqrt: true,
            misfolds_math: false,
            limits: Default::default(),
            interop: crate::backend::Interop::None,
            realigns_ranges: false,
            memory_bytes: 0,
            max_allocation: 0,
            compute_lanes: 2,
            lane_depth: 2,
            batches: true,
            family: None,
            host_memory: HostMemory::Plain,
        };
        Arc::new(Self { description, queue: Arc::new(Mutex::new(ToyQueue { breaks_at, ..ToyQueue::default() })) })
    }
}

impl Driver for Toy {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, _: usize) -> Result<Allocation> {
        unreachable!("these programs have no buffers")
    }

    unsafe fn free(&self, _: Allocation) {}

    fn build(&self, _: &Source, _: &DiskCache) -> Result<Function> {
        unreachable!("these programs bring their own functions")
    }

    fn new_lane(&self, _: bool) -> Result<Box<dyn Lane>> {
        Ok(Box::new(ToyLane(self.queue.clone())))
    }

    unsafe fn is_reached(&self, marker: Marker) -> Result<bool> {
        let mut queue = self.queue.lock().unwrap();
        assert!(!queue.released.contains(&marker.0), "a released marker was used");
        if queue.breaks_at == Some(queue.done) {
            return Err(Error::new(ErrorKind::DeviceLost, "it broke"));
        }
        if queue.done < queue.commands.len() && thread_rng().gen_bool(0.5) {
            // SAFETY: the command has no regions.
            unsafe { host::run(&queue.commands[queue.done]) }?;
            queue.done += 1;
        }
        Ok(queue.done >= marker.0)
    }

    unsafe fn wait(&self, marker: Marker) -> Result<()> {
        // SAFETY: the caller's promise.
        while !unsafe { self.is_reached(marker) }? {
            thread::yield_now();
        }
        Ok(())
    }

    unsafe fn times(&self, _: Marker) -> Option<Range<Instant>> {
        let start = Instant::now();
        Some(start..start + Duration::from_micros(1))
    }

    unsafe fn release(&self, marker: Marker) {
        let mut queue = self.queue.lock().unwrap();
        assert!(!queue.released.contains(&marker.0), "a marker was released twice");
        queue.released.push(marker.0);
    }
}

impl Lane for ToyLane {
    unsafe fn wait_for(&mut self, marker: Marker) -> Result<()> {
        assert!(!self.0.lock().unwrap().released.contains(&marker.0), "a released marker was waited for");
        Ok(())
    }

    unsafe fn enqueue(&mut self, command: &Command, mark: Option<Mark>) -> Result<Option<Marker>> {
        let mut queue = self.0.lock().unwrap();
        queue.commands.push(command.clone());
        if std::mem::take(&mut queue.stumbles) {
            return Err(Error::new(ErrorKind::DeviceLost, "it stumbled"));
        }
        Ok(mark.map(|_| Marker(queue.commands.len())))
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn executor(devices: &[Arc<Toy>], cores: usize, tasks: usize) -> Arc<Executor> {
    let devices = devices.iter().map(|toy| (toy.clone() as Arc<dyn Driver>, 0)).collect();
    let pressure = Pressure { tasks, superseded_bytes: u64::MAX };
    let config = Config {
        devices,
        host_memory: None,
        host_bytes: 0,
        cores,
        copier: crate::sys::Copier { threads: 1 },
        max_workers: usize::MAX,
        optimisations: Optimisations::ALL,
        pressure,
        observer: Default::default(),
    };
    Arc::new(Executor::new(config).unwrap())
}

fn function(body: impl Fn() + Send + Sync + 'static) -> Arc<Function> {
    Arc::new(host::function(Arc::new(move |_, _| {
        body();
        Ok(())
    })))
}

fn submit(exec: &Executor, scope: &Scope, site: Site, function: &Arc<Function>, after: &[&Ticket]) -> Ticket {
    let geometry = Geometry::new([1; 3], None, 1);
    let mut work = Work::Launch(Launch { function: function.clone(), geometry, arguments: Arguments::default() });
    let label = Label { name: "step", caller: crate::error::Caller::here() };
    let submission =
        Submission { site, work: Some(&mut work), tally: Tally::Launches(1), ..Submission::join(label, true) };
    let mut session = exec.session();
    let op = session.add(submission, Some(scope), std::iter::empty(), after.iter().map(|ticket| Edge::data(ticket.op)));
    let (ticket, overloaded) = (session.start_with_ticket(op), session.is_overloaded());
    session.close().run();
    if overloaded {
        exec.throttle(None);
    }
    ticket
}

/// Runs `program` under random schedules, and under those that starve a thread for long.
fn check(program: fn()) {
    shuttle::check_random(program, SCHEDULES);
    shuttle::check_pct(program, SCHEDULES / 4, 3);
}

#[test]
fn chains_over_devices_and_the_host_keep_their_order_and_end() {
    check(|| {
        let toys = [Toy::new(None), Toy::new(None)];
        let exec = executor(&toys, 4, 3);
        let chain = |exec: Arc<Executor>| {
            let (scope, log, mut last) = (Scope::new(), Arc::new(std::sync::Mutex::new(Vec::new())), None);
            for step in 0..4 {
                let site =
                    [Site::Host, Site::numbered(1), Site::numbered(1), Site::numbered(2)][thread_rng().gen_range(0..4)];
                let log = log.clone();
                let note = function(move || log.lock().unwrap().push(step));
                last = Some(submit(&exec, &scope, site, &note, &last.iter().collect::<Vec<_>>()));
            }
            exec.wait_for_all(Some(&scope)).unwrap();
            assert_eq!(*log.lock().unwrap(), [0, 1, 2, 3]);
        };
        let other = thread::spawn({
            let exec = exec.clone();
            move || chain(exec)
        });
        chain(exec.clone());
        other.join().unwrap();
        assert_eq!(exec.stats().launches, 8);
    });
}

#[test]
fn work_starts_with_no_further_call() {
    check(|| {
        let (exec, scope) = (executor(&[Toy::new(None)], 2, 100), Scope::new());
        let (nothing, (done, heard)) = (function(|| ()), mpsc::channel());
        let mut last = submit(&exec, &scope, Site::Host, &nothing, &[]);
        for _ in 0..8 {
            last = submit(&exec, &scope, Site::numbered(1), &nothing, &[&last]);
        }
        submit(&exec, &scope, Site::Host, &function(move || done.send(()).unwrap()), &[&last]);
        heard.recv().unwrap();
        assert!(last.is_done());
        exec.wait_for_all(None).unwrap();
    });
}

#[test]
fn blocked_tasks_never_starve_the_one_that_frees_them() {
    check(|| {
        let (exec, scope) = (executor(&[], 1, 100), Scope::new());
        let all_three = Arc::new(shuttle::sync::Barrier::new(3));
        let meet = function(move || _ = all_three.wait());
        (0..3).for_each(|_| drop(submit(&exec, &scope, Site::Host, &meet, &[])));
        exec.wait_for_all(None).unwrap();
        assert_eq!(exec.stats().launches, 3);
    });
}

/// A function that the host threads have seen to be short. `body` gets the number of each later call, from 0.
fn short_function(exec: &Executor, body: impl Fn(usize) -> Result<()> + Send + Sync + 'static) -> Arc<Function> {
    let calls = AtomicUsize::new(0);
    let counted = move |_: &Launch, _: &LiveRegions| calls.fetch_add(1, Relaxed).checked_sub(1).map_or(Ok(()), &body);
    let function = Arc::new(host::function(Arc::new(counted)));
    exec.wait(&submit(exec, &Scope::new(), Site::Host, &function, &[]));
    function
}

/// A host task that lasts until the sender is dropped, so that a backlog forms behind it.
fn gate(exec: &Executor, scope: &Scope) -> (Ticket, mpsc::Sender<()>) {
    let (open, opened) = mpsc::channel();
    let opened = Mutex::new(opened);
    (submit(exec, scope, Site::Host, &function(move || _ = opened.lock().unwrap().recv()), &[]), open)
}

#[test]
fn a_launch_that_blocks_holds_none_of_its_run() {
    check(|| {
        let (exec, scope) = (executor(&[], 2, 100), Scope::new());
        let meeting = Arc::new(shuttle::sync::Barrier::new(3));
        let meet_but_first = short_function(&exec, {
            let meeting = meeting.clone();
            move |call| {
                if call > 0 {
                    meeting.wait();
                }
                Ok(())
            }
        });
        let (gate, open) = gate(&exec, &scope);
        let first = submit(&exec, &scope, Site::Host, &meet_but_first, &[&gate]);
        (0..2).for_each(|_| drop(submit(&exec, &scope, Site::Host, &meet_but_first, &[&first])));
        drop(open);
        exec.wait(&first);
        meeting.wait();
        exec.wait_for_all(None).unwrap();
    });
}

#[test]
fn a_failure_in_a_run_skips_what_follows_it() {
    check(|| {
        let (exec, scope) = (executor(&[], 2, 100), Scope::new());
        let fail_second = short_function(&exec, |call| match call {
            0 => Ok(()),
            1 => Err(Error::new(ErrorKind::TaskFailed, "second")),
            _ => unreachable!("its input is poisoned"),
        });
        let (gate, open) = gate(&exec, &scope);
        let mut chain = vec![gate];
        (0..4).for_each(|step| chain.push(submit(&exec, &scope, Site::Host, &fail_second, &[&chain[step]])));
        drop(open);
        assert_eq!(exec.wait_for_all(None).unwrap_err().kind(), ErrorKind::TaskFailed);
        assert_eq!(
            chain.iter().map(|link| link.result().is_ok()).collect::<Vec<_>>(),
            [true, true, false, false, false]
        );
    });
}

#[test]
fn a_command_that_was_sent_ends_before_the_loss_of_its_device_is_reported() {
    check(|| {
        let toy = Toy::new(None);
        let (exec, scope, ran) =
            (executor(std::slice::from_ref(&toy), 2, 100), Scope::new(), Arc::new(AtomicUsize::new(0)));
        toy.queue.lock().unwrap().stumbles = true;
        let count = function({
            let ran = ran.clone();
            move || _ = ran.fetch_add(1, Relaxed)
        });
        submit(&exec, &scope, Site::numbered(1), &count, &[]);
        assert_eq!((exec.wait_for_all(None).unwrap_err().kind(), ran.load(Relaxed)), (ErrorKind::DeviceLost, 1));
    });
}

#[test]
fn a_lost_device_ends_every_wait() {
    check(|| {
        let (exec, scope) = (executor(&[Toy::new(Some(1))], 2, 100), Scope::new());
        let nothing = function(|| ());
        let first = submit(&exec, &scope, Site::numbered(1), &nothing, &[]);
        let second = submit(&exec, &scope, Site::numbered(1), &nothing, &[&first]);
        let waiter = thread::spawn({
            let (exec, second) = (exec.clone(), second.clone());
            move || exec.wait(&second)
        });
        let third = submit(&exec, &scope, Site::numbered(1), &nothing, &[&second]);
        let skipped = submit(&exec, &scope, Site::Host, &function(|| unreachable!("its input is lost")), &[&third]);
        assert_eq!(exec.wait_for_all(None).unwrap_err().kind(), ErrorKind::DeviceLost);
        assert_eq!(skipped.result().unwrap_err().kind(), ErrorKind::DeviceLost);
        waiter.join().unwrap();
    });
}
