//! The tree of tiles' totals that scans and compaction share. `device/tree.h` explains it.

use std::ops::Range;

use super::format::Format;
use super::sources::{Files, GROUP_ITEMS, Program, groups, runs_cuda};
use crate::api::composite::{Call, Span};
use crate::{Kernel, Reads, Result, Writes};

/// The children of a node.
pub(super) const FAN_OUT: usize = 32;

/// The nodes of each level that has any.
fn levels(tiles: usize) -> impl Iterator<Item = Range<usize>> {
    let above = |level: &Range<usize>| Some(level.end..level.end + level.len() / FAN_OUT);
    std::iter::successors(Some(0..tiles), above).take_while(|level| !level.is_empty())
}

/// Gives the tree for the launch that takes each of `tiles`, of which there is at least one. On CUDA that launch fills
/// it. On OpenCL it is filled here, from the lowest level, which `write_totals` submits a launch to write.
pub(super) fn prepare(
    call: &Call,
    sum: Format,
    tiles: usize,
    write_totals: impl FnOnce(Writes<u8>) -> Result<()>,
) -> Result<Writes<u8>> {
    let nodes = levels(tiles).last().map_or(0, |level| level.end);
    if runs_cuda(call.device()) {
        let tree = call.scratch::<u64>(1 + nodes * sum.bytes / size_of::<u32>())?;
        call.zero(&tree)?;
        return Ok(tree.read_write());
    }

    let tree = call.scratch::<u8>(nodes * sum.bytes)?;
    let bytes_of = |level: &Range<usize>| -> Span { tree.part(level.start * sum.bytes..level.end * sum.bytes) };
    write_totals(bytes_of(&(0..tiles)).discard())?;
    let program = Program::new(Files::Tree, call.device()).with_type("Sum", sum);
    let kernel: Kernel<(Reads<u8>, Writes<u8>, u64)> = program.kernel("tree_level");
    for (below, level) in levels(tiles).zip(levels(tiles).skip(1)) {
        let arguments = (bytes_of(&below).read(), bytes_of(&level).discard(), level.len() as u64);
        // SAFETY: an item writes its own node, if it has one, from 32 that the level below has.
        unsafe { call.queue.launch(&kernel, groups(level.len().div_ceil(GROUP_ITEMS)), arguments) }?;
    }
    Ok(tree.read_write())
}
