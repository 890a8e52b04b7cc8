//! Joining the pieces that a map was visited in into few boxes, since each box becomes one transfer.

use smallvec::SmallVec;

use super::strided::Strided;

/// Separate ranges that happen to be equal and evenly spaced become the rows of a box only from this many on. Fewer are
/// likelier to be chance than a column, and drivers copy a plain range fastest.
const MIN_GUESSED_ROWS: usize = 8;

/// Boxes that share no byte, each with a key.
pub(super) type Pieces<K> = SmallVec<[(K, Strided); 2]>;

/// The same bytes in order of their starts, with pieces of equal keys joined where they form a box. All lie in `whole`.
pub(super) fn coalesce<K: Ord + Clone>(mut pieces: Pieces<K>, whole: &Strided) -> Pieces<K> {
    if pieces.len() < 2 {
        return pieces;
    }
    pieces.sort_unstable();
    let mut joined = Pieces::new();
    for alike in pieces.chunk_by(|a, b| a.0 == b.0) {
        let key = &alike[0].0;
        match alike {
            [only] => joined.push(only.clone()),
            _ if alike.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() == whole.len() => {
                joined.push((key.clone(), *whole));
            }
            _ => {
                let boxes = join_all(alike.iter().map(|(_, bytes)| *bytes).collect(), whole);
                joined.extend(boxes.into_iter().map(|bytes| (key.clone(), bytes)));
            }
        }
    }
    joined.sort_unstable_by_key(|(_, bytes)| bytes.start);
    joined
}

fn join_all(mut boxes: Vec<Strided>, whole: &Strided) -> Vec<Strided> {
    let pitch_of =
        |axis: usize| [whole].into_iter().chain(&boxes).map(|bytes| bytes.pitch[axis]).find(|pitch| *pitch > 0);
    let (row_pitch, slice_pitch) = (pitch_of(0), pitch_of(1));
    join_along(&mut boxes, 0, Some(1));
    join_along(&mut boxes, 1, row_pitch);
    if row_pitch.is_none() {
        let is_chance = |bytes: &mut Strided| (2..MIN_GUESSED_ROWS).contains(&bytes.extent[1]);
        let rows: Vec<_> = boxes.extract_if(.., is_chance).flat_map(Strided::rows).map(Strided::from).collect();
        boxes.extend(rows);
        return boxes;
    }
    if slice_pitch.is_some() {
        join_along(&mut boxes, 2, slice_pitch);
        join_along(&mut boxes, 1, row_pitch);
    }
    join_along(&mut boxes, 0, Some(1));
    boxes
}

/// Joins boxes that continue each other along `axis`, in steps of `step` bytes, or of whatever lies between them.
fn join_along(boxes: &mut Vec<Strided>, axis: usize, step: Option<usize>) {
    let cross_section = |bytes: &Strided| {
        let (mut extent, mut pitch) = (bytes.extent, bytes.pitch);
        extent[axis] = 1;
        axis.checked_sub(1).inspect(|axis| pitch[*axis] = 0);
        (extent, pitch)
    };
    boxes.sort_unstable_by_key(|bytes| (cross_section(bytes), step.map(|step| bytes.start % step), bytes.start));
    boxes.dedup_by(|next, last| {
        let joined = (cross_section(next) == cross_section(last)).then(|| join(last, next, axis, step)).flatten();
        joined.map(|joined| *last = joined).is_some()
    });
}

fn join(first: &Strided, second: &Strided, axis: usize, step: Option<usize>) -> Option<Strided> {
    let (distance, mut joined) = (second.start.checked_sub(first.start)?, *first);
    let step = step.unwrap_or(if first.is_contiguous() { distance } else { first.pitch[0] });
    if let Some(outer) = axis.checked_sub(1) {
        [first, second].iter().all(|bytes| [0, step].contains(&bytes.pitch[outer])).then_some(())?;
        joined.pitch[outer] = step;
    }
    joined.extent[axis] += second.extent[axis];
    let Strided { extent: [width, rows, slices], pitch, .. } = joined;
    let is_a_box = (rows == 1 || width <= pitch[0]) && (slices == 1 || (rows - 1) * pitch[0] + width <= pitch[1]);
    (distance == first.extent[axis] * step && is_a_box).then(|| joined.simplified())
}

#[cfg(test)]
mod tests {
    use super::super::range_map::RangeMap;
    use super::super::strided::tests::random_box;
    use super::*;

    fn pieces_of(map: &RangeMap<u8>, whole: &Strided) -> Pieces<u8> {
        let mut pieces = Pieces::new();
        map.visit(whole, |piece, value| pieces.push((*value, piece)));
        pieces
    }

    #[test]
    fn every_byte_keeps_its_key() {
        let mut random = fastrand::Rng::with_seed(1);
        let listed = |pieces: &Pieces<u8>| {
            let bytes = pieces.iter().flat_map(|(key, bytes)| bytes.rows().flatten().map(move |byte| (byte, *key)));
            let mut bytes: Vec<_> = bytes.collect();
            bytes.sort_unstable();
            bytes
        };
        for _ in 0..3000 {
            let mut map = RangeMap::new(3..300, 0);
            for _ in 0..random.usize(1..5) {
                let key = random.u8(..3);
                map.update(&random_box(&mut random, &(3..300)), |_, value| *value = key);
            }
            let whole = random_box(&mut random, &(3..300));
            let joined = coalesce(pieces_of(&map, &whole), &whole);
            assert_eq!(listed(&joined), listed(&pieces_of(&map, &whole)));
            assert!(joined.iter().all(|(_, bytes)| *bytes == bytes.simplified()));
        }
    }

    #[test]
    fn a_box_comes_out_as_it_went_in_even_row_by_row() {
        let whole = Strided::from(13..10_000);
        let column = Strided { start: 15, extent: [4, 99, 1], pitch: [100, 0] };
        let across_rows = Strided { start: 95, extent: [10, 50, 1], pitch: [100, 0] };
        let solid = Strided { start: 220, extent: [10, 5, 8], pitch: [100, 1000] };
        let by_rows = column.rows().map(Strided::from).collect();
        for (bytes, updates) in
            [(column, vec![column]), (across_rows, vec![across_rows]), (solid, vec![solid]), (column, by_rows)]
        {
            let mut map = RangeMap::new(whole.hull(), 0);
            updates.iter().for_each(|update| map.update(update, |_, value| *value = 1));
            let joined = coalesce(pieces_of(&map, &whole), &whole);
            assert_eq!(joined.into_iter().filter(|(key, _)| *key == 1).collect::<Vec<_>>(), [(1, bytes)]);
        }
    }
}
