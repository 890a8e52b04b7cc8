//! A value for every byte of an interval, stored as runs.
//!
//! A run is either one value or a *band*: equal rows, kept as the map of a single row. A tile or a column is a band of
//! rows crossed with a range of each row, so it costs the same however many rows it has. The map of a row may hold bands
//! in turn, which is how boxes of three dimensions are kept. Bands are made at multiples of their pitch, so that tiles
//! side by side share one. Only boxes of unrelated pitches over the same bytes cost a step for each row.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::steps;
use super::strided::{Strided, copies_to_realign};

/// Holds a single value until a partial update splits it, and merges equal neighbours wherever it is updated.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct RangeMap<V> {
    interval: Range<usize>,
    runs: Runs<V>,
}

#[derive(Debug, Clone, PartialEq)]
enum Runs<V> {
    One(V),
    /// Keyed by start; each run ends where the next starts, and the first starts with the interval.
    Many(BTreeMap<usize, Run<V>>),
}

#[derive(Debug, Clone, PartialEq)]
enum Run<V> {
    Plain(V),
    /// A whole number of copies of this row, whose interval starts at 0.
    Band(Box<RangeMap<V>>),
}

type Visitor<'a, V> = &'a mut dyn FnMut(Strided, &V) -> ControlFlow<()>;
/// Is told how many bytes share the value.
type Change<'a, V> = &'a mut dyn FnMut(usize, &mut V);

/// Every box that a method takes lies inside the interval and is not empty.
impl<V: Clone + PartialEq> RangeMap<V> {
    pub fn new(interval: Range<usize>, value: V) -> Self {
        Self { interval, runs: Runs::One(value) }
    }

    pub fn interval(&self) -> Range<usize> {
        self.interval.clone()
    }

    /// The value, if all bytes have the same.
    #[inline]
    pub fn uniform_mut(&mut self) -> Option<&mut V> {
        match &mut self.runs {
            Runs::One(value) => Some(value),
            Runs::Many(_) => None,
        }
    }

    /// Counts a band as one.
    #[inline]
    pub fn run_count(&self) -> usize {
        match &self.runs {
            Runs::One(_) => 1,
            Runs::Many(runs) => runs.len(),
        }
    }

    #[inline]
    pub fn is_all(&self, bytes: &Strided) -> bool {
        bytes.is_contiguous() && bytes.extent[0] == self.interval.len()
    }

    /// Visits `bytes` in pieces that each have one value. They come in no particular order.
    #[inline]
    pub fn visit(&self, bytes: &Strided, mut visit: impl FnMut(Strided, &V)) {
        match &self.runs {
            Runs::One(value) => visit(*bytes, value),
            Runs::Many(_) => {
                _ = self.try_visit(bytes, &mut |piece, value| {
                    visit(piece, value);
                    ControlFlow::Continue(())
                })
            }
        }
    }

    /// Stops at the first value that fails.
    #[inline]
    pub fn all(&self, bytes: &Strided, mut test: impl FnMut(&V) -> bool) -> bool {
        match &self.runs {
            Runs::One(value) => test(value),
            Runs::Many(_) => {
                let mut visit =
                    |_, value: &V| if test(value) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
                self.try_visit(bytes, &mut visit).is_continue()
            }
        }
    }

    fn try_visit(
        &self,
        bytes: &Strided,
        visit: &mut (impl FnMut(Strided, &V) -> ControlFlow<()> + ?Sized),
    ) -> ControlFlow<()> {
        let runs = match &self.runs {
            Runs::One(value) => return visit(*bytes, value),
            Runs::Many(runs) => runs,
        };
        // Backwards, since that takes one search of the tree.
        let Range { start: first, mut end } = bytes.hull();
        for (&start, run) in runs.range(..end).rev() {
            steps::count();
            match run {
                Run::Plain(value) if bytes.is_contiguous() => visit((start.max(first)..end).into(), value),
                _ => run.visit_clipped(start..end, bytes, &mut |piece, value| visit(piece, value)),
            }?;
            if start <= first {
                break;
            }
            end = start;
        }
        ControlFlow::Continue(())
    }

