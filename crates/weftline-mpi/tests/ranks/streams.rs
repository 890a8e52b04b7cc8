//! Runs of messages of one length, whose receives are posted early, and everything that can interrupt one.

use weftline::ErrorKind::{LengthMismatch, TaskFailed};

use crate::{Gate, Rank, assert_fails, meet, on_ranks, poison};

/// Elements of four bytes, enough for a receive to be posted early.
const STEADY: usize = 3000;

#[derive(Clone, Copy)]
struct Message {
    tag: u16,
    sent: usize,
    room: usize,
    is_poisoned: bool,
    /// Its place in the order in which the sends, and the receives, become ready.
    turns: [usize; 2],
}

fn messages(seed: u64) -> Vec<Message> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let message = |index: usize| {
        let odd_len = |rng: &mut fastrand::Rng, usual| {
            if rng.u8(..12) == 0 { [0, 1, STEADY - 1, 8 * STEADY][rng.usize(..4)] } else { usual }
        };
        let sent = odd_len(&mut rng, STEADY);
        let room = odd_len(&mut rng, sent);
        let turns = [(); 2].map(|()| index + if rng.u8(..12) == 0 { rng.usize(..8) } else { 0 });
        Message { tag: u16::from(rng.u8(..4) == 0), sent, room, is_poisoned: sent > 0 && rng.u8(..16) == 0, turns }
    };
    (0..80).map(message).collect()
}

#[test]
fn every_message_finds_its_own_receive_however_a_run_is_interrupted() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        for seed in 0..60 {
            let (messages, mut gates, mut buffers) = (messages(seed), Vec::new(), Vec::new());
            for (index, message) in (1..).zip(&messages) {
                let x = runtime.zeros::<u32>([message.sent, message.room][rank]).unwrap();
                gates.push((message.turns[rank], index, Gate::new(&queue, x.read_write(..))));
                if rank == 0 && message.is_poisoned {
                    poison(&queue, x.read_write(..), "spoilt");
                }
                let event = match rank {
                    0 => world.send(&queue, x.read(..), 1, message.tag),
                    _ => world.receive(&queue, x.discard_write(..), 0, message.tag),
                };
                buffers.push((x, event.unwrap()));
            }
            // In two rounds of three, the receives are ready first. The sender then lets each message go before the next.
            gates.sort_by_key(|(turn, ..)| *turn);
            let goes_first = rank == 1 && seed % 3 > 0;
            if !goes_first {
                meet();
            }
            for (_, index, gate) in gates {
                gate.open(if rank == 0 { index } else { 0 });
                if rank == 0 && seed % 3 == 1 {
                    drop(buffers[index as usize - 1].1.wait());
                }
            }
            if goes_first {
                meet();
            }

            for ((index, message), (x, event)) in (1..).zip(&messages).zip(&buffers).filter(|_| rank == 1) {
                if message.is_poisoned {
                    assert_fails(event.wait(), TaskFailed, "spoilt");
                } else if message.sent != message.room {
                    assert_fails(event.wait(), LengthMismatch, &format!("sent {} bytes", 4 * message.sent));
                } else {
                    event.wait().unwrap();
                    assert!(x.to_vec().unwrap() == vec![index; message.room], "message {index} of seed {seed}");
                }
            }
            drop(queue.wait());
        }
    });
}

#[test]
fn a_rank_that_leaves_in_the_middle_of_a_run_fails_the_next_receive() {
    on_ranks(2, |Rank { mut world, rank, queue, runtime, .. }| {
        let x = runtime.zeros::<u32>(STEADY).unwrap();
        if rank == 0 {
            (0..3).for_each(|_| world.send(&queue, x.read(..), 1, 0).unwrap().wait().unwrap());
            meet();
            // The receiver's progress thread has taken up its last receive by the time that this arrives.
            world.receive(&queue, x.discard_write(..1), 1, 1).unwrap().wait().unwrap();
            return drop(world);
        }
        (0..3).for_each(|_| world.receive(&queue, x.discard_write(..), 0, 0).unwrap().wait().unwrap());
        let (last, note) =
            (world.receive(&queue, x.discard_write(..), 0, 0).unwrap(), runtime.buffer_from(&[0u32]).unwrap());
        meet();
        world.send(&queue, note.read(..), 0, 1).unwrap();
        assert_fails(last.wait(), TaskFailed, "rank 0 closed its communicator without sending");
    });
}
