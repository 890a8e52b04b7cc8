//! Multiplies two matrices with work-groups, and compares a diagonal of the result with plain loops.
//! The kernel is in `weftline-examples/src/matmul.rs`.

use weftline::prelude::*;
use weftline_examples::matmul::matmul;

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let queue = runtime.default_device().new_queue();
    let (rows, inner, columns) = (300, 500, 200);
    let values = |len: usize| (0..len).map(|i| (i % 13) as f32 - 6.0).collect::<Vec<_>>();
    let (left, right) = (values(rows * inner), values(inner * columns));
    let a = runtime.buffer_from(&left)?.shaped([rows, inner])?;
    let b = runtime.buffer_from(&right)?.shaped([inner, columns])?;
    let c = runtime.zeros(rows * columns)?.shaped([rows, columns])?;

    queue.run(matmul(&a, &b, &c))?;

    let c = c.to_vec()?;
    for i in 0..columns {
        assert_eq!(c[i * columns + i], (0..inner).map(|k| left[i * inner + k] * right[k * columns + i]).sum::<f32>());
    }
    println!("multiplied {rows} × {inner} by {inner} × {columns} on {}", queue.device().selector());
    Ok(())
}
