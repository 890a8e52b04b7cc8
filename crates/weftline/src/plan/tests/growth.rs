//! Operations, edges and steps, at one size and at ten times it.

use super::rig::*;
use crate::ids::{OpId, Status};
use crate::plan::Mode::*;
use crate::plan::steps::STEPS;
use crate::plan::{BufferId, RecordedPlan, Strided};

fn assert_linear(pattern: impl Fn(&mut Rig, [BufferId; 2], usize)) {
    let [small, large] = [300, 3000].map(|size| {
        let mut rig = Rig::new();
        rig.notes.never_fails = true;
        let buffers = [(); 2].map(|()| rig.planner.add_buffer(size));
        STEPS.set(0);
        pattern(&mut rig, buffers, size);
        [rig.notes.size(), STEPS.get()]
    });
    // A read of many runs takes a few cells of each size, so the logarithm is allowed for.
    assert!((0..2).all(|count| large[count] <= 25 * small[count]), "{small:?} grew to {large:?}");
}

fn write_each(rig: &mut Rig, x: BufferId, size: usize) -> Vec<OpId> {
    (0..size).map(|at| rig.task(D0, &[(x, at..at + 1, Discard)])).collect()
}

#[test]
fn all_pairs() {
    assert_linear(|rig, [a, b], size| {
        for (from, to) in [(a, b), (b, a), (a, b), (b, a)] {
            (0..size).for_each(|at| _ = rig.task(D0, &[(from, 0..size, Read), (to, at..at + 1, Discard)]));
        }
    });
}

#[test]
fn prefixes_and_sliding_windows() {
    assert_linear(|rig, [x, _], size| {
        write_each(rig, x, size);
        for at in 0..size / 2 {
            rig.task(D0, &[(x, 0..2 * at + 1, Read)]);
            rig.task(D0, &[(x, at..at + size / 2, Read)]);
        }
        write_each(rig, x, size);
    });
}

#[test]
fn a_read_of_everything_after_each_write() {
    assert_linear(|rig, [x, _], size| {
        write_each(rig, x, size);
        for at in 0..size {
            rig.task(D0, &[(x, 0..size, Read)]);
            rig.task(D0, &[(x, at..at + 1, Discard)]);
        }
    });
}

#[test]
fn many_readers_of_everything_then_readers_and_writers_of_each_tile() {
    assert_linear(|rig, [x, _], size| {
        (0..size).for_each(|_| _ = rig.task(D0, &[(x, 0..size, Read)]));
        (0..size).for_each(|at| _ = rig.task(D0, &[(x, at..at + 1, Read)]));
        write_each(rig, x, size);
    });
}

#[test]
fn live_snapshots_of_one_buffer() {
    assert_linear(|rig, _, size| {
        let (x, mut freezes) = (rig.host_buffer(4 * size), Vec::new());
        for at in 0..size {
            freezes.extend([rig.snapshot(x, at..at + 1), rig.snapshot(x, 0..size), rig.snapshot(x, 0..at + 1)]);
            rig.task(HOST, &[(x, 3 * size + at..3 * size + at + 1, ReadWrite)]);
        }
    });
}

#[test]
fn reads_after_scattered_writes_cost_what_they_did_before() {
    assert_linear(|rig, _, size| {
        let x = rig.host_buffer(4 * size);
        rig.task(D0, &[(x, 0..3 * size, Read)]);
        (0..size / 2).for_each(|at| _ = rig.task(D0, &[(x, 5 * at..5 * at + 1 + at % 2, Discard)]));
        rig.finish_all();
        (0..size).for_each(|_| _ = rig.task(D0, &[(x, 0..3 * size, Read)]));
    });
}

#[test]
fn a_tile_costs_the_same_whatever_its_rows() {
    let cost = |rows: usize| {
        let mut rig = Rig::new();
        let x = rig.host_buffer(64 * (2 * rows + 2));
        let tile = |row: usize, column: usize, halo: usize| {
            let (start, extent) =
                (64 * (1 + row * rows - halo) + 4 + 8 * column - halo, [8 + 2 * halo, rows + 2 * halo, 1]);
            Strided { start, extent, pitch: [64, 0] }
        };
        STEPS.set(0);
        for (halo, mode) in [(0, ReadWrite), (1, Read), (0, Discard)] {
            (0..12).for_each(|at| _ = rig.tile([D0, PEER, HOST][at % 3], x, tile(at / 6, at % 6, halo), mode));
        }
        (rig.notes.size(), STEPS.get())
    };
    assert_eq!(cost(100_000), cost(10));
}

#[test]
fn a_recording_of_all_pairs_is_left_to_be_planned_one_by_one() {
    let mut rig = Rig::new();
    let [a, b] = [(); 2].map(|()| rig.planner.add_buffer(2000));
    let plan = |size: usize| {
        let step = |(from, to)| (0..size).map(move |at| spans(D0, &[(from, 0..size, Read), (to, at..at + 1, Discard)]));
        let commands: Vec<_> = [(a, b), (b, a)].into_iter().flat_map(step).collect();
        RecordedPlan::new(commands.iter().map(|spans| &spans[..]))
    };
    assert!(plan(64).is_some() && plan(2000).is_none());
}

/// Wide reads go through cells and joins, which must neither lose an order nor add one.
#[test]
fn tasks_follow_exactly_those_that_they_conflict_with() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let (mut rig, size) = (Rig::new(), random.usize(100..600));
        let x = rig.planner.add_buffer(size);
        let mut tasks: Vec<_> =
            write_each(&mut rig, x, size).into_iter().enumerate().map(|(at, op)| (op, at..at + 1, true)).collect();
        let mut writers: Vec<_> = tasks.iter().map(|task| task.0).collect();
        let mut expected: std::collections::BTreeMap<_, _> = writers.iter().map(|op| (*op, Ancestors::new())).collect();
        for _ in 0..300 {
            let (start, writes) = (random.usize(..size), random.u8(..8) == 0);
            let range = match random.u8(..3) {
                _ if writes => start..size.min(start + random.usize(1..4)),
                0 => 0..size,
                _ => start..random.usize(start + 1..=size),
            };
            let op = rig.task(D0, &[(x, range.clone(), if writes { Discard } else { Read })]);
            let conflicting =
                tasks.iter().filter(|(_, other, wrote)| (writes || *wrote) && crate::plan::overlap(other, &range));
            let mut ancestors = Ancestors::new();
            for (other, ..) in conflicting.rev() {
                if ancestors.insert(*other) {
                    ancestors.extend(&expected[other]);
                }
            }
            assert_eq!(rig.tasks_before(op, false), ancestors);
            match writes {
                true => writers[range.clone()].fill(op),
                false => assert_eq!(rig.tasks_before(op, true), writers[range.clone()].iter().copied().collect()),
            }
            expected.insert(op, ancestors);
            tasks.push((op, range, writes));
        }
    }
}

#[test]
fn a_join_passes_on_no_failure_that_a_discard_has_healed() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(100);
    let bad = write_each(&mut rig, x, 100)[7];
    rig.set(bad, Status::Failed);
    let before = [(); 3].map(|()| rig.task(D0, &[(x, 0..100, Read)]));
    rig.task(D0, &[(x, 7..8, Discard)]);
    let after = rig.task(D0, &[(x, 0..100, Read)]);
    assert!(before.iter().all(|reader| rig.needs(*reader, bad)) && !rig.needs(after, bad));
}
