//! The kernel files of the Rodinia suite, version 3.1, as they are. `WEFTLINE_TEST_RODINIA` names a copy of it.
//!
//! Each file is given the options, headers and definitions that its own host program gives it.

use std::path::PathBuf;

use weftline::*;

use crate::compilers::with_driver;

/// A file, one of its kernels, and its options, in which `$` stands for its benchmark's folder.
type File = (&'static str, &'static str, &'static [&'static str]);

const BFS: &[&str] = &["-DMAX_THREADS_PER_BLOCK=512"];
const SRAD: &[&str] = &["-include=$/srad_v1/define.c"];
const BLOCK: &[&str] = &["-DBLOCK_SIZE=16"];

/// All that have no textures and no host code.
const CUDA: &[File] = &[
    ("backprop/backprop_cuda_kernel.cu", "bpnn_adjust_weights_cuda", &[]),
    ("bfs/kernel.cu", "Kernel", BFS),
    ("bfs/kernel2.cu", "Kernel2", BFS),
    ("b+tree/kernel/kernel_gpu_cuda.cu", "findK", &["-include=$/common.h"]),
    ("b+tree/kernel/kernel_gpu_cuda_2.cu", "findRangeK", &["-include=$/common.h"]),
    ("heartwall/kernel.cu", "kernel", &["-include=$/define.c"]),
    ("huffman/pack_kernels.cu", "pack2", &[]),
    ("huffman/scanLargeArray_kernel.cu", "prescan<true, false>", &[]),
    ("huffman/vlc_kernel_sm64huff.cu", "vlc_encode_kernel_sm64huff", &[]),
    ("lavaMD/kernel/kernel_gpu_cuda.cu", "kernel_gpu_cuda", &["-include=$/main.h"]),
    (
        "myocyte/kernel.cu",
        "kernel",
        &["-include=$/define.c", "-include=$/kernel_fin.cu", "-include=$/kernel_ecc.cu", "-include=$/kernel_cam.cu"],
    ),
    (
        "myocyte/solver_2.cu",
        "solver_2",
        &[
            "-include=$/define.c",
            "-include=$/kernel_fin_2.cu",
            "-include=$/kernel_ecc_2.cu",
            "-include=$/kernel_cam_2.cu",
            "-include=$/kernel_2.cu",
            "-include=$/embedded_fehlberg_7_8_2.cu",
        ],
    ),
    ("nw/needle_kernel.cu", "needle_cuda_shared_1", &[]),
    ("srad/srad_v1/compress_kernel.cu", "compress", SRAD),
    ("srad/srad_v1/extract_kernel.cu", "extract", SRAD),
    ("srad/srad_v1/prepare_kernel.cu", "prepare", SRAD),
    ("srad/srad_v1/reduce_kernel.cu", "reduce", SRAD),
    ("srad/srad_v1/srad_kernel.cu", "srad", SRAD),
    ("srad/srad_v1/srad2_kernel.cu", "srad2", SRAD),
    ("srad/srad_v2/srad_kernel.cu", "srad_cuda_1", &["-I$/srad_v2"]),
];

/// All that have no images.
const OPENCL: &[File] = &[
    ("backprop/backprop_kernel.cl", "bpnn_adjust_weights_ocl", &[]),
    ("bfs/Kernels.cl", "BFS_1", &[]),
    ("b+tree/kernel/kernel_gpu_opencl.cl", "findK", &["-DDEFAULT_ORDER=256"]),
    ("b+tree/kernel/kernel_gpu_opencl_2.cl", "findRangeK", &["-DDEFAULT_ORDER_2=256"]),
    ("cfd/Kernels.cl", "compute_flux", &[]),
    ("dwt2d/com_dwt.cl", "cl_fdwt53Kernel", &[]),
    ("gaussian/gaussianElim_kernels.cl", "Fan1", &[]),
    ("heartwall/kernel/kernel_gpu_opencl.cl", "kernel_gpu_opencl", &[]),
    ("hotspot/hotspot_kernel.cl", "hotspot", BLOCK),
    ("hotspot3D/hotspotKernel.cl", "hotspotOpt1", &[]),
    ("hybridsort/bucketsort_kernels.cl", "bucketcount", &[]),
    ("hybridsort/histogram1024.cl", "histogram1024Kernel", &[]),
    ("hybridsort/mergesort.cl", "mergeSortFirst", &[]),
    ("kmeans/kmeans.cl", "kmeans_kernel_c", &[]),
    ("lavaMD/kernel/kernel_gpu_opencl.cl", "kernel_gpu_opencl", &[]),
    ("leukocyte/OpenCL/track_ellipse_kernel.cl", "IMGVF_kernel", &[]),
    ("leukocyte/OpenCL/track_ellipse_kernel_opt.cl", "IMGVF_kernel", &[]),
    ("lud/lud_kernel.cl", "lud_diagonal", BLOCK),
    ("myocyte/kernel/kernel_gpu_opencl.cl", "kernel_gpu_opencl", &[]),
    ("nn/nearestNeighbor_kernel.cl", "NearestNeighbor", &[]),
    ("nw/nw.cl", "nw_kernel1", BLOCK),
    ("particlefilter/particle_double.cl", "find_index_kernel", &[]),
    ("particlefilter/particle_naive.cl", "particle_kernel", &[]),
    ("pathfinder/kernels.cl", "dynproc_kernel", &[]),
    ("srad/kernel/kernel_gpu_opencl.cl", "extract_kernel", &[]),
    ("streamcluster/Kernels.cl", "pgain_kernel", &[]),
];

