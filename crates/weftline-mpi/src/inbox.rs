//! What passes from the threads that submit tasks, and make them ready, to the progress thread.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use weftline::{Args, Error, ExternalTask, Result};

use crate::cause::Fault;
use crate::reduction::{Number, Reduction};
use crate::wire::Bytes;

/// A task that has started. The memory of its ranges is its own until it is finished.
pub(crate) struct Task(Box<dyn FnOnce(Result<()>) + Send>);

impl Task {
    pub fn new<A: Args>(task: ExternalTask<A>) -> Self {
        Self(Box::new(|result| task.finish(result)))
    }

    pub fn succeed(self) {
        self.0(Ok(()));
    }

    pub fn fail(self, Fault(kind, message): Fault) {
        self.0(Err(Error::custom(kind, message)));
    }

    /// Ends a task whose input is poisoned.
    pub fn skip(self, cause: Error) {
        self.0(Err(cause));
    }
}

/// Names a message: it is the `number`th with this tag between this rank and `peer`, in one direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub peer: usize,
    pub tag: u16,
    pub number: u64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Collective {
    Broadcast { root: usize },
    AllReduce(Number, Reduction),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation {
    Send(Key),
    Receive(Key),
    /// With its place among this rank's collectives.
    Collective(Collective, u64),
}

/// A task's memory. Only an all-reduce from one range to another has a `source`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ranges {
    pub data: Bytes,
    pub source: Option<Bytes>,
}

impl From<Bytes> for Ranges {
    fn from(data: Bytes) -> Self {
        Self { data, source: None }
    }
}

pub(crate) struct Ready {
    pub operation: Operation,
    pub task: Task,
    /// Or the poison of its input.
    pub ranges: Result<Ranges>,
}

/// Operations that have been submitted and are not ready yet.
#[derive(Debug, Clone, Default)]
pub(crate) struct Promised {
    pub all: usize,
    pub collectives: usize,
    /// By the rank that they go to.
    pub sends: Vec<usize>,
}

impl Promised {
    fn count(&mut self, operation: Operation, change: fn(&mut usize)) {
        change(&mut self.all);
        match operation {
            Operation::Send(key) => change(&mut self.sends[key.peer]),
            Operation::Collective(..) => change(&mut self.collectives),
            Operation::Receive(_) => {}
        }
    }
}

struct Contents {
    ready: Vec<Ready>,
    promised: Promised,
    closed: bool,
    reader_sleeps: bool,
}

/// On a cache line of its own, since the progress thread spins on it.
#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicBool);

pub(crate) struct Inbox {
    contents: Mutex<Contents>,
    /// There is something to `take`. It is written under the lock, and a raiser then unparks the reader.
    changed: Flag,
    reader: OnceLock<Thread>,
}

impl Inbox {
    pub fn new(ranks: usize) -> Arc<Self> {
        let promised = Promised { sends: vec![0; ranks], ..Promised::default() };
        let contents = Mutex::new(Contents { ready: Vec::new(), promised, closed: false, reader_sleeps: false });
        Arc::new(Self { contents, changed: Flag::default(), reader: OnceLock::new() })
    }

    pub fn set_reader(&self, thread: Thread) {
        self.reader.get_or_init(|| thread);
    }

    /// Announces an operation that is about to be submitted, unless the inbox is closed.
    pub fn promise(self: &Arc<Self>, operation: Operation) -> Option<Promise> {
        let mut contents = self.contents.lock();
        if contents.closed {
            return None;
        }
        contents.promised.count(operation, |count| *count += 1);
        if contents.reader_sleeps {
            self.notify(contents);
        }
        Some(Promise { inbox: self.clone(), operation, ready: None })
    }

    pub fn close(&self) {
        let mut contents = self.contents.lock();
        contents.closed = true;
        self.notify(contents);
    }

    fn notify(&self, mut contents: MutexGuard<'_, Contents>) {
        contents.reader_sleeps = false;
        self.changed.0.store(true, Relaxed);
        drop(contents);
        self.reader.get().inspect(|reader| reader.unpark());
    }

    /// Whether the reader may park, because nothing is ready or promised. It is unparked when that changes.
    pub fn lets_reader_sleep(&self) -> bool {
        let mut contents = self.contents.lock();
        contents.reader_sleeps = contents.promised.all == 0 && !contents.closed && !self.changed.0.load(Relaxed);
        contents.reader_sleeps
    }

    /// Spins until there is something to `take`, or for `limit`.
    pub fn changes_within(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.changed.0.load(Relaxed) && start.elapsed() < limit {
            std::hint::spin_loop();
        }
        self.changed.0.load(Relaxed)
    }

    /// Moves the ready operations to `ready`, which is empty. Once the inbox is closed, each change also gives all that is
    /// still to come after them.
    pub fn take(&self, ready: &mut Vec<Ready>) -> Option<Promised> {
        if !self.changed.0.load(Relaxed) {
            return None;
        }
        let mut contents = self.contents.lock();
        self.changed.0.store(false, Relaxed);
        std::mem::swap(&mut contents.ready, ready);
        contents.closed.then(|| contents.promised.clone())
    }
}

/// An operation that is to become ready. If its task is refused instead, dropping this withdraws it.
pub(crate) struct Promise {
    inbox: Arc<Inbox>,
    operation: Operation,
    ready: Option<Ready>,
}

impl Promise {
    pub fn keep(mut self, task: Task, ranges: Result<Ranges>) {
        self.ready = Some(Ready { operation: self.operation, task, ranges });
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut contents = self.inbox.contents.lock();
        contents.promised.count(self.operation, |count| *count -= 1);
        contents.ready.extend(self.ready.take());
        self.inbox.notify(contents);
    }
}
