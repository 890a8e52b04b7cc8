//! The memory that simulated devices have given out, and which commands may touch it.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;

use super::{HostAccess, Model};
use crate::backend::{Argument, Command, Pitched, Region, Route, Work};

const ALIGNMENT: usize = 128;
/// Fresh and freed memory hold this, so that bytes that nobody wrote pass for no value.
const GARBAGE: u8 = 0xA5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Device,
    Host,
    /// Memory of the caller's own.
    Pinned,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    pub device: usize,
    pub kind: Kind,
    pub len: usize,
}

#[derive(Default)]
pub(super) struct Memory {
    pub pieces: BTreeMap<usize, Piece>,
}

impl Memory {
    pub fn allocate(&mut self, piece: Piece) -> Option<usize> {
        let layout = Layout::from_size_align(piece.len, ALIGNMENT).ok().filter(|layout| layout.size() > 0)?;
        // SAFETY: the size is not zero.
        let start = std::ptr::NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: these are the bytes just allocated.
        unsafe { start.write_bytes(GARBAGE, piece.len) };
        self.pieces.insert(start.as_ptr() as usize, piece);
        Some(start.as_ptr() as usize)
    }

    /// # Safety
    /// `piece` came from `allocate` at `start`, has left `pieces`, and nothing uses it.
    pub unsafe fn free(start: usize, piece: Piece) {
        // SAFETY: `allocate` made the piece with this layout, and it is the caller's alone.
        unsafe {
            (start as *mut u8).write_bytes(GARBAGE, piece.len);
            alloc::dealloc(start as *mut u8, Layout::from_size_align_unchecked(piece.len, ALIGNMENT));
        }
    }

    /// The piece that holds this address, and its start.
    pub fn find(&self, address: usize) -> Option<(usize, Piece)> {
        let (&start, &piece) = self.pieces.range(..=address).next_back()?;
        (address < start + piece.len).then_some((start, piece))
    }

    /// Why a driver would refuse or mangle this command, if it would.
    pub fn check(&self, models: &[Model], device: usize, command: &Command) -> Result<(), String> {
        check_shape(command)?;
        let are_peers = |other: usize| models[device].peer && models[other].peer;
        for (index, region) in command.regions.iter().enumerate().filter(|(_, region)| region.len > 0) {
            let found = self.find(region.allocation.0);
            let is_allowed = match (command.work.route(), index, found) {
                (Some(Route::Up), 0, _) | (Some(Route::Down), 1, _) => {
                    found.is_none_or(|(_, piece)| piece.kind != Kind::Device)
                }
                (Some(Route::Peer), 0, Some((_, piece))) => piece.device != device && are_peers(piece.device),
                (_, _, Some((start, Piece { kind: Kind::Device, device: owner, .. }))) => {
                    owner == device && start == region.allocation.0
                }
                (_, _, Some((_, Piece { kind: Kind::Host, device: owner, .. }))) => {
                    models[device].host_access == HostAccess::Shared && (owner == device || are_peers(owner))
                }
                _ => false,
            };
            if !is_allowed {
                return Err(format!("region {index} is freed, or out of this device's reach: {region:?} in {found:?}"));
            }
            if found.is_some_and(|(start, piece)| region.address() + region.len > start + piece.len) {
                return Err(format!("region {index} ends beyond its allocation: {region:?} in {found:?}"));
            }
        }
        Ok(())
    }
}

/// Checks what [`Work`] says of each command's regions.
fn check_shape(command: &Command) -> Result<(), String> {
    let spans = |extent @ [width, rows, slices]: [usize; 3], pitch: [usize; 2], region: &Region| {
        !extent.contains(&0) && (slices - 1) * pitch[1] + (rows - 1) * pitch[0] + width == region.len
    };
    let is_right = match (&command.work, &command.regions[..]) {
        (Work::Nothing | Work::Native(_), _) => true,
        (Work::Launch(launch), regions) => {
            let ranges = launch.arguments.list.iter().filter(|argument| **argument == Argument::Range).count();
            ranges == regions.len() && !launch.geometry.items.contains(&0)
        }
        (Work::Fill(pattern), [to]) => {
            let is_aligned = |bytes: usize| bytes.is_multiple_of(pattern.width.into());
            to.written && to.len > 0 && is_aligned(to.address()) && is_aligned(to.len)
        }
        (Work::Copy(_), [from, to]) => {
            to.written && from.len > 0 && from.len == to.len && from.address().abs_diff(to.address()) >= to.len
        }
        (Work::CopyPitched(_, Pitched { extent, from, to }), [source, target]) => {
            target.written && spans(*extent, *from, source) && spans(*extent, *to, target)
        }
        (Work::FillPitched(pattern, Pitched { extent, to, .. }), [target]) => {
            let is_aligned = (target.address() | extent[0] | to[0] | to[1]).is_multiple_of(pattern.width.into());
            target.written && is_aligned && spans(*extent, *to, target)
        }
        _ => false,
    };
    if is_right { Ok(()) } else { Err(format!("its regions do not suit it: {:?}", command.regions)) }
}
