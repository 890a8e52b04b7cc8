//! A buffer's blocks, indexed so that finding one does not take longer when there are thousands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use crate::ids::{BlockId, MemoryId};

pub(super) type Blocks = SmallVec<[BlockId; 4]>;

/// A part's memory, the logarithm of its length, and its start. Parts may overlap, but one that covers a range starts
/// less than its length before it, so in each class of lengths there is only a short stretch to search.
type Key = (MemoryId, u32, usize, BlockId);

const FIRST: BlockId = BlockId(0);
const LAST: BlockId = BlockId(u32::MAX);

#[derive(Debug, Default)]
pub(super) struct BlockSet {
    buffer_len: usize,
    /// The blocks that are the whole buffer. There are few, and most buffers have no others.
    wholes: SmallVec<[(MemoryId, BlockId); 4]>,
    /// The others, each with its end.
    parts: BTreeMap<Key, usize>,
    /// Includes every part that holds no current value.
    suspects: BTreeSet<(MemoryId, BlockId)>,
    host_parts: usize,
    host_part_bytes: usize,
}

impl BlockSet {
    pub fn new(buffer_len: usize) -> Self {
        Self { buffer_len, ..Self::default() }
    }

    /// A new block holds nothing yet.
    pub fn insert(&mut self, id: BlockId, memory: MemoryId, interval: &Range<usize>) {
        if interval.len() == self.buffer_len {
            return self.wholes.push((memory, id));
        }
        self.parts.insert(key(id, memory, interval), interval.end);
        self.suspects.insert((memory, id));
        if memory == MemoryId::HOST {
            self.host_parts += 1;
            self.host_part_bytes += interval.len();
        }
    }

    pub fn remove(&mut self, id: BlockId, memory: MemoryId, interval: &Range<usize>) {
        if interval.len() == self.buffer_len {
            return self.wholes.retain(|(_, other)| *other != id);
        }
        self.parts.remove(&key(id, memory, interval));
        self.suspects.remove(&(memory, id));
        if memory == MemoryId::HOST {
            self.host_parts -= 1;
            self.host_part_bytes -= interval.len();
        }
    }

    pub fn all(&self) -> impl Iterator<Item = BlockId> {
        self.wholes.iter().map(|(_, id)| *id).chain(self.parts.keys().map(|(.., id)| *id))
    }

    pub fn wholes(&self) -> &[(MemoryId, BlockId)] {
        &self.wholes
    }

    #[inline]
    pub fn wholes_in(&self, memory: MemoryId) -> impl Iterator<Item = BlockId> {
        self.wholes.iter().filter(move |(own, _)| *own == memory).map(|(_, id)| *id)
    }

    /// A whole block that has no rival in `memory`, where that can be told without a search.
    #[inline]
    pub fn lone_whole(&self, memory: MemoryId) -> Option<BlockId> {
        let rivals = if memory == MemoryId::HOST { self.host_parts } else { self.parts.len() - self.host_parts };
        let mut wholes = self.wholes_in(memory);
        wholes.next().filter(|_| rivals == 0 && wholes.next().is_none())
    }

    /// The blocks in `memory` that cover `range`, which is not empty.
    pub fn covering(&self, memory: MemoryId, range: &Range<usize>) -> Blocks {
        let (mut found, mut least) = (self.wholes_in(memory).collect::<Blocks>(), range.len().ilog2());
        while let Some((&(_, class, ..), _)) = self.parts.range(classes_from(memory, least)).next() {
            let earliest = range.end.saturating_sub(2 << class);
            let near = self.parts.range((memory, class, earliest, FIRST)..=(memory, class, range.start, LAST));
            found.extend(near.filter(|(_, end)| **end >= range.end).map(|((.., id), _)| *id));
            least = class + 1;
        }
        found
    }

    pub fn on_host(&self) -> Vec<BlockId> {
        let parts = self.parts.range(classes_from(MemoryId::HOST, 0)).map(|((.., id), _)| *id);
        self.wholes_in(MemoryId::HOST).chain(parts).collect()
    }

    /// How many blocks are on the host, and their bytes.
    pub fn host_load(&self) -> (usize, usize) {
        let wholes = self.wholes_in(MemoryId::HOST).count();
        (self.host_parts + wholes, self.host_part_bytes.saturating_add(wholes.saturating_mul(self.buffer_len)))
    }

    /// Notes that a block has lost the last of its values.
    pub fn note_stale(&mut self, id: BlockId, memory: MemoryId, interval: &Range<usize>) {
        if interval.len() < self.buffer_len {
            self.suspects.insert((memory, id));
        }
    }

    /// A part in `memory` that may hold no value. It is not given again until it is noted again.
    pub fn take_suspect(&mut self, memory: MemoryId) -> Option<BlockId> {
        let suspect = *self.suspects.range((memory, FIRST)..=(memory, LAST)).next()?;
        self.suspects.remove(&suspect);
        Some(suspect.1)
    }
}

fn key(id: BlockId, memory: MemoryId, interval: &Range<usize>) -> Key {
    (memory, interval.len().ilog2(), interval.start, id)
}

fn classes_from(memory: MemoryId, least: u32) -> RangeInclusive<Key> {
    (memory, least, 0, FIRST)..=(memory, u32::MAX, 0, FIRST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_search_of_every_block_finds() {
        const LEN: usize = 70;
        let (mut set, mut list, mut random) = (BlockSet::new(LEN), Vec::new(), fastrand::Rng::with_seed(1));
        let place = |random: &mut fastrand::Rng| {
            let len = random.usize(1..=LEN).min(random.usize(1..=2 * LEN));
            let start = random.usize(..=LEN - len);
            (MemoryId(random.u16(..3)), start..start + len)
        };
        for id in (0..5000).map(BlockId) {
            let (memory, interval) = place(&mut random);
            set.insert(id, memory, &interval);
            list.push((id, memory, interval));
            while list.len() > random.usize(..400) {
                let (id, memory, interval) = list.remove(random.usize(..list.len()));
                set.remove(id, memory, &interval);
            }

            let (memory, range) = place(&mut random);
            let mut found = set.covering(memory, &range);
            found.sort_unstable();
            let here = list.iter().filter(|block| block.1 == memory);
            let covering = here.clone().filter(|(.., own)| own.start <= range.start && range.end <= own.end);
            assert_eq!(found, covering.map(|block| block.0).collect::<Blocks>());
            assert!(set.lone_whole(memory).is_none_or(|lone| here.map(|block| block.0).eq([lone])));
            let on_host = list.iter().filter(|block| block.1 == MemoryId::HOST).map(|block| block.2.len());
            assert_eq!(set.host_load(), (on_host.clone().count(), on_host.sum()));
        }
    }
}
