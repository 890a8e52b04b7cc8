//! The heat equation on a square plate whose surroundings stay cool: its kernel, step, initial state and checksum.
//!
//! No temperature comes near the subnormal numbers that some devices flush, so every device computes the same bits.

use std::ops::Range;

use weftline::prelude::*;

pub const AMBIENT: f32 = 20.0;
pub const HOTTEST: f32 = 100.0;

#[kernel]
fn diffuse(from: Near<f32, 2>, to: &mut f32) {
    *to = (((from[[0, -1]] + from[[0, 1]]) + (from[[-1, 0]] + from[[1, 0]])) + from[[0, 0]]) * 0.2;
}

/// Submits one step of these rows. It reads them in `from`, with one more on either side, and writes them in `to`.
pub fn advance(queue: &Queue, from: &Array<f32, 2>, to: &Array<f32, 2>, rows: Range<usize>) -> Result<Event> {
    let band = [rows, 0..from.shape()[1]];
    queue.run(diffuse(from.region(band.clone()).padded(AMBIENT), to.region(band)))
}

/// A plate of `size` × `size` cells.
pub struct Plate {
    size: usize,
}

impl Plate {
    /// The largest size, at which one state takes 4 GiB.
    pub const MOST_SIZE: usize = 32_768;

    pub fn new(size: usize) -> std::result::Result<Self, String> {
        if !(1..=Self::MOST_SIZE).contains(&size) {
            return Err(format!("the size is {size}, and must be from 1 to {}", Self::MOST_SIZE));
        }
        Ok(Self { size })
    }

    /// Two arrays with the first temperatures of these rows: a ring, a disc and a bar. Step `n` reads array `n % 2` and
    /// writes the other.
    pub fn states(&self, runtime: &Runtime, rows: Range<usize>) -> Result<[Array<f32, 2>; 2]> {
        let temperature = |cell: usize| {
            let [x, y] = [cell % self.size, cell / self.size].map(|index| ((2 * index + 1) * 500 / self.size) as i64);
            let distance_squared = |cx: i64, cy: i64| (x - cx).pow(2) + (y - cy).pow(2);
            let ring = (190 * 190..270 * 270).contains(&distance_squared(400, 420));
            let disc = distance_squared(790, 230) < 90 * 90;
            let bar = (450..900).contains(&x) && (800..870).contains(&y);
            if ring || disc || bar { HOTTEST } else { AMBIENT }
        };
        let initial: Vec<_> = self.cells(rows.clone()).map(temperature).collect();
        let state = |name| runtime.buffer_from(&initial)?.named(name).shaped([rows.len(), self.size]);
        Ok([state("even steps")?, state("odd steps")?])
    }

    /// The elements that hold these rows.
    pub fn cells(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.size..rows.end * self.size
    }

    /// A checksum of the rows from `first_row` on. The checksums of parts add up, wrapping, to that of the whole.
    pub fn checksum(&self, first_row: usize, temperatures: &[f32]) -> u64 {
        let hash = |(cell, temperature): (usize, &f32)| {
            let mixed = ((cell as u64) << 32 | u64::from(temperature.to_bits())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        ((first_row + 1) * self.size..).zip(temperatures).map(hash).fold(0, u64::wrapping_add)
    }
}

/// Splits rows into `parts` bands whose heights differ by one at most.
pub fn split(rows: Range<usize>, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let edge = move |part: usize| rows.start + rows.len() * part / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}
