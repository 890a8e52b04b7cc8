//! Checks of a launch against its limits.

use crate::{Limits, Violation};

/// Checks a grid of `items` work-items, in groups of `group`.
///
/// A zero in `items` makes an empty grid, which is no violation in itself. With no `group`, the kernel's required
/// group is checked if it has one; otherwise whoever launches picks a group, and only the grid is checked.
///
/// # Errors
/// The first broken rule: the grid's dimensions, the group by itself, how the group tiles the grid, the grid's total.
#[inline]
pub fn check_sizes(limits: &Limits, items: [usize; 3], group: Option<[usize; 3]>) -> Result<(), Violation> {
    if let Some(dimension) = (0..3).find(|&d| items[d] > limits.max_items) {
        return Err(Violation::TooManyItems { dimension, items: items[dimension], limit: limits.max_items });
    }
    group.or(limits.required_group).map_or(Ok(()), |group| check_tiling(limits, items, group))?;
    match items.iter().try_fold(1u64, |all, items| all.checked_mul(*items as u64)) {
        None if !items.contains(&0) => Err(Violation::GridTooLarge { items }),
        _ => Ok(()),
    }
}

#[inline]
fn check_tiling(limits: &Limits, items: [usize; 3], group: [usize; 3]) -> Result<(), Violation> {
    check_group(limits, group)?;
    let empty = items.contains(&0);
    for dimension in 0..3 {
        let (items, group, limit) = (items[dimension], group[dimension], limits.max_groups[dimension]);
        if !limits.non_uniform && !divides(group, items) {
            return Err(Violation::GroupDoesNotDivide { dimension, items, group });
        }
        if !empty && items > limit.saturating_mul(group) {
            return Err(Violation::TooManyGroups { dimension, groups: items.div_ceil(group), limit });
        }
    }
    Ok(())
}

#[inline]
fn check_group(limits: &Limits, group: [usize; 3]) -> Result<(), Violation> {
    if let Some(dimension) = group.iter().position(|&size| size == 0) {
        return Err(Violation::ZeroGroup { dimension });
    }
    let total = group[0].checked_mul(group[1]).and_then(|plane| plane.checked_mul(group[2]));
    if total.is_none_or(|total| total > limits.max_group_items) {
        return Err(Violation::GroupTooLarge { group, limit: limits.max_group_items });
    }
    if let Some(required) = limits.required_group.filter(|&required| required != group) {
        return Err(Violation::NotRequiredGroup { group, required });
    }
    if let Some(dimension) = (0..3).find(|&d| group[d] > limits.max_group[d]) {
        let (size, limit) = (group[dimension], limits.max_group[dimension]);
        return Err(Violation::GroupDimensionTooLarge { dimension, size, limit });
    }
    Ok(())
}

/// Checks that a grid which starts at `offsets` ends within the device's `size_t`.
///
/// # Errors
/// [`Violation::OffsetTooLarge`].
#[inline]
pub fn check_offsets(limits: &Limits, items: [usize; 3], offsets: [usize; 3]) -> Result<(), Violation> {
    let limit = limits.max_items;
    match (0..3).find(|&d| offsets[d].checked_add(items[d]).is_none_or(|end| end > limit)) {
        Some(d) => Err(Violation::OffsetTooLarge { dimension: d, offset: offsets[d], items: items[d], limit }),
        None => Ok(()),
    }
}

/// Checks that the kernel's own work-group memory and `dynamic_bytes` more fit the device.
///
/// # Errors
/// [`Violation::TooMuchLocalMemory`].
#[inline]
pub fn check_local_memory(limits: &Limits, dynamic_bytes: u64) -> Result<(), Violation> {
    let (static_bytes, limit) = (limits.static_local_bytes, limits.local_bytes);
    match static_bytes.checked_add(dynamic_bytes) {
        Some(total) if total <= limit => Ok(()),
        _ => Err(Violation::TooMuchLocalMemory { static_bytes, dynamic_bytes, limit }),
    }
}

/// Whether groups of `group` tile `items` with no partial group.
#[inline]
pub fn is_uniform(items: [usize; 3], group: [usize; 3]) -> bool {
    (0..3).all(|d| divides(group[d], items[d]))
}

/// Most groups are powers of two, where a mask saves a division that would cost more than all the other checks.
#[inline]
pub(crate) fn divides(size: usize, items: usize) -> bool {
    if size.is_power_of_two() { items & (size - 1) == 0 } else { items.is_multiple_of(size) }
}
