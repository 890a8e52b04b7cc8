//! The bytes of a host block that snapshots keep from being written.

use std::sync::Arc;

use super::Strided;
use super::box_index::BoxIndex;

/// So few freezes are all looked at whenever one is, so that a block whose snapshots are gone is soon known to have none.
const FEW_FREEZES: usize = 8;

/// Keeps bytes of a host block from being written for as long as a clone lives. Nothing ever waits for one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Freeze(Arc<()>);

impl Freeze {
    /// `get_mut` orders the holder's reads before whatever the planner does next; a plain count would not.
    fn is_held(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_none()
    }
}

/// Most blocks have one snapshot at a time. So one freeze lies outside the index, and serves one snapshot after another.
#[derive(Debug, Default)]
pub(super) struct Freezes {
    first: Option<Freeze>,
    /// `None` only if `first` is not held.
    first_bytes: Option<Strided>,
    /// Snapshots of the same bytes share one.
    others: BoxIndex<Freeze>,
}

impl Freezes {
    /// False only if no snapshot lives.
    #[inline]
    pub fn may_have_any(&self) -> bool {
        self.first_bytes.is_some() || !self.others.is_empty()
    }

    /// Whether a live snapshot has one of these bytes.
    #[inline]
    pub fn overlap(&mut self, bytes: &Strided) -> bool {
        self.thaw_first();
        self.first_bytes.is_some_and(|first| first.overlaps(bytes))
            || !self.others.is_empty() && self.others_overlap(bytes)
    }

    pub fn add(&mut self, bytes: &Strided) -> Freeze {
        self.thaw_first();
        match self.first_bytes.get_or_insert(*bytes) == bytes {
            true => self.first.get_or_insert_default().clone(),
            false => self.others.entry(bytes, Freeze::is_held).clone(),
        }
    }

    #[inline]
    fn thaw_first(&mut self) {
        self.first_bytes.take_if(|_| !self.first.as_mut().is_some_and(Freeze::is_held));
    }

    fn others_overlap(&mut self, bytes: &Strided) -> bool {
        if self.others.len() <= FEW_FREEZES {
            self.others.retain(Freeze::is_held);
        }
        loop {
            let Some((&frozen, _)) = self.others.overlapping(bytes).next() else { return false };
            if self.others.get_mut(&frozen).is_some_and(Freeze::is_held) {
                return true;
            }
            self.others.remove(&frozen);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::strided::tests::random_box;
    use super::*;

    #[test]
    fn bytes_are_frozen_exactly_while_a_snapshot_of_them_lives() {
        let mut random = fastrand::Rng::with_seed(1);
        let boxes: Vec<_> = (0..30).map(|_| random_box(&mut random, &(0..2000))).collect();
        for most_live in [1, 2, 20] {
            let (mut freezes, mut live) = (Freezes::default(), Vec::new());
            for _ in 0..2000 {
                let [new, sought] = [(); 2].map(|()| boxes[random.usize(..boxes.len())]);
                if live.len() < most_live && random.bool() {
                    live.push((new, freezes.add(&new)));
                } else if !live.is_empty() {
                    live.swap_remove(random.usize(..live.len()));
                }
                assert!(freezes.may_have_any() || live.is_empty());
                assert_eq!(freezes.overlap(&sought), live.iter().any(|(bytes, _)| bytes.overlaps(&sought)));
            }
        }
    }
}
