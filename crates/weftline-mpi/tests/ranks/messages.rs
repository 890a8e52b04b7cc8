//! Sends and receives.

use weftline::ErrorKind::{InvalidArgument, LengthMismatch, OutOfBounds, TaskFailed, Unsupported};
use weftline::{Error, ErrorKind};

use crate::{Gate, LONG, Rank, assert_fails, meet, on_ranks, poison};

fn values(rank: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 7 + rank) as u32).collect()
}

#[test]
fn a_ring_passes_ranges_of_every_length_and_leaves_the_rest_alone() {
    on_ranks(3, |Rank { mut world, rank, size, queue, runtime }| {
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        for (len, to, from) in [0, 1, 1000, LONG].into_iter().flat_map(|len| [(len, next, previous), (len, rank, rank)])
        {
            let (out, into) =
                (runtime.buffer_from(&values(rank, len + 3)).unwrap(), runtime.zeros::<u32>(len + 2).unwrap());
            world.send(&queue, out.read(3..), to, u16::MAX).unwrap();
            world.receive(&queue, into.discard_write(1..=len), from, u16::MAX).unwrap();
            assert_eq!(into.to_vec().unwrap(), [&[0], &values(from, len + 3)[3..], &[0]].concat());
        }
        queue.wait().unwrap();
    });
}

#[test]
fn messages_match_as_submitted_and_wait_only_for_their_own_ranges() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let x = runtime.buffer_from(&vec![2u32; 2 * LONG]).unwrap();
        // In the first round the first send is late, and in the second the first receive.
        for late in 0..2 {
            let gate = (rank == late).then(|| Gate::new(&queue, x.read_write(..LONG)));
            let [first, second] = [0..LONG, LONG..2 * LONG].map(|half| match rank {
                0 => world.send(&queue, x.read(half), 1, 0).unwrap(),
                _ => world.receive(&queue, x.discard_write(half), 0, 0).unwrap(),
            });
            second.wait().unwrap();
            assert_eq!(x.host_read(LONG..).unwrap()[..], vec![2; LONG]);
            assert!(!first.is_done() || (rank, late) == (0, 1));
            meet();
            gate.into_iter().for_each(|gate| gate.open(if rank == 0 { 1 } else { 9 }));
            queue.wait().unwrap();
            assert_eq!(x.host_read(..LONG).unwrap()[..], vec![1; LONG]);
            if rank == 1 {
                queue.fill(x.discard_write(..), 0).unwrap();
            }
        }
    });
}

#[test]
fn messages_that_become_ready_in_a_scrambled_order_all_find_their_receives() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        // The tags lie on both sides of the last that MPI is sure to have room for.
        let (tags, len) = ([0, 32_762, 32_763], 300);
        let (out, into) = (runtime.zeros::<u32>(len).unwrap(), runtime.zeros::<u32>(len).unwrap());
        let mut gates: Vec<_> =
            (0..len).map(|index| (index, Gate::new(&queue, out.read_write(index..=index)))).collect();
        for index in 0..len {
            world.send(&queue, out.read(index..=index), 1 - rank, tags[index % 3]).unwrap();
            world.receive(&queue, into.discard_write(index..=index), 1 - rank, tags[index % 3]).unwrap();
        }
        gates.sort_by_key(|(index, _)| index / 10 * 7 % 30);
        gates.into_iter().for_each(|(index, gate)| gate.open(values(rank, len)[index]));
        assert_eq!(into.to_vec().unwrap(), values(1 - rank, len));
    });
}

#[test]
fn tags_match_apart_from_each_other() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let (out, into) = (runtime.buffer_from(&[1u8, 2, 3]).unwrap(), runtime.zeros::<u8>(3).unwrap());
        for (index, (sent, received)) in [(5, 6), (6, 5), (5, 5)].into_iter().enumerate() {
            world.send(&queue, out.read(index..=index), 1 - rank, sent).unwrap();
            world.receive(&queue, into.discard_write(index..=index), 1 - rank, received).unwrap();
        }
        assert_eq!(into.to_vec().unwrap(), [2, 1, 3]);
    });
}