    /// Visits `bytes` of a band that starts at `origin`, and of which this is the row.
    fn visit_rows(&self, origin: usize, bytes: &Strided, visit: Visitor<'_, V>) -> ControlFlow<()> {
        let (pitch, hull) = (self.interval.end, bytes.hull());
        let row_start = |position: usize| position - (position - origin) % pitch;
        let (first_row, last_row) = (row_start(hull.start), row_start(hull.end - 1));
        if first_row == last_row {
            let mut shifted = |piece: Strided, value: &V| visit(piece.starting_at(piece.start + first_row), value);
            return self.try_visit(&bytes.starting_at(bytes.start - first_row), &mut shifted as Visitor<'_, V>);
        }
        // The box meets the rows in the same way again after `period` bytes, so only those are looked at.
        let (start, period) = match bytes.layers() {
            None => (row_start(hull.start + pitch - 1), pitch),
            Some((_, _, step)) => (hull.start, step.saturating_mul(copies_to_realign(step, pitch))),
        };
        let reach = bytes.layers().map_or(hull.end, |(_, count, step)| hull.start + count * step);
        let count = (reach - start) / period;
        let visit_range = |range: Range<usize>, visit: Visitor<'_, V>| {
            bytes.clipped(&range).iter().try_for_each(|piece| self.visit_rows(origin, piece, visit))
        };
        if count > 1 {
            visit_range(hull.start..start, visit)?;
            visit_range(start..start + period, &mut |piece, value| match piece.repeated(count, period) {
                Some(all) => visit(all, value),
                None => (0..count).try_for_each(|copy| visit(piece.starting_at(piece.start + copy * period), value)),
            })?;
            return visit_range(start + count * period..hull.end, visit);
        }
        match bytes.layers() {
            Some((first, layers, step)) if step >= pitch => (0..layers)
                .try_for_each(|layer| self.visit_rows(origin, &first.starting_at(first.start + layer * step), visit)),
            _ => (first_row..=last_row).step_by(pitch).try_for_each(|row| visit_range(row..row + pitch, visit)),
        }
    }

    /// Changes the value of exactly `bytes`. `change` is told how many of them share each value.
    #[inline]
    pub fn update(&mut self, bytes: &Strided, mut change: impl FnMut(usize, &mut V)) {
        let is_all = self.is_all(bytes);
        match &mut self.runs {
            Runs::One(value) if is_all => change(bytes.extent[0], value),
            _ => self.update_box(bytes, &mut change),
        }
    }

    fn update_box(&mut self, bytes: &Strided, change: Change<'_, V>) {
        let Some((first, count, pitch)) = bytes.layers() else { return self.update_range(bytes.hull(), change) };
        // The first layer lies across two of the band's rows at most.
        let row = first.start - first.start % pitch;
        for row in [row, row + pitch] {
            for part in first.clipped(&(row..row + pitch)) {
                // A row that sticks out of the interval cannot be part of a band.
                let inside = usize::from(row < self.interval.start)..count.min((self.interval.end - row) / pitch);
                for layer in (0..inside.start).chain(inside.end.max(inside.start)..count) {
                    self.update_box(&part.starting_at(part.start + layer * pitch), change);
                }
                if !inside.is_empty() {
                    let rows = row + inside.start * pitch..row + inside.end * pitch;
                    self.update_rows(rows, pitch, &part.starting_at(part.start - row), change);
                }
            }
        }
    }

    fn update_range(&mut self, range: Range<usize>, change: Change<'_, V>) {
        if let Runs::One(value) = &self.runs {
            return self.split_one(value.clone(), range, change);
        }
        let mut runs = self.take_runs();
        self.cut(&mut runs, range.start);
        self.cut(&mut runs, range.end);
        self.change_and_merge(runs, range, |len, run| match run {
            Run::Plain(value) => change(len, value),
            Run::Band(row) => {
                let rows = len / row.interval.end;
                row.update_range(row.interval(), &mut |bytes, value| change(bytes * rows, value));
                run.simplify();
            }
        });
    }

    /// The usual partial update, such as a read of one element: its runs are known with no search, and often are one.
    fn split_one(&mut self, mut value: V, range: Range<usize>, change: Change<'_, V>) {
        change(range.len(), &mut value);
        let Runs::One(old) = &mut self.runs else { unreachable!("the map has one value") };
        if range == self.interval || value == *old {
            return *old = value;
        }
        let mut runs = BTreeMap::new();
        runs.insert(range.start, Run::Plain(value));
        let before = (self.interval.start < range.start).then_some(self.interval.start);
        let after = (range.end < self.interval.end).then_some(range.end);
        runs.extend(before.into_iter().chain(after).map(|start| (start, Run::Plain(old.clone()))));
        self.runs = Runs::Many(runs);
    }

