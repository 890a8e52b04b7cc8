//! Each kind of waste is found, and programs that merely look alike are left alone.

use weftline::sim::{Model, Simulator};
use weftline::{Queue, Runtime};

use super::{Folder, assert_like, buffer, bump, section};

#[track_caller]
fn assert_waste(folder: &Folder, expected: &[&str]) {
    let report = folder.explain("");
    assert_eq!(section(&report, "Waste").len(), expected.len(), "{report}");
    assert_like(&section(&report, "Waste"), expected);
}

fn run(program: impl FnOnce(&Runtime, &Queue)) -> Folder {
    Folder::of(Runtime::builder(), program)
}

#[test]
fn an_upload_that_is_overwritten_unread_counts_by_its_unread_bytes() {
    let folder = run(|runtime, queue| {
        let x = buffer(runtime, "x");
        queue.upload(&[5; 4096], x.discard_write(..)).unwrap();
        queue.fill(x.discard_write(..1024), 0).unwrap();
        bump(queue, "use", &x);
    });
    let finding = "the upload of `x` at waste.rs:* was overwritten unread by `fill` at * (1 transfer, 4 KiB, *)";
    assert_waste(&folder, &[finding]);
}

#[test]
fn prefetches_that_the_host_overwrites_count_together() {
    let folder = run(|runtime, queue| {
        let mut x = buffer(runtime, "x");
        for _ in 0..3 {
            queue.prefetch(&x, ..).unwrap();
            x.host_discard_write(..).unwrap().fill(2);
        }
    });
    assert_waste(
        &folder,
        &["the upload of `x` * overwritten unread by `host_discard_write` * (3 transfers, 48 KiB, *)"],
    );
}

#[test]
fn a_download_that_nobody_reads_is_found() {
    let folder = run(|runtime, queue| {
        let x = buffer(runtime, "x");
        bump(queue, "make", &x);
        queue.on(&runtime.device("host").unwrap()).prefetch(&x, ..).unwrap();
        x.host_read(..1024).unwrap();
    });
    assert_waste(&folder, &["the download of `x` at * was never read (1 transfer, 12 KiB, *)"]);
}

#[test]
fn data_that_bounces_between_the_host_and_a_device_is_found_with_both_users() {
    let folder = run(|runtime, queue| {
        let (x, host) = (buffer(runtime, "x"), queue.on(&runtime.device("host").unwrap()));
        for _ in 0..4 {
            bump(queue, "there", &x);
            bump(&host, "here", &x);
        }
    });
    let users = "`here` at * uses it on host; `there` at * uses it on sim:0";
    assert_waste(&folder, &[&format!("`x` bounces between host and sim:0 (6 transfers, 96 KiB, *); {users}")]);
}

#[test]
fn data_that_bounces_between_peers_is_found() {
    let simulator = Simulator::with_devices(1, [Model::default().peer(true), Model::default().peer(true)]);
    let folder = Folder::on(&simulator, Runtime::builder(), |runtime, queue| {
        let (x, second) = (buffer(runtime, "x"), queue.on(&runtime.device("sim:1").unwrap()));
        for _ in 0..3 {
            bump(queue, "left", &x);
            bump(&second, "right", &x);
        }
    });
    assert_waste(&folder, &["`x` bounces between sim:0 and sim:1 (3 transfers, 48 KiB, *"]);
}

#[test]
fn data_that_eviction_makes_travel_again_is_found() {
    let folder = Folder::of(Runtime::builder().device_memory_limit(20 << 10), |runtime, queue| {
        let (x, y) = (buffer(runtime, "x"), buffer(runtime, "y"));
        [&x, &y, &x].into_iter().for_each(|buffer| drop(bump(queue, "step", buffer)));
        y.host_read(..).unwrap();
    });
    assert_waste(&folder, &["`x` was sent to sim:0 again unchanged, * (1 transfer, 16 KiB, *)"]);
}

#[test]
fn streaming_frames_and_reading_a_result_every_step_are_no_waste() {
    let folder = run(|runtime, queue| {
        let (mut frame, state) = (buffer(runtime, "frame"), buffer(runtime, "state"));
        for _ in 0..4 {
            frame.host_discard_write(..).unwrap().fill(3);
            for buffer in [&frame, &state] {
                bump(queue, "step", buffer);
                buffer.host_read(..).unwrap();
            }
        }
    });
    assert_waste(&folder, &["none"]);
}
