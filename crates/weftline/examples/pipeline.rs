//! Sends frames through a kernel and back. Nothing here asks for overlap, yet one frame goes up while the one before it
//! is computed and the one before that comes down. To see it:
//!
//! ```text
//! WEFTLINE_TRACE=run.json cargo run --release --example pipeline
//! weftline explain run.json --svg run.svg
//! ```

use std::time::Instant;

use weftline::prelude::*;

const FRAMES: usize = 8;
const SAMPLES: usize = 8 << 20;
/// The first round also compiles the kernel, and allocates and pins the memory.
const ROUNDS: u32 = 3;

#[device]
fn stir(mut value: u32, steps: u32) -> u32 {
    for _ in 0..steps {
        value = (value ^ value >> 15) * 0x2c1b_3c6d;
    }
    value
}

#[kernel]
fn scramble(from: &u32, to: &mut u32, steps: u32) {
    *to = stir(*from, steps);
}

fn main() -> Result<()> {
    let runtime = Runtime::builder().zero_copy(false).build()?;
    let queue = runtime.default_device().new_queue();
    // Enough arithmetic to take about as long as a frame's upload.
    let steps = if queue.device().is_cpu() { 4 } else { 1000 };

    let buffers = |name: &str| -> Result<Vec<Buffer<u32>>> {
        (0..FRAMES).map(|frame| Ok(runtime.zeros(SAMPLES)?.named(&format!("{name}{frame}")))).collect()
    };
    let (mut inputs, outputs) = (buffers("in")?, buffers("out")?);
    for round in 1..=ROUNDS {
        for input in &mut inputs {
            input.host_discard_write(..)?.fill(round);
        }

        let (start, mut results) = (Instant::now(), Vec::new());
        for (input, output) in inputs.iter().zip(&outputs) {
            queue.run(scramble(input, output, steps))?;
            results.push(output.host_read_async(..));
        }
        for result in results {
            assert_eq!(result.wait()?[SAMPLES - 1], stir(round, steps));
        }
        println!("round {round}: {FRAMES} frames of {} MiB in {:.1?}", (SAMPLES * 4) >> 20, start.elapsed());
    }
    Ok(())
}
