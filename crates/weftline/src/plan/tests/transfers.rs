use super::rig::Step::{Copy, Zero};
use super::rig::*;
use crate::ids::Status;
use crate::plan::Mode::*;

#[test]
fn only_stale_runs_move_and_only_once() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(100);
    rig.task(D0, &[(x, 20..40, Discard)]);
    rig.task(D0, &[(x, 0..100, Reserve)]);
    assert_eq!(rig.moves(), []);
    rig.task(D0, &[(x, 10..50, Read)]);
    assert_eq!(rig.moves(), [Copy(HOST, D0, 10..20), Copy(HOST, D0, 40..50)]);
    rig.task(D0, &[(x, 10..50, Read)]);
    assert_eq!(rig.moves(), []);
    rig.task(HOST, &[(x, 0..100, Read)]);
    assert_eq!(rig.moves(), [Copy(D0, HOST, 20..40)]);
    assert_eq!(rig.notes.blocks, [(HOST, 100), (D0, 100)]);
}

#[test]
fn zeros_are_made_where_they_are_needed() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(100);
    rig.task(D0, &[(x, 0..60, Read)]);
    rig.task(D0, &[(x, 0..10, ReadWrite)]);
    rig.task(HOST, &[(x, 0..100, Read)]);
    assert_eq!(rig.moves(), [Zero(D0, 0..60), Copy(D0, HOST, 0..10), Zero(HOST, 10..100)]);
}

#[test]
fn a_transfer_does_not_tie_one_range_to_the_writer_of_another() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(100);
    let slow = rig.task(HOST, &[(x, 0..50, ReadWrite)]);
    let whole = rig.task(D0, &[(x, 0..100, Read)]);
    let half = rig.task(D0, &[(x, 50..100, Read)]);
    assert!(rig.needs(whole, slow) && !rig.follows(half, slow));
}

#[test]
fn runs_whose_writers_have_finished_move_together() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(100);
    (0..10).for_each(|tile| _ = rig.task(D0, &[(x, tile * 10..tile * 10 + 10, Discard)]));
    rig.finish_all();
    rig.task(HOST, &[(x, 0..100, Read)]);
    assert_eq!(rig.moves(), [Copy(D0, HOST, 0..100)]);
}

#[test]
fn peers_copy_directly_and_strangers_through_the_host_in_pieces() {
    let (mut rig, len, half) = (Rig::new(), 16 << 20, 8 << 20);
    let x = rig.planner.add_buffer(len);
    rig.task(D0, &[(x, 0..len, Discard)]);
    rig.task(PEER, &[(x, 0..len, Read)]);
    assert_eq!(rig.moves(), [Copy(D0, PEER, 0..len)]);
    rig.task(STRANGER, &[(x, 0..len, Read)]);
    let hops = [0..half, half..len].map(|piece| [Copy(D0, HOST, piece.clone()), Copy(HOST, STRANGER, piece)]);
    assert_eq!(rig.moves(), hops.concat());
}

#[test]
fn a_download_waits_for_the_writer_and_not_for_other_readers() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(8);
    let writer = rig.task(D0, &[(x, 0..8, Discard)]);
    let long_reader = rig.task(D0, &[(x, 0..8, Read)]);
    let host = rig.task(HOST, &[(x, 0..8, Read)]);
    assert!(rig.needs(host, writer) && !rig.follows(host, long_reader));
}

#[test]
fn a_failed_upload_is_made_again() {
    let mut rig = Rig::new();
    let x = rig.host_buffer(8);
    let first = rig.task(D0, &[(x, 0..8, Read)]);
    let upload = rig.edges(first)[0].op;
    rig.set(upload, Status::Failed);
    let second = rig.task(D0, &[(x, 0..8, Read)]);
    assert_eq!(rig.moves(), [Copy(HOST, D0, 0..8), Copy(HOST, D0, 0..8)]);
    assert!(!rig.needs(second, upload));
}

#[test]
fn poisoned_values_are_not_moved_again() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(8);
    let bad = rig.task(HOST, &[(x, 0..8, Discard)]);
    let held = rig.task(D0, &[(x, 0..8, Read)]);
    let upload = rig.edges(held)[0].op;
    [bad, upload].into_iter().for_each(|op| rig.set(op, Status::Failed));
    rig.moves();
    rig.task(D0, &[(x, 0..8, Read)]);
    let host = rig.task(HOST, &[(x, 0..8, Read)]);
    assert!(rig.moves().is_empty() && rig.needs(host, bad) && !rig.follows(host, held));
}

#[test]
fn a_lost_device_is_no_source_while_another_remains() {
    let mut rig = Rig::new();
    let x = rig.planner.add_buffer(8);
    rig.task(D0, &[(x, 0..8, Discard)]);
    rig.task(PEER, &[(x, 0..8, Read)]);
    rig.finish_all();
    rig.moves();
    rig.notes.lost = Some(D0);
    rig.task(HOST, &[(x, 0..8, Read)]);
    assert_eq!(rig.moves(), [Copy(PEER, HOST, 0..8)]);
}
