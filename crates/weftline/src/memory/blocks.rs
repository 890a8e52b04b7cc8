//! The table from the planner's blocks to their storage.

use std::sync::Arc;

use super::{Backing, Storage};
use crate::ids::{BlockId, MemoryId};

#[derive(Default)]
pub(crate) struct Blocks {
    /// Indexed by block.
    backings: Vec<Option<Arc<Backing>>>,
    /// Memories whose pools have had storage back, and may now have too much to spare.
    refilled: Vec<MemoryId>,
}

impl Blocks {
    #[inline]
    pub fn get(&self, block: BlockId) -> Option<&Arc<Backing>> {
        self.backings[block.index()].as_ref()
    }

    /// Enters a new block. If it has no storage yet, that is to be set in the backing that this returns.
    pub fn insert(&mut self, block: BlockId, storage: Option<Storage>) -> &Arc<Backing> {
        if self.backings.len() <= block.index() {
            self.backings.resize(block.index() + 1, None);
        }
        self.backings[block.index()].insert(Arc::new(storage.map_or_else(Backing::new, Backing::from)))
    }

    /// Frees the block's id. Its backing goes to `give_back` once no operation uses it.
    pub fn remove(&mut self, block: BlockId) -> Option<Arc<Backing>> {
        self.backings[block.index()].take()
    }

    /// Returns storage to its pool at once, so that an allocation that waited for it finds it there.
    pub fn give_back(&mut self, backing: Arc<Backing>) {
        self.refilled.extend(backing.get().map(Storage::memory));
    }

    /// A memory that has had storage given back since it was last returned from here.
    #[inline]
    pub fn pop_refilled(&mut self) -> Option<MemoryId> {
        self.refilled.pop()
    }
}
