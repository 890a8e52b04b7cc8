//! What a kernel is given, on every back end.

use weftline::*;

use crate::support::*;

#[test]
fn each_range_is_its_own_aligned_array_wherever_it_starts() -> Result<()> {
    type Mixed = Kernel<(Reads<u8>, Reads<u8>, Writes<u8>, Writes<u64>)>;
    let parameters = "G const unsigned char* a, G const unsigned char* b, G unsigned char* c, G unsigned long* d";
    let kernel: Mixed = device_code("mixed", parameters, "c[i] = a[i] + b[i]; d[i] += a[i] + (size_t)d % 8;");
    let kernel = kernel.host(|_, (a, b, c, d)| {
        (0..c.len()).for_each(|i| (c[i], d[i]) = (a[i].wrapping_add(b[i]), d[i] + u64::from(a[i])));
    });
    both_ways(|rt, q| {
        let (mut bytes, mut words): (Vec<u8>, _) = ((0..2048).map(|i| i as u8).collect(), vec![0u64; 2048]);
        let (x, y) = (rt.buffer_from(&bytes)?, rt.zeros::<u64>(2048)?);
        for at in [0, 1, 3, 64, 127, 128, 129, 511, 512, 1001] {
            let args = (
                x.read(at..at + 5),
                x.read(at + 1..at + 6),
                x.discard_write(at + 6..at + 11),
                y.read_write(at..at + 5),
            );
            unsafe { q.launch(&kernel, 5, args)? };
            for i in at..at + 5 {
                (bytes[i + 6], words[i]) = (bytes[i].wrapping_add(bytes[i + 1]), words[i] + u64::from(bytes[i]));
            }
        }
        assert_eq!((x.to_vec()?, y.to_vec()?), (bytes, words));
        Ok(())
    })
}

#[test]
fn scalars_of_each_width_structs_and_nested_lists_arrive_in_order() -> Result<()> {
    type Wide = Kernel<((i8, u8, i16), (u16, i32, u32), Vec<i64>, f32, Value<[i32; 3]>, Writes<i64>)>;
    let source = |qualifiers: &str, space: &str| {
        let values = "signed char a, unsigned char b, short c, unsigned short d, int e, unsigned f, long g, long h";
        let body = "o[0] = a; o[1] = b; o[2] = c; o[3] = d; o[4] = e; o[5] = f; o[6] = g - h; o[7] = x * s.v[2];";
        format!(
            "typedef struct {{ int v[3]; }} S; {qualifiers} void wide({values}, float x, S s, {space} long* o) {{ {body} }}"
        )
    };
    let kernel = Wide::new("wide").opencl(&source("kernel", "global")).cuda(&source("extern \"C\" __global__", ""));
    let kernel = kernel.host(|_, ((a, b, c), (d, e, f), list, x, s, out)| {
        out[..6].copy_from_slice(&[a.into(), b.into(), c.into(), d.into(), e.into(), f.into()]);
        (out[6], out[7]) = (list[0] - list[1], (x * s[2] as f32) as i64);
    });
    let (rt, q) = setup();
    let (out, triple) = (rt.zeros::<i64>(8)?, Param::new([0, 0, 4]));
    let args = ((-1, 200, -300), (60_000, -5, u32::MAX), vec![1 << 40, 1], 2.5, &triple, out.discard_write(..));
    unsafe { q.launch(&kernel, 1, args)? };
    assert_eq!(out.to_vec()?, [-1, 200, -300, 60_000, -5, u32::MAX.into(), (1 << 40) - 1, 10]);
    Ok(())
}

