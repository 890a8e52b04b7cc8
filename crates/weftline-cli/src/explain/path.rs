//! Walking back through time, from each thing to whatever last held it up.
//!
//! An operation is held up by what it follows, by the one before it on its track, or by the program, which had not yet
//! submitted it. The program is held up by its waits, and a wait by the operation that ended it. From the trace's end
//! that walk gives the critical path, and from a wait's end its cause.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::model::{Nanos, Trace, length};

/// What the time of a step went to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Spent {
    /// An operation ran. A join takes no time.
    Running(usize),
    /// Nothing held the operation back, but it had not started.
    Starting(usize),
    /// What the wait was for had ended, but it had not returned.
    Waking(usize),
    /// A wait that no operation explains, such as for the compiler.
    Stalled(usize),
    /// A thread was outside the waits of weftline.
    Program(u32),
}

#[derive(Debug, Clone)]
pub struct Step {
    pub spent: Spent,
    pub times: Range<Nanos>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Point {
    Op(usize),
    Wait(usize),
    Thread(u32),
}

/// Latest first.
pub fn critical(trace: &Trace) -> Vec<Step> {
    let end = trace.window.end;
    // Of several things that go on past the window's end, work comes before waiting for it.
    let waits = trace.waits.iter().enumerate().map(|(index, wait)| (&wait.times, Point::Wait(index)));
    let ops = trace.ops.iter().enumerate().map(|(index, op)| (&op.times, Point::Op(index)));
    let last = waits.chain(ops).filter(|(times, _)| times.start < end).max_by_key(|(times, _)| times.end.min(end));
    last.map_or_else(Vec::new, |(times, point)| walk(trace, point, trace.window.start..times.end.min(end)))
}

/// Latest first.
pub fn of_wait(trace: &Trace, wait: usize, times: Range<Nanos>) -> Vec<Step> {
    walk(trace, Point::Wait(wait), times)
}

struct Walk {
    steps: Vec<Step>,
    /// What is still to be accounted for.
    left: Range<Nanos>,
}

impl Walk {
    /// Accounts for the time from `start` on.
    fn back_to(&mut self, start: Nanos, spent: Spent) {
        let start = start.clamp(self.left.start, self.left.end);
        if start < self.left.end || matches!(spent, Spent::Running(_)) {
            self.steps.push(Step { spent, times: start..self.left.end });
        }
        self.left.end = start;
    }
}

/// An async task goes on on any thread, and may end there while another is parked in `block_on` for it, which no trace
/// shows. So what a thread did next may have been waiting for any future, unless it was submitting work meanwhile.
struct Awaits {
    /// The waits of futures, by their ends.
    waits: Vec<usize>,
    /// When each thread submitted something, in order.
    submissions: HashMap<u32, Vec<Nanos>>,
}

impl Awaits {
    fn of(trace: &Trace) -> Self {
        let is_future =
            |wait: &usize| trace.tracks.get(&trace.waits[*wait].track).is_some_and(|name| name.starts_with("futures "));
        let (waits, mut submissions) =
            (Vec::from_iter((0..trace.waits.len()).filter(is_future)), HashMap::<_, Vec<_>>::new());
        if !waits.is_empty() {
            trace.ops.iter().for_each(|op| submissions.entry(op.thread).or_default().push(op.submitted));
            submissions.values_mut().for_each(|times| times.sort_unstable());
        }
        Self { waits, submissions }
    }

