//! A value for every byte of an interval, stored as runs.

use std::collections::BTreeMap;
use std::ops::Range;

/// Holds a single value until a partial update splits it, and merges equal neighbours wherever it is updated.
#[derive(Debug, Clone)]
pub(super) struct RangeMap<V> {
    interval: Range<usize>,
    runs: Runs<V>,
}

#[derive(Debug, Clone)]
enum Runs<V> {
    One(V),
    /// Keyed by start; each run ends where the next starts, and the first starts with the interval.
    Many(BTreeMap<usize, V>),
}

impl<V: Clone + PartialEq> RangeMap<V> {
    pub fn new(interval: Range<usize>, value: V) -> Self {
        Self { interval, runs: Runs::One(value) }
    }

    #[inline]
    pub fn run_count(&self) -> usize {
        match &self.runs {
            Runs::One(_) => 1,
            Runs::Many(runs) => runs.len(),
        }
    }

    /// Visits, in order, the part of each run that lies in `range`, which is inside the interval and not empty.
    #[inline]
    pub fn visit(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>, &V)) {
        match &self.runs {
            Runs::One(value) => visit(range, value),
            Runs::Many(runs) => {
                let (mut start, mut value) = (range.start, run_at(runs, range.start));
                for (&next_start, next) in runs.range(range.start + 1..range.end) {
                    visit(start..next_start, value);
                    (start, value) = (next_start, next);
                }
                visit(start..range.end, value);
            }
        }
    }

    pub fn all(&self, range: Range<usize>, mut test: impl FnMut(&V) -> bool) -> bool {
        let mut all = true;
        self.visit(range, |_, value| all = all && test(value));
        all
    }

    /// Changes the value of exactly `range`, which is inside the interval and not empty.
    #[inline]
    pub fn update(&mut self, range: Range<usize>, mut change: impl FnMut(Range<usize>, &mut V)) {
        match &mut self.runs {
            Runs::One(value) if range == self.interval => change(range, value),
            _ => self.update_runs(range, &mut change),
        }
    }

    fn update_runs(&mut self, range: Range<usize>, change: &mut dyn FnMut(Range<usize>, &mut V)) {
        let mut runs = match std::mem::replace(&mut self.runs, Runs::Many(BTreeMap::new())) {
            Runs::One(value) => BTreeMap::from([(self.interval.start, value)]),
            Runs::Many(runs) => runs,
        };
        for cut in [range.start, range.end] {
            if cut < self.interval.end && !runs.contains_key(&cut) {
                runs.insert(cut, run_at(&runs, cut).clone());
            }
        }
        let mut inside = runs.range_mut(range.clone()).peekable();
        while let Some((&start, value)) = inside.next() {
            change(start..inside.peek().map_or(range.end, |(next, _)| **next), value);
        }

        let mut redundant = smallvec::SmallVec::<[usize; 8]>::new();
        let mut backwards = runs.range(..=range.end).rev().peekable();
        while let Some((&start, value)) = backwards.next().filter(|(start, _)| **start >= range.start) {
            if backwards.peek().is_some_and(|(_, before)| *before == value) {
                redundant.push(start);
            }
        }
        redundant.iter().for_each(|start| drop(runs.remove(start)));
        self.runs = match runs.len() {
            1 => Runs::One(runs.into_values().next().expect("one run")),
            _ => Runs::Many(runs),
        };
    }
}

fn run_at<V>(runs: &BTreeMap<usize, V>, position: usize) -> &V {
    runs.range(..=position).next_back().expect("the first run starts with the interval").1
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array_and_keeps_no_equal_neighbours() {
        let (mut map, mut array) = (RangeMap::new(5..45, 0), [0; 45]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let start = random.usize(5..45);
            let (range, step) = (start..random.usize(start + 1..=45), random.u8(0..3));
            let next = |value: u8| if step == 0 { 0 } else { (value + step) % 3 };
            map.update(range.clone(), |_, value| *value = next(*value));
            array[range].iter_mut().for_each(|value| *value = next(*value));

            let mut runs = Vec::new();
            map.visit(5..45, |run, value| runs.push(vec![*value; run.len()]));
            assert_eq!(runs, array[5..].chunk_by(|a, b| a == b).collect::<Vec<_>>());
            assert_eq!(matches!(map.runs, Runs::One(_)), runs.len() == 1);
        }
    }
}
