//! Shares memory with `cudarc` both ways, with no copy and no wait for the device: a task works in a `CudaSlice`, and a
//! buffer is lent to a `cudarc` stream.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtrMut, result};
use weftline::interop::CudaStream;
use weftline::{Kernel, Reads, Runtime, Writes};

const LEN: usize = 1 << 20;
const SQUARE: &str = r#"extern "C" __global__ void square(const float* x, float* y) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[i] * x[i];
}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new()?;
    let queue = runtime.device("cuda:0")?.new_queue();
    let square = Kernel::<(Reads<f32>, Writes<f32>)>::new("square").cuda(SQUARE);

    // Both libraries work in the device's primary context.
    let stream = CudaContext::new(0)?.new_stream()?;
    // SAFETY: `stream` is of that context, and lives to the end.
    let theirs = unsafe { CudaStream::from_raw(stream.cu_stream().cast()) };

    let values: Vec<f32> = (0..LEN).map(|index| (index % 100) as f32).collect();
    let mut slice = stream.clone_htod(&values)?;
    let memory = std::ptr::slice_from_raw_parts_mut(slice.device_ptr_mut(&stream).0 as *mut f32, LEN);
    // SAFETY: the slice owns that memory, and is given away. Its upload, which may still be running, is on `theirs`.
    let x = unsafe { queue.import(memory, &[theirs], slice)? };

    let y = runtime.zeros::<f32>(LEN)?;
    // SAFETY: there is one work-item for each element of both ranges.
    unsafe { queue.launch(&square, LEN, (x.read(..), y.discard_write(..)))? };

    // `cudarc` copies the first half of the result over the second, on its own stream, after the kernel.
    let (loan, half) = (queue.lend(y.read_write(..))?, LEN / 2 * size_of::<f32>());
    let start = loan.wait_on(theirs)? as u64;
    // SAFETY: both halves are on loan, and the loan ends after the copy.
    unsafe { result::memcpy_dtod_async(start + half as u64, start, half, stream.cu_stream())? };
    loan.end_after(&[theirs])?;

    let squares = y.to_vec()?;
    if let Some(wrong) = (0..LEN).find(|index| squares[*index] != values[index % (LEN / 2)].powi(2)) {
        return Err(format!("element {wrong} is {}", squares[wrong]).into());
    }
    println!("{LEN} squares are right, and weftline uploaded {} bytes", runtime.stats().bytes_to_device);
    Ok(())
}