    /// The last future to end by `time`, if `thread` submitted nothing while it waited.
    fn that_may_have_woken(&self, trace: &Trace, thread: u32, time: Nanos) -> Option<usize> {
        let ended = self.waits.partition_point(|wait| trace.waits[*wait].times.end <= time);
        let (wait, submitted) =
            (*self.waits[..ended].last()?, self.submissions.get(&thread).map_or(&[][..], Vec::as_slice));
        let times = &trace.waits[wait].times;
        let next = submitted.get(submitted.partition_point(|at| *at <= times.start));
        next.is_none_or(|at| *at >= times.end).then_some(wait)
    }
}

fn walk(trace: &Trace, mut point: Point, times: Range<Nanos>) -> Vec<Step> {
    let mut waits_of = HashMap::<u32, Vec<usize>>::new();
    trace.waits.iter().enumerate().for_each(|(index, wait)| waits_of.entry(wait.thread).or_default().push(index));
    let awaits = Awaits::of(trace);
    let (mut walk, mut seen) = (Walk { steps: Vec::new(), left: times }, HashSet::new());
    // Only a damaged trace leads in a circle.
    while !walk.left.is_empty() && (matches!(point, Point::Thread(_)) || seen.insert(point)) {
        point = match point {
            Point::Op(index) => through_op(trace, index, &mut walk),
            Point::Wait(index) => {
                let wait = &trace.waits[index];
                match wait.last.filter(|last| trace.ops[*last].times.end > wait.times.start) {
                    Some(last) => {
                        walk.back_to(trace.ops[last].times.end, Spent::Waking(index));
                        Point::Op(last)
                    }
                    None => {
                        let spent = if wait.last.is_some() { Spent::Waking(index) } else { Spent::Stalled(index) };
                        walk.back_to(wait.times.start, spent);
                        Point::Thread(wait.thread)
                    }
                }
            }
            Point::Thread(thread) => {
                let waits = waits_of.get(&thread).map_or(&[][..], Vec::as_slice);
                let earlier = &waits[..waits.partition_point(|wait| trace.waits[*wait].times.end <= walk.left.end)];
                // Waits are in the order of their ends.
                let wait = earlier.last().copied().max(awaits.that_may_have_woken(trace, thread, walk.left.end));
                walk.back_to(wait.map_or(0, |wait| trace.waits[wait].times.end), Spent::Program(thread));
                let Some(wait) = wait else { break };
                Point::Wait(wait)
            }
        };
    }
    walk.steps
}

fn through_op(trace: &Trace, index: usize, walk: &mut Walk) -> Point {
    let op = &trace.ops[index];
    walk.back_to(op.times.start, Spent::Running(index));
    // A host access takes its place in the order without waiting. Of equals the last wins, so data comes before a track.
    let earlier = op.behind.iter().chain(&op.after).filter(|_| !op.kind.is_access());
    let holders = earlier.map(|earlier| (trace.ops[*earlier].times.end, Point::Op(*earlier)));
    let submission = (op.submitted, Point::Thread(op.thread));
    let (ready, holder) = [submission].into_iter().chain(holders).max_by_key(|(end, _)| *end).unwrap_or(submission);

    for &stall in op.stalls.iter().rev().filter(|stall| trace.waits[**stall].times.end > ready) {
        let times = &trace.waits[stall].times;
        walk.back_to(times.end, Spent::Starting(index));
        walk.back_to(times.start.max(ready), Spent::Stalled(stall));
    }
    walk.back_to(ready, Spent::Starting(index));
    holder
}

/// Steps that spent their time alike: the runs of one call, say.
pub struct Share {
    /// The position of the longest of them among the steps.
    pub longest: usize,
    /// And that of the last in time.
    pub latest: usize,
    pub count: usize,
    pub time: Nanos,
    pub start: Nanos,
}

/// Largest first.
pub fn shares(trace: &Trace, steps: &[Step]) -> Vec<Share> {
    let mut shares = HashMap::new();
    for (position, Step { spent, times }) in steps.iter().enumerate().filter(|(_, step)| !step.times.is_empty()) {
        let (call, reason, thread) = match *spent {
            Spent::Running(op) | Spent::Starting(op) => (Some(&trace.ops[op].call), None, 0),
            Spent::Waking(wait) | Spent::Stalled(wait) => {
                (Some(&trace.waits[wait].call), Some(trace.waits[wait].reason), 0)
            }
            Spent::Program(thread) => (None, None, thread),
        };
        let key = (std::mem::discriminant(spent), call, reason, thread);
        let share =
            shares.entry(key).or_insert(Share { longest: position, latest: position, count: 0, time: 0, start: 0 });
        if length(times) > length(&steps[share.longest].times) {
            share.longest = position;
        }
        (share.count, share.time, share.start) = (share.count + 1, share.time + length(times), times.start);
    }
    let mut shares: Vec<_> = shares.into_values().collect();
    shares.sort_by_key(|share| (std::cmp::Reverse(share.time), share.start));
    shares
}

/// The operations that the steps pass through.
pub fn operations(steps: &[Step]) -> impl Iterator<Item = usize> {
    steps.iter().filter_map(|step| if let Spent::Running(op) = step.spent { Some(op) } else { None })
}
