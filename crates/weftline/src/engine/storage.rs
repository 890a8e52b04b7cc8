//! Getting storage for a task before it is planned, so that a driver's refusal can still be answered by eviction, or be
//! reported by the call that caused it.

use super::{Engine, Size};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{self, Label, Storage, Ticket};
use crate::ids::{Edge, MemoryId};
use crate::plan::Need;
use crate::trace::Reason;

/// Takes out of `stock` the storage for one block.
pub(super) fn take_from(stock: &mut Vec<Storage>, memory: MemoryId, bytes: usize) -> Option<Storage> {
    stock
        .iter()
        .rposition(|storage| (storage.memory(), storage.len()) == (memory, bytes))
        .map(|index| stock.remove(index))
}

pub(super) fn is_enough(stock: &[Storage], needs: &[Need]) -> bool {
    let mut have: Vec<_> = stock.iter().map(|storage| (storage.memory(), storage.len())).collect();
    let mut wanted: Vec<_> = needs.iter().map(|need| (need.memory, need.interval.len())).collect();
    have.sort_unstable();
    wanted.sort_unstable();
    let mut have = have.into_iter();
    wanted.into_iter().all(|wanted| have.any(|have| have == wanted))
}

impl Engine {
    /// Leaves `stock` with storage for `needs`, or makes it likelier that the next attempt will get some.
    pub(super) fn stock_up(&self, needs: &[Need], stock: &mut Vec<Storage>, label: Label) -> Result<()> {
        let mut old = std::mem::take(stock);
        let kept: Vec<_> =
            needs.iter().rev().map(|need| take_from(&mut old, need.memory, need.interval.len())).collect();
        drop(old);
        // Last first, since blocks are made in order and take from the end.
        for (need, kept) in needs.iter().rev().zip(kept) {
            let allocate = || {
                let (memory, bytes) = (need.memory, need.interval.len());
                let _waiting = self.exec.trace_wait(label, Reason::Allocation { memory, bytes });
                self.exec.allocate(memory, bytes)
            };
            match kept.map_or_else(allocate, Ok) {
                Ok(storage) => stock.push(storage),
                Err(error) if error.kind() == ErrorKind::OutOfMemory && need.memory != MemoryId::HOST => {
                    stock.clear();
                    return self.answer_refusal(need.memory, needs, label, &error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn answer_refusal(&self, memory: MemoryId, needs: &[Need], label: Label, refusal: &Error) -> Result<()> {
        let needs = || needs.iter().filter(|need| need.memory == memory);
        let bytes = needs().map(|need| need.interval.len()).sum();
        let device = &self.devices[memory.index()];
        tracing::info!("{} refused {}, so it will be given less to hold: {refusal}", device.selector, Size(bytes));
        if needs().any(|need| need.generous) {
            self.plan(label, |planner, _| planner.expect_less_than(memory, bytes));
        } else if !self.make_room(memory, bytes, label) {
            self.plan(label, |planner, _| planner.trust_limits());
            let (selector, size) = (&device.selector, Size(device.description.memory_bytes as usize));
            let message = format!(
                "needs {} at once, which {selector} refused while empty; it has {size}: {refusal}",
                Size(bytes)
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }

    /// Finds out whether the driver has the last `bytes` of a budget, before any block is promised them.
    pub(super) fn probe(&self, memory: MemoryId, bytes: usize, stock: &mut Vec<Storage>, label: Label) -> Result<()> {
        stock.clear();
        let largest = self.devices[memory.index()].description.max_allocation as usize;
        let pieces = (0..bytes).step_by(largest).map(|start| self.exec.allocate(memory, largest.min(bytes - start)));
        let is_there = match pieces.collect::<Result<Vec<_>>>() {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            granted => granted.is_ok(),
        };
        self.plan(label, |planner, _| planner.settle_budget(memory, is_there));
        Ok(())
    }

    /// Evicts, and waits for as much of that as is sure to end. False if there was nothing to evict.
    pub(super) fn make_room(&self, memory: MemoryId, bytes: usize, label: Label) -> bool {
        let tickets: Option<Vec<Ticket>> = self.plan(label, |planner, bridge| {
            let releases = planner.make_room(memory, bytes, bridge)?.into_iter();
            let certain = releases.filter(|op| bridge.session.is_certain(Edge::order(*op)));
            Some(certain.filter_map(|op| bridge.session.ticket(op)).collect())
        });
        if !exec::is_inside_task() {
            for ticket in tickets.iter().flatten() {
                let _waiting = self.exec.trace_wait_for(label, ticket, |id| Reason::Room { id });
                self.exec.wait(ticket);
            }
        }
        tickets.is_some()
    }
}
