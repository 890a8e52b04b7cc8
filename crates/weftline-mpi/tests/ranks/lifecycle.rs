//! Living inside an application that uses MPI itself, and ending.

use weftline::ErrorKind::{InvalidArgument, TaskFailed, Unsupported};
use weftline::Runtime;
use weftline_mpi::mpi::topology::{Color, SimpleCommunicator};
use weftline_mpi::mpi::traits::{Communicator as _, Destination, Source};
use weftline_mpi::mpi::{self, Threading};
use weftline_mpi::{Communicator, Reduction};

use crate::{Gate, LONG, Rank, assert_fails, in_processes, meet, on_ranks};

#[test]
fn mpi_must_be_running_with_the_highest_thread_level() {
    in_processes(1, || {
        let world = SimpleCommunicator::world();
        assert_fails(Communicator::new(&world), InvalidArgument, "not initialised");
        let (universe, level) = mpi::initialize_with_threading(Threading::Serialized).unwrap();
        assert_eq!(level, Threading::Serialized);
        let words = "provides MPI_THREAD_SERIALIZED, but the progress thread needs MPI_THREAD_MULTIPLE";
        assert_fails(Communicator::new(&world), Unsupported, words);
        drop(universe);
        assert_fails(Communicator::new(&world), InvalidArgument, "finalised");
    });
}

#[test]
fn the_applications_own_messages_and_communicators_are_undisturbed() {
    on_ranks(4, |Rank { mut world, rank, queue, runtime, .. }| {
        let own = SimpleCommunicator::world();
        let mut half = Communicator::new(&own.split_by_color(Color::with_value(rank as i32 % 2)).unwrap()).unwrap();
        assert_eq!((half.rank(), half.size()), (rank / 2, 2));

        let x = runtime.buffer_from(&[rank as u32; 3]).unwrap();
        world.send(&queue, x.read(..1), rank ^ 1, 0).unwrap();
        half.all_reduce_in_place(&queue, x.read_write(2..), Reduction::Sum).unwrap();
        let received = mpi::request::scope(|scope| {
            let request = own.process_at_rank(rank as i32 ^ 1).immediate_send(scope, &77u32);
            let (value, _) = own.any_process().receive::<u32>();
            request.wait();
            value
        });
        world.receive(&queue, x.discard_write(1..2), rank ^ 1, 0).unwrap();
        assert_eq!(received, 77);
        assert_eq!(x.to_vec().unwrap(), [rank, rank ^ 1, rank + (rank ^ 2)].map(|value| value as u32));
    });
}

#[test]
fn a_rank_that_leaves_early_fails_what_waits_for_it_and_finishes_what_it_submitted() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let (x, unwanted) = (runtime.zeros::<u32>(4).unwrap(), runtime.zeros::<u32>(LONG).unwrap());
        if rank == 0 {
            let gate = Gate::new(&queue, x.discard_write(..));
            world.send(&queue, x.read(..1), 1, 0).unwrap();
            world.broadcast(&queue, x.read_write(1..2), 0).unwrap();
            world.send(&queue, unwanted.read(..), 1, 9).unwrap();
            drop(world);
            meet();
            gate.open(5);
            return queue.wait().unwrap();
        }
        world.receive(&queue, x.discard_write(..1), 0, 0).unwrap();
        world.broadcast(&queue, x.discard_write(1..2), 0).unwrap();
        let receive = world.receive(&queue, x.discard_write(2..3), 0, 0).unwrap();
        meet();
        assert_eq!(x.host_read(..2).unwrap()[..], [5, 5]);
        assert_fails(receive.wait(), TaskFailed, "rank 0 closed its communicator without sending");
        for _ in 0..2 {
            let receive = world.receive(&queue, x.discard_write(2..3), 0, 0).unwrap();
            assert_fails(receive.wait(), TaskFailed, "rank 0 closed");
            let broadcast = world.broadcast(&queue, x.discard_write(3..), 0).unwrap();
            assert_fails(broadcast.wait(), TaskFailed, "rank 0 closed its communicator without taking part");
        }
        world.send(&queue, unwanted.read(..), 0, 0).unwrap().wait().unwrap();
    });
}

#[test]
fn finalising_mpi_finishes_the_tasks_and_refuses_more() {
    in_processes(2, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let runtime = Runtime::builder().default_device("host").build().unwrap();
        let (queue, mut world) = (runtime.default_device().new_queue(), Communicator::new(&universe.world()).unwrap());
        let other = 1 - world.rank();
        let x = runtime.buffer_from(&vec![world.rank() as u32; LONG]).unwrap();
        world.send(&queue, x.read(..), other, 0).unwrap();
        let receive = world.receive(&queue, x.discard_write(..), other, 0).unwrap();
        drop(universe);
        assert!(receive.is_done());
        assert_eq!(x.to_vec().unwrap(), vec![other as u32; LONG]);
        assert_fails(world.send(&queue, x.read(..), other, 0), InvalidArgument, "MPI is finalised");
    });
}

#[test]
fn several_communicators_end_together_while_mpi_is_finalised() {
    in_processes(2, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let runtime = Runtime::builder().default_device("host").build().unwrap();
        let queue = runtime.default_device().new_queue();
        let mut worlds = [(); 3].map(|()| Communicator::new(&universe.world()).unwrap());
        let (rank, other) = (worlds[0].rank(), 1 - worlds[0].rank());
        let cells = [(); 3].map(|()| runtime.buffer_from(&[rank as u32, 7]).unwrap());
        for (world, x) in worlds.iter_mut().zip(&cells) {
            // Each exchange needs the last, so the threads are busy for a while after `MPI_Finalize` has begun.
            for turn in 0..100 {
                let (from, to) = (turn % 2, 1 - turn % 2);
                world.send(&queue, x.read(from..=from), other, 0).unwrap();
                world.receive(&queue, x.discard_write(to..=to), other, 0).unwrap();
            }
        }
        drop(universe);
        cells.iter().for_each(|x| assert_eq!(x.to_vec().unwrap(), [rank as u32, other as u32]));
    });
}

#[test]
fn closing_waits_for_the_tasks_of_every_rank() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let x = runtime.buffer_from(&vec![rank as u32 + 1; LONG]).unwrap();
        let sum = world.all_reduce_in_place(&queue, x.read_write(..), Reduction::Sum).unwrap();
        world.close();
        assert!(sum.is_done());
        assert_eq!(x.to_vec().unwrap(), vec![3; LONG]);
    });
}