#[test]
fn a_grid_counts_items_in_three_dimensions_and_may_be_rounded_up() -> Result<()> {
    let body = "if (x < 5 && y < 3 && z < 2) a[x + 5 * (y + 3 * z)] += 1;";
    let opencl = "int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);";
    let cuda = ["x", "y", "z"].map(|d| format!("int {d} = blockIdx.{d} * blockDim.{d} + threadIdx.{d};")).concat();
    let kernel = Kernel::<Writes<i32>>::new("visit")
        .opencl(&format!("kernel void visit(global int* a) {{ {opencl} {body} }}"))
        .cuda(&format!("extern \"C\" __global__ void visit(int* a) {{ {cuda} {body} }}"))
        .host(|grid, a| {
            assert!(grid.items().into_iter().zip([5, 3, 2]).all(|(items, least)| items >= least));
            a.iter_mut().for_each(|a| *a += 1);
        });
    let (rt, q) = setup();
    let (x, grid) = (rt.zeros::<i32>(30)?, Grid::new([5, 3, 2]));
    for grid in [grid, grid.group([5, 1, 2]), grid.round_up(), grid.group([4, 2, 1]).round_up()] {
        unsafe { q.launch(&kernel, grid, x.read_write(..))? };
    }
    assert_eq!(x.to_vec()?, [4; 30]);
    Ok(())
}

#[test]
fn several_pieces_of_local_memory_do_not_overlap() -> Result<()> {
    let body = "a[i] = i; b[i] = 100 * i; SYNC; out[i] = a[4 - i] + b[4 - i];";
    let opencl = "kernel void turn(local uchar* a, global int* out, local int* b) { int i = get_local_id(0);";
    let cuda = "extern \"C\" __global__ void turn(int* out) { int i = threadIdx.x;
        extern __shared__ __align__(16) unsigned char a[]; int* b = (int*)(a + 16);";
    let kernel = Kernel::<(Local<u8>, Writes<i32>, Local<i32>)>::new("turn")
        .opencl(&format!("{opencl} {} }}", body.replace("SYNC", "barrier(CLK_LOCAL_MEM_FENCE)")))
        .cuda(&format!("{cuda} {} }}", body.replace("SYNC", "__syncthreads()")))
        .host(|_, (a, out, b)| {
            (0..5).for_each(|i| (a[i], b[i]) = (i as u8, 100 * i as i32));
            (0..5).for_each(|i| out[i] = i32::from(a[4 - i]) + b[4 - i]);
        });
    let (rt, q) = setup();
    let (out, grid) = (rt.zeros::<i32>(5)?, Grid::new([5]).group([5]));
    let launch = |len| unsafe { q.launch(&kernel, grid, (Local::new(5), out.discard_write(..), Local::new(len))) };
    launch(5)?;
    fails(launch(1 << 28), ErrorKind::InvalidArgument, &["turn", "limit"]);
    assert_eq!(out.to_vec()?, [404, 303, 202, 101, 0]);
    Ok(())
}

#[test]
fn arguments_may_be_typed_at_run_time() -> Result<()> {
    let kernel: Kernel<Vec<AnyArg>> = device_code("shift", "G const int* a, G int* b, int n", "b[i] = a[i] + n;");
    let kernel = kernel.host(|_, mut views| match &mut views[..] {
        [AnyView::Read(a), AnyView::Write(b), AnyView::Value(n)] => {
            let (a, n) = (bytemuck::cast_slice::<u8, i32>(a), bytemuck::pod_read_unaligned::<i32>(n));
            bytemuck::cast_slice_mut::<u8, i32>(b).iter_mut().zip(a).for_each(|(b, a)| *b = a + n);
            Ok(())
        }
        _ => Err("the wrong arguments"),
    });
    let (rt, q) = setup();
    let (x, seven) = (rt.buffer_from(&[1, 2, 0, 0])?, || AnyArg::value(&7i32.to_ne_bytes()));
    let launch = |args: Vec<AnyArg>| unsafe { q.launch(&kernel, 2, args) };
    launch(vec![x.read(..2).into(), x.discard_write(2..).into(), seven()])?;
    fails(launch(vec![x.read(..2).into(), x.discard_write(1..3).into(), seven()]), ErrorKind::Aliased, &["shift"]);
    fails(launch(vec![x.read(..2).into(), AnyArg::repeat(5), seven()]), ErrorKind::InvalidArgument, &["5"]);
    fails(launch(vec![x.read(..2).into(), x.read(2..).into(), AnyArg::value(&[])]), ErrorKind::InvalidArgument, &[]);
    assert_eq!(x.to_vec()?, [1, 2, 8, 9]);
    Ok(())
}
