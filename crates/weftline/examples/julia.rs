//! Julia sets. The call is recorded once, and replayed with another constant for each picture.

use std::path::PathBuf;
use std::process::ExitCode;

use weftline::prelude::*;
use weftline_examples::{options, picture};

const USAGE: &str = "\
Draws Julia sets as julia-0.png, julia-1.png and so on.

Usage: julia [OPTIONS]

  --device D          host, opencl, opencl:1, cuda, ... [default: the fastest]
  --constant RE,IM    the c of z*z + c; repeat it for more pictures [default: four well-known ones]
  --output FOLDER     where the pictures go [default: .]";

const SIZE: usize = 512;
const MOST_STEPS: u32 = 300;
const CONSTANTS: [[f32; 2]; 4] = [[-0.8, 0.156], [0.285, 0.01], [-0.4, 0.6], [-0.70176, -0.3842]];

/// The steps that a pixel's point takes to leave the circle of radius 2.
#[kernel]
fn julia(at: At<2>, c: [f32; 2], steps: &mut u32) {
    let (mut x, mut y) = (coordinate(at[1]), -coordinate(at[0]));
    *steps = 0;
    while *steps < MOST_STEPS && x * x + y * y <= 4.0 {
        (x, y) = (x * x - y * y + c[0], 2.0 * x * y + c[1]);
        *steps += 1;
    }
}

#[device]
fn coordinate(pixel: usize) -> f32 {
    (pixel as f32 + 0.5) * 3.25 / SIZE as f32 - 1.625
}

fn parse_constant(text: &str) -> Result<[f32; 2], &'static str> {
    let number = |part: &str| part.trim().parse().ok().filter(|number: &f32| number.is_finite());
    let parts = text.split_once(',').and_then(|(re, im)| Some([number(re)?, number(im)?]));
    parts.ok_or("expected two numbers, as in -0.8,0.156")
}

fn run(mut arguments: pico_args::Arguments) -> options::Result<()> {
    let selector = options::value(&mut arguments, "--device", str::parse::<String>)?;
    let folder = options::value(&mut arguments, "--output", str::parse::<PathBuf>)?.unwrap_or_default();
    let mut constants = arguments.values_from_fn("--constant", parse_constant)?;
    options::finish(arguments, 0)?;
    if constants.is_empty() {
        constants.extend(CONSTANTS);
    }

    let runtime = Runtime::new()?;
    let device = selector.map_or_else(|| Ok(runtime.default_device()), |selector| runtime.device(&selector))?;
    let steps = runtime.zeros::<u32>(SIZE * SIZE)?.shaped([SIZE, SIZE])?.named("steps");
    let constant = Param::new([0.0; 2]);
    let graph = device.new_queue().record(|queue| queue.run(julia(&constant, &steps)).map(drop))?;

    // Each read keeps the values of its own replay, so the device draws on while the host compresses.
    let mut pictures = Vec::new();
    for &c in &constants {
        constant.set(c);
        graph.replay()?;
        pictures.push(steps.host_read_async(..));
    }
    for (index, (pending, [re, im])) in pictures.into_iter().zip(constants).enumerate() {
        let path = folder.join(format!("julia-{index}.png"));
        picture::save(&path, SIZE, pending.wait()?.iter().map(|&n| (n as f32 / MOST_STEPS as f32).sqrt()))?;
        println!("{}: c = {re}{im:+}i", path.display());
    }
    Ok(())
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
