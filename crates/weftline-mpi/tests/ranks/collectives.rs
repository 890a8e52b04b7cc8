//! Broadcasts and all-reduces.

use std::fmt::Debug;

use weftline::ErrorKind::{Aliased, InvalidArgument, LengthMismatch, TaskFailed};
use weftline_mpi::Reducible;
use weftline_mpi::Reduction::{Max, Min, Product, Sum};

use crate::{Gate, LONG, Rank, assert_fails, meet, on_ranks, poison};

#[test]
fn a_broadcast_comes_from_any_root_and_only_reads_there() {
    on_ranks(3, |Rank { mut world, rank, size, runtime, .. }| {
        let queue = runtime.device("opencl").unwrap().new_queue();
        for (root, len) in (0..size).flat_map(|root| [0, 1, LONG].map(|len| (root, len))) {
            let (x, before) = (runtime.zeros::<u32>(len + 1).unwrap(), runtime.stats());
            queue.fill(x.discard_write(..), rank as u32 + 1).unwrap();
            world.broadcast(&queue, x.read_write(1..), root).unwrap();
            queue.prefetch(&x, ..).unwrap();
            runtime.wait().unwrap();
            let (after, bytes) = (runtime.stats(), 4 * len as u64);
            let moved = (after.bytes_to_host - before.bytes_to_host, after.bytes_to_device - before.bytes_to_device);
            assert_eq!(moved, if rank == root { (bytes, 0) } else { (0, bytes) });
            assert_eq!(x.to_vec().unwrap(), [vec![rank as u32 + 1], vec![root as u32 + 1; len]].concat());
        }
    });
}

/// `own` has a value for each rank, and `results` one for each reduction.
fn check_reductions<T: Reducible + PartialEq + Debug>(on: &mut Rank, own: [T; 3], results: [T; 4]) {
    let Rank { world, rank, queue, runtime, .. } = on;
    for (reduction, result) in [Sum, Product, Min, Max].into_iter().zip(results) {
        for len in [0, 1, 10_001] {
            let (x, y) = (runtime.buffer_from(&vec![own[*rank]; len]).unwrap(), runtime.zeros(len).unwrap());
            world.all_reduce(queue, x.read(..), y.discard_write(..), reduction).unwrap();
            world.all_reduce_in_place(queue, x.read_write(..), reduction).unwrap();
            for found in [x.to_vec().unwrap(), y.to_vec().unwrap()] {
                assert_eq!(found.iter().find(|value| **value != result), None, "{reduction:?} of {len} × {own:?}");
            }
        }
    }
    queue.wait().unwrap();
}

#[test]
fn every_reduction_of_every_type_is_right() {
    on_ranks(3, |mut on| {
        check_reductions(&mut on, [3i32, -5, 2], [0, -30, -5, 3]);
        check_reductions(&mut on, [3i64 << 40, -5, 2], [(3 << 40) - 3, -30 << 40, -5, 3 << 40]);
        check_reductions(&mut on, [1u32, 1 << 31, 1], [(1 << 31) + 2, 1 << 31, 1, 1 << 31]);
        check_reductions(&mut on, [1u64, 1 << 63, 1], [(1 << 63) + 2, 1 << 63, 1, 1 << 63]);
        check_reductions(&mut on, [0.5f32, -4.0, 3.0], [-0.5, -6.0, -4.0, 3.0]);
        check_reductions(&mut on, [0.5f64, -4.0, 3.0], [-0.5, -6.0, -4.0, 3.0]);
    });
}

