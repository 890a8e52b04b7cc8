//! Fills and copies on the device as kernels, for where the driver's own commands do not serve.
//!
//! Each kernel's ranges are whole allocations, whose starts are aligned for its widest stores.

use std::sync::{Arc, OnceLock};

use super::device::Device;
use super::program;
use crate::backend::cache::DiskCache;
use crate::backend::{Argument, Arguments, Code, Function, Geometry, Pattern, Pitched, Region, Source};
use crate::error::Result;

/// OpenCL has no pitched fill. Its pitched copy takes no SVM pointers, needs slice pitches that are multiples of row
/// pitches, and refuses different pitches within one buffer.
const PITCHED: &str = "
kernel void copy_pitched(global const uchar* from, global uchar* to, ulong from_start, ulong to_start,
                         ulong from_row, ulong from_slice, ulong to_row, ulong to_slice,
                         ulong unit, ulong columns, ulong rows, ulong units, ulong fills, ulong pattern) {
    uint word = (uint)pattern;
    for (ulong i = get_global_id(0); i < units; i += get_global_size(0)) {
        ulong x = i % columns * unit, y = i / columns % rows, z = i / columns / rows;
        global const uchar* source = from + from_start + x + y * from_row + z * from_slice;
        global uchar* target = to + to_start + x + y * to_row + z * to_slice;
        if (unit == 16) *(global uint4*)target = fills ? (uint4)(word) : *(global const uint4*)source;
        else if (unit == 4) *(global uint*)target = fills ? word : *(global const uint*)source;
        else *target = fills ? ((private uchar*)&word)[x % 4] : *source;
    }
}";

/// An item takes 16 aligned bytes at a time, and goes byte by byte only at the range's two ends.
const FILL: &str = "
kernel void fill(global uchar* to, ulong start, ulong end, ulong pattern) {
    uint word = (uint)pattern;
    for (ulong at = (start / 16 + get_global_id(0)) * 16; at < end; at += get_global_size(0) * 16) {
        if (start <= at && at + 16 <= end) *(global uint4*)(to + at) = (uint4)(word);
        else for (ulong i = max(at, start); i < min(at + 16, end); i++) to[i] = ((private uchar*)&word)[i % 4];
    }
}";

pub(super) struct TransferLaunch<'a> {
    pub function: &'a Function,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

/// A copy that starts at `offsets` in its two allocations. With a pattern, that takes the place of the source.
pub(super) fn pitched<'a>(
    device: &'a Arc<Device>,
    shape: &Pitched,
    offsets: [usize; 2],
    pattern: Option<Pattern>,
) -> Result<TransferLaunch<'a>> {
    let function = built(device, &device.pitched_kernel, "copy_pitched", PITCHED)?;
    let Pitched { extent: [width, rows, slices], from, to } = *shape;
    let all_bits = [offsets, from, to].as_flattened().iter().fold(width, |bits, value| bits | value);
    let unit = [16, 4].into_iter().find(|unit| all_bits.is_multiple_of(*unit)).unwrap_or(1);
    let units = width / unit * rows * slices;
    let fill = pattern.map_or([0; 2], |pattern| [1, word(pattern)]);
    Ok(launch(function, units, 2, [offsets, from, to, [unit, width / unit], [rows, units], fill].as_flattened()))
}

pub(super) fn fill<'a>(device: &'a Arc<Device>, pattern: Pattern, to: &Region) -> Result<TransferLaunch<'a>> {
    let (start, end) = (to.offset, to.offset + to.len);
    Ok(launch(fill_kernel(device)?, end.div_ceil(16) - start / 16, 1, &[start, end, word(pattern)]))
}

pub(super) fn fill_kernel(device: &Arc<Device>) -> Result<&Function> {
    built(device, &device.fill_kernel, "fill", FILL)
}

fn word(pattern: Pattern) -> usize {
    u32::from_ne_bytes(pattern.bytes) as usize
}

/// The kernel in `slot`, which is built on first use.
fn built<'a>(device: &Arc<Device>, slot: &'a OnceLock<Function>, name: &str, text: &str) -> Result<&'a Function> {
    if let Some(function) = slot.get() {
        return Ok(function);
    }
    let source = Source::new(name, Code::OpenCl(text.into()), []);
    // Without its module, which holds the device that is to hold it.
    let function = Function { module: None, ..program::build(device, &source, &DiskCache::default())? };
    Ok(slot.get_or_init(|| function))
}

/// The kernel takes its ranges, then each value as a `ulong`, and strides over the units.
fn launch<'a>(function: &'a Function, units: usize, ranges: usize, values: &[usize]) -> TransferLaunch<'a> {
    let mut arguments = Arguments::default();
    arguments.list.extend(std::iter::repeat_n(Argument::Range, ranges));
    for value in values {
        arguments.list.push(Argument::Value(8));
        arguments.values.extend((*value as u64).to_ne_bytes());
    }
    // One group size for every shape, because some drivers compile a kernel again for each.
    let group = function.limits.max_group_items.min(function.limits.max_group[0]).clamp(1, 128);
    let items = units.clamp(1, 1 << 24).next_multiple_of(group);
    TransferLaunch { function, geometry: Geometry::new([items, 1, 1], Some([group as u32, 1, 1]), 1), arguments }
}
