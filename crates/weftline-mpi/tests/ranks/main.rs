//! Each test starts itself again under `mpirun`, and its body runs on every rank.

mod collectives;
mod heat;
mod lifecycle;
mod messages;
mod mpirun;
mod streams;

use std::process::Command;
use std::sync::mpsc;

use weftline::{Element, ErrorKind, ExternalTask, Queue, Result, Runtime, Writes};
use weftline_mpi::mpi::topology::SimpleCommunicator;
use weftline_mpi::mpi::traits::CommunicatorCollectives;
use weftline_mpi::{Communicator, mpi};

/// Elements of four bytes, enough that no transport sends them before their receive is posted.
const LONG: usize = 300_000;

struct Rank {
    world: Communicator,
    rank: usize,
    size: usize,
    /// On the host.
    queue: Queue,
    runtime: Runtime,
}

/// The output of a command that must succeed.
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("`mpirun` is installed");
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{out}\n{err}", output.status);
    out.into_owned()
}

/// Runs `body`, a closure inside a test, in processes that have not touched MPI yet.
fn in_processes<F: FnOnce()>(ranks: usize, body: F) {
    launch::<F>(ranks, body);
}

/// Runs `body`, a closure inside a test, on each of so many ranks.
fn on_ranks<F: FnOnce(Rank)>(ranks: usize, body: F) {
    launch::<F>(ranks, || {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        let runtime = Runtime::builder().default_device("host").zero_copy(false).build().unwrap();
        let world = Communicator::new(&universe.world()).unwrap();
        body(Rank {
            rank: world.rank(),
            size: world.size(),
            world,
            queue: runtime.default_device().new_queue(),
            runtime,
        });
    });
}

/// The test is found by the name of the closure type `F`.
fn launch<F>(ranks: usize, body: impl FnOnce()) {
    const PASSED: &str = "<this rank passed>";
    if mpirun::is_rank() {
        // Unwinding would wait for the other ranks. A task's own panic is left to the runtime.
        let (test, show) = (std::thread::current().id(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            show(panic);
            if std::thread::current().id() == test {
                std::process::exit(101);
            }
        }));
        body();
        return println!("{PASSED}");
    }
    let name = std::any::type_name::<F>().split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    let output =
        output_of(mpirun::command(ranks, std::env::current_exe().unwrap()).args([name, "--exact", "--nocapture"]));
    assert_eq!(output.matches(PASSED).count(), ranks, "{output}");
}

/// Waits for all ranks, on the application's own communicator.
fn meet() {
    SimpleCommunicator::world().barrier();
}

/// A writer of a range that stays unfinished until it is opened.
struct Gate<T: Element>(mpsc::Receiver<ExternalTask<Writes<T>>>);

impl<T: Element> Gate<T> {
    fn new(queue: &Queue, range: Writes<T>) -> Self {
        let (sender, receiver) = mpsc::channel();
        queue.external_task("gate", range, move |task| sender.send(task).unwrap()).unwrap();
        Self(receiver)
    }

    fn open(self, value: T) {
        let mut task = self.0.recv().unwrap();
        let result = task.with_args(|range| range.fill(value));
        task.finish(result);
    }
}

fn poison<T: Element>(queue: &Queue, range: Writes<T>, reason: &'static str) {
    queue.host_task(range, move |_| Err::<(), _>(reason)).unwrap();
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) -> String {
    let Err(error) = result else { panic!("expected {kind:?} with {words:?}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "expected {kind:?} with {words:?}: {error:?}");
    error.to_string()
}
