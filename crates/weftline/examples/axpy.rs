//! y = a·x + y on the default device. The launch says what it reads and writes, and the transfers follow from that.

use weftline::{Grid, Kernel, Reads, Runtime, Writes};

const OPENCL: &str = "kernel void axpy(float a, global const float* x, global float* y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}";

const CUDA: &str = r#"extern "C" __global__ void axpy(float a, const float* x, float* y) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += a * x[i];
}"#;

fn main() -> weftline::Result<()> {
    let axpy = Kernel::<(f32, Reads<f32>, Writes<f32>)>::new("axpy")
        .opencl(OPENCL)
        .cuda(CUDA)
        .host(|_, (a, x, y)| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x));

    let runtime = Runtime::new()?;
    let queue = runtime.default_device().new_queue();
    let x = runtime.buffer_from(&[1.0, 2.0, 3.0, 4.0])?;
    let y = runtime.buffer_from(&[10.0; 4])?;

    // SAFETY: each work-item reads its own element of `x` and updates its own element of `y`.
    unsafe { queue.launch(&axpy, Grid::new([4]), (2.0, x.read(..), y.read_write(..)))? };
    println!("{:?}", y.to_vec()?); // [12.0, 14.0, 16.0, 18.0]
    Ok(())
}
