//! Transposes a matrix with work-groups.
//! The kernel is in `weftline-examples/src/transpose.rs`.

use weftline::prelude::*;
use weftline_examples::transpose::transpose;

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let queue = runtime.default_device().new_queue();
    let (rows, columns) = (700, 300);
    let values: Vec<f32> = (0..rows * columns).map(|i| i as f32).collect();
    let from = runtime.buffer_from(&values)?.shaped([rows, columns])?;
    let to = runtime.zeros(values.len())?.shaped([columns, rows])?;

    queue.run(transpose(&from, &to))?;

    assert!(to.to_vec()?.iter().enumerate().all(|(i, value)| *value == values[i % rows * columns + i / rows]));
    println!("transposed {rows} × {columns} on {}", queue.device().selector());
    Ok(())
}
