//! Pieces operations together from their records, and gives each a place on a track once all is known of it.
//!
//! It holds the unfinished operations and a fixed number of finished ones, so it does not grow with history.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::buffers::{Buffers, Identity};
use super::json::{Text, Track};
use super::record::{Added, Fate, HostRow, Kind, Lane, Nanos, Reason, Record, Use, Wait};

/// An arrow is drawn only from one of about this many latest operations. `after` lists the others too.
const RECENT: usize = 1 << 16;
/// An arrow holds on to a slice by a moment strictly inside it.
const SHORTEST: Nanos = 2;

pub(super) struct Operation {
    pub added: Added,
    pub after: SmallVec<[u64; 4]>,
    pub uses: SmallVec<[(Identity, Use); 3]>,
    pub sent: Option<(Lane, Nanos)>,
    pub fate: Fate,
    /// How many shared its times.
    pub batch: usize,
    /// The driver gave no times, so it spans from being sent to being noticed.
    pub is_untimed: bool,
    ran: Option<(Track, Range<Nanos>)>,
    done: Nanos,
    /// Arrows whose heads were written before it had a place.
    arrows: Vec<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Placed {
    id: u64,
    track: Track,
    middle: Nanos,
    end: Nanos,
}

#[derive(Default)]
struct Row {
    end: Nanos,
    /// A lane's operations in order, since their times may come in another.
    sent: VecDeque<usize>,
}

pub(super) struct Timeline {
    text: Text,
    memories: Vec<Vec<u8>>,
    buffers: Buffers,
    open: Slab<Operation>,
    keys: FxHashMap<u64, usize>,
    recent: Vec<Placed>,
    rows: FxHashMap<Track, Row>,
    /// The last operation to be done, and its queue.
    last_done: (u64, u64),
    arrows: u64,
}

impl Timeline {
    pub fn new(devices: &[(String, String)]) -> Self {
        let quoted = |(selector, _): &(String, _)| std::mem::take(&mut Text::default().string(selector).0);
        let (text, buffers, open, keys, rows, last_done, arrows) = Default::default();
        let (memories, recent) = (devices.iter().map(quoted).collect(), vec![Placed::default(); RECENT]);
        Self { text, memories, buffers, open, keys, recent, rows, last_done, arrows }
    }

    /// Whole events that are yet to be written.
    pub fn text(&mut self) -> &mut Vec<u8> {
        &mut self.text.0
    }

    pub fn take(&mut self, record: Record) {
        match record {
            Record::Thread { thread, name } => {
                if self.rows.insert(Track::Thread(thread), Row::default()).is_none() {
                    self.text.track_name(Track::Thread(thread), &name);
                }
            }
            Record::Buffer { slot, element_size, made_at } => self.buffers.add(slot, element_size, made_at),
            Record::Named { slot, name } => self.buffers.name(slot, &name),
            Record::Added(added) => _ = self.keys.insert(added.id, self.open.insert(Operation::new(added))),
            Record::Follows { id, earlier } => self.with(id, |this, key| this.open[key].after.push(earlier)),
            Record::Uses { id, used } => self.with(id, |this, key| {
                let op = &mut this.open[key];
                let buffer = this.buffers.note(id, &used, |writer| op.after.extend((writer != id).then_some(writer)));
                op.uses.push((buffer, used));
            }),
            Record::Barrier { id } => self.with(id, |this, key| this.open[key].added.kind = Kind::Barrier),
            Record::Sent { id, lane, at } => self.with(id, |this, key| {
                this.open[key].sent = Some((lane, at));
                this.row(Track::Lane(this.open[key].added.device, lane)).sent.push_back(key);
            }),
            Record::RanOnHost { id, row, times } => self.with(id, |this, key| {
                this.open[key].ran = Some((Track::Host(row), times));
                if let HostRow::External(_) = row {
                    this.open[key].added.kind = Kind::External;
                }
            }),
            Record::Done { id, at, fate } => self.with(id, |this, key| this.done(key, at, fate)),
            Record::Ran { id, count, times } => self.with(id, |this, key| this.ran(key, count, times)),
            Record::Waited(wait) => self.waited(*wait),
            Record::Settled => self.text.end(),
            Record::Closed => self.close(),
        }
    }

    /// Threads that go on while the process exits may still tell of operations that were closed.
    #[inline]
    fn with(&mut self, id: u64, change: impl FnOnce(&mut Self, usize)) {
        if let Some(&key) = self.keys.get(&id) {
            change(self, key);
        }
    }

    fn row(&mut self, track: Track) -> &mut Row {
        self.rows.entry(track).or_insert_with(|| {
            self.text.track_name(track, &track.name());
            Row::default()
        })
    }

    fn done(&mut self, key: usize, at: Nanos, fate: Fate) {
        let op = &mut self.open[key];
        (op.done, op.fate) = (at, fate);
        // A barrier follows all of its queue's earlier work. The arrow comes from the piece that let it go.
        let (last, queue) = std::mem::replace(&mut self.last_done, (op.added.id, op.added.queue));
        if op.added.kind == Kind::Barrier && queue == op.added.queue && last < op.added.id {
            op.after.push(last);
        }
        if op.sent.is_none() {
            self.place(key);
        }
    }