    /// Changes the bytes `in_row` of each row in `rows`, which is a whole number of them.
    fn update_rows(&mut self, rows: Range<usize>, pitch: usize, in_row: &Strided, change: Change<'_, V>) {
        let (mut runs, mut start) = (self.take_runs(), rows.start);
        self.cut(&mut runs, rows.start);
        self.cut(&mut runs, rows.end);
        while start < rows.end {
            let len = self.make_band(&mut runs, start, pitch);
            let run = runs.get_mut(&start).expect("a run starts there");
            let Run::Band(row) = run else { unreachable!("it was made a band") };
            let count = len / row.interval.end;
            let change = &mut |bytes, value: &mut V| change(bytes * count, value);
            match row.interval.end == pitch {
                true => row.update_box(in_row, change),
                false => row.update_rows(row.interval(), pitch, in_row, change),
            }
            run.simplify();
            start += len;
        }
        self.put_runs(runs, rows);
    }

    /// Makes the run at `start` a band whose pitch is a multiple of `pitch`, and gives its length. Runs start at `start`
    /// and at some multiple of `pitch` after it.
    fn make_band(&self, runs: &mut BTreeMap<usize, Run<V>>, start: usize, pitch: usize) -> usize {
        let len = self.end_of(runs, start) - start;
        let own_pitch = match &runs[&start] {
            Run::Band(row) if row.interval.end.is_multiple_of(pitch) => return len,
            Run::Band(row) => row.interval.end,
            Run::Plain(_) => 1,
        };
        // Whatever the run is, it repeats at this length. Where it does not repeat, one row is put together.
        let common = pitch.saturating_mul(copies_to_realign(pitch, own_pitch));
        let (pitch, len) = if common <= len / 2 || common == pitch && pitch <= len {
            (common, len - len % common)
        } else {
            (pitch, pitch)
        };
        self.cut(runs, start + len);
        let starts: SmallVec<[usize; 4]> = runs.range(start..start + len).map(|(start, _)| *start).collect();
        let mut taken = BTreeMap::new();
        taken.extend(starts.into_iter().filter_map(|from| Some((from - start, runs.remove(&from)?))));
        let mut row = Self { interval: 0..pitch, runs: Runs::Many(BTreeMap::new()) };
        row.put_runs(taken, 0..pitch);
        runs.insert(start, Run::Band(Box::new(row)));
        len
    }

    /// Makes a run start at `position`. The row of a band that this falls inside becomes runs of its own.
    fn cut(&self, runs: &mut BTreeMap<usize, Run<V>>, position: usize) {
        steps::count();
        if position == self.interval.end || runs.contains_key(&position) {
            return;
        }
        match run_at(runs, position) {
            (start, Run::Band(row)) if !(position - start).is_multiple_of(row.interval.end) => {
                let (mut row, pitch) = (row.clone(), row.interval.end);
                let row_start = position - (position - start) % pitch;
                self.cut(runs, row_start + pitch);
                runs.extend(row.take_runs().into_iter().map(|(offset, run)| (row_start + offset, run)));
                self.cut(runs, position);
            }
            (_, run) => drop(runs.insert(position, run.clone())),
        }
    }

    fn end_of(&self, runs: &BTreeMap<usize, Run<V>>, start: usize) -> usize {
        runs.range(start + 1..).next().map_or(self.interval.end, |(next, _)| *next)
    }

    fn take_runs(&mut self) -> BTreeMap<usize, Run<V>> {
        match std::mem::replace(&mut self.runs, Runs::Many(BTreeMap::new())) {
            Runs::One(value) => map_of(self.interval.start, Run::Plain(value)),
            Runs::Many(runs) => runs,
        }
    }

    fn put_runs(&mut self, runs: BTreeMap<usize, Run<V>>, changed: Range<usize>) {
        self.change_and_merge(runs, changed, |_, _| ());
    }

    /// Gives `change` each run of `range` with its length, and merges the equal neighbours in and beside that range.
    #[inline]
    fn change_and_merge(
        &mut self,
        mut runs: BTreeMap<usize, Run<V>>,
        range: Range<usize>,
        mut change: impl FnMut(usize, &mut Run<V>),
    ) {
        let (mut redundant, mut end, mut later) = (SmallVec::<[usize; 8]>::new(), range.end, None);
        for (&start, run) in runs.range_mut(..=range.end).rev() {
            steps::count();
            if range.contains(&start) {
                change(end - start, run);
            }
            if later.is_some_and(|later| later == &*run) {
                redundant.push(end);
            }
            if start < range.start {
                break;
            }
            (end, later) = (start, Some(&*run));
        }
        redundant.iter().for_each(|start| drop(runs.remove(start)));
        self.runs = match runs.len() {
            1 => match runs.pop_first().expect("one run") {
                (_, Run::Plain(value)) => Runs::One(value),
                (start, band) => Runs::Many(map_of(start, band)),
            },
            _ => Runs::Many(runs),
        };
    }
}

