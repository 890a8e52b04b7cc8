//! The heat equation on a square plate whose surroundings stay cool: its kernel, initial state and checksum.
//!
//! A plate of `size` × `size` cells is stored row by row, with one more row above and one below that never change.
//! So a band of rows and its two halo rows are always one range of a buffer.
//!
//! Every device computes the same bits. A step adds in a fixed order and then multiplies once, which leaves a
//! compiler nothing to fuse, and no temperature comes near the subnormal numbers that some devices flush.

use std::ops::Range;

use weftline::{Buffer, Event, Grid, Kernel, Queue, Reads, Result, Writes};

pub const AMBIENT: f32 = 20.0;
pub const HOTTEST: f32 = 100.0;

const OPENCL: &str = "
kernel void diffuse(global const float* from, global float* to, uint width, uint rows, float ambient) {
    size_t x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= rows) return;
    size_t i = (y + 1) * width + x;
    float left = x > 0 ? from[i - 1] : ambient, right = x + 1 < width ? from[i + 1] : ambient;
    to[i - width] = (((left + right) + (from[i - width] + from[i + width])) + from[i]) * 0.2f;
}";

const CUDA: &str = r#"
extern "C" __global__ void diffuse(const float* from, float* to, unsigned width, unsigned rows, float ambient) {
    size_t x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= rows) return;
    size_t i = (y + 1) * width + x;
    float left = x > 0 ? from[i - 1] : ambient, right = x + 1 < width ? from[i + 1] : ambient;
    to[i - width] = (((left + right) + (from[i - width] + from[i + width])) + from[i]) * 0.2f;
}"#;

type Diffuse = (Reads<f32>, Writes<f32>, u32, u32, f32);

/// A plate's size and the kernel that advances it.
pub struct Plate {
    size: usize,
    diffuse: Kernel<Diffuse>,
}

impl Plate {
    /// The largest size, at which one state takes 4 GiB.
    pub const MOST_SIZE: usize = 32_768;

    pub fn new(size: usize) -> std::result::Result<Self, String> {
        if !(1..=Self::MOST_SIZE).contains(&size) {
            return Err(format!("the size is {size}, and must be from 1 to {}", Self::MOST_SIZE));
        }
        let diffuse = Kernel::<Diffuse>::new("diffuse").opencl(OPENCL).cuda(CUDA);
        let diffuse = diffuse.host(|_, (from, to, width, _, ambient)| diffuse_rows(from, to, width as usize, ambient));
        Ok(Self { size, diffuse })
    }

    /// The elements that hold these stored rows.
    pub fn cells(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.size..rows.end * self.size
    }

    /// The first temperatures of these stored rows, of which 1 to `size` are the plate's own: a ring, a disc and a bar.
    pub fn initial(&self, rows: Range<usize>) -> Vec<f32> {
        let temperature = |cell: usize| {
            let (column, row) = (cell % self.size, cell / self.size);
            if row == 0 || row > self.size {
                return AMBIENT;
            }
            let [x, y] = [column, row - 1].map(|index| ((2 * index + 1) * 500 / self.size) as i64);
            let distance_squared = |cx: i64, cy: i64| (x - cx).pow(2) + (y - cy).pow(2);
            let ring = (190 * 190..270 * 270).contains(&distance_squared(400, 420));
            let disc = distance_squared(790, 230) < 90 * 90;
            let bar = (450..900).contains(&x) && (800..870).contains(&y);
            if ring || disc || bar { HOTTEST } else { AMBIENT }
        };
        self.cells(rows).map(temperature).collect()
    }

    /// Submits one step of these rows. It reads them in `from`, with one more on either side, and writes them in `to`.
    pub fn advance(&self, queue: &Queue, from: &Buffer<f32>, to: &Buffer<f32>, rows: Range<usize>) -> Result<Event> {
        let grid = Grid::new([self.size, rows.len()]).group([32, 4]).round_up();
        let with_halo = from.read(self.cells(rows.start - 1..rows.end + 1));
        let arguments =
            (with_halo, to.discard_write(self.cells(rows.clone())), self.size as u32, rows.len() as u32, AMBIENT);
        // SAFETY: an item inside the band writes its own cell and reads at most one row away; the others return.
        unsafe { queue.launch(&self.diffuse, grid, arguments) }
    }

    /// A checksum of the rows that start at stored row `first_row`. The checksums of parts add up, wrapping, to that of
    /// the whole.
    pub fn checksum(&self, first_row: usize, temperatures: &[f32]) -> u64 {
        let hash = |(cell, temperature): (usize, &f32)| {
            let mixed = ((cell as u64) << 32 | u64::from(temperature.to_bits())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        (first_row * self.size..).zip(temperatures).map(hash).fold(0, u64::wrapping_add)
    }
}

/// Splits rows into `parts` bands whose heights differ by one at most.
pub fn split(rows: Range<usize>, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let edge = move |part: usize| rows.start + rows.len() * part / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}

fn diffuse_rows(from: &[f32], to: &mut [f32], width: usize, ambient: f32) {
    for (row, to) in to.chunks_exact_mut(width).enumerate() {
        let [above, here, below] = [0, 1, 2].map(|offset| &from[(row + offset) * width..][..width]);
        for (x, to) in to.iter_mut().enumerate() {
            let left = if x > 0 { here[x - 1] } else { ambient };
            let right = if x + 1 < width { here[x + 1] } else { ambient };
            *to = (((left + right) + (above[x] + below[x])) + here[x]) * 0.2;
        }
    }
}
