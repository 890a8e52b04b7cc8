use super::rig::Step::Copy;
use super::rig::*;
use crate::ids::Status;
use crate::plan::Mode::*;
use crate::plan::{Purpose, Refusal};

const MIB: usize = 1 << 20;

#[test]
fn a_write_goes_round_a_snapshot_at_the_cost_of_its_own_size() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(8 * MIB);
    let freeze = rig.snapshot(x, 0..2 * MIB);
    rig.task(HOST, &[(x, 2 * MIB..3 * MIB, ReadWrite)]);
    assert_eq!(rig.moves(), []);
    rig.task(HOST, &[(x, 8..16, ReadWrite)]);
    assert_eq!((rig.moves(), &rig.notes.blocks[1..]), (vec![Copy(HOST, HOST, 8..16)], &[(HOST, 8)][..]));
    drop(freeze);
    rig.task(HOST, &[(x, 0..8 * MIB, Discard)]);
    assert_eq!((rig.notes.blocks.len(), rig.notes.live_blocks), (2, 1));
}

#[test]
fn four_bytes_of_a_large_buffer_get_four_bytes_of_host_memory() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(1024 * MIB);
    rig.task(D0, &[(x, 0..1024 * MIB, Discard)]);
    rig.snapshot(x, 4..8);
    assert_eq!((rig.moves(), &rig.notes.blocks[1..]), (vec![Copy(D0, HOST, 4..8)], &[(HOST, 4)][..]));
}

#[test]
fn many_small_reads_do_not_add_up_to_a_whole_host_block() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(1024 * MIB);
    rig.task(D0, &[(x, 0..1024 * MIB, Discard)]);
    (0..1000).for_each(|index| drop(rig.snapshot(x, 4 * index..4 * index + 4)));
    assert!(rig.notes.live_blocks < 100 && rig.notes.blocks[1..].iter().all(|block| *block == (HOST, 4)));
}

#[test]
fn small_reads_of_a_buffer_larger_than_the_host_do_not_pile_up() {
    let mut rig = Rig::with_limits(usize::MAX, MIB);
    let x = rig.planner.add_buffer(2 * MIB);
    rig.task(D0, &[(x, 0..MIB, Discard)]);
    (0..1000).for_each(|index| drop(rig.snapshot(x, 4 * index..4 * index + 4)));
    assert!(rig.notes.live_blocks < 100, "{} blocks", rig.notes.live_blocks);
}

#[test]
fn stale_parts_stay_on_a_device_until_a_whole_block_stands_in_for_them() {
    let mut rig = Rig::with_budget(130);
    let (x, other) = (rig.host_buffer(100), rig.planner.add_buffer(100));
    rig.task(D0, &[(other, 0..100, Discard)]);
    rig.task(D0, &[(x, 0..10, Read), (x, 20..30, Read)]);
    rig.task(HOST, &[(x, 0..10, Discard)]);
    rig.planner.remove_buffer(other, &mut rig.notes);
    assert_eq!(rig.notes.live_blocks, 3);
    rig.task(D0, &[(x, 50..60, Read)]);
    assert_eq!((rig.notes.blocks.last(), rig.notes.live_blocks), (Some(&(D0, 100)), 3));
    rig.task(D0, &[(x, 20..30, Discard)]);
    assert_eq!(rig.notes.live_blocks, 2);
}

#[test]
fn a_discarding_host_write_takes_a_new_block_only_if_the_old_is_in_use() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(64);
    let reader = rig.task(HOST, &[(x, 0..64, Read)]);
    let write = rig.try_as(Purpose::HostDiscard, HOST, &[(x, 0..64, Discard)]).unwrap();
    assert!(!rig.follows(write, reader));
    rig.finish_all();
    rig.try_as(Purpose::HostDiscard, HOST, &[(x, 0..64, Discard)]).unwrap();
    assert_eq!((rig.notes.blocks.len(), rig.notes.live_blocks), (2, 1));
}

#[test]
fn renaming_leaves_a_bounded_number_of_blocks() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(MIB);
    rig.task(D0, &[(x, 0..MIB, Discard)]);
    let freezes: Vec<_> = (0..1000).map(|index| rig.snapshot(x, 4 * index..4 * index + 4)).collect();
    assert!(rig.notes.live_blocks < 100, "{} blocks for {} snapshots", rig.notes.live_blocks, freezes.len());
    rig.moves();
    rig.task(HOST, &[(x, 0..4000, Read)]);
    assert!(!rig.moves().iter().any(|step| matches!(step, Copy(D0, ..))));
}

