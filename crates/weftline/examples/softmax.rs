//! Turns each row of scores into shares that add up to one, with a work-group for each row.
//! The kernel is in `weftline-examples/src/softmax.rs`.

use weftline::prelude::*;
use weftline_examples::softmax::softmax;

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let scores = runtime.buffer_from(&[1.0, 2.0, 3.0, 1000.0, 1000.0, -1000.0])?.shaped([2, 3])?;
    let shares = runtime.zeros(6)?.shaped([2, 3])?;

    runtime.default_device().new_queue().run(softmax(&scores, &shares))?;

    for (scores, shares) in scores.to_vec()?.chunks(3).zip(shares.to_vec()?.chunks(3)) {
        println!("{scores:?} -> {shares:.3?}");
    }
    Ok(())
}
