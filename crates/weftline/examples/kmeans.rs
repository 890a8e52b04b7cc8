//! Lloyd's k-means on points in the plane. The coordinates are whole numbers, so the atomic sums are exact in any order,
//! and every device finds the same centres.

use std::process::ExitCode;

use weftline::prelude::*;
use weftline_examples::options;

const USAGE: &str = "\
Scatters points around the corners of a grid, and finds those corners again.

Usage: kmeans [OPTIONS]

  --device D      host, opencl, opencl:1, cuda, ... [default: the fastest]
  --points N      how many points, up to 2^30 [default: 1000000]
  --clusters K    how many clusters, up to 1024 [default: 9]";

/// Between neighbouring corners, and the most that a point lies from its own in each direction.
const SPACING: u32 = 1000;
const SPREAD: u32 = 400;
const MOST_ROUNDS: usize = 1000;

/// Point `i` belongs to corner `i % clusters`.
#[kernel]
fn scatter(at: At<1>, clusters: u32, point: &mut [u32; 2]) {
    let (corner, side) = (at[0] as u32 % clusters, (clusters as f32).sqrt().ceil() as u32);
    let noise = (at[0] as u64 + 1) * 0x9e37_79b9_7f4a_7c15;
    let noise = (noise ^ noise >> 32) * 0xd6e8_feb8_6659_fd93;
    let [across, down] = [(noise >> 32) as u32 % (2 * SPREAD + 1), (noise >> 8) as u32 % (2 * SPREAD + 1)];
    *point = [(corner % side + 1) * SPACING - SPREAD + across, (corner / side + 1) * SPACING - SPREAD + down];
}

#[kernel]
fn start_at(point: &[u32; 2], centre: &mut [f32; 2]) {
    *centre = [point[0] as f32, point[1] as f32];
}

/// Gives a point to its nearest centre. `totals` has each cluster's x, y and count.
#[kernel]
fn assign(point: &[u32; 2], centres: &[[f32; 2]], cluster: &mut u32, totals: &[Atomic<u64>], moved: &mut Sum<u32>) {
    let (mut nearest, mut least) = (0, f32::INFINITY);
    for (index, &[x, y]) in centres.iter().enumerate() {
        let distance = (point[0] as f32 - x).powi(2) + (point[1] as f32 - y).powi(2);
        if distance < least {
            (nearest, least) = (index, distance);
        }
    }
    moved.add((*cluster != nearest as u32) as u32);
    *cluster = nearest as u32;
    for (total, term) in totals[3 * nearest..].iter().zip([point[0], point[1], 1]) {
        total.fetch_add(term as u64);
    }
}

#[kernel]
fn recentre(at: At<1>, totals: &[u64], centre: &mut [f32; 2]) {
    let total = &totals[3 * at[0]..];
    if total[2] > 0 {
        *centre = [total[0] as f32 / total[2] as f32, total[1] as f32 / total[2] as f32];
    }
}

fn run(mut arguments: pico_args::Arguments) -> options::Result<()> {
    let selector = options::value(&mut arguments, "--device", str::parse::<String>)?;
    let count = options::value(&mut arguments, "--points", str::parse)?.unwrap_or(1_000_000);
    let k = options::value(&mut arguments, "--clusters", str::parse)?.unwrap_or(9);
    options::finish(arguments, 0)?;
    if !(1..=1024).contains(&k) || !(k..=1 << 30).contains(&count) {
        return Err("--clusters must be from 1 to 1024, and --points from that to 2^30".into());
    }

    let runtime = Runtime::new()?;
    let queue =
        selector.map_or_else(|| Ok(runtime.default_device()), |selector| runtime.device(&selector))?.new_queue();
    let (points, clusters) = (runtime.zeros(count)?, runtime.zeros(count)?);
    let (centres, totals, moved) = (runtime.zeros(k)?, runtime.zeros(3 * k)?, runtime.zeros(1)?);
    queue.run(scatter(k as u32, &points))?;
    queue.run(start_at(points.slice(..k), &centres))?;
    queue.fill(clusters.discard_write(..), u32::MAX)?;
    let round = queue.record(|queue| {
        queue.fill(totals.discard_write(..), 0)?;
        queue.run(assign(&points, &centres, &clusters, &totals, &moved))?;
        queue.run(recentre(&totals, &centres)).map(drop)
    })?;

    for rounds in 1..=MOST_ROUNDS {
        round.replay()?;
        if moved.to_vec()? == [0] {
            println!("rounds {rounds}");
            for ([x, y], total) in centres.to_vec()?.into_iter().zip(totals.to_vec()?.chunks(3)) {
                println!("centre {x:.1} {y:.1} with {} points", total[2]);
            }
            return Ok(());
        }
    }
    Err(format!("the clusters still change after {MOST_ROUNDS} rounds").into())
}

fn main() -> ExitCode {
    options::main(USAGE, run)
}
