//! Small pieces of large SVM allocations. On NVIDIA, `clSVMAlloc` takes a millisecond however little is asked, and
//! `clSVMFree` waits for every running kernel.

use std::collections::{BTreeMap, BTreeSet};

pub(super) const SLAB_BYTES: usize = 2 << 20;
pub(super) const LARGEST_PIECE: usize = SLAB_BYTES / 8;
/// The alignment that NVIDIA asks of a sub-buffer.
const SMALLEST_PIECE: usize = 512;
/// Bounds the memory that is never given back.
const MOST_KEPT_SLABS: usize = 16;

/// Each slab is cut into pieces of one power of two. It calls no driver.
#[derive(Default)]
pub(super) struct Slabs {
    /// The size of each slab's pieces, and how many are in use, by its address.
    slabs: BTreeMap<usize, (usize, usize)>,
    /// Addresses, by the size of the piece.
    free: BTreeMap<usize, Vec<usize>>,
    kept: BTreeSet<usize>,
}

fn piece_for(bytes: usize) -> usize {
    bytes.next_power_of_two().max(SMALLEST_PIECE)
}

impl Slabs {
    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let address = self.free.get_mut(&piece_for(bytes))?.pop()?;
        self.slabs.get_mut(&self.slab_of(address)?)?.1 += 1;
        Some(address)
    }

    /// Cuts up a new slab, and takes its first piece.
    pub fn take_from(&mut self, slab: usize, bytes: usize) -> usize {
        let piece = piece_for(bytes);
        self.slabs.insert(slab, (piece, 1));
        self.free.entry(piece).or_default().extend((slab + piece..slab + SLAB_BYTES).step_by(piece).rev());
        slab
    }

    pub fn slab_of(&self, address: usize) -> Option<usize> {
        self.slabs.range(..=address).next_back().map(|(slab, _)| *slab).filter(|slab| address - slab < SLAB_BYTES)
    }

    /// The slab of the piece at this address, and the piece's size.
    pub fn piece_at(&self, address: usize) -> Option<(usize, usize)> {
        self.slab_of(address).map(|slab| (slab, self.slabs[&slab].0))
    }

    /// Makes the slab never count as unused again. False if too many are kept already.
    pub fn keep(&mut self, slab: usize) -> bool {
        if self.kept.len() < MOST_KEPT_SLABS && self.kept.insert(slab) {
            self.slabs.entry(slab).and_modify(|(_, used)| *used += 1);
        }
        self.kept.contains(&slab)
    }

    /// False if the address is no piece.
    pub fn give_back(&mut self, address: usize) -> bool {
        let Some((piece, used)) = self.slab_of(address).and_then(|slab| self.slabs.get_mut(&slab)) else {
            return false;
        };
        *used -= 1;
        self.free.entry(*piece).or_default().push(address);
        true
    }

    /// Hands over the slabs of which no piece is in use.
    pub fn take_unused(&mut self) -> Vec<usize> {
        let unused = self.slabs.extract_if(.., |_, (_, used)| *used == 0).map(|(slab, _)| slab).collect();
        let mut free = std::mem::take(&mut self.free);
        free.values_mut().for_each(|pieces| pieces.retain(|piece| self.slab_of(*piece).is_some()));
        self.free = free;
        unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_disjoint_and_only_unused_slabs_are_handed_over() {
        let (mut slabs, [a, b]) = (Slabs::default(), [SLAB_BYTES, 2 * SLAB_BYTES]);
        assert_eq!(slabs.take(1), None);
        assert_eq!([slabs.take_from(a, 1), slabs.take_from(b, LARGEST_PIECE)], [a, b]);
        let rest: Vec<_> = std::iter::from_fn(|| slabs.take(LARGEST_PIECE - 1)).collect();
        assert_eq!(rest, (1..8).map(|index| b + index * LARGEST_PIECE).collect::<Vec<_>>());
        assert_eq!(
            [a, rest[6], a - 1, b + SLAB_BYTES].map(|address| slabs.give_back(address)),
            [true, true, false, false]
        );
        assert_eq!(slabs.take_unused(), [a]);
        assert_eq!([slabs.take(1), slabs.take(LARGEST_PIECE)], [None, Some(rest[6])]);

        slabs.take_from(a, 1);
        assert!(slabs.keep(a));
        assert_eq!((slabs.piece_at(a), slabs.give_back(a), slabs.take_unused()), (Some((a, 512)), true, vec![]));
    }
}