#[test]
fn two_ranks_can_swap_a_range_in_place() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let x = runtime.buffer_from(&values(rank, LONG)).unwrap();
        for _ in 0..5 {
            world.send(&queue, x.read(..), 1 - rank, 0).unwrap();
            world.receive(&queue, x.discard_write(..), 1 - rank, 0).unwrap();
        }
        assert_eq!(x.to_vec().unwrap(), values(1 - rank, LONG));

        world.send(&queue, x.read(..), 1 - rank, 0).unwrap();
        let short = world.receive(&queue, x.discard_write(1..), 1 - rank, 0).unwrap();
        assert_fails(short.wait(), LengthMismatch, "sent 1200000 bytes");
    });
}

#[test]
fn a_thousand_pending_receives_hold_no_thread() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (out, into) = (runtime.buffer_from(&values(rank, 1000)).unwrap(), runtime.zeros::<u32>(1000).unwrap());
        queue.host_task(into.read(..), |_| ()).unwrap().wait().unwrap();
        let before = threads();
        let mut receive = |index| world.receive(&queue, into.discard_write(index..=index), 1 - rank, 0).unwrap();
        let receives: Vec<_> = (0..1000).map(&mut receive).collect();
        // Host work starts in order, so any thread that a receive took would be there by now.
        queue.host_task(out.read(..), |_| ()).unwrap().wait().unwrap();
        assert!(threads() <= before, "{before} threads became {}", threads());
        assert!(receives.iter().all(|receive| !receive.is_done()));
        meet();
        (0..1000).for_each(|index| _ = world.send(&queue, out.read(index..=index), 1 - rank, 0).unwrap());
        assert_eq!(into.to_vec().unwrap(), values(1 - rank, 1000));
    });
}

#[test]
fn only_the_message_leaves_and_enters_a_device() {
    on_ranks(2, |Rank { mut world, rank, runtime, .. }| {
        let queue = runtime.device("opencl").unwrap().new_queue();
        let x = runtime.zeros::<u32>(3000).unwrap();
        queue.fill(x.discard_write(..), rank as u32 + 1).unwrap();
        world.send(&queue, x.read(..100), 1 - rank, 0).unwrap();
        world.receive(&queue, x.read_write(1000..1100), 1 - rank, 0).unwrap();
        queue.copy(x.read(950..1150), x.discard_write(2000..2200)).unwrap();
        runtime.wait().unwrap();
        assert_eq!((runtime.stats().bytes_to_host, runtime.stats().bytes_to_device), (400, 400));
        let (own, other) = (rank as u32 + 1, 2 - rank as u32);
        assert_eq!(x.host_read(2000..2200).unwrap()[..], [&[own; 50][..], &[other; 100], &[own; 50]].concat());
    });
}

#[test]
fn a_message_of_the_wrong_length_fails_its_receive_alone() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let out = runtime.buffer_from(&values(rank, LONG)).unwrap();
        for (sent, room) in [(3, 4), (4, 3), (0, 1), (LONG, 5), (5, LONG), (LONG, LONG - 1)] {
            let into = runtime.zeros::<u32>(LONG + 2).unwrap();
            let send = world.send(&queue, out.read(..sent), 1 - rank, 7).unwrap();
            world.send(&queue, out.read(..1), 1 - rank, 7).unwrap();
            world.receive(&queue, into.discard_write(..room), 1 - rank, 7).unwrap();
            world.receive(&queue, into.discard_write(LONG + 1..), 1 - rank, 7).unwrap();
            let words = format!("sent {} bytes with tag 7, but the range has {} (at {}", 4 * sent, 4 * room, file!());
            assert_fails(into.host_read(..room), LengthMismatch, &words);
            assert_eq!(into.host_read(room..).unwrap()[..], [vec![0; LONG + 1 - room], values(1 - rank, 1)].concat());
            send.wait().unwrap();
            assert_fails(queue.wait(), LengthMismatch, "`receive` failed");
        }
    });
}

