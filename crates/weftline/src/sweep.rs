//! Keeping a collection from growing with history, at a constant cost for each entry.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};

use smallvec::SmallVec;

/// A collection whose entries expire without telling it.
pub(crate) trait Sweep {
    /// To be called before adding an entry. If there is no room, `sweep` removes the expired ones, and then as much room
    /// is left as is taken, so that many additions pay for the next sweep.
    fn sweep_if_full(&mut self, sweep: impl FnOnce(&mut Self));
}

macro_rules! sweepable {
    ($([$($generics:tt)*] $collection:ty),*) => {$(
        impl<$($generics)*> Sweep for $collection {
            #[inline]
            fn sweep_if_full(&mut self, sweep: impl FnOnce(&mut Self)) {
                if self.len() == self.capacity() {
                    sweep(self);
                    self.reserve(self.len());
                }
            }
        }
    )*};
}
sweepable!([T] Vec<T>, [T] VecDeque<T>, [A: smallvec::Array] SmallVec<A>);
sweepable!([K: Eq + Hash, V, S: BuildHasher] HashMap<K, V, S>, [K: Eq + Hash, S: BuildHasher] HashSet<K, S>);

#[cfg(test)]
mod tests {
    use super::Sweep;

    #[test]
    fn room_and_work_stay_in_proportion_however_many_entries_live() {
        const ADDED: usize = 10_000;
        for live in [1, 63, 64, 65, 1000] {
            let (mut entries, mut visits) = (Vec::new(), 0);
            for now in 0..ADDED {
                entries.sweep_if_full(|entries| {
                    visits += entries.len();
                    entries.retain(|added: &usize| added + live > now);
                });
                entries.push(now);
            }
            assert!(entries.capacity() <= 4 * live && visits <= 3 * ADDED, "{live}: {}, {visits}", entries.capacity());
        }
    }
}
