//! The public handle. Each call is checked here, given its place in the order, and submitted as an external task.

use std::fmt;
use std::sync::Arc;

use mpi::environment::{self, Threading};
use rustc_hash::FxHashMap;
use weftline::{Args, Element, Error, ErrorKind, Event, Queue, Reads, Result, Writes};

use crate::finalize;
use crate::inbox::{Collective, Inbox, Key, Operation, Ranges, Task};
use crate::progress::Progress;
use crate::reduction::{Reducible, Reduction};
use crate::wire::{Bytes, MAX_BYTES, Wire};

/// A group of ranks whose messages and collectives are tasks.
///
/// The `n`th send from one rank to another with a tag matches the `n`th receive there, and the `n`th collective matches
/// the `n`th of every other rank, in whatever order they become ready. That is why the methods take `&mut self`. A call
/// that is refused does not count.
///
/// A task belongs to the queue that it is given, for its `wait` and its barriers. The queue's device plays no part.
///
/// Dropping it never blocks, and what was submitted still runs. Other ranks' receives and collectives that this rank
/// has then not matched fail. `MPI_Finalize` closes it likewise, and waits for its tasks.
pub struct Communicator {
    inbox: Arc<Inbox>,
    rank: usize,
    size: usize,
    /// How many have been submitted, by peer and tag.
    sends: FxHashMap<(usize, u16), u64>,
    receives: FxHashMap<(usize, u16), u64>,
    collectives: u64,
}

