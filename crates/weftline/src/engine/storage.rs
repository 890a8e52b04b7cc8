//! Getting storage for a task before it is planned, so that a driver's refusal can still be answered by eviction, or be
//! reported by the call that caused it.

use super::{Engine, Size};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::ids::MemoryId;
use crate::memory::Storage;
use crate::plan::{Need, Probe};
use crate::trace::Reason;

/// Each refusal lowers the budget, so a call that meets this many has a driver whose answers cannot be relied on.
const MAX_REFUSALS: u32 = 256;

/// Takes out of `stock` the storage for one block.
pub(super) fn take_from(stock: &mut Vec<Storage>, memory: MemoryId, bytes: usize) -> Option<Storage> {
    stock
        .iter()
        .rposition(|storage| (storage.memory(), storage.len()) == (memory, bytes))
        .map(|index| stock.remove(index))
}

pub(super) fn is_enough(stock: &[Storage], needs: &[Need]) -> bool {
    // Each task of a group may ask after one block, which is near the end.
    if let [need] = needs {
        return stock
            .iter()
            .rev()
            .any(|storage| (storage.memory(), storage.len()) == (need.memory, need.interval.len()));
    }
    let mut have: Vec<_> = stock.iter().map(|storage| (storage.memory(), storage.len())).collect();
    let mut wanted: Vec<_> = needs.iter().map(|need| (need.memory, need.interval.len())).collect();
    have.sort_unstable();
    wanted.sort_unstable();
    let mut have = have.into_iter();
    wanted.into_iter().all(|wanted| have.any(|have| have == wanted))
}

fn is_whole_host_buffer(need: &Need) -> bool {
    need.memory == MemoryId::HOST && need.generous
}

impl Engine {
    /// Leaves `stock` with storage for `needs`, or makes it likelier that the next attempt will get some.
    pub(super) fn stock_up(
        &self,
        needs: &[Need],
        stock: &mut Vec<Storage>,
        refusals: &mut u32,
        label: Label,
    ) -> Result<()> {
        let mut old = std::mem::take(stock);
        let kept: Vec<_> =
            needs.iter().rev().map(|need| take_from(&mut old, need.memory, need.interval.len())).collect();
        drop(old);
        // Last first, since blocks are made in order and take from the end.
        for (need, kept) in needs.iter().rev().zip(kept) {
            let allocate = || {
                let (memory, bytes) = (need.memory, need.interval.len());
                let _waiting = self.exec.trace_wait(label, Reason::Allocation { memory, bytes });
                self.exec.pool(memory).take(bytes)
            };
            match kept.map_or_else(allocate, Ok) {
                Ok(storage) => stock.push(storage),
                Err(error) if error.kind() == ErrorKind::OutOfMemory && need.memory != MemoryId::HOST => {
                    *refusals += 1;
                    if *refusals > MAX_REFUSALS {
                        return Err(error.about(format_args!(
                            "{} keeps refusing memory",
                            self.devices[need.memory.index()].selector
                        )));
                    }
                    self.answer_refusal(need.memory, needs, std::mem::take(stock), label);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::OutOfMemory && needs.iter().any(is_whole_host_buffer) => {
                    self.fall_back_to_host_ranges(needs, label);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The host has nowhere to evict to, so all that can be done is to ask for ranges in place of whole buffers.
    fn fall_back_to_host_ranges(&self, needs: &[Need], label: Label) {
        tracing::info!("the host refused memory for a whole buffer, so it will be asked for ranges");
        self.plan(label, |planner, _| {
            needs
                .iter()
                .filter(|need| is_whole_host_buffer(need))
                .for_each(|need| planner.note_host_refusal(need.buffer));
        });
    }

    fn answer_refusal(&self, memory: MemoryId, needs: &[Need], stock: Vec<Storage>, label: Label) {
        let needs = || needs.iter().filter(|need| need.memory == memory);
        let asked = needs().map(|need| need.interval.len()).sum();
        let granted = stock.into_iter().filter(|storage| storage.memory() == memory).map(|storage| storage.len()).sum();
        tracing::info!(
            "{} refused {}, so it will be given less to hold",
            self.devices[memory.index()].selector,
            Size(asked)
        );
        self.plan(label, |planner, _| planner.note_refusal(memory, granted, asked, needs().any(|need| need.generous)));
    }

    /// Finds out how much a driver has, before any block is promised storage that only eviction can give it.
    pub(super) fn probe(&self, probe: Probe, stock: &mut Vec<Storage>, label: Label) -> Result<()> {
        let Probe { memory, bytes, is_one_task } = probe;
        stock.clear();
        let waiting = self.exec.trace_wait(label, Reason::Allocation { memory, bytes });
        let granted = self.exec.pool(memory).probe(bytes)?;
        drop(waiting);
        if is_one_task && granted < bytes {
            self.plan(label, |planner, bridge| planner.trust_limits(bridge));
            let device = &self.devices[memory.index()];
            let (needed, selector, size) =
                (Size(bytes), &device.selector, Size(device.description.memory_bytes as usize));
            let message =
                format!("needs {needed} at once, but the driver of {selector} will not give that much of its {size}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.plan(label, |planner, _| planner.settle_budget(probe, granted));
        Ok(())
    }
}
