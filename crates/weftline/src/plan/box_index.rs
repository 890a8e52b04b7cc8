//! Values under boxes that may overlap each other.

use std::collections::BTreeMap;

use super::steps;
use super::strided::Strided;

/// Below this many entries, looking for expired ones is not worth a pass.
const MIN_ALLOWANCE: usize = 16;

/// Boxes are sorted by the power of two below the length of their hull, and then by start. Those of one length that
/// reach a given byte start close to it, so a search looks at few others.
#[derive(Debug)]
pub(super) struct BoxIndex<V> {
    entries: BTreeMap<(u32, Strided), V>,
    /// With this many entries, the expired ones are removed before another is added.
    allowance: usize,
}

impl<V> Default for BoxIndex<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), allowance: MIN_ALLOWANCE }
    }
}

impl<V> BoxIndex<V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values()
    }

    pub fn get_mut(&mut self, bytes: &Strided) -> Option<&mut V> {
        self.entries.get_mut(&key(bytes))
    }

    /// The value under exactly this box. Now and then, the values that `is_live` rejects are removed first.
    pub fn entry(&mut self, bytes: &Strided, is_live: impl FnMut(&mut V) -> bool) -> &mut V
    where
        V: Default,
    {
        steps::count();
        if self.entries.len() >= self.allowance {
            self.retain(is_live);
        }
        self.entries.entry(key(bytes)).or_default()
    }

    pub fn remove(&mut self, bytes: &Strided) {
        self.entries.remove(&key(bytes));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        self.entries.retain(|_, value| {
            steps::count();
            keep(value)
        });
        self.allowance = MIN_ALLOWANCE.max(2 * self.entries.len());
    }

    /// The entries that share a byte with `bytes`. Of each length, those that start last come first.
    pub fn overlapping(&self, bytes: &Strided) -> impl Iterator<Item = (&Strided, &V)> {
        let (hull, first_at) = (bytes.hull(), |start: usize| Strided { start, extent: [0; 3], pitch: [0; 2] });
        let class_from =
            move |least: u32| self.entries.range((least, first_at(0))..).next().map(|((class, _), _)| *class);
        let near = move |class: u32| {
            let earliest = hull.start.saturating_sub(2 << class);
            self.entries.range((class, first_at(earliest))..(class, first_at(hull.end))).rev()
        };
        let classes = std::iter::successors(class_from(0), move |class| class_from(class + 1));
        classes
            .flat_map(near)
            .inspect(|_| steps::count())
            .map(|((_, own), value)| (own, value))
            .filter(move |(own, _)| own.overlaps(bytes))
    }
}

fn key(bytes: &Strided) -> (u32, Strided) {
    (bytes.hull().len().ilog2(), *bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::strided::tests::random_box;
    use super::*;

    #[test]
    fn finds_what_a_search_of_every_box_finds() {
        let (mut index, mut all, mut random) =
            (BoxIndex::<()>::default(), BTreeSet::new(), fastrand::Rng::with_seed(1));
        for _ in 0..300 {
            let [new, sought] = [(); 2].map(|()| random_box(&mut random, &(0..2000)));
            index.entry(&new, |()| true);
            all.insert(new);
            let found: BTreeSet<_> = index.overlapping(&sought).map(|(bytes, ())| bytes).collect();
            assert_eq!(found, all.iter().filter(|bytes| bytes.overlaps(&sought)).collect());
        }
    }
}
