//! Arguments against the real types of their parameters, and the limits and offset of a launch.

use std::sync::{Arc, Mutex};

use tracing::span;
use weftline::ErrorKind::*;
use weftline::device_code::Scalar;
use weftline::*;

use crate::compilers::{in_both, with_driver, with_driver_from};
use crate::process;
use crate::support::*;

const TYPED: &str = "
    typedef double wide; typedef float real; typedef real again; typedef float4 quad;
    typedef struct { double x, y, z; int id; } Body;
    struct Pair { int a, b; }; struct Opaque;
    KERNEL void times(G wide* x, wide by) { *x *= by; }
    KERNEL void triple(G again* x) { x[INDEX] *= 3; }
    KERNEL void by(G real* x, real by) { *x *= by; }
    KERNEL void points(G float3* x) { x->x = 1; }
    KERNEL void quads(G quad* x) { quad v = x[INDEX]; v.x += v.w; x[INDEX] = v; }
    KERNEL void body(G int* id, Body body) { *id = body.id; }
    KERNEL void pairs(G const struct Pair* pair, G void* any, G struct Opaque* none) {}";

fn launch<A: Args>(q: &Queue, name: &str, args: A) -> Result<Event> {
    unsafe { q.launch(&in_both::<A>(name, TYPED), 1, args) }
}

#[test]
fn parameters_are_described_through_typedefs_vectors_and_structs() -> Result<()> {
    let (_rt, q) = with_driver();
    let types = |name| -> Result<Vec<_>> {
        let kernel = in_both::<()>(name, TYPED);
        let described = |p: &Parameter| (p.kind, p.data_type.map(|of| (of.size, of.alignment, of.scalar, of.lanes)));
        Ok(kernel.parameters(q.device())?.unwrap().iter().map(described).collect())
    };
    use ParameterKind::{ConstRange, Range, Value};
    let double = Some((8, 8, Some(Scalar::F64), 1));
    assert_eq!(types("times")?, [(Range, double), (Value, double)]);
    assert_eq!(types("quads")?, [(Range, Some((16, 16, Some(Scalar::F32), 4)))]);
    assert_eq!(types("body")?[1], (Value, Some((32, 8, None, 1))));
    assert_eq!(types("pairs")?, [(ConstRange, Some((8, 4, None, 1))), (Range, None), (Range, None)]);
    Ok(())
}

#[test]
fn right_arguments_pass_even_under_the_checker() -> Result<()> {
    let (rt, q) = with_driver_from(Runtime::builder().kernel_cache(None).check(true));
    let (x, id) = (rt.buffer_from(&[3.0f64])?, rt.zeros::<i32>(1)?);
    launch(&q, "times", (x.read_write(..), 2.5f64))?;
    launch(&q, "body", (id.discard_write(..), Value::new([0, 0, 0, 0, 0, 0, 73, 0])))?;
    assert_eq!((x.to_vec()?, id.to_vec()?), (vec![7.5], vec![73]));

    // Memory may be seen as bytes, as its numbers, or as vectors of them.
    launch(&q, "quads", rt.zeros::<u8>(16)?.read_write(..))?;
    launch(&q, "quads", rt.zeros::<f32>(4)?.read_write(..))?;
    launch(&q, "points", rt.zeros::<f32>(4)?.read_write(..))?;
    launch(&q, "triple", rt.zeros::<[f32; 3]>(1)?.read_write(..))?;
    launch(&q, "pairs", (rt.zeros::<i32>(2)?.read(..), x.read_write(..), id.read_write(..)))?;
    rt.wait()
}

#[test]
fn a_value_of_the_wrong_size_is_refused() -> Result<()> {
    let (rt, q) = with_driver();
    let (x, id) = (rt.zeros::<f64>(1)?, rt.zeros::<i32>(1)?);
    fails(
        launch(&q, "body", (id.read_write(..), Value::new([0; 5]))),
        InvalidArgument,
        &["20-byte", "Body", "32 bytes"],
    );
    fails(launch(&q, "times", (x.read_write(..), 2.5f32)), InvalidArgument, &["argument 1", "4-byte", "8 bytes"]);
    rt.wait()
}

