//! Broadcasts and all-reduces.
//!
//! A collective that the ranks disagree on is undefined in MPI, and one that a rank skips never ends. So each begins with
//! a vote, a small all-reduce from which every rank learns whether all have the same operation and sound input. Then they
//! all run it, or all hear the cause, or all fail. Votes overlap with earlier collectives' data, so they have a
//! communicator of their own; on each of the two, every rank starts the same calls in the same order.
//!
//! A rank that is closed goes on voting "left", which fails the others' further collectives, until all ranks do.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};
use weftline::{ErrorKind, Result};

use crate::cause::{Causes, Fault};
use crate::inbox::{Collective, Ranges, Task};
use crate::reduction::{Number, Reduction};
use crate::wire::{Bytes, Requests, Wire};

/// Votes that may be open at once. MPI looks at every one of them in every poll.
const MAX_VOTES: usize = 16;

/// The least and the greatest of the values that the ranks gave, if any did. The greatest is kept as its complement, so
/// that taking the minimum combines both.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Extremes([i64; 2]);

impl Extremes {
    fn of(value: Option<usize>) -> Self {
        Self(value.map_or([i64::MAX; 2], |value| [value as i64, !(value as i64)]))
    }

    fn get(self) -> Option<(usize, usize)> {
        (self.0[0] != i64::MAX).then_some((self.0[0] as usize, !self.0[1] as usize))
    }

    fn spread(self) -> Option<(usize, usize)> {
        self.get().filter(|(least, greatest)| least != greatest)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    /// The kind of collective, with its root, or its number and reduction.
    operation: Extremes,
    bytes: Extremes,
    /// Ranks whose input is poisoned, and the lengths of their causes.
    failed: Extremes,
    cause_len: Extremes,
    /// Ranks that are closed.
    left: Extremes,
}

struct Call {
    collective: Collective,
    task: Task,
    ranges: Result<Ranges>,
}

struct Vote {
    /// `None` is the vote of a rank that has left.
    call: Option<Call>,
    cause: Vec<u8>,
    /// This rank's ballot, and the result. A `Vec`, unlike a `Box`, may move while MPI has pointers into it.
    ballots: Vec<Ballot>,
    is_counted: bool,
}

/// What a request is for.
enum Step {
    /// The vote with this number.
    Vote(u64),
    Data {
        task: Task,
        _copy: Vec<u64>,
    },
    Cause(Call, Vec<u8>),
}

pub(crate) struct Collectives {
    /// The communicator for votes.
    polls: Wire,
    /// Calls that are ready, by their place in the order of submission.
    ready: BTreeMap<u64, Call>,
    /// Open votes, in order, and the number of the first.
    votes: VecDeque<Vote>,
    first_vote: u64,
    steps: Requests<Step>,
    all_have_left: bool,
}

impl Collectives {
    pub fn new(polls: Wire) -> Self {
        let (ready, votes, steps) = Default::default();
        Self { polls, ready, votes, first_vote: 0, steps, all_have_left: false }
    }

    /// `ranges` belong to `task`.
    pub fn add(&mut self, place: u64, collective: Collective, task: Task, ranges: Result<Ranges>) {
        self.ready.insert(place, Call { collective, task, ranges });
    }

    /// Says whether anything happened.
    pub fn poll(&mut self, wire: &Wire, causes: &mut Causes) -> bool {
        let mut any = self.steps.test(|step| match step {
            Step::Vote(number) => self.votes[(number - self.first_vote) as usize].is_counted = true,
            Step::Data { task, .. } => task.succeed(),
            Step::Cause(Call { task, ranges: Err(poison), .. }, _) => task.skip(poison),
            Step::Cause(Call { task, .. }, cause) => {
                let len = cause.iter().rposition(|byte| *byte != 0).map_or(1, |last| last + 1);
                task.fail(causes.decode(&cause[..len]));
            }
        });
        while let Some(vote) = self.votes.pop_front_if(|vote| vote.is_counted) {
            self.first_vote += 1;
            self.decide(wire, vote);
        }
        while self.votes.len() < MAX_VOTES
            && let Some(call) = self.ready.remove(&self.next_vote())
        {
            let cause = call.ranges.as_ref().err().map(|poison| causes.encode(poison));
            self.open_vote(Some(call), cause.unwrap_or_default());
            any = true;
        }
        any
    }

    /// Called again and again once no more calls can be added.
    pub fn close(&mut self) {
        if self.ready.is_empty() && self.votes.is_empty() && !self.all_have_left {
            self.open_vote(None, Vec::new());
        }
    }

