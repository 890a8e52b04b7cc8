//! Picks a group size for a launch that names none.

use crate::Limits;
use crate::check::divides;

/// Enough work-items to hide latency, and few enough for several groups to share a compute unit.
const PREFERRED_ITEMS: usize = 256;
/// A multiple of the SIMD width of most GPUs.
const WARP: usize = 32;
/// No device has larger groups. This bounds the search for a divisor when the limits do not.
const LARGEST_SIZE: usize = 8192;

/// A good group for a grid of `items`: the kernel's required group, or else up to 256 work-items within the limits,
/// with a multiple of 32 in x where possible. It is larger only if that keeps the grid within `max_groups`.
///
/// With `must_divide`, a freely chosen group divides `items`. Otherwise the caller rounds the grid up.
/// A grid that no group suits still gets one, and [`check_sizes`](crate::check_sizes) then says what is wrong.
#[inline]
pub fn choose_group(limits: &Limits, items: [usize; 3], must_divide: bool) -> [usize; 3] {
    if let Some(required) = limits.required_group {
        return required;
    }
    let items = items.map(|count| count.max(1));
    let allowed = limits.max_group_items.clamp(1, LARGEST_SIZE);
    let mut group = smallest_group(limits, items, allowed, must_divide).unwrap_or([1; 3]);
    let budget = allowed.min(PREFERRED_ITEMS);
    for d in (0..3).filter(|&d| items[d] > 1) {
        let others = group[(d + 1) % 3] * group[(d + 2) % 3];
        let cap = (if others == 1 { budget } else { budget / others }).min(limits.max_group[d]);
        if cap > group[d] {
            let step = if d == 0 { WARP } else { 1 };
            let size = if must_divide { best_divisor(items[d], cap, step) } else { best_cover(items[d], cap, step) };
            group[d] = group[d].max(size);
        }
    }
    group
}

/// The smallest group that keeps the grid within `max_groups`, if the limits allow one.
#[inline]
fn smallest_group(limits: &Limits, items: [usize; 3], allowed: usize, must_divide: bool) -> Option<[usize; 3]> {
    let mut group = [1; 3];
    let mut left = allowed;
    for d in (0..3).filter(|&d| items[d] > limits.max_groups[d]) {
        let least = items[d].div_ceil(limits.max_groups[d].max(1));
        group[d] = (least..=left.min(limits.max_group[d])).find(|&size| !must_divide || divides(size, items[d]))?;
        left /= group[d];
    }
    Some(group)
}

/// The largest divisor of `items` up to `cap`, preferring multiples of `step`.
#[inline]
fn best_divisor(items: usize, cap: usize, step: usize) -> usize {
    if items <= cap {
        return items;
    }
    let largest = |step: usize| (1..=cap / step).rev().map(|n| n * step).find(|&size| divides(size, items));
    let stepped = if divides(step, items) { largest(step) } else { None };
    stepped.or_else(|| largest(1)).unwrap_or(1)
}

/// A size up to `cap`, a multiple of `step` if both reach it, that covers `items` in the fewest groups with the
/// fewest idle work-items.
#[inline]
fn best_cover(items: usize, cap: usize, step: usize) -> usize {
    if items < step || cap < step {
        return items.min(cap);
    }
    let cap = cap - cap % step;
    // So many groups make the idle part of the last one negligible.
    if items >= cap * WARP {
        return cap;
    }
    items.div_ceil(items.div_ceil(cap)).next_multiple_of(step)
}