    /// The members of a batch share its time evenly.
    fn ran(&mut self, first: usize, count: usize, times: Option<Range<Nanos>>) {
        let Operation { added, sent: Some((lane, sent_at)), done, .. } = self.open[first] else { return };
        let track = Track::Lane(added.device, lane);
        let mut sent = std::mem::take(&mut self.row(track).sent);
        let whole = times.clone().unwrap_or(sent_at..done);
        let share = |index: u64| whole.start + whole.end.saturating_sub(whole.start) * index / count as u64;
        for (index, key) in (0..).zip(sent.iter().skip_while(|key| **key != first).take(count)) {
            let op = &mut self.open[*key];
            (op.ran, op.batch, op.is_untimed) = (Some((track, share(index)..share(index + 1))), count, times.is_none());
        }
        while let Some(key) = sent.pop_front_if(|key| self.open[*key].ran.is_some()) {
            self.place(key);
        }
        self.row(track).sent = sent;
    }

    fn placed(&self, id: u64) -> Option<Placed> {
        Some(self.recent[id as usize % RECENT]).filter(|placed| placed.id == id)
    }

    /// Writes the operation and forgets it.
    fn place(&mut self, key: usize) {
        let mut op = self.open.remove(key);
        self.keys.remove(&op.added.id);
        op.after.sort_unstable();
        op.after.dedup();

        let is_access = matches!(op.added.kind, Kind::HostRead | Kind::HostWrite);
        let (track, times) = if is_access {
            (Track::Thread(op.added.thread), op.added.at..op.added.at + SHORTEST)
        } else {
            let (track, measured) = op.ran.clone().unwrap_or((Track::Order, op.done..op.done));
            let causes = op.after.iter().filter_map(|earlier| self.placed(*earlier)).map(|earlier| earlier.end);
            let ready = causes.fold(op.sent.map_or(op.added.at, |(_, at)| at), Nanos::max);
            let row = self.row(track);
            let times = fit(measured, ready.max(row.end)..op.done);
            row.end = times.end;
            (track, times)
        };

        self.text.operation(&op, track, &times, &self.memories);
        let middle = times.start.midpoint(times.end);
        self.recent[op.added.id as usize % RECENT] = Placed { id: op.added.id, track, middle, end: times.end };
        op.arrows.iter().for_each(|arrow| self.text.arrow_tail(*arrow, track, middle));
        // A host access takes its place in the order before what it follows has ended. Its wait gets the arrow.
        if !is_access && !matches!(op.fate, Fate::Unfinished) {
            op.after.iter().for_each(|earlier| self.arrow(*earlier, track, middle));
        }
    }

    fn arrow(&mut self, from: u64, track: Track, at: Nanos) {
        self.arrows += 1;
        match self.placed(from) {
            Some(tail) if tail.middle < at => self.text.arrow_tail(self.arrows, tail.track, tail.middle),
            Some(_) => return,
            None => match self.keys.get(&from) {
                Some(key) => self.open[*key].arrows.push(self.arrows),
                None => return,
            },
        }
        self.text.arrow_head(self.arrows, track, at);
    }

    fn waited(&mut self, mut wait: Wait) {
        wait.times.end = wait.times.end.max(wait.times.start + SHORTEST);
        let mut track = Track::Thread(wait.thread);
        if wait.is_async {
            let is_free = |track: &Track| self.rows.get(track).is_none_or(|row| row.end <= wait.times.start);
            track = (0..).map(Track::Futures).find(is_free).unwrap_or(track);
            self.row(track).end = wait.times.end;
        }
        self.text.wait(&wait, track, &self.memories);
        if let Reason::Operation { id, .. } = wait.reason {
            // Perfetto points an arrow at whichever slice starts later, so it needs one at the wait's end.
            self.text.wake(track, wait.times.end - SHORTEST..wait.times.end);
            self.arrow(id, track, wait.times.end - 1);
        }
    }

    fn close(&mut self) {
        self.rows.values_mut().for_each(|row| row.sent.clear());
        let mut left: Vec<_> = self.open.iter().map(|(key, op)| (op.added.id, key)).collect();
        left.sort_unstable();
        left.into_iter().for_each(|(_, key)| self.place(key));
        self.text.end();
    }
}

impl Operation {
    fn new(added: Added) -> Self {
        let (after, uses, sent, ran, arrows) = Default::default();
        Self { added, after, uses, sent, fate: Fate::Unfinished, batch: 1, is_untimed: false, ran, done: 0, arrows }
    }
}

/// A device's clock is matched to the host's only to some microseconds, so a measured stretch can stick out of the time
/// in which it must have happened. It is moved there, or cut if it is too long.
fn fit(measured: Range<Nanos>, possible: Range<Nanos>) -> Range<Nanos> {
    let duration = measured.end.saturating_sub(measured.start);
    let (start, end) = match possible.end.checked_sub(duration).filter(|latest| *latest >= possible.start) {
        Some(latest) => {
            let start = measured.start.clamp(possible.start, latest);
            (start, start + duration)
        }
        None => (possible.start, measured.end.min(possible.end)),
    };
    start..end.max(start + SHORTEST)
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn measured_times_are_moved_or_cut_to_what_is_possible() {
        assert_eq!(fit(20..30, 10..40), 20..30);
        assert_eq!(fit(5..15, 10..40), 10..20);
        assert_eq!(fit(35..45, 10..40), 30..40);
        assert_eq!(fit(0..38, 10..40), 10..38);
        assert_eq!(fit(0..5, 50..50), 50..52);
    }
}
