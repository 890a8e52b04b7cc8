//! Pitched copies and fills on the device, as a kernel. OpenCL has no such fill. Its copy takes no SVM pointers, needs slice pitches that are multiples of row
//! pitches, and refuses different pitches within one buffer.

use std::sync::Arc;

use super::device::Device;
use super::program;
use crate::backend::cache::DiskCache;
use crate::backend::{Argument, Arguments, Code, Function, Geometry, Pattern, Pitched, Source};
use crate::error::Result;

const SOURCE: &str = "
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

/// Built on the device's first pitched copy.
pub(super) fn function(device: &Arc<Device>) -> Result<&Function> {
    if let Some(function) = device.pitched_copy.get() {
        return Ok(function);
    }
    let source = Source::new("copy_pitched", Code::OpenCl(SOURCE.into()), []);
    // Without its module, which holds the device that is to hold it.
    let function = Function { module: None, ..program::build(device, &source, &DiskCache::default())? };
    Ok(device.pitched_copy.get_or_init(|| function))
}

/// The launch for a copy whose two ranges are whole allocations, in which it starts at `offsets`. With a pattern, that
/// takes the place of the source.
pub(super) fn launch(
    function: &Function,
    shape: &Pitched,
    offsets: [usize; 2],
    pattern: Option<Pattern>,
) -> (Geometry, Arguments) {
    let Pitched { extent: [width, rows, slices], from, to } = *shape;
    let all_bits = [offsets, from, to].as_flattened().iter().fold(width, |bits, value| bits | value);
    let unit = [16, 4].into_iter().find(|unit| all_bits.is_multiple_of(*unit)).unwrap_or(1);
    let units = width / unit * rows * slices;

    let mut arguments = Arguments::default();
    arguments.list.extend([Argument::Range; 2]);
    let fill = pattern.map_or([0; 2], |pattern| [1, u32::from_ne_bytes(pattern.bytes) as usize]);
    for value in [offsets, from, to, [unit, width / unit], [rows, units], fill].as_flattened() {
        arguments.list.push(Argument::Value(8));
        arguments.values.extend((*value as u64).to_ne_bytes());
    }
    // One group size for every shape, because some drivers compile a kernel again for each.
    let group = function.limits.max_group_items.min(function.limits.max_group[0]).clamp(1, 128);
    let items = units.min(1 << 24).next_multiple_of(group);
    (Geometry::new([items, 1, 1], Some([group as u32, 1, 1]), 1), arguments)
}
