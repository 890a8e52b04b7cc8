//! Sends frames through a kernel and back. Nothing here asks for overlap, yet one frame goes up while the one before it
//! is computed and the one before that comes down. To see it:
//!
//! ```text
//! WEFTLINE_TRACE=run.json cargo run --release --example pipeline
//! weftline explain run.json --svg run.svg
//! ```

use std::time::Instant;

use weftline::{Buffer, Kernel, Reads, Result, Runtime, Writes};

const FRAMES: usize = 8;
const SAMPLES: usize = 8 << 20;
/// The first round also compiles the kernel, and allocates and pins the memory.
const ROUNDS: u32 = 3;

fn main() -> Result<()> {
    let runtime = Runtime::builder().zero_copy(false).build()?;
    let queue = runtime.default_device().new_queue();
    // Enough arithmetic to take about as long as a frame's upload.
    let steps = if queue.device().is_cpu() { 4 } else { 1000 };
    let stir = |value: u32, steps: u32| (0..steps).fold(value, |x, _| (x ^ x >> 15).wrapping_mul(0x2c1b_3c6d));
    let body =
        "{ unsigned x = from[I]; for (unsigned s = 0; s < steps; s++) x = (x ^ x >> 15) * 0x2c1b3c6du; to[I] = x; }";
    let scramble = Kernel::<(Reads<u32>, Writes<u32>, u32)>::new("scramble")
        .opencl(&format!(
            "#define I get_global_id(0)
            kernel void scramble(global const uint* from, global uint* to, uint steps) {body}"
        ))
        .cuda(&format!(
            r#"#define I (blockIdx.x * blockDim.x + threadIdx.x)
            extern "C" __global__ void scramble(const unsigned* from, unsigned* to, unsigned steps) {body}"#
        ))
        .host(move |_, (from, to, steps)| to.iter_mut().zip(from).for_each(|(to, from)| *to = stir(*from, steps)));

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
            // SAFETY: there is one work-item for each element of both ranges, and it touches only its own.
            unsafe { queue.launch(&scramble, SAMPLES, (input.read(..), output.discard_write(..), steps))? };
            results.push(output.host_read_async(..));
        }
        for result in results {
            assert_eq!(result.wait()?[SAMPLES - 1], stir(round, steps));
        }
        println!("round {round}: {FRAMES} frames of {} MiB in {:.1?}", (SAMPLES * 4) >> 20, start.elapsed());
    }
    Ok(())
}
