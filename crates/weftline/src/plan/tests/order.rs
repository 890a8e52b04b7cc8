use super::rig::*;
use crate::ids::{Edge, Status};
use crate::plan::Mode::*;
use crate::plan::{Part, Purpose, RecordedPlan, Refusal};

#[test]
fn conflicts_make_edges_and_only_reads_carry_data() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(100);
    let write = rig.task(D0, &[(x, 0..100, Discard)]);
    let [first, second] = [(); 2].map(|()| rig.task(D0, &[(x, 0..100, Read)]));
    let overwrite = rig.task(D0, &[(x, 0..100, Discard)]);
    let update = rig.task(D0, &[(x, 0..100, ReadWrite)]);
    assert_eq!(rig.edges(write), []);
    assert_eq!([rig.edges(first), rig.edges(second)], [[Edge::data(write)]; 2]);
    assert_eq!(rig.edges(overwrite), [write, first, second].map(Edge::order));
    assert_eq!(rig.edges(update), [Edge::data(overwrite)]);
}

#[test]
fn ranges_that_touch_are_independent_and_one_shared_byte_orders_them() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(100);
    let left = rig.task(D0, &[(x, 0..50, Discard)]);
    let right = rig.task(D0, &[(x, 50..100, Discard)]);
    let across = rig.task(D0, &[(x, 49..51, Read)]);
    let empty = rig.task(D0, &[(x, 50..50, ReadWrite)]);
    let beside = rig.task(D0, &[(x, 0..49, Discard)]);
    assert_eq!([rig.edges(right), rig.edges(empty)], [[]; 2]);
    assert_eq!(rig.edges(across), [left, right].map(Edge::data));
    assert_eq!(rig.edges(beside), [Edge::order(left)]);
}

#[test]
fn finished_work_leaves_no_edge_but_poison_stays_until_a_discard() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(8);
    let (good, bad) = (rig.task(D0, &[(x, 0..4, Discard)]), rig.task(D0, &[(x, 4..8, Discard)]));
    rig.set(good, Status::Done);
    rig.set(bad, Status::Failed);
    let reader = rig.task(D0, &[(x, 0..8, Read)]);
    assert_eq!(rig.edges(reader), [Edge::data(bad)]);
    let heal = rig.task(D0, &[(x, 4..8, Discard)]);
    let later = rig.task(D0, &[(x, 0..8, Read)]);
    assert!(rig.needs(later, heal) && !rig.needs(later, bad));
}

#[test]
fn a_reader_that_follows_the_last_one_replaces_it() {
    let mut rig = Rig::new();
    let (a, sum) = (rig.planner.add_buffer(8), rig.planner.add_buffer(8));
    let fill = rig.task(D0, &[(a, 0..8, Discard), (sum, 0..8, Discard)]);
    let last = (0..1000).map(|_| rig.task(D0, &[(a, 0..8, Read), (sum, 0..8, ReadWrite)])).fold(fill, |_, op| op);
    let writer = rig.task(D0, &[(a, 0..8, Discard)]);
    assert_eq!(rig.edges(writer), [fill, last].map(Edge::order));
}

#[test]
fn readers_on_two_devices_do_not_wait_for_each_other() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(64);
    let first = rig.task(D0, &[(x, 0..64, Read)]);
    let second = rig.task(STRANGER, &[(x, 0..64, Read)]);
    assert!(!rig.follows(second, first));
}

#[test]
fn a_host_write_refuses_the_whole_buffer_and_plans_nothing() {
    let mut rig = Rig::new();
    let (x, y, taken) = (rig.host_buffer(64), rig.host_buffer(64), crate::error::Caller::here());
    rig.planner.set_host_write(y, Some(taken));
    let refused = rig.try_as(Purpose::Task, D0, &[(x, 0..64, Read), (y, 0..0, Read)]);
    assert_eq!(refused, Err(Refusal::HostWriteAlive { buffer: y, taken }));
    assert_eq!(rig.moves(), []);
}

#[test]
fn a_recording_has_its_true_edges_and_needs_only_what_it_reads_first() {
    let mut rig = Rig::new();
    let (x, y) = (rig.planner.add_buffer(100), rig.planner.add_buffer(100));
    let commands = [
        spans(D0, &[(x, 10..20, Read), (y, 0..10, Discard)]),
        spans(D0, &[(x, 10..20, Read), (y, 30..40, Discard)]),
        spans(D0, &[(y, 0..10, ReadWrite)]),
        spans(D0, &[(y, 0..10, Read), (x, 15..25, Discard)]),
    ];
    let plan = RecordedPlan::new(commands.iter().map(|spans| &spans[..])).unwrap();
    // The last command also overwrites what the first read, but follows it through the third.
    assert_eq!(plan.edges, [vec![], vec![], vec![0], vec![1, 2]]);
    assert_eq!(plan.spans.iter().map(|span| span.range.clone()).collect::<Vec<_>>(), [10..25, 0..40]);
    let parts =
        [(0, 10..15, Read), (0, 15..20, ReadWrite), (0, 20..25, Discard), (1, 0..10, Discard), (1, 30..40, Discard)];
    assert_eq!(plan.parts, parts.map(|(span, range, mode)| Part { span, bytes: range.into(), mode }));
}
