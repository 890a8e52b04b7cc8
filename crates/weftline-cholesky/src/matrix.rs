//! How the matrix is stored, and its values.

use std::sync::LazyLock;

use weftline::{Buffer, Grid, Kernel, Queue, Runtime, Writes};

use crate::Result;

/// The lower triangle of a square matrix, cut into panels of columns.
pub struct Matrix {
    pub(crate) size: usize,
    pub(crate) panels: Vec<Panel>,
    /// For each diagonal tile, LAPACK's `info`: 0, or the first of its columns, from 1, whose pivot was not positive.
    pub(crate) info: Buffer<i32>,
}

/// Both parts are column-major. The tiles under the diagonal form one matrix, so that one call updates them all.
pub(crate) struct Panel {
    /// Its first column.
    pub start: usize,
    pub width: usize,
    /// The rows of `below`.
    pub height: usize,
    pub diagonal: Buffer<f64>,
    pub below: Buffer<f64>,
}

impl Matrix {
    /// The most rows that a matrix may have.
    pub const MAX_SIZE: usize = 1 << 20;
    /// The most tiles along the diagonal; the number of tasks is the square of theirs.
    pub const MAX_TILES: usize = 1 << 10;

    /// `size` × `size` zeros, in tiles of `tile` × `tile`. The last may be smaller.
    pub fn new(runtime: &Runtime, size: usize, tile: usize) -> Result<Self> {
        if !(1..=Self::MAX_SIZE).contains(&size) {
            return Err(format!("the size is {size}, but must be from 1 to {}", Self::MAX_SIZE).into());
        }
        let least = size.div_ceil(Self::MAX_TILES);
        if tile < least {
            return Err(format!("the tile is {tile}, but must be at least {least} for this size").into());
        }
        let panel = |start: usize| {
            let width = tile.min(size - start);
            let height = size - start - width;
            let diagonal = runtime.zeros(width * width)?.named(&format!("the diagonal tile at column {start}"));
            let below = runtime.zeros(height * width)?.named(&format!("the tiles below column {start}"));
            Ok(Panel { start, width, height, diagonal, below })
        };
        let panels: Vec<_> = (0..size).step_by(tile).map(panel).collect::<Result<_>>()?;
        Ok(Self { size, info: runtime.zeros(panels.len())?.named("info"), panels })
    }

    /// Makes a symmetric matrix on the queue's device: `diagonal` on the diagonal, and elsewhere noise from -1 to 1 that
    /// depends only on the row and the column. It is positive definite once `diagonal` is well above 1.16 × √size.
    pub fn generate(&self, queue: &Queue, diagonal: f64) -> Result<()> {
        for Panel { start, width, height, diagonal: tile, below } in &self.panels {
            for (part, top, rows) in [(tile, *start, *width), (below, start + width, *height)] {
                // CUDA allows only 65,535 groups in the second dimension, so that is where they are large.
                let grid = Grid::new([*width, rows]).group([1, 64]).round_up();
                let args = (part.discard_write(..), rows as u32, top as u32, *start as u32, diagonal);
                // SAFETY: each item writes its own element, and those beyond the last row write nothing.
                unsafe { queue.launch(&GENERATE, grid, args)? };
            }
        }
        Ok(())
    }

    /// Waits for a factorisation, and fails if it met a pivot that was not positive.
    pub fn check_pivots(&self) -> Result<()> {
        let info = self.info.host_read(..)?;
        let Some(tile) = info.iter().position(|info| *info != 0) else { return Ok(()) };
        let column = self.panels[tile].start as i64 + i64::from(info[tile]) - 1;
        Err(format!("the matrix is not positive definite: diagonal tile {tile} has a bad pivot in column {column}")
            .into())
    }
}

/// The example's OpenCL C is so plain that three changes make it CUDA C++.
pub(crate) fn as_cuda(source: &str) -> String {
    let index = "(d ? blockIdx.y * blockDim.y + threadIdx.y : blockIdx.x * blockDim.x + threadIdx.x)";
    let source = source.replace("global ", "").replace("kernel ", r#"extern "C" __global__ "#);
    format!("#define get_global_id(d) {index}\n{source}")
}

const SOURCE: &str = "
kernel void generate(global double* part, unsigned rows, unsigned top, unsigned left, double diagonal) {
    unsigned i = get_global_id(1), j = get_global_id(0), row = top + i, column = left + j;
    if (i >= rows) return;
    unsigned bits = max(row, column) * 0x9e3779b1u + min(row, column);
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    part[(size_t)j * rows + i] = row == column ? diagonal : (int)(bits ^ bits >> 16) / 2147483647.5;
}";

type Generate = (Writes<f64>, u32, u32, u32, f64);

static GENERATE: LazyLock<Kernel<Generate>> = LazyLock::new(|| {
    let kernel = Kernel::<Generate>::new("generate").opencl(SOURCE).cuda(&as_cuda(SOURCE));
    kernel.host(|_, (part, rows, top, left, diagonal)| {
        for (values, column) in part.chunks_mut(rows as usize).zip(left..) {
            for (value, row) in values.iter_mut().zip(top..) {
                *value = if row == column { diagonal } else { noise(row, column) };
            }
        }
    })
});

fn noise(row: u32, column: u32) -> f64 {
    let bits = row.max(column).wrapping_mul(0x9e37_79b1).wrapping_add(row.min(column));
    let bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    f64::from((bits ^ bits >> 16) as i32) / 2_147_483_647.5
}
