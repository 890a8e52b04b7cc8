//! What only CUDA has: standard headers, variables that the host reaches, cooperative launches and binaries. Other
//! devices must refuse them.

use weftline::ErrorKind::*;
use weftline::*;

use crate::support::*;

fn on_cuda() -> (Runtime, Queue) {
    setup_from(Runtime::builder().default_device("cuda"))
}

const WEIGHTS: &str = "
    __constant__ int weights[4];
    namespace tally { __device__ unsigned launches; }
    __global__ void weigh(int* x) { x[threadIdx.x] += weights[threadIdx.x]; }
    __global__ void count(int* x) { atomicAdd(&tally::launches, 1); }
    template <int N> __global__ void times(int* x) { x[threadIdx.x] = N * weights[threadIdx.x]; }
    template __global__ void times<2>(int*);";

fn weights(name: &str, variant: &str) -> Kernel<Writes<i32>> {
    Kernel::new(name).cuda(WEIGHTS).cuda_options(&[&format!("-DTEST_{variant}")])
}

fn on_four(q: &Queue, kernel: &Kernel<Writes<i32>>, x: &Buffer<i32>) -> Result<Event> {
    unsafe { q.launch(kernel, Grid::new([4]).group([4]), x.read_write(..)) }
}

#[test]
fn other_devices_refuse_variables_and_opencl_refuses_cooperation() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.zeros::<i32>(1)?;
    let kind = if q.device().backend() == Backend::Cuda { InvalidArgument } else { Unsupported };
    refused(q.write_variable(&add(), "absent", 0, x.read(..)), kind, &["variable"]);
    let launched = unsafe { q.launch(&add(), Grid::new([1]).cooperative(), (x.read_write(..), 1)) };
    match q.device().backend() {
        Backend::OpenCl => drop(fails(launched, Unsupported, &["cooperative"])),
        _ => assert_eq!(launched.and_then(|_| x.to_vec())?, [1]),
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_standard_headers_give_their_values() -> Result<()> {
    let (rt, q) = on_cuda();
    let includes: String =
        ["math", "float", "stdint", "stdio", "stdlib"].map(|name| format!("#include <{name}.h>\n")).concat();
    let body = "__global__ void f(double* x) { x[0] = INFINITY; x[1] = FLT_MAX; x[2] = M_PI; x[3] = INT32_MIN; x[4] = isnan(NAN); }";
    for text in [body.into(), includes + body] {
        let x = rt.zeros::<f64>(5)?;
        unsafe { q.launch(&Kernel::<Writes<f64>>::new("f").cuda(&text), 1, x.discard_write(..))? };
        assert_eq!(x.to_vec()?, [f64::INFINITY, f32::MAX.into(), std::f64::consts::PI, i32::MIN.into(), 1.0]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_variable_is_written_in_order_with_launches_on_any_queue() -> Result<()> {
    for checks in [false, true] {
        let (rt, q) = setup_from(Runtime::builder().default_device("cuda").check(checks));
        let (other, variant) = (q.device().new_queue(), format!("ORDER_{checks}"));
        let [weigh, count, double] = ["weigh", "count", "times<2>"].map(|name| weights(name, &variant));
        let (values, [x, y, z]) = (rt.buffer_from(&[1, 2, 3, 4, 50])?, [(); 3].map(|()| rt.zeros::<i32>(4).unwrap()));

        q.write_variable(&weigh, "weights", 0, values.read(..4))?;
        // The second write is ready long before the launch that it must follow.
        let (_, release) = stall(&q, x.read_write(..));
        on_four(&q, &weigh, &x)?;
        other.write_variable(&count, "weights", 3, values.read(4..))?;
        on_four(&other, &double, &y)?;
        on_four(&q, &count, &z)?;
        other.read_variable(&weigh, "tally::launches", 0, z.discard_write(3..))?;
        drop(release);
        assert_eq!([x.to_vec()?, y.to_vec()?, z.to_vec()?], [[1, 2, 3, 4], [2, 4, 6, 100], [0, 0, 0, 4]]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn variables_are_written_in_recordings_and_between_batches() -> Result<()> {
    let ((rt, q), weigh) = (on_cuda(), weights("weigh", "REPLAY"));
    let (x, step) = (rt.zeros::<i32>(4)?, rt.buffer_from(&[1; 4])?);
    let round = |q: &Queue, launches| {
        q.write_variable(&weigh, "weights", 0, step.read(..))?;
        (0..launches).try_for_each(|_| on_four(q, &weigh, &x).map(drop))?;
        on_four(q, &weigh, &step).map(drop)
    };
    let graph = q.record(|q| round(q, 2))?;
    (0..3).try_for_each(|_| graph.replay().map(drop))?;
    (0..2).try_for_each(|_| round(&q, 1000))?;
    assert_eq!(x.to_vec()?, [2 * (1 + 2 + 4) + 1000 * (8 + 16); 4]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_bad_write_of_a_variable_is_refused_and_a_poisoned_one_skips_launches_until_the_next() -> Result<()> {
    let ((rt, q), weigh) = (on_cuda(), weights("weigh", "POISON"));
    let (good, bad) = (rt.buffer_from(&[7; 4])?, rt.zeros::<i32>(4)?);
    refused(q.write_variable(&weigh, "weights", 1, good.read(..)), OutOfBounds, &["4 elements", "16 bytes"]);
    refused(q.write_variable(&weigh, "weights", usize::MAX, good.read(..0)), OutOfBounds, &["weights"]);
    q.host_task(bad.discard_write(..), |_| Err::<(), _>("no weights today"))?;
    q.write_variable(&weigh, "weights", 0, bad.read(..))?;
    q.write_variable(&weigh, "tally::launches", 0, good.read(..1))?;
    fails(on_four(&q, &weigh, &rt.zeros(4)?)?.wait(), TaskFailed, &["no weights today"]);
    q.write_variable(&weigh, "weights", 0, good.read(..))?;
    on_four(&q, &weigh, &good)?;
    assert_eq!(good.to_vec()?, [14; 4]);

    // An instance that the source lacks is a module of its own.
    let triple = weights("times<1 + 2>", "POISON");
    q.write_variable(&triple, "weights", 0, good.read(..))?;
    on_four(&q, &triple, &good)?;
    assert_eq!(good.to_vec()?, [42; 4]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_kernel_that_waits_for_its_grid_is_launched_cooperatively() -> Result<()> {
    let (rt, q) = on_cuda();
    let rotate = Kernel::<Writes<u32>>::new("rotate").cuda(
        "#include <cooperative_groups.h>
        __global__ void rotate(unsigned* x) {
            auto grid = cooperative_groups::this_grid();
            unsigned next = x[(grid.thread_rank() + blockDim.x) % grid.size()];
            grid.sync();
            x[grid.thread_rank()] = next;
        }",
    );
    let most = rotate.max_cooperative_groups(q.device(), 128, 0)?;
    let len = most as u32 * 128;
    let x = rt.buffer_from(&Vec::from_iter(0..len))?;
    let turn = |q: &Queue, groups: usize| unsafe {
        q.launch(&rotate, Grid::new([groups * 128]).group([128]), x.read_write(..))
    };
    fails(turn(&q, most + 1), InvalidArgument, &[&format!("{} groups", most + 1), &format!("limit is {most}")]);
    (0..200).try_for_each(|_| turn(&q, most).map(drop))?;
    let mut graph = q.record(|q| turn(q, most).and_then(|_| turn(q, most)).map(drop))?;
    graph.replay()?;
    let y = rt.buffer_from(&x.to_vec()?)?;
    graph.rebind(&x, &y)?;
    graph.replay()?;
    assert!(y.to_vec()? == Vec::from_iter((0..len).map(|i| (i + 204 * 128) % len)));
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device and nvcc"]
fn a_cubin_or_fatbin_runs_and_one_for_another_device_gives_way_to_source() -> Result<()> {
    let ((rt, q), folder) = (on_cuda(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("weights.cu"), WEIGHTS).unwrap();
    let nvcc = |options: [&str; 2]| {
        let mut nvcc = std::process::Command::new("nvcc");
        assert!(
            nvcc.args(options).args(["weights.cu", "-o", "image"]).current_dir(&folder).status().unwrap().success()
        );
        std::fs::read(folder.path().join("image")).unwrap()
    };
    let binary = |image: &[u8]| unsafe { Kernel::<Writes<i32>>::new("weigh").cuda_binary(image) };
    for image in [nvcc(["-cubin", "-arch=native"]), nvcc(["-fatbin", "-arch=native"])] {
        let (weigh, x) = (binary(&image), rt.buffer_from(&[1, 2, 3, 4])?);
        q.write_variable(&weigh, "weights", 0, x.read(..))?;
        on_four(&q, &weigh, &x)?;
        assert_eq!(x.to_vec()?, [2, 4, 6, 8]);
        fails(binary(&image[..image.len() / 2]).build(q.device()), Build, &["only the start"]);
    }
    let other = if q.device().driver_version().contains("sm_7") { 80 } else { 75 };
    for format in ["-cubin", "-fatbin"] {
        // `-arch` would put PTX into a fatbin too.
        let only = format!("-gencode=arch=compute_{other},code=sm_{other}");
        let foreign = binary(&nvcc([format, &only]));
        fails(foreign.build(q.device()), Unsupported, &["no code for sm_"]);
        foreign.cuda(WEIGHTS).build(q.device())?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn imported_memory_that_is_not_aligned_for_its_vectors_is_refused() -> Result<()> {
    let ((rt, q), (sender, addresses)) = (on_cuda(), std::sync::mpsc::channel());
    let (owner, quads) = (
        rt.zeros::<f32>(8)?,
        Kernel::<Writes<f32>>::new("f").cuda("__global__ void f(float4* x) { *x = {1, 2, 3, 4}; }"),
    );
    unsafe {
        q.native(owner.read_write(..), move |task| task.address(0).map(|address| sender.send(address).unwrap()))?
    }
    .wait()?;
    let second = (addresses.recv().unwrap() as *mut f32).wrapping_add(1);
    let x = unsafe { q.import(std::ptr::slice_from_raw_parts_mut(second, 4), &[], ())? };
    fails(unsafe { q.launch(&quads, 1, x.read_write(..)) }, InvalidArgument, &["imported at", "aligned to 16"]);
    Ok(())
}