#[test]
fn a_buffer_that_does_not_fit_gets_only_the_ranges_in_use() {
    let mut rig = Rig::with_budget(100);
    let (small, large) = (rig.host_buffer(40), rig.host_buffer(1000));
    rig.task(D0, &[(small, 0..10, Read), (large, 0..20, Read), (large, 10..30, Read), (large, 500..510, Discard)]);
    assert_eq!(rig.notes.blocks[2..], [(D0, 40), (D0, 30), (D0, 10)]);
}

#[test]
fn idle_blocks_go_stale_first_then_shared_then_oldest() {
    let mut rig = Rig::with_budget(40);
    let [old, new, shared, stale] = [(); 4].map(|()| rig.host_buffer(10));
    for (buffer, mode) in [(old, ReadWrite), (new, ReadWrite), (shared, Read), (stale, Read)] {
        rig.task(D0, &[(buffer, 0..10, mode)]);
    }
    rig.task(HOST, &[(stale, 0..10, Discard)]);
    let intrude = |rig: &mut Rig| {
        rig.finish_all();
        rig.moves();
        let intruder = rig.planner.add_buffer(10);
        rig.task(D0, &[(intruder, 0..10, Discard)]);
        rig.moves()
    };
    let is_there = |rig: &Rig, buffer| rig.planner.held_elsewhere(buffer, &(0..10).into(), D0).is_none();
    assert!(intrude(&mut rig).is_empty() && is_there(&rig, shared));
    assert!(intrude(&mut rig).is_empty() && !is_there(&rig, shared));
    assert_eq!(intrude(&mut rig), [Copy(D0, HOST, 0..10)]);
    assert!(!is_there(&rig, old) && is_there(&rig, new));
}

#[test]
fn a_failed_download_is_no_reason_to_evict_without_a_write_back() {
    let mut rig = Rig::with_budget(10);
    let (x, y) = (rig.planner.add_buffer(10), rig.planner.add_buffer(10));
    rig.task(D0, &[(x, 0..10, Discard)]);
    let reader = rig.task(HOST, &[(x, 0..10, Read)]);
    let download = rig.edges(reader)[0].op;
    rig.set(download, Status::Failed);
    rig.task(D0, &[(y, 0..10, Discard)]);
    let later = rig.task(HOST, &[(x, 0..10, Read)]);
    assert!(!rig.needs(later, download));
}

#[test]
fn a_refill_waits_for_its_victim_alone_so_that_chunks_overlap() {
    let mut rig = Rig::with_budget(30);
    let x = rig.host_buffer(100);
    let tasks: Vec<_> = (0..5).map(|chunk| rig.task(D0, &[(x, chunk * 10..chunk * 10 + 10, ReadWrite)])).collect();
    assert!(rig.follows(tasks[3], tasks[0]) && rig.follows(tasks[4], tasks[1]));
    assert!(!rig.follows(tasks[3], tasks[1]) && !rig.follows(tasks[4], tasks[2]) && !rig.needs(tasks[3], tasks[0]));
}

#[test]
fn a_block_that_is_too_large_to_keep_gives_way_to_exact_ranges() {
    let mut rig = Rig::with_budget(100);
    let (x, y) = (rig.host_buffer(90), rig.host_buffer(50));
    let writer = rig.task(D0, &[(x, 0..90, ReadWrite)]);
    rig.moves();
    let both = rig.task(D0, &[(x, 0..50, Read), (y, 0..50, Read)]);
    assert_eq!(rig.moves(), [Copy(D0, HOST, 0..90), Copy(HOST, D0, 0..50), Copy(HOST, D0, 0..50)]);
    assert!(rig.needs(both, writer));
}

#[test]
fn a_task_beyond_the_budget_is_refused_with_both_sizes_and_evicts_nothing() {
    let mut rig = Rig::with_budget(10);
    let buffers = [(); 3].map(|()| rig.host_buffer(4));
    rig.task(D0, &[(buffers[0], 0..4, ReadWrite)]);
    rig.moves();
    let refused = rig.try_as(Purpose::Task, D0, &buffers.map(|buffer| (buffer, 0..4, Read)));
    assert_eq!(refused, Err(Refusal::TooLarge { memory: D0, bytes: 12, limit: 10 }));
    assert_eq!(rig.moves(), []);
}