impl<V: Clone + PartialEq> Run<V> {
    /// Visits those of `bytes` that lie in `range`, which starts with this run and ends in it.
    fn visit_clipped(&self, range: Range<usize>, bytes: &Strided, visit: Visitor<'_, V>) -> ControlFlow<()> {
        bytes.clipped(&range).iter().try_for_each(|piece| match self {
            Self::Plain(value) => visit(*piece, value),
            Self::Band(row) => row.visit_rows(range.start, piece, visit),
        })
    }

    /// A band whose row is a single run is that run.
    fn simplify(&mut self) {
        if let Self::Band(row) = self
            && row.run_count() == 1
        {
            *self = row.take_runs().into_values().next().expect("one run");
        }
    }
}

/// `BTreeMap::from` and `collect` would compile a sort and a bulk loader for each `V`.
fn map_of<V>(start: usize, run: V) -> BTreeMap<usize, V> {
    let mut runs = BTreeMap::new();
    runs.insert(start, run);
    runs
}

fn run_at<V>(runs: &BTreeMap<usize, V>, position: usize) -> (usize, &V) {
    let (start, run) = runs.range(..=position).next_back().expect("the first run starts with the interval");
    (*start, run)
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::super::strided::tests::random_box;
    use super::*;

    #[test]
    fn ranges_agree_with_an_array_and_keep_no_equal_neighbours() {
        let (mut map, mut array) = (RangeMap::new(5..45, 0), [0; 45]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let start = random.usize(5..45);
            let (range, step) = (start..random.usize(start + 1..=45), random.u8(0..3));
            let next = |value: u8| if step == 0 { 0 } else { (value + step) % 3 };
            map.update(&range.clone().into(), |_, value| *value = next(*value));
            array[range].iter_mut().for_each(|value| *value = next(*value));

            let mut runs = Vec::new();
            map.visit(&(5..45).into(), |run, value| runs.insert(0, vec![*value; run.len()]));
            assert_eq!(runs, array[5..].chunk_by(|a, b| a == b).collect::<Vec<_>>());
            assert_eq!(map.uniform_mut().is_some(), runs.len() == 1);
        }
    }

    #[test]
    fn boxes_agree_with_an_array() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..400 {
            let interval = random.usize(..20)..random.usize(200..400);
            let (mut map, mut array) = (RangeMap::new(interval.clone(), 0), [0; 400]);
            for _ in 0..30 {
                let (bytes, step, mut changed) = (random_box(&mut random, &interval), random.u8(0..3), 0);
                let next = |value: u8| if step == 0 { 0 } else { (value + step) % 3 };
                map.update(&bytes, |len, value| (changed, *value) = (changed + len, next(*value)));
                bytes.rows().flatten().for_each(|byte| array[byte] = next(array[byte]));
                assert_eq!(changed, bytes.len());

                for bytes in [random_box(&mut random, &interval), interval.clone().into()] {
                    let mut seen = Vec::new();
                    map.visit(&bytes, |piece, value| seen.extend(piece.rows().flatten().map(|byte| (byte, *value))));
                    seen.sort_unstable();
                    assert_eq!(seen, bytes.rows().flatten().map(|byte| (byte, array[byte])).collect::<Vec<_>>());
                }
            }
            map.update(&interval.into(), |_, value| *value = 7);
            assert_eq!(map.uniform_mut(), Some(&mut 7));
        }
    }

    #[test]
    fn the_steps_for_a_box_do_not_depend_on_its_rows_or_slices() {
        let steps = |rows: usize, slices: usize| {
            let pitch = [100, 100 * (rows + 3)];
            let all = 7..pitch[1] * (slices + 2);
            let tile = |start, width| Strided { start, extent: [width, rows, slices], pitch }.simplified();
            let every_other = Strided { start: 50, extent: [5, rows / 2, 1], pitch: [200, 0] };
            let (mut map, mut steps) = (RangeMap::new(all.clone(), 0), 0);
            for bytes in [tile(10, 20), tile(120, 30), tile(190, 20), every_other, (333..444).into()] {
                map.update(&bytes, |_, value| (steps, *value) = (steps + 1, *value + 1));
                [bytes, all.clone().into()].iter().for_each(|bytes| map.visit(bytes, |_, _| steps += 1));
            }
            steps
        };
        assert_eq!([steps(100_000, 1), steps(10_000, 1000)], [steps(100, 1), steps(100, 10)]);
    }
}