#[test]
fn collectives_start_as_submitted_whichever_is_ready_first() {
    on_ranks(3, |Rank { mut world, rank, queue, runtime, .. }| {
        let x = runtime.zeros::<u32>(40).unwrap();
        let mut gates: Vec<_> = (0..40).map(|index| (index, Gate::new(&queue, x.read_write(index..=index)))).collect();
        let submit = |index: usize| match index % 2 {
            0 => world.all_reduce_in_place(&queue, x.read_write(index..=index), Sum).unwrap(),
            _ => world.broadcast(&queue, x.read_write(index..=index), 2).unwrap(),
        };
        let events: Vec<_> = (0..40).map(submit).collect();
        let (_, first) = gates.remove(0);
        gates.sort_by_key(|(index, _)| index * [1, 40, 17][rank] % 41);
        gates.into_iter().for_each(|(index, gate)| gate.open((100 * index + rank) as u32));

        // Messages pass collectives that are held up.
        let y = runtime.buffer_from(&[7u8, 0]).unwrap();
        world.send(&queue, y.read(..1), (rank + 1) % 3, 0).unwrap();
        world.receive(&queue, y.discard_write(1..), (rank + 2) % 3, 0).unwrap();
        assert_eq!(y.to_vec().unwrap(), [7, 7]);
        assert!(events.iter().all(|event| !event.is_done()));
        meet();

        first.open(rank as u32);
        let expected = (0..40).map(|index| if index % 2 == 0 { 300 * index + 3 } else { 100 * index + 2 });
        assert_eq!(x.to_vec().unwrap(), expected.collect::<Vec<_>>());
    });
}

#[test]
fn poison_on_one_rank_reaches_all() {
    on_ranks(3, |Rank { mut world, rank, queue, runtime, .. }| {
        let (x, y) = (runtime.zeros::<f32>(LONG).unwrap(), runtime.zeros::<f32>(LONG).unwrap());
        let reasons = ["", "short", "a rather longer reason"];
        if rank > 0 {
            poison(&queue, x.discard_write(..1), reasons[rank]);
        }
        world.all_reduce(&queue, x.read(..), y.discard_write(..), Sum).unwrap();
        let text = assert_fails(y.to_vec(), TaskFailed, reasons[rank.max(1)]);
        assert!(!text.contains('\0') && text.contains("on rank 1") == (rank == 0), "{text:?}");

        world.broadcast(&queue, x.read_write(..), 2).unwrap();
        assert_fails(x.to_vec(), TaskFailed, reasons[2]);

        // What a broadcast overwrites is healed.
        if rank == 0 {
            queue.fill(x.discard_write(..), 2.0).unwrap();
        }
        world.broadcast(&queue, x.read_write(..), 0).unwrap();
        world.all_reduce(&queue, x.read(..), y.read_write(..), Sum).unwrap();
        assert_eq!(y.to_vec().unwrap(), vec![6.0; LONG]);
    });
}

#[test]
fn ranks_that_disagree_all_get_an_error() {
    on_ranks(3, |Rank { mut world, rank, queue, runtime, .. }| {
        let (x, z) = (runtime.zeros::<i32>(8).unwrap(), runtime.zeros::<f32>(8).unwrap());
        let fresh = || queue.fill(x.discard_write(..), 1).map(|_| x.read_write(..)).unwrap();
        let odd = rank == 1;
        let event = world.broadcast(&queue, x.read_write(..if odd { 0 } else { 8 }), 0).unwrap();
        assert_fails(event.wait(), LengthMismatch, "from 0 to 32 bytes");
        let event = world.all_reduce_in_place(&queue, z.read_write(..1 + rank), Sum).unwrap();
        assert_fails(event.wait(), LengthMismatch, "from 4 to 12 bytes");
        queue.fill(z.discard_write(..), 1.0).unwrap();

        let events = [
            world.broadcast(&queue, fresh(), usize::from(odd)),
            world.all_reduce_in_place(&queue, fresh(), if odd { Min } else { Max }),
            if odd { world.broadcast(&queue, fresh(), 0) } else { world.all_reduce_in_place(&queue, fresh(), Sum) },
            match odd {
                true => world.all_reduce_in_place(&queue, z.read_write(..), Sum),
                false => world.all_reduce_in_place(&queue, fresh(), Sum),
            },
        ];
        events.into_iter().for_each(|event| _ = assert_fails(event.unwrap().wait(), InvalidArgument, "different"));

        assert_fails(world.all_reduce(&queue, x.read(..3), x.read_write(4..), Sum), LengthMismatch, "3 elements");
        assert_fails(world.all_reduce(&queue, x.read(..4), x.read_write(2..6), Sum), Aliased, "overlap");
        world.all_reduce_in_place(&queue, fresh(), Sum).unwrap();
        assert_eq!(x.to_vec().unwrap(), [3; 8]);
    });
}
