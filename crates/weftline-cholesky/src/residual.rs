//! Checks a factorisation with a few matrix-vector products, which use no library and stay on the device.

use std::ops::Range;
use std::sync::LazyLock;

use weftline::{Buffer, Grid, Kernel, Queue, Reads, Runtime, Writes};

use crate::Result;
use crate::matrix::{Matrix, as_cuda};

/// A random x, and A·x from before A is overwritten with L.
pub struct Probe {
    runtime: Runtime,
    x: Buffer<f64>,
    expected: Buffer<f64>,
}

impl Probe {
    /// Multiplies a matrix that is yet to be factored.
    pub fn new(runtime: &Runtime, queue: &Queue, matrix: &Matrix) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let x = runtime.buffer_from(&Vec::from_iter((0..matrix.size).map(|_| random.f64() - 0.5)))?;
        let expected = runtime.zeros(matrix.size)?;
        add_product(queue, matrix, Triangle::Lower, &x, &expected)?;
        add_product(queue, matrix, Triangle::StrictlyUpper, &x, &expected)?;
        Ok(Self { runtime: runtime.clone(), x, expected })
    }

    /// ‖A·x − L·Lᵀ·x‖ / ‖A·x‖, where `factored` holds L.
    pub fn residual(&self, queue: &Queue, factored: &Matrix) -> Result<f64> {
        if factored.size != self.x.len() {
            return Err(format!("the matrix has {} rows, but the probe has {}", factored.size, self.x.len()).into());
        }
        let (halfway, found) = (self.runtime.zeros(factored.size)?, self.runtime.zeros(factored.size)?);
        add_product(queue, factored, Triangle::Upper, &self.x, &halfway)?;
        add_product(queue, factored, Triangle::Lower, &halfway, &found)?;
        let (expected, found) = (self.expected.host_read(..)?, found.host_read(..)?);
        let error = expected.iter().zip(found.iter()).fold(0.0, |norm, (a, b)| (a - b).hypot(norm));
        Ok(error / expected.iter().fold(0.0, |norm, a| a.hypot(norm)))
    }
}

/// The upper ones are transposes of what is stored.
#[derive(Clone, Copy)]
enum Triangle {
    Lower,
    Upper,
    StrictlyUpper,
}

/// y += triangle · x
fn add_product(queue: &Queue, matrix: &Matrix, triangle: Triangle, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()> {
    let all = matrix.size as i32;
    for panel in &matrix.panels {
        let columns = panel.start..panel.start + panel.width;
        let parts = [(&panel.diagonal, columns.clone()), (&panel.below, columns.end..matrix.size)];
        for (part, rows) in parts.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            let (pitch, down) = (rows.len() as u32, (rows.start - columns.start) as i32);
            let (from, to, steps, band): (Range<usize>, _, _, _) = match triangle {
                Triangle::Lower => (columns.clone(), rows, (1, pitch), (-all, down)),
                Triangle::Upper => (rows, columns.clone(), (pitch, 1), (-down, all)),
                Triangle::StrictlyUpper => (rows, columns.clone(), (pitch, 1), (1 - down, all)),
            };
            let (grid, lengths) = (Grid::new([to.len()]).group([64]).round_up(), (to.len() as i32, from.len() as i32));
            // SAFETY: each item updates its own element of y, and the steps span `part` exactly.
            unsafe {
                queue.launch(&MULTIPLY, grid, (part.read(..), x.read(from), y.read_write(to), lengths, steps, band))?
            };
        }
    }
    Ok(())
}

/// y += a · x, over the elements (i, j) with `first` ≤ j − i ≤ `last`.
const SOURCE: &str = "
kernel void multiply(global const double* a, global const double* x, global double* y, int rows, int columns,
                     unsigned row_step, unsigned column_step, int first, int last) {
    int i = get_global_id(0);
    if (i >= rows) return;
    double sum = 0;
    for (int j = max(0, i + first); j < min(columns, i + last + 1); j++)
        sum += a[(size_t)i * row_step + (size_t)j * column_step] * x[j];
    y[i] += sum;
}";

type Multiply = (Reads<f64>, Reads<f64>, Writes<f64>, (i32, i32), (u32, u32), (i32, i32));

static MULTIPLY: LazyLock<Kernel<Multiply>> = LazyLock::new(|| {
    let kernel = Kernel::<Multiply>::new("multiply").opencl(SOURCE).cuda(&as_cuda(SOURCE));
    kernel.host(|_, (a, x, y, (_, columns), (row_step, column_step), (first, last))| {
        for (y, i) in y.iter_mut().zip(0..) {
            let term = |j: i32| a[i as usize * row_step as usize + j as usize * column_step as usize] * x[j as usize];
            *y += ((i + first).max(0)..columns.min(i + last + 1)).map(term).sum::<f64>();
        }
    })
});
