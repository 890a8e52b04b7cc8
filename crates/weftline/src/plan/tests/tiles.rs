use super::rig::Step::Pitched;
use super::rig::*;
use crate::ids::{Edge, Status};
use crate::plan::Mode::*;
use crate::plan::{Part, RecordedPlan, Span, Strided};

const ROWS: usize = 100_000;

/// Columns of a matrix with rows of 64 bytes.
fn columns(bytes: std::ops::Range<usize>) -> Strided {
    Strided { start: bytes.start, extent: [bytes.len(), ROWS, 1], pitch: [64, 0] }
}

#[test]
fn tiles_side_by_side_neither_wait_for_each_other_nor_move_each_others_bytes() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(64 * ROWS);
    let left = rig.tile(D0, x, columns(0..32), ReadWrite);
    let right = rig.tile(PEER, x, columns(32..64), ReadWrite);
    assert_eq!(rig.moves(), [Pitched(D0, columns(0..32)), Pitched(PEER, columns(32..64))]);
    assert!(!rig.follows(right, left));

    let with_halo = rig.tile(D0, x, columns(0..36), Read);
    assert_eq!(rig.moves(), [Pitched(D0, columns(32..36))]);
    assert!(rig.needs(with_halo, left) && rig.needs(with_halo, right));
    let inner = rig.tile(PEER, x, columns(36..64), Discard);
    assert_eq!(rig.edges(inner), [Edge::order(right)]);
}

#[test]
fn a_discarded_column_is_all_that_comes_back_and_in_one_transfer() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(64 * ROWS);
    rig.tile(D0, x, columns(8..12), Discard);
    rig.snapshot(x, 0..64 * ROWS);
    assert_eq!(rig.moves(), [Pitched(HOST, columns(8..12))]);
}

#[test]
fn a_column_that_was_written_row_by_row_moves_in_one_transfer_too() {
    let mut rig = Rig::new();
    let (x, column) = (rig.host_buffer(64 * 100), Strided { extent: [4, 100, 1], ..columns(8..12) });
    column.rows().for_each(|row| _ = rig.task(D0, &[(x, row, Discard)]));
    rig.finish_all();
    rig.snapshot(x, 0..64 * 100);
    assert_eq!(rig.moves(), [Pitched(HOST, column)]);
}

#[test]
fn a_box_of_three_dimensions_is_zeroed_staged_and_evicted_whole() {
    let solid = Strided { start: 1030, extent: [10, 20, 30], pitch: [100, 2500] };
    let mut rig = Rig::with_budget(solid.hull().len());
    let (x, y) = (rig.planner.add_buffer(100_000), rig.planner.add_buffer(100));
    rig.tile(D0, x, solid, ReadWrite);
    rig.tile(STRANGER, x, solid, ReadWrite);
    rig.finish_all();
    rig.task(STRANGER, &[(y, 0..100, Discard)]);
    assert_eq!(rig.moves(), [D0, HOST, STRANGER, HOST].map(|memory| Pitched(memory, solid)));
}

#[test]
fn a_failed_tile_poisons_only_its_own_bytes() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(64 * ROWS);
    let bad = rig.tile(D0, x, columns(0..8), Discard);
    rig.set(bad, Status::Failed);
    let (beside, across) = (rig.tile(HOST, x, columns(8..64), Read), rig.tile(HOST, x, columns(7..9), Read));
    assert!(!rig.needs(beside, bad) && rig.needs(across, bad));
}

#[test]
fn a_recording_keeps_tiles_apart_and_whole() {
    let x = Rig::new().planner.add_buffer(64 * ROWS);
    let commands = [(0..8, Discard), (16..24, Read), (4..8, Read)]
        .map(|(bytes, mode)| [Span::strided(x, D0, columns(bytes), mode)]);
    let plan = RecordedPlan::new(commands.iter().map(|spans| &spans[..])).unwrap();
    assert_eq!(plan.edges, [vec![], vec![], vec![0]]);
    assert_eq!(
        plan.parts,
        [(0..8, Discard), (16..24, Read)].map(|(bytes, mode)| Part { span: 0, bytes: columns(bytes), mode })
    );
}