#[test]
fn a_range_that_its_vectors_cannot_start_at_works_or_is_refused() -> Result<()> {
    let (rt, q) = with_driver();
    let x = rt.buffer_from(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
    launch(&q, "quads", x.read_write(4..8))?;
    match launch(&q, "quads", x.read_write(1..9)) {
        // Without shared virtual memory, the kernel is given a copy.
        Ok(_) => assert_eq!(x.to_vec()?[1], 1.0 + 11.0),
        refused => drop(fails(refused, InvalidArgument, &["argument 0", "4 bytes into", "aligned to 16"])),
    }
    assert_eq!(x.to_vec()?[4], 11.0);
    Ok(())
}

/// Keeps the warnings of the thread that it is installed on.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }
    fn event(&self, event: &tracing::Event<'_>) {
        let mut text = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| text += &format!("{value:?} "));
        self.0.lock().unwrap().push(text);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_doubtful_type_is_logged_once_and_refused_under_the_checker() {
    process::alone(|| {
        let warnings = Warnings::default();
        let _installed = tracing::subscriber::set_default(warnings.clone());
        for checks in [false, false, true] {
            let (rt, q) = with_driver_from(Runtime::builder().kernel_cache(None).check(checks));
            let x = rt.buffer_from(&[2.0f32; 4])?;
            // CUDA's `float3` has no padding, and OpenCL's has.
            let points = match q.device().backend() {
                Backend::Cuda => (launch(&q, "points", rt.zeros::<[f32; 4]>(3)?.read_write(..)), "[f32; 4]"),
                _ => (launch(&q, "points", rt.zeros::<[f32; 3]>(4)?.read_write(..)), "[f32; 3]"),
            };
            let cases = [
                points,
                (launch(&q, "by", (x.read_write(..), 1.5f32.to_bits())), "value of 32-bit integer"),
                (launch(&q, "triple", rt.zeros::<f64>(2)?.read_write(..)), "a range of f64"),
                (launch(&q, "quads", rt.zeros::<[i32; 4]>(1)?.read_write(..)), "[32-bit integer; 4]"),
            ];
            let logged = warnings.0.lock().unwrap().clone();
            assert_eq!(logged.len(), cases.len(), "{logged:?}");
            for ((result, words), warning) in cases.into_iter().zip(logged) {
                assert!(warning.contains(words) && warning.contains("arguments.rs"), "{warning}");
                if checks { drop(fails(result, InvalidArgument, &[words, "f32"])) } else { result?.wait()? }
            }
            assert_eq!(x.to_vec()?[0], if checks { 2.0 } else { 3.0 }, "bits that are passed on purpose arrive");
        }
        Ok(())
    });
}

#[test]
fn the_limits_that_are_told_are_those_that_a_launch_keeps() -> Result<()> {
    let ((rt, q), kernel) = (setup(), add());
    let (device, own) = (q.device().limits(), kernel.limits(q.device())?);
    assert!(device.max_group_items >= 64 && device.local_bytes >= 16 << 10, "{device:?}");
    let most = own.max_group_items;
    let x = rt.zeros::<i32>(most + 1)?;
    let in_one_group =
        |items| unsafe { q.launch(&kernel, Grid::new([items]).group([items]), (x.read_write(..items), 1)) };
    fails(in_one_group(most + 1), InvalidGroupSize, &[&format!("limit of {most}")]);
    in_one_group(most)?;
    assert_eq!(x.to_vec()?[most - 1..], [1, 0]);
    Ok(())
}

#[test]
fn a_grid_starts_at_its_offset() -> Result<()> {
    let (rt, q) = setup();
    let kernel = Kernel::<Writes<u32>>::new("place")
        .opencl("kernel void place(global uint* x) { x[get_global_id(0) - 5] = get_global_id(1) * 100 + get_global_id(0); }")
        .cuda("__global__ void place(unsigned* x) {}")
        .host(|grid, x| {
            let [first, row, _] = grid.first_item();
            x.iter_mut().zip(first..).for_each(|(x, column)| *x = (row * 100 + column) as u32);
        });
    let x = rt.zeros::<u32>(3)?;
    let from = |offset: [usize; 2]| unsafe { q.launch(&kernel, Grid::new([3]).offset(offset), x.discard_write(..)) };
    fails(from([usize::MAX - 1, 0]), InvalidArgument, &["offset", "limit"]);
    if q.device().backend() == Backend::Cuda {
        fails(from([5, 7]), Unsupported, &["offset"]);
        return Ok(());
    }
    from([5, 7])?;
    assert_eq!(x.to_vec()?, [705, 706, 707]);
    Ok(())
}

#[test]
fn constant_memory_beyond_the_drivers_limit_is_refused_by_the_call() -> Result<()> {
    let (rt, q) = with_driver();
    let last = Kernel::<(Reads<i32>, Writes<i32>, i32)>::new("last")
        .opencl("kernel void last(constant int* table, global int* x, int n) { *x = table[n - 1]; }")
        .cuda("__global__ void last(const int* table, int* x, int n) { *x = table[n - 1]; }");
    let (table, x) = (rt.buffer_from(&Vec::from_iter(0..MIB as i32))?, rt.zeros::<i32>(1)?);
    // A short range of a long buffer is within every limit.
    for range in [0..16 * KIB, 64..128, 0..MIB] {
        match unsafe { q.launch(&last, 1, (table.read(range.clone()), x.discard_write(..), range.len() as i32)) } {
            refused @ Err(_) if range.len() == MIB => {
                drop(fails(refused, InvalidArgument, &["4194304 bytes", "`constant`"]))
            }
            launched => assert_eq!(launched.and_then(|_| x.to_vec())?, [range.end as i32 - 1]),
        }
    }
    rt.wait()
}
