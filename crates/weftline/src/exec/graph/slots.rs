//! The graph's nodes, in slots that are reused so that the steady path allocates nothing.

use std::ops::{Index, IndexMut};

use super::{Node, Payload};
use crate::exec::tuning::{MIN_RECENT_SLOTS, RESERVED_TASKS};
use crate::ids::OpId;
use crate::optimisations::Optimisations;
use crate::sys::prefetch;

/// No operation has this id, not even `OpId::NONE`, so one comparison tells whether a slot holds a given one.
const FREE: OpId = OpId(u64::MAX);

/// An id is a slot's index in its low half, and in its high half the slot's *generation*: how often it has been used.
pub(super) struct Slots<P> {
    slots: Vec<Slot<P>>,
    free: Vec<u32>,
    /// The slots of the latest operations, by their sequence numbers modulo its length, a power of two.
    recent: Vec<u32>,
    len: usize,
    prefetches: bool,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Slot<P> {
    /// `FREE` while the slot is free.
    id: OpId,
    pub node: Node,
    generation: u32,
    pub payload: P,
}

impl<P: Payload> Slots<P> {
    pub fn new(most_tasks: usize, optimisations: Optimisations) -> Self {
        // An eighth more, for the transfers and joins that serve the tasks.
        let slots = Vec::with_capacity(most_tasks.min(RESERVED_TASKS) / 8 * 9);
        Self { slots, free: Vec::new(), recent: Vec::new(), len: 0, prefetches: optimisations.prefetch }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn ids(&self) -> impl Iterator<Item = OpId> {
        self.slots.iter().map(|slot| slot.id).filter(|id| *id != FREE)
    }

    pub fn prefetches(&self) -> bool {
        self.prefetches
    }

    #[inline]
    pub fn get(&self, id: OpId) -> Option<&Node> {
        let slot = self.slots.get(id.0 as u32 as usize).filter(|slot| slot.id == id)?;
        Some(&slot.node)
    }

    /// Takes a slot, whose node and payload are as their last user left them.
    #[inline]
    pub fn insert(&mut self, sequence: u64) -> OpId {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let position = self.position_in_recent(sequence);
        self.recent[position] = index;
        // What a payload points to can be asked for only once its slot has come, so slots are asked for one turn sooner.
        if let ([.., later, next], true) = (&self.free[..], self.prefetches) {
            prefetch(&self.slots[*later as usize]);
            self.slots[*next as usize].payload.prefetch();
        }
        let slot = &mut self.slots[index as usize];
        slot.generation += 1;
        slot.id = OpId(u64::from(slot.generation) << 32 | u64::from(index));
        self.len += 1;
        slot.id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Slot { id: FREE, ..Slot::default() });
        if self.recent.len() < self.slots.len() {
            self.recent.resize(self.slots.len().next_power_of_two().max(MIN_RECENT_SLOTS), 0);
        }
        self.slots.len() as u32 - 1
    }

    #[inline]
    pub fn remove(&mut self, id: OpId) {
        let slot = &mut self[id];
        slot.id = FREE;
        // A slot that has run out of generations is never used again, so that no id is either.
        if slot.generation < u32::MAX {
            self.free.push(id.0 as u32);
        }
        self.len -= 1;
    }

    /// Probably the slot of the operation that was added `steps` after `id`; good only for prefetching.
    #[inline]
    pub fn ahead_of(&self, id: OpId, steps: u64) -> &Slot<P> {
        &self.slots[self.recent[self.position_in_recent(self[id].node.sequence + steps)] as usize]
    }

    #[inline]
    fn position_in_recent(&self, sequence: u64) -> usize {
        sequence as usize & (self.recent.len() - 1)
    }
}

impl<P> Index<OpId> for Slots<P> {
    type Output = Slot<P>;
    #[inline]
    fn index(&self, id: OpId) -> &Slot<P> {
        let slot = &self.slots[id.0 as u32 as usize];
        debug_assert_eq!(slot.id, id);
        slot
    }
}

impl<P> IndexMut<OpId> for Slots<P> {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut Slot<P> {
        let slot = &mut self.slots[id.0 as u32 as usize];
        debug_assert_eq!(slot.id, id);
        slot
    }
}
