//! Finds transfers that the program could do without, by following each buffer's bytes in the order of submission.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rangemap::RangeMap;

use super::model::{Call, Mode, Name, Nanos, Op, Trace, Use, length};
use super::text::{Bytes, Time, count};

/// There and back is how results come home. Setting out again is a bounce.
const TURNS_OF_A_BOUNCE: u8 = 2;

/// What is known of some bytes.
#[derive(Clone, Default, PartialEq, Eq)]
struct History {
    /// The transfers whose bytes nothing has read where they arrived.
    unread: Vec<(Name, usize)>,
    /// The memories that have held the present values.
    holders: Vec<Name>,
    /// Since the values were last made afresh: the latest crossing between each two memories, and the turns before it.
    crossings: Vec<(Name, Name, u8)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// By this call.
    Overwritten(Call),
    NeverRead,
    /// Between these memories.
    Bounced(Name, Name),
    /// To this memory.
    Resent(Name),
}

/// The wasted bytes of each transfer.
type Wasted = BTreeMap<usize, u64>;

struct Search<'a> {
    trace: &'a Trace,
    /// By the buffer's name, so that buffers made in a loop count together.
    faults: BTreeMap<(Name, Fault), Wasted>,
    /// The first command to read what each transfer brought.
    readers: HashMap<usize, usize>,
}

/// One sentence for each finding, costliest first.
pub fn find(trace: &Trace) -> Vec<String> {
    let mut search = Search { trace, faults: BTreeMap::new(), readers: HashMap::new() };
    let mut buffers = HashMap::<u64, RangeMap<u64, History>>::new();
    // The runtime's zeros, and its moves within a memory, change no value and cross nothing.
    let matters = |op: &Op| op.has_run() && (!op.is_implicit || op.kind.is_transfer());
    for (index, op) in trace.ops.iter().enumerate().filter(|(_, op)| matters(op)) {
        for used in op.uses.iter().filter(|used| !used.writes()).chain(op.uses.iter().filter(|used| used.writes())) {
            let histories = buffers.entry(used.buffer).or_insert_with(|| [(0..u64::MAX, History::default())].into());
            let clip = |run: &Range<u64>| run.start.max(used.bytes.start)..run.end.min(used.bytes.end);
            let runs: Vec<_> = histories.overlapping(&used.bytes).map(|(run, old)| (clip(run), old.clone())).collect();
            for (run, mut history) in runs {
                search.follow(index, used, length(&run), &mut history);
                histories.insert(run, history);
            }
        }
    }
    // A trace that stops early cannot tell what would have been read.
    for (buffer, histories) in buffers.iter().filter(|_| trace.has_ended) {
        for (run, history) in histories.iter() {
            history.unread.iter().for_each(|(_, op)| search.blame(*buffer, Fault::NeverRead, *op, length(run)));
        }
    }

    let mut findings: Vec<_> = search.faults.iter().map(|(fault, wasted)| search.describe(fault, wasted)).collect();
    findings.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    findings.into_iter().map(|(_, sentence)| sentence).collect()
}

impl Search<'_> {
    fn blame(&mut self, buffer: u64, fault: Fault, transfer: usize, bytes: u64) {
        if self.trace.clip(&self.trace.ops[transfer].times).is_some() {
            let wasted = self.faults.entry((self.trace.buffers[&buffer].clone(), fault)).or_default();
            let total = wasted.entry(transfer).or_default();
            *total = total.saturating_add(bytes);
        }
    }

    fn follow(&mut self, index: usize, used: &Use, bytes: u64, history: &mut History) {
        let op = &self.trace.ops[index];
        if used.reads() {
            for (_, transfer) in history.unread.extract_if(.., |(memory, _)| *memory == used.memory) {
                self.readers.entry(transfer).or_insert(index);
            }
        }
        if !used.writes() {
            return;
        }

        if op.is_implicit {
            if history.holders.contains(&used.memory) {
                self.blame(used.buffer, Fault::Resent(used.memory.clone()), index, bytes);
                history.crossings.clear();
            } else {
                history.holders.push(used.memory.clone());
                let from = &op.uses[0].memory;
                if history.cross(from, &used.memory) >= TURNS_OF_A_BOUNCE {
                    let fault = Fault::Bounced(from.min(&used.memory).clone(), from.max(&used.memory).clone());
                    self.blame(used.buffer, fault, index, bytes);
                }
            }
            history.unread.retain(|(memory, _)| *memory != used.memory);
        } else {
            for (_, transfer) in history.unread.drain(..) {
                self.blame(used.buffer, Fault::Overwritten(op.call.clone()), transfer, bytes);
            }
            history.holders = vec![used.memory.clone()];
            history.crossings.retain(|_| used.mode == Mode::ReadWrite);
        }
        if op.kind.is_transfer() {
            history.unread.push((used.memory.clone(), index));
        }
    }

    fn describe(&self, (buffer, fault): &(Name, Fault), wasted: &Wasted) -> (Nanos, String) {
        let ops = &self.trace.ops;
        let time_of = |(op, bytes): (&usize, &u64)| {
            length(&ops[*op].times) as f64 * *bytes as f64 / ops[*op].bytes_written().max(1) as f64
        };
        let time = wasted.iter().map(time_of).sum::<f64>() as Nanos;
        let bytes = Bytes(wasted.values().fold(0, |sum, bytes| sum.saturating_add(*bytes)));
        let cost = format!("{}, {bytes}, {}", count(wasted.len(), "transfer"), Time(time));
        let first = wasted.keys().next().map(|first| &ops[*first]).expect("a fault has a transfer");
        let sent = format!("the {} of `{buffer}` at {}", first.call.name, first.call.place);

        let sentence = match fault {
            Fault::Overwritten(by) => format!("{sent} was overwritten unread by {by} ({cost})"),
            Fault::NeverRead => format!("{sent} was never read ({cost})"),
            Fault::Resent(memory) => {
                format!("`{buffer}` was sent to {memory} again unchanged, as its copy there had been given up ({cost})")
            }
            Fault::Bounced(a, b) => {
                let user_in = |memory: &Name| {
                    let arrives = |op: &&usize| ops[**op].written().is_some_and(|used| used.memory == *memory);
                    let mut readers = wasted.keys().filter(arrives).filter_map(|op| self.readers.get(op));
                    let reader = readers.find(|reader| !ops[**reader].is_implicit);
                    reader.map(|reader| format!("; {} uses it on {memory}", ops[*reader].call)).unwrap_or_default()
                };
                format!("`{buffer}` bounces between {a} and {b} ({cost}){}{}", user_in(a), user_in(b))
            }
        };
        (time, sentence)
    }
}

impl History {
    /// Gives how often the bytes have turned round between these two memories, if this crossing is a turn.
    fn cross(&mut self, from: &Name, to: &Name) -> u8 {
        match self.crossings.iter_mut().find(|(a, b, _)| (a, b) == (from, to) || (a, b) == (to, from)) {
            Some((last_from, ..)) if last_from == from => 0,
            Some(crossing) => {
                *crossing = (from.clone(), to.clone(), (crossing.2 + 1).min(TURNS_OF_A_BOUNCE));
                crossing.2
            }
            None => {
                self.crossings.push((from.clone(), to.clone(), 0));
                0
            }
        }
    }
}
