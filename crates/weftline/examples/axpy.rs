//! y = a·x + y on the default device. The kernel's types say what it reads and writes, and the transfers follow from that.

use weftline::prelude::*;

#[kernel]
fn axpy(a: f32, x: &f32, y: &mut f32) {
    *y += a * *x;
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let queue = runtime.default_device().new_queue();
    let x = runtime.buffer_from(&[1.0, 2.0, 3.0, 4.0])?;
    let y = runtime.buffer_from(&[10.0; 4])?;

    queue.run(axpy(2.0, &x, &y))?;
    println!("{:?}", y.to_vec()?); // [12.0, 14.0, 16.0, 18.0]
    Ok(())
}