fn is_cuda(q: &Queue) -> bool {
    q.device().backend() == Backend::Cuda
}

/// A kernel from the first of `names` on CUDA, and from the second on OpenCL: each a file of the tables, and a kernel.
fn kernel<A: Args>(q: &Queue, names: [(&str, &str); 2]) -> Kernel<A> {
    let (language, table, (file, name)) =
        if is_cuda(q) { ("cuda", CUDA, names[0]) } else { ("opencl", OPENCL, names[1]) };
    let root =
        PathBuf::from(std::env::var_os("WEFTLINE_TEST_RODINIA").expect("WEFTLINE_TEST_RODINIA is set")).join(language);
    let folder = root.join(file.split('/').next().unwrap()).display().to_string();
    let (.., options) = table.iter().find(|(known, ..)| *known == file).unwrap();
    let options: Vec<_> = ["-I$"].iter().chain(*options).map(|option| option.replace('$', &folder)).collect();
    let options: Vec<_> = options.iter().map(String::as_str).collect();
    // What the host program declares before it includes the file.
    let declarations = match file {
        "bfs/kernel.cu" => "struct Node { int starting; int no_of_edges; };\n",
        "heartwall/kernel.cu" => {
            "__constant__ params_common_change d_common_change; __constant__ params_common d_common;
            __constant__ params_unique d_unique[ALL_POINTS];\n"
        }
        _ => "",
    };
    let text = format!("{declarations}{}", String::from_utf8_lossy(&std::fs::read(root.join(file)).unwrap()));
    Kernel::new(name).cuda(&text).cuda_options(&options).opencl(&text).opencl_options(&options)
}

