//! The rules for copying a box of bytes between buffers.

use super::Target;
use super::memory::MemFacts;
use crate::refusal::{Result, refusal, require};
use crate::sys::*;

/// Where a box lies in one buffer. A pitch of zero means tightly packed.
#[derive(Clone, Copy)]
pub struct Side {
    pub origin: [usize; 3],
    pub row: usize,
    pub slice: usize,
}

/// A box that is within its buffer, in bytes from the start of the root buffer.
#[derive(Clone, Copy)]
struct Placed {
    start: usize,
    row: usize,
    slice: usize,
    /// From the first byte of a slice to its last.
    plane: usize,
    /// From the first byte of the box to its last.
    span: usize,
}

pub fn check_region(region: [usize; 3]) -> Result {
    require!(!region.contains(&0), CL_INVALID_VALUE, "the region {region:?} is empty");
    Ok(())
}

pub fn check_copy(target: &Target, from: (&MemFacts, Side), to: (&MemFacts, Side), region: [usize; 3]) -> Result {
    to.0.check_writable()?;
    check_region(region)?;
    let (source, destination) = (place(from.0, from.1, region)?, place(to.0, to.1, region)?);
    require!(
        from.0.mem != to.0.mem || (source.row, source.slice) == (destination.row, destination.slice),
        CL_INVALID_VALUE,
        "a copy within one buffer has different pitches for its source and its destination"
    );
    require!(
        from.0.root != to.0.root || !overlap(source, destination, region),
        CL_MEM_COPY_OVERLAP,
        "the source and the destination overlap"
    );
    require!(
        !target.facts.quirks.coarse_overlap
            || from.0.mem != to.0.mem
            || !coarse_overlap((source, from.1), (destination, to.1), region),
        CL_MEM_COPY_OVERLAP,
        "this driver takes the source and the destination to overlap, since one spills over its pitch"
    );
    Ok(())
}

/// Whether one box spills over its pitch to where the other begins, and they start less than a generous span apart.
fn coarse_overlap((a, a_side): (Placed, Side), (b, b_side): (Placed, Side), region: [usize; 3]) -> bool {
    let spills = |d: usize, pitch: usize| a_side.origin[d].abs_diff(b_side.origin[d]) + region[d] > pitch;
    let generous_span = a.span.saturating_add(a.row).saturating_add(a.slice);
    (spills(0, a.row) || region[2] > 1 && spills(1, a.slice / a.row)) && a.start.abs_diff(b.start) < generous_span
}

fn place(buffer: &MemFacts, side: Side, region: [usize; 3]) -> Result<Placed> {
    let (role, origin) = (buffer.role, side.origin);
    let too_far = || refusal!(CL_INVALID_VALUE, "the region {region:?} at {origin:?} passes the end of the {role}");
    let row = if side.row == 0 { region[0] } else { side.row };
    require!(row >= region[0], CL_INVALID_VALUE, "the {role}'s row pitch {row} is less than a row of {}", region[0]);
    let rows = row.checked_mul(region[1]).ok_or_else(too_far)?;
    let slice = if side.slice == 0 { rows } else { side.slice };
    require!(
        slice >= rows && slice.is_multiple_of(row),
        CL_INVALID_VALUE,
        "the {role}'s slice pitch {slice} is less than {rows} or is not a multiple of the row pitch {row}"
    );
    let offset = |[x, y, z]: [usize; 3]| z.checked_mul(slice)?.checked_add(y.checked_mul(row)?)?.checked_add(x);
    let start = offset(origin).ok_or_else(too_far)?;
    let span = offset([region[0], region[1] - 1, region[2] - 1]).ok_or_else(too_far)?;
    buffer.check_range(start, span)?;
    Ok(Placed { start: buffer.start + start, row, slice, plane: rows - row + region[0], span })
}

fn overlap(a: Placed, b: Placed, region: [usize; 3]) -> bool {
    if a.start + a.span <= b.start || b.start + b.span <= a.start {
        return false;
    }
    if (a.row, a.slice) != (b.row, b.slice) {
        return rows_overlap(a, b, region);
    }
    // The specification's test, which drivers apply too: one box fits in the gaps of the other's rows or slices.
    let in_gaps = |pitch: usize, width| (width..=pitch - width).contains(&(a.start % pitch).abs_diff(b.start % pitch));
    !in_gaps(a.row, region[0]) && !in_gaps(a.slice, a.plane)
}

/// Walks the rows of both boxes, which ascend, in one pass.
fn rows_overlap(a: Placed, b: Placed, [width, height, depth]: [usize; 3]) -> bool {
    let rows = |p: Placed| (0..depth).flat_map(move |z| (0..height).map(move |y| p.start + z * p.slice + y * p.row));
    let mut others = rows(b).peekable();
    rows(a).any(|row| {
        while others.next_if(|&other| other + width <= row).is_some() {}
        others.peek().is_some_and(|&other| other < row + width)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_overlap_is_missed_and_unequal_pitches_are_exact() {
        let buffer =
            MemFacts { mem: Mem(1), role: "buffer", kind: 0, flags: 0, size: usize::MAX, root: Mem(1), start: 0 };
        let mut random = fastrand::Rng::with_seed(1);
        let mut seen = HashSet::new();
        for _ in 0..20_000 {
            let region = [(); 3].map(|()| random.usize(1..4));
            let [a, b] = [(); 2].map(|()| {
                let row = region[0] + 3 * random.usize(0..2);
                let slice = row * (region[1] + 2 * random.usize(0..2));
                place(&buffer, Side { origin: [(); 3].map(|()| random.usize(0..4)), row, slice }, region).unwrap()
            });
            let bytes = |p: Placed| -> HashSet<usize> {
                let [x, y, z] = region;
                (0..x * y * z).map(|i| p.start + i % x + i / x % y * p.row + i / x / y * p.slice).collect()
            };
            let (shared, same_pitches) = (!bytes(a).is_disjoint(&bytes(b)), (a.row, a.slice) == (b.row, b.slice));
            if shared || !same_pitches {
                assert_eq!(overlap(a, b, region), shared);
            }
            seen.insert((shared, same_pitches));
        }
        assert_eq!(seen.len(), 4);
    }
}