impl Communicator {
    /// The ranks of `parent`, on duplicates of it, so that its own traffic is undisturbed. All of them must call this.
    ///
    /// # Errors
    /// `Unsupported` if MPI provides less than `MPI_THREAD_MULTIPLE`, or `parent` is an inter-communicator;
    /// `InvalidArgument` if MPI is not initialised, or is finalised; `Driver` if MPI or the system refuses.
    #[track_caller]
    pub fn new(parent: &impl mpi::topology::Communicator) -> Result<Self> {
        const NAME: &str = "Communicator::new";
        if !environment::is_initialized() || environment::is_finalized() {
            return Err(refusal(NAME, ErrorKind::InvalidArgument, "MPI is not initialised, or is finalised already"));
        }
        let level = environment::threading_support();
        if level < Threading::Multiple {
            let message = format!(
                "MPI provides MPI_THREAD_{}, but the progress thread needs MPI_THREAD_MULTIPLE; ask for it with \
                 `MPI_Init_thread` or `mpi::initialize_with_threading`",
                format!("{level:?}").to_uppercase()
            );
            return Err(refusal(NAME, ErrorKind::Unsupported, message));
        }
        if parent.test_inter() {
            return Err(refusal(NAME, ErrorKind::Unsupported, "this is an inter-communicator; merge it first"));
        }

        // SAFETY: checked above; the duplicates end with the thread, which `MPI_Finalize` waits for.
        let (wire, polls) = unsafe { (Wire::duplicate(parent.as_raw())?, Wire::duplicate(parent.as_raw())?) };
        let (rank, size, inbox) = (wire.rank, wire.size, Inbox::new(wire.size));
        let thread = std::thread::Builder::new().name("weftline-mpi".into()).spawn({
            let inbox = inbox.clone();
            move || Progress::run(inbox, wire, polls)
        });
        let thread = match thread {
            Ok(thread) => thread,
            Err(error) => return Err(refusal(NAME, ErrorKind::Driver, format_args!("cannot start a thread: {error}"))),
        };
        inbox.set_reader(thread.thread().clone());
        // SAFETY: checked above.
        unsafe { finalize::join_at_finalize(inbox.clone(), thread) };
        Ok(Self { inbox, rank, size, sends: FxHashMap::default(), receives: FxHashMap::default(), collectives: 0 })
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Closes it as dropping does, and then waits until its tasks have ended and every rank has closed or dropped its own.
    /// After that it never calls MPI again. It must not be called inside a task, and ranks that close several must do so
    /// in one order.
    ///
    /// With MPICH, close each before `MPI_Finalize`, which does not allow for a call that another thread has begun.
    pub fn close(self) {
        self.inbox.close();
        finalize::join(&self.inbox);
    }

    /// Sends a range to rank `to`, once its writers have finished. The task ends when the range may be overwritten. If
    /// the range is poisoned, the cause is sent instead.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such rank, the range has more than 2³¹ − 1 bytes, or MPI is finalised; and as for
    /// [`Queue::external_task`].
    #[track_caller]
    pub fn send<T: Element>(&mut self, queue: &Queue, data: Reads<T>, to: usize, tag: u16) -> Result<Event> {
        self.check::<T>("send", data.len(), Some(to))?;
        let key = Key { peer: to, tag, number: self.sends.get(&(to, tag)).copied().unwrap_or(0) };
        let event = self.submit("send", queue, Operation::Send(key), data, |data| Bytes::of(data).into())?;
        self.sends.insert((to, tag), key.number + 1);
        Ok(event)
    }

    /// Overwrites a range with a message from rank `from`. Its old values are not needed, however it was declared.
    ///
    /// The task fails with `LengthMismatch` if the message has another length in bytes, and with the sender's cause if
    /// its range was poisoned.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[track_caller]
    pub fn receive<T: Element>(&mut self, queue: &Queue, into: Writes<T>, from: usize, tag: u16) -> Result<Event> {
        self.check::<T>("receive", into.len(), Some(from))?;
        let key = Key { peer: from, tag, number: self.receives.get(&(from, tag)).copied().unwrap_or(0) };
        let into = into.into_discard_write();
        let event = self.submit("receive", queue, Operation::Receive(key), into, |into| Bytes::of_mut(into).into())?;
        self.receives.insert((from, tag), key.number + 1);
        Ok(event)
    }

    /// Gives every rank the values that `root` has in its range. However it was declared, the root's range is only read,
    /// and the others' are only overwritten.
    ///
    /// The task fails on every rank with the root's cause if its range is poisoned, with `LengthMismatch` if the ranks'
    /// lengths differ, and with `InvalidArgument` if they submitted different collectives.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[track_caller]
    pub fn broadcast<T: Element>(&mut self, queue: &Queue, data: Writes<T>, root: usize) -> Result<Event> {
        self.check::<T>("broadcast", data.len(), Some(root))?;
        let collective = Collective::Broadcast { root };
        if root == self.rank {
            self.submit_collective(queue, collective, data.into_read(), |data| Bytes::of(data).into())
        } else {
            self.submit_collective(queue, collective, data.into_discard_write(), |data| Bytes::of_mut(data).into())
        }
    }

    /// Combines all ranks' `from`, element by element, into every rank's `to`. The task fails as that of a
    /// [`broadcast`](Self::broadcast) does, and if any rank's `from` is poisoned.
    ///
    /// # Errors
    /// `LengthMismatch` if the two ranges differ in length; `Aliased` if they overlap; and as for [`send`](Self::send).
    #[track_caller]
    pub fn all_reduce<T: Reducible>(
        &mut self,
        queue: &Queue,
        from: Reads<T>,
        to: Writes<T>,
        reduction: Reduction,
    ) -> Result<Event> {
        self.check::<T>("all_reduce", from.len(), None)?;
        if from.len() != to.len() {
            let message =
                format!("the source range has {} elements, but the target range has {}", from.len(), to.len());
            return Err(refusal("all_reduce", ErrorKind::LengthMismatch, message));
        }
        let (collective, args) = (Collective::AllReduce(T::NUMBER, reduction), (from, to.into_discard_write()));
        self.submit_collective(queue, collective, args, |(from, to)| Ranges {
            data: Bytes::of_mut(to),
            source: Some(Bytes::of(from)),
        })
    }

    /// As [`all_reduce`](Self::all_reduce), replacing the values of a `read_write` range.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[track_caller]
    pub fn all_reduce_in_place<T: Reducible>(
        &mut self,
        queue: &Queue,
        data: Writes<T>,
        reduction: Reduction,
    ) -> Result<Event> {
        self.check::<T>("all_reduce", data.len(), None)?;
        self.submit_collective(queue, Collective::AllReduce(T::NUMBER, reduction), data, |data| {
            Bytes::of_mut(data).into()
        })
    }

    #[track_caller]
    fn check<T>(&self, name: &str, len: usize, rank: Option<usize>) -> Result<()> {
        let problem = if let Some(rank) = rank.filter(|rank| *rank >= self.size) {
            format!("there is no rank {rank}; the communicator has {}", self.size)
        } else if len.saturating_mul(size_of::<T>()) > MAX_BYTES {
            format!("{len} elements of {} bytes are more than the limit of {MAX_BYTES} bytes", size_of::<T>())
        } else {
            return Ok(());
        };
        Err(refusal(name, ErrorKind::InvalidArgument, problem))
    }

    #[track_caller]
    fn submit_collective<A: Args>(
        &mut self,
        queue: &Queue,
        collective: Collective,
        args: A,
        ranges: for<'a> fn(A::View<'a>) -> Ranges,
    ) -> Result<Event> {
        let name = if matches!(collective, Collective::Broadcast { .. }) { "broadcast" } else { "all_reduce" };
        let event = self.submit(name, queue, Operation::Collective(collective, self.collectives), args, ranges)?;
        self.collectives += 1;
        Ok(event)
    }

    #[track_caller]
    fn submit<A: Args>(
        &self,
        name: &'static str,
        queue: &Queue,
        operation: Operation,
        args: A,
        ranges: for<'a> fn(A::View<'a>) -> Ranges,
    ) -> Result<Event> {
        let Some(promise) = self.inbox.promise(operation) else {
            return Err(refusal(name, ErrorKind::InvalidArgument, "MPI is finalised"));
        };
        queue.external_task(name, args, move |mut task| {
            let ranges = task.with_args(ranges);
            promise.keep(Task::new(task), ranges);
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank, self.size)
    }
}

#[cold]
#[track_caller]
fn refusal(name: &str, kind: ErrorKind, message: impl fmt::Display) -> Error {
    Error::custom(kind, format!("`{name}`: {message}"))
}