#[test]
#[ignore = "needs Rodinia"]
fn every_file_builds_and_tells_its_types() {
    use rayon::prelude::*;
    let (_rt, q) = with_driver();
    let fault = |&(file, name, _): &File| match kernel::<()>(&q, [(file, name); 2]).parameters(q.device()) {
        Ok(Some(parameters)) if parameters.iter().all(|parameter| parameter.data_type.is_some()) => None,
        other => Some(format!("{file}: {other:?}")),
    };
    let faults: Vec<_> = if is_cuda(&q) { CUDA } else { OPENCL }.par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs Rodinia"]
fn bfs_finds_the_depth_of_each_node_of_a_binary_tree() -> Result<()> {
    const NODES: usize = 1023;
    let (rt, q) = with_driver();
    let visit = kernel(&q, [("bfs/kernel.cu", "Kernel"), ("bfs/Kernels.cl", "BFS_1")]);
    let advance = kernel(&q, [("bfs/kernel2.cu", "Kernel2"), ("bfs/Kernels.cl", "BFS_2")]);
    let nodes = (0..NODES as i32).map(|node| if node < NODES as i32 / 2 { [2 * node, 2] } else { [0, 0] });
    let (nodes, edges) = (rt.buffer_from(&Vec::from_iter(nodes))?, rt.buffer_from(&Vec::from_iter(1..NODES as i32))?);
    let root_only = || rt.buffer_from(&Vec::from_iter((0..NODES).map(|node| u8::from(node == 0))));
    let (front, visited, next, costs) = (root_only()?, root_only()?, rt.zeros::<u8>(NODES)?, rt.zeros::<i32>(NODES)?);
    let (grid, count) = (Grid::new([NODES]).group([512]).round_up(), NODES as i32);
    loop {
        let goes_on = rt.zeros::<u8>(1)?;
        let masks = || (front.read_write(..), next.read_write(..), visited.read_write(..));
        unsafe {
            q.launch::<(Reads<[i32; 2]>, Reads<i32>, (Writes<u8>, Writes<u8>, Writes<u8>), Writes<i32>, i32)>(
                &visit,
                grid,
                (nodes.read(..), edges.read(..), masks(), costs.read_write(..), count),
            )?;
            q.launch::<((Writes<u8>, Writes<u8>, Writes<u8>), Writes<u8>, i32)>(
                &advance,
                grid,
                (masks(), goes_on.read_write(..), count),
            )?;
        }
        if goes_on.to_vec()? == [0] {
            break;
        }
    }
    assert_eq!(costs.to_vec()?, Vec::from_iter((1..=NODES).map(|node| node.ilog2() as i32)));
    Ok(())
}

#[test]
#[ignore = "needs Rodinia"]
fn needleman_wunsch_scores_an_alignment() -> Result<()> {
    const BLOCKS: usize = 4;
    const COLUMNS: usize = 16 * BLOCKS + 1;
    const PENALTY: i32 = 3;
    let (rt, q) = with_driver();
    let mut random = fastrand::Rng::with_seed(1);
    let similarity = Vec::from_iter((0..COLUMNS * COLUMNS).map(|_| random.i32(-4..8)));
    let is_edge = |at: usize| at < COLUMNS || at.is_multiple_of(COLUMNS);
    let edge = |at: usize| if is_edge(at) { -PENALTY * (at / COLUMNS + at % COLUMNS) as i32 } else { 0 };
    let mut expected = Vec::from_iter((0..COLUMNS * COLUMNS).map(edge));
    let (reference, scores, unused) = (rt.buffer_from(&similarity)?, rt.buffer_from(&expected)?, rt.zeros::<i32>(1)?);
    for at in (0..expected.len()).filter(|at| !is_edge(*at)) {
        let gap = expected[at - 1].max(expected[at - COLUMNS]) - PENALTY;
        expected[at] = gap.max(expected[at - COLUMNS - 1] + similarity[at]);
    }

    for (half, blocks) in (1..=BLOCKS).map(|blocks| (1, blocks)).chain((1..BLOCKS).rev().map(|blocks| (2, blocks))) {
        let names = [format!("needle_cuda_shared_{half}"), format!("nw_kernel{half}")];
        let diagonal = kernel::<Vec<AnyArg>>(&q, [("nw/needle_kernel.cu", &names[0]), ("nw/nw.cl", &names[1])]);
        let mut args = vec![reference.read(..).into(), scores.read_write(..).into()];
        let mut numbers = vec![COLUMNS as i32, PENALTY, blocks as i32, BLOCKS as i32];
        if !is_cuda(&q) {
            args.extend([
                unused.read_write(..).into(),
                Local::<i32>::new(17 * 17).into(),
                Local::<i32>::new(16 * 16).into(),
            ]);
            numbers.extend([COLUMNS as i32 - 1, 0, 0]);
        }
        args.extend(numbers.iter().map(|number| AnyArg::value(&number.to_ne_bytes())));
        unsafe { q.launch(&diagonal, Grid::new([16 * blocks]).group([16]), args)? };
    }
    assert_eq!(scores.to_vec()?, expected);
    Ok(())
}

#[test]
#[ignore = "needs Rodinia"]
fn backpropagation_adjusts_each_weight() -> Result<()> {
    const INPUTS: usize = 32;
    const HIDDEN: usize = 16;
    let (rt, q) = with_driver();
    type Layer = (Reads<f32>, i32, Reads<f32>, i32, Writes<f32>, Writes<f32>);
    let adjust: Kernel<Layer> = kernel(
        &q,
        [
            ("backprop/backprop_cuda_kernel.cu", "bpnn_adjust_weights_cuda"),
            ("backprop/backprop_kernel.cl", "bpnn_adjust_weights_ocl"),
        ],
    );
    let counting = |len: usize| rt.buffer_from(&Vec::from_iter((1..=len).map(|value| value as f32)));
    let ones = || rt.buffer_from(&[1.0f32; (INPUTS + 1) * (HIDDEN + 1)]);
    let (errors, inputs, weights, steps) = (counting(HIDDEN + 1)?, counting(INPUTS + 1)?, ones()?, ones()?);
    let args =
        (errors.read(..), HIDDEN as i32, inputs.read(..), INPUTS as i32, weights.read_write(..), steps.read_write(..));
    unsafe { q.launch(&adjust, Grid::new([HIDDEN, INPUTS]).group([16, 16]), args)? };
    for (at, weight) in weights.to_vec()?.into_iter().enumerate() {
        let (input, error) = ((at / (HIDDEN + 1) + 1) as f32, (at % (HIDDEN + 1) + 1) as f32);
        // The rate and the momentum are both 0.3, and column 0 is unused.
        let expected = if error == 1.0 { 1.0 } else { 1.0 + 0.3 * error * input + 0.3 };
        assert!((weight - expected).abs() < 1e-5 * expected, "weight {at} is {weight}, not {expected}");
    }
    Ok(())
}
