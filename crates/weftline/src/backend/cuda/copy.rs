//! Fills and pitched copies in the driver's terms.

use super::api::{Api, Handle, Memcpy3d, Memcpy3dSide, MemsetNode, call};
use crate::backend::{Pattern, Pitched, Region};
use crate::error::Result;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of every device that CUDA 12 supports.
const MAX_PITCH: usize = i32::MAX as usize;
const MEMORY_TYPE_DEVICE: u32 = 2;

pub(super) fn fill_node(pattern: &Pattern, to: &Region) -> MemsetNode {
    // A graph's node takes a new value but no new element size, so that depends on the region wherever it can.
    let size = if (to.address() | to.len).is_multiple_of(4) { 4 } else { u32::from(pattern.width) };
    let value = u32::from_ne_bytes(pattern.bytes) >> (32 - 8 * size);
    MemsetNode { to: to.address(), pitch: 0, value, element_size: size, width: to.len / size as usize, height: 1 }
}

/// # Safety
/// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), and the stream's context is current.
pub(super) unsafe fn fill(api: &Api, stream: Handle, pattern: &Pattern, to: &Region) -> Result<()> {
    let MemsetNode { to, value, element_size, width, .. } = fill_node(pattern, to);
    // SAFETY: the caller's promise.
    unsafe {
        match element_size {
            1 => call!(api.cuMemsetD8Async(to, value as u8, width, stream)),
            2 => call!(api.cuMemsetD16Async(to, value as u16, width, stream)),
            _ => call!(api.cuMemsetD32Async(to, value, width, stream)),
        }
    }
}

fn side(device: usize, pitch: usize, height: usize) -> Memcpy3dSide {
    Memcpy3dSide { memory_type: MEMORY_TYPE_DEVICE, device, pitch, height, ..Default::default() }
}

pub(super) fn copy_node(from: &Region, to: &Region) -> Memcpy3d {
    Memcpy3d { from: side(from.address(), 0, 0), to: side(to.address(), 0, 0), extent: [from.len, 1, 1] }
}

/// # Safety
/// As for [`fill`].
pub(super) unsafe fn pitched(api: &Api, stream: Handle, shape: &Pitched, from: usize, to: usize) -> Result<()> {
    let (Pitched { extent: [width, rows, slices], .. }, counts) = (*shape, [shape.extent[1], shape.extent[2]]);
    let fits = |axis: usize| shape.from[axis].max(shape.to[axis]) <= MAX_PITCH;
    // SAFETY: the caller's promise; the calls together copy each row once.
    unsafe {
        // The driver counts a slice in whole rows.
        let heights = [shape.from, shape.to].map(|[row, slice]| match slices {
            1 => Some(rows),
            _ => slice.checked_div(row).filter(|height| height * row == slice),
        });
        if let (true, [Some(from_height), Some(to_height)]) = (fits(0), heights) {
            let (from, to) = (side(from, shape.from[0], from_height), side(to, shape.to[0], to_height));
            return call!(api.cuMemcpy3DAsync_v2(&Memcpy3d { from, to, extent: shape.extent }, stream));
        }
        // Otherwise each call covers the longer of the two axes, if the driver takes its pitch.
        let inner = usize::from(!fits(0) || (slices > rows && fits(1)));
        let (outer, count) = (1 - inner, counts[inner]);
        for index in 0..counts[outer] {
            let (from, to) = (from + index * shape.from[outer], to + index * shape.to[outer]);
            if fits(inner) {
                let (from, to) = (side(from, shape.from[inner], count), side(to, shape.to[inner], count));
                call!(api.cuMemcpy3DAsync_v2(&Memcpy3d { from, to, extent: [width, count, 1] }, stream))?;
            } else {
                for row in 0..count {
                    let (from, to) = (from + row * shape.from[inner], to + row * shape.to[inner]);
                    call!(api.cuMemcpyDtoDAsync_v2(to, from, width, stream))?;
                }
            }
        }
    }
    Ok(())
}
