//! Two ranks exchange 64 KiB, with plain MPI and as tasks, in alternating rounds of one run.
//!
//! It starts its own ranks on this machine. Under `mpirun -n 2`, it uses those instead.

#[path = "../tests/ranks/mpirun.rs"]
mod mpirun;

use std::error::Error;
use std::time::Instant;

use weftline::{Buffer, Queue, Runtime};
use weftline_mpi::mpi::topology::SimpleCommunicator;
use weftline_mpi::mpi::traits::{Communicator as _, CommunicatorCollectives};
use weftline_mpi::{Communicator, mpi};

const BYTES: usize = 64 << 10;
/// Odd, so that a round leaves each rank with the other's bytes.
const EXCHANGES: usize = 501;
const ROUNDS: usize = 21;

/// Which of two buffers an exchange sends. It receives into the other.
type Pattern = fn(usize) -> usize;

const PATTERNS: [(&str, Pattern); 2] =
    [("each sends what the last received", |exchange| exchange % 2), ("each sends the same unchanged bytes", |_| 0)];

struct Bench {
    own: SimpleCommunicator,
    world: Communicator,
    queue: Queue,
    runtime: Runtime,
}

impl Bench {
    /// Microseconds for each exchange.
    fn time(&mut self, exchanges: impl FnOnce(&mut Self) -> weftline::Result<()>) -> weftline::Result<f64> {
        self.own.barrier();
        let start = Instant::now();
        exchanges(self)?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / EXCHANGES as f64)
    }

    /// Both sides use the same memory, so that its pages and its alignment favour neither.
    fn plain(&mut self, buffers: &mut [Buffer<u8>; 2], pattern: Pattern) -> weftline::Result<f64> {
        let [first, second] = buffers;
        let (mut first, mut second) = (first.host_read_write(..)?, second.host_read_write(..)?);
        self.time(|bench| {
            let peer = bench.own.process_at_rank(1 - bench.own.rank());
            for exchange in 0..EXCHANGES {
                let (first, second) = (&mut first[..], &mut second[..]);
                let (out, into) = if pattern(exchange) == 0 { (first, second) } else { (second, first) };
                mpi::point_to_point::send_receive_into(out, &peer, into, &peer);
            }
            Ok(())
        })
    }

    fn tasks(&mut self, buffers: &[Buffer<u8>; 2], pattern: Pattern, waits_for_each: bool) -> weftline::Result<f64> {
        self.time(|Bench { world, queue, .. }| {
            let peer = 1 - world.rank();
            for exchange in 0..EXCHANGES {
                world.send(queue, buffers[pattern(exchange)].read(..), peer, 0)?;
                world.receive(queue, buffers[1 - pattern(exchange)].discard_write(..), peer, 0)?;
                if waits_for_each {
                    queue.wait()?;
                }
            }
            queue.wait()
        })
    }

    /// The median of each way.
    fn compare(&mut self, pattern: Pattern) -> weftline::Result<[f64; 3]> {
        let rank = self.world.rank() as u8;
        let mut buffers = [self.runtime.zeros(BYTES)?, self.runtime.zeros(BYTES)?];
        let mut times: [Vec<f64>; 3] = Default::default();
        for way in (0..3).cycle().take(3 * ROUNDS) {
            buffers[0].host_discard_write(..)?.fill(1 + rank);
            buffers[1].host_discard_write(..)?.fill(0);
            times[way].push(match way {
                0 => self.plain(&mut buffers, pattern)?,
                _ => self.tasks(&buffers, pattern, way == 2)?,
            });
            assert!(buffers[1].host_read(..)?.iter().all(|byte| *byte == 2 - rank), "the wrong bytes arrived");
        }
        Ok(times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    if !mpirun::is_rank() {
        let status = mpirun::command(2, std::env::current_exe()?).status()?;
        return if status.success() { Ok(()) } else { Err(format!("mpirun: {status}").into()) };
    }
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).ok_or("MPI is in use")?;
    let (own, runtime) = (universe.world(), Runtime::builder().default_device("host").zero_copy(false).build()?);
    if own.size() != 2 {
        return Err(format!("this needs 2 ranks, not {}", own.size()).into());
    }
    let mut bench =
        Bench { world: Communicator::new(&own)?, own, queue: runtime.default_device().new_queue(), runtime };
    for (name, pattern) in PATTERNS {
        let [plain, ahead, waited] = bench.compare(pattern)?;
        if bench.world.rank() == 0 {
            println!("{} KiB each way; {name}; median of {ROUNDS} rounds of {EXCHANGES}", BYTES >> 10);
            for (way, time) in [("MPI_Sendrecv", plain), ("tasks, one wait", ahead), ("tasks, a wait each", waited)] {
                println!("  {way:<20}{time:8.2} µs{:7.2} ×", time / plain);
            }
        }
    }
    Ok(())
}
