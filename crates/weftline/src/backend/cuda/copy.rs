//! Fills and copies in the driver's terms.

use super::api::{Api, Handle, Memcpy3d, Memcpy3dSide, MemsetNode, call};
use super::constants::{MEMORY_TYPE_DEVICE, MEMORY_TYPE_HOST};
use super::context::Context;
use crate::backend::{Pattern, Pitched, Region, Route};
use crate::error::Result;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of every device that CUDA 12 supports.
const MAX_PITCH: usize = i32::MAX as usize;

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
pub(super) unsafe fn fill_pitched(
    api: &Api,
    stream: Handle,
    pattern: &Pattern,
    shape: &Pitched,
    to: &Region,
) -> Result<()> {
    for ([_, start], plane @ Pitched { extent: [len, rows, _], to: [pitch, _], .. }) in shape.planes() {
        let row_at = |offset: usize| Region { offset: to.offset + start + offset, len, ..*to };
        // The second row is as aligned as any.
        let nodes = [0, pitch].map(|offset| fill_node(pattern, &row_at(offset)));
        let MemsetNode { value, element_size, width, .. } =
            nodes[usize::from(nodes[1].element_size < nodes[0].element_size)];
        let first = nodes[0].to;
        // SAFETY: the caller's promise; the calls together fill each row once.
        unsafe {
            match element_size {
                _ if pitch > MAX_PITCH => {
                    plane.row_offsets().try_for_each(|[_, at]| fill(api, stream, pattern, &row_at(at)))
                }
                1 => call!(api.cuMemsetD2D8Async(first, pitch, value as u8, width, rows, stream)),
                2 => call!(api.cuMemsetD2D16Async(first, pitch, value as u16, width, rows, stream)),
                _ => call!(api.cuMemsetD2D32Async(first, pitch, value, width, rows, stream)),
            }
        }?;
    }
    Ok(())
}

/// # Safety
/// As for [`fill`].
#[inline]
pub(super) unsafe fn plain(
    context: &Context,
    stream: Handle,
    route: Route,
    [from, to]: [usize; 2],
    len: usize,
) -> Result<()> {
    let api = context.primary.api;
    // SAFETY: the caller's promise.
    unsafe {
        match route {
            Route::Up => call!(api.cuMemcpyHtoDAsync_v2(to, from, len, stream)),
            Route::Down => call!(api.cuMemcpyDtoHAsync_v2(to, from, len, stream)),
            Route::Within => call!(api.cuMemcpyDtoDAsync_v2(to, from, len, stream)),
            Route::Peer => context.peers.copy(context.primary, stream, from, to, len),
        }
    }
}

/// # Safety
/// As for [`fill`].
pub(super) unsafe fn pitched(
    context: &Context,
    stream: Handle,
    route: Route,
    [from, to]: [usize; 2],
    shape: &Pitched,
) -> Result<()> {
    let (api, shifted) = (context.primary.api, |offsets: [usize; 2]| [from + offsets[0], to + offsets[1]]);
    let on_host = |side: &mut Memcpy3dSide| (side.memory_type, side.host) = (MEMORY_TYPE_HOST, side.device);
    // SAFETY: the caller's promise; the calls together copy each row once.
    unsafe {
        match shape.heights().filter(|_| shape.from[0].max(shape.to[0]) <= MAX_PITCH) {
            Some([from_height, to_height]) => {
                let (source, target) = (side(from, shape.from[0], from_height), side(to, shape.to[0], to_height));
                let mut copy = Memcpy3d { from: source, to: target, extent: shape.extent };
                match route {
                    Route::Up => on_host(&mut copy.from),
                    Route::Down => on_host(&mut copy.to),
                    Route::Within => {}
                    Route::Peer => {
                        copy.from.context = context.peers.context_of(context.primary, from)?.0;
                        copy.to.context = context.primary.handle.0;
                        return call!(api.cuMemcpy3DPeerAsync(&copy, stream));
                    }
                }
                call!(api.cuMemcpy3DAsync_v2(&copy, stream))
            }
            None if shape.extent[2] > 1 => {
                shape.planes().try_for_each(|(start, plane)| pitched(context, stream, route, shifted(start), &plane))
            }
            None => {
                shape.row_offsets().try_for_each(|row| plain(context, stream, route, shifted(row), shape.extent[0]))
            }
        }
    }
}