    fn next_vote(&self) -> u64 {
        self.first_vote + self.votes.len() as u64
    }

    fn open_vote(&mut self, call: Option<Call>, cause: Vec<u8>) {
        let (rank, has_failed) = (self.polls.rank, !cause.is_empty());
        let ballot = Ballot {
            operation: Extremes::of(call.as_ref().map(|call| match call.collective {
                Collective::Broadcast { root } => root << 1,
                Collective::AllReduce(number, reduction) => (number as usize) << 16 | (reduction as usize) << 1 | 1,
            })),
            bytes: Extremes::of(call.as_ref().and_then(|call| Some(call.ranges.as_ref().ok()?.data.len))),
            failed: Extremes::of(has_failed.then_some(rank)),
            cause_len: Extremes::of(has_failed.then_some(cause.len())),
            left: Extremes::of(call.is_none().then_some(rank)),
        };
        let mut ballots = vec![ballot; 2];
        let (own, result) = ballots.split_at_mut(1);
        // SAFETY: the ballots are not touched or dropped until the vote is counted, and every vote has this shape.
        let request =
            unsafe { self.polls.all_reduce(Bytes::of(own), Bytes::of_mut(result), Number::I64, Reduction::Min) };
        self.steps.push(request, Step::Vote(self.next_vote()));
        self.votes.push_back(Vote { call, cause, ballots, is_counted: false });
    }

    /// Which MPI call follows, if any, depends on the result alone, and so is the same on every rank.
    fn decide(&mut self, wire: &Wire, Vote { call, mut cause, ballots, .. }: Vote) {
        let result = ballots[1];
        let Some(call) = call else {
            self.all_have_left = result.operation.get().is_none();
            return;
        };
        if let Some((rank, _)) = result.left.get() {
            let message = format!("rank {rank} closed its communicator without taking part");
            call.task.fail(Fault(ErrorKind::TaskFailed, message));
        } else if let Some(((rank, _), (_, longest))) = result.failed.get().zip(result.cause_len.get()) {
            cause.resize(longest, 0);
            // SAFETY: the bytes are kept with the request, and the vote gave all ranks the same length and root.
            let request = unsafe { wire.broadcast(Bytes::of_mut(&mut cause), rank) };
            self.steps.push(request, Step::Cause(call, cause));
        } else if result.operation.spread().is_some() {
            let message = match call.collective {
                Collective::Broadcast { root } => format!("a broadcast from rank {root}"),
                Collective::AllReduce(number, reduction) => format!("an all-reduce of {number:?} by {reduction:?}"),
            };
            let message = format!("this rank submitted {message}, but another submitted a different collective here");
            call.task.fail(Fault(ErrorKind::InvalidArgument, message));
        } else if let Some((least, greatest)) = result.bytes.spread() {
            let message = format!("the ranks' ranges differ in length, from {least} to {greatest} bytes");
            call.task.fail(Fault(ErrorKind::LengthMismatch, message));
        } else {
            self.start(wire, call);
        }
    }

    fn start(&mut self, wire: &Wire, Call { collective, task, ranges }: Call) {
        let Ranges { data, source } = ranges.expect("no rank voted that it had failed");
        if data.len == 0 {
            return task.succeed();
        }
        let mut copy = Vec::<u64>::new();
        // SAFETY: the ranges are the task's, which is kept with the request, as is the copy; and the vote showed that all
        // ranks agree. A source was checked to be as long as `data` when it was submitted.
        let request = unsafe {
            match collective {
                Collective::Broadcast { root } => wire.broadcast(data, root),
                Collective::AllReduce(number, reduction) => {
                    // The bindings have no `MPI_IN_PLACE`, whose value differs between libraries.
                    let source = source.unwrap_or_else(|| {
                        copy.resize(data.len.div_ceil(8), 0);
                        let start = copy.as_mut_ptr().cast::<u8>();
                        start.copy_from_nonoverlapping(data.start, data.len);
                        Bytes { start, len: data.len }
                    });
                    wire.all_reduce(source, data, number, reduction)
                }
            }
        };
        self.steps.push(request, Step::Data { task, _copy: copy });
    }

    /// Whether all ranks have agreed to move data that is not there yet.
    pub fn is_moving_data(&mut self) -> bool {
        self.steps.owners().iter().any(|step| matches!(step, Step::Data { .. }))
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty() && self.ready.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.is_idle() && self.all_have_left
    }
}