#[test]
fn a_failed_producer_poisons_the_receiver_with_its_cause() {
    on_ranks(3, |Rank { mut world, rank, size, queue, runtime }| {
        let (x, y) = (runtime.zeros::<u32>(LONG).unwrap(), runtime.zeros::<u32>(LONG).unwrap());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        if rank == 0 {
            poison(&queue, x.discard_write(5..6), "the mesh is inside out");
        }
        // After a hundred laps the poison is back where it began, and its text must not have grown.
        for _ in 0..100 * size {
            world.send(&queue, x.read(..), next, 0).unwrap();
            world.receive(&queue, y.discard_write(..), previous, 0).unwrap();
            queue.copy(y.read(..), x.discard_write(..)).unwrap();
        }
        let cause = "on rank 0, `host_task` failed: the mesh is inside out";
        match rank {
            0 => assert!(assert_fails(x.to_vec(), TaskFailed, cause).len() < 300),
            _ => assert_eq!(x.to_vec().unwrap(), vec![0; LONG]),
        }
        assert_fails(queue.wait(), TaskFailed, "the mesh is inside out");

        queue.fill(x.discard_write(..), 3).unwrap();
        world.send(&queue, x.read(..), next, 0).unwrap();
        world.receive(&queue, y.discard_write(..), previous, 0).unwrap();
        assert_eq!(y.to_vec().unwrap(), vec![3; LONG]);
    });
}

#[test]
fn a_cause_keeps_its_kind_and_a_long_one_is_cut() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let (x, y) = (runtime.zeros::<u8>(1).unwrap(), runtime.zeros::<u8>(1).unwrap());
        let error = Error::custom(ErrorKind::DeviceLost, "€".repeat(100_000));
        queue.external_task("make", x.discard_write(..), |task| task.finish(Err(error))).unwrap();
        world.send(&queue, x.read(..), 1 - rank, 0).unwrap();
        world.receive(&queue, y.discard_write(..), 1 - rank, 0).unwrap();
        let text = assert_fails(y.to_vec(), ErrorKind::DeviceLost, "`make` failed: €€");
        assert!(text.len() < 2200 && !text.contains(char::REPLACEMENT_CHARACTER));
    });
}

#[test]
fn a_refused_call_takes_no_place_in_the_order() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let (x, y) = (runtime.buffer_from(&[rank as u8]).unwrap(), runtime.zeros::<u8>(1).unwrap());
        if rank == 0 {
            let huge = runtime.zeros::<u32>(1 << 29).unwrap();
            assert_fails(world.send(&queue, x.read(..), 2, 0), InvalidArgument, "no rank 2");
            assert_fails(world.broadcast(&queue, x.read_write(..), 2), InvalidArgument, "no rank 2");
            assert_fails(world.send(&queue, huge.read(..), 1, 0), InvalidArgument, "limit of 2147483647 bytes");
            assert_fails(world.send(&queue, x.read(..2), 1, 0), OutOfBounds, file!());
            assert_fails(world.receive(&queue, y.discard_write(..2), 1, 0), OutOfBounds, "`receive`");
            assert_fails(world.broadcast(&queue, x.read_write(..2), 0), OutOfBounds, "`broadcast`");
            assert_fails(queue.record(|queue| world.send(queue, x.read(..), 1, 0).map(drop)), Unsupported, "record");
        }
        world.send(&queue, x.read(..), 1 - rank, 0).unwrap();
        world.receive(&queue, y.discard_write(..), 1 - rank, 0).unwrap();
        assert_eq!(y.to_vec().unwrap(), [1 - rank as u8]);
        world.broadcast(&queue, y.read_write(..), 0).unwrap();
        assert_eq!(y.to_vec().unwrap(), [1]);
    });
}
