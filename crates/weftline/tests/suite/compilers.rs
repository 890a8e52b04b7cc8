//! Device code: building it, checking it against its Rust signature, and the kernel cache.
//!
//! These need a compiler. Where the device under test has none, they use the first OpenCL device.

use std::path::{Path, PathBuf};

use weftline::ErrorKind::*;
use weftline::*;

use crate::process;
use crate::support::*;

/// A runtime on a device with a driver, and with no kernel cache.
pub fn with_driver() -> (Runtime, Queue) {
    with_driver_from(Runtime::builder().zero_copy(false).kernel_cache(None))
}

pub fn with_driver_from(builder: RuntimeBuilder) -> (Runtime, Queue) {
    let has_none = std::env::var("WEFTLINE_DEVICE").is_ok_and(|device| ["host", "sim"].contains(&&*device));
    let (rt, q) = setup_from(if has_none { builder.default_device("opencl") } else { builder });
    assert_ne!(q.device().backend(), Backend::Host, "no driver was found: {:?}", rt.missing_backends());
    (rt, q)
}

fn result_of(rt: &Runtime, q: &Queue, kernel: &InPlace) -> Result<i32> {
    let x = rt.zeros::<i32>(1)?;
    apply(q, kernel, &x, 0..1, 1)?;
    Ok(x.to_vec()?[0])
}

fn defined(value: i32) -> InPlace {
    let option = format!("-DVALUE={value}");
    let kernel: InPlace = device_code("given", "G int* a, int n", "a[i] = VALUE * n;");
    kernel.opencl_options(&[&option]).cuda_options(&[&option])
}

#[test]
fn code_that_does_not_build_is_refused_with_the_compilers_log() -> Result<()> {
    let (rt, q) = with_driver();
    let (x, broken) = (rt.zeros::<i32>(1)?, device_code("broken", "G int* a, int n", "a[i] = no_such_name;"));
    refused(unsafe { q.launch(&broken, 1, (x.read_write(..), 1)) }, Build, &["broken", "no_such_name"]);
    refused(broken.build(q.device()), Build, &["no_such_name"]);
    fails(q.record(|q| apply(q, &broken, &x, 0..1, 1).map(drop)), Build, &["no_such_name"]);

    let misnamed = InPlace::new("absent").opencl("kernel void f() {}").cuda("extern \"C\" __global__ void f() {}");
    refused(misnamed.build(q.device()), Build, &["absent"]);
    let with_nul = InPlace::new("nul\0").opencl("kernel void f() {}\0").cuda("\0");
    assert!(matches!(kind(with_nul.build(q.device())), Some(Build | InvalidArgument)));
    assert_eq!((result_of(&rt, &q, &add())?, rt.wait().is_ok()), (1, true));
    Ok(())
}

#[test]
fn a_new_kernel_sees_a_changed_header_however_it_is_included() -> Result<()> {
    let ((rt, q), folder) = (with_driver(), tempfile::tempdir().unwrap());
    let header = folder.path().join("value.h");
    let opencl = format!("#inc\\\nlude {header:?}\nkernel void given(global int* a, int n) {{ *a = VALUE; }}");
    for value in [1, 2] {
        std::fs::write(&header, format!("#define VALUE {value}\n")).unwrap();
        let kernel: InPlace = device_code("given", "G int* a, int n", "a[i] = VALUE;");
        let kernel = kernel.opencl(&opencl).cuda_options(&[&format!("--pre-include={}", header.display())]);
        assert_eq!(result_of(&rt, &q, &kernel)?, value);
    }
    Ok(())
}

#[test]
fn a_signature_that_differs_from_the_device_code_is_refused() -> Result<()> {
    fn launch<A: Args>(q: &Queue, args: A) -> Result<Event> {
        unsafe { q.launch(&device_code::<A>("add", "G int* a, int n", "a[i] += n;"), 1, args) }
    }
    let (rt, q) = with_driver();
    let (x, floats) = (rt.zeros::<i32>(2)?, rt.zeros::<f32>(1)?);
    fails(launch(&q, x.read_write(..)), InvalidArgument, &["add", "2 parameters", "1 argument"]);
    fails(launch(&q, (x.read_write(..), 1, 2)), InvalidArgument, &["2 parameters", "3 arguments"]);
    fails(launch(&q, (x.read_write(..), 1i64)), InvalidArgument, &["argument 1", "8-byte", "4 bytes"]);
    fails(launch(&q, (1, x.read_write(..))), InvalidArgument, &["argument 0"]);
    // CUDA tells only sizes.
    if q.device().backend() == Backend::OpenCl {
        fails(launch(&q, (x.read_write(..), 1.0f32)), InvalidArgument, &["f32", "int n"]);
        fails(launch(&q, (floats.read_write(..), 1)), InvalidArgument, &["f32", "int* a"]);
        fails(launch(&q, (Local::<i32>::new(1), 1)), InvalidArgument, &["local memory"]);
    }
    launch(&q, (x.read_write(..), 1u32))?;
    assert_eq!((x.to_vec()?, add().parameters(q.device())?.map(<[_]>::len)), (vec![1, 0], Some(2)));
    Ok(())
}

#[test]
fn a_real_device_refuses_a_group_beyond_its_limit() -> Result<()> {
    let (rt, q) = with_driver();
    let (x, grid) = (rt.zeros::<i32>(MIB)?, Grid::new([MIB]).group([MIB]));
    refused(unsafe { q.launch(&add(), grid, (x.read_write(..), 1)) }, InvalidGroupSize, &["add", "1048576", "limit"]);
    Ok(())
}

#[test]
fn a_module_is_used_where_the_device_takes_it() -> Result<()> {
    const PTX: &str = ".version 7.0\n.target sm_52\n.address_size 64
        .visible .entry add(.param .u64 a, .param .u32 n) {
            .reg .u64 %p; .reg .u32 %v;
            ld.param.u64 %p, [a]; ld.param.u32 %v, [n]; add.u32 %v, %v, 41; st.u32 [%p], %v; ret;
        }";
    #[rustfmt::skip]
    const SPIRV: &[u32] = &[
        0x0723_0203, 0x1_0000, 0, 11, 0,
        0x2_0011, 4, 0x2_0011, 6,                   // capabilities: addresses, kernel
        0x3_000E, 2, 2,                             // memory model: 64 bits, OpenCL
        0x4_000F, 6, 1, 0x64_6461,                  // entry point %1 "add"
        0x2_0013, 2, 0x4_0015, 3, 32, 0,            // %2 = void, %3 = int
        0x4_0020, 4, 5, 3, 0x5_0021, 5, 2, 4, 3,    // %4 = global int*, %5 = void(%4, %3)
        0x4_002B, 3, 6, 41,                         // %6 = 41
        0x5_0036, 2, 1, 0, 5,                       // function %1
        0x3_0037, 4, 7, 0x3_0037, 3, 8, 0x2_00F8, 9, // (%7, %8), label
        0x5_0080, 3, 10, 8, 6, 0x3_003E, 7, 10,     // *%7 = %8 + %6
        0x1_00FD, 0x1_0038,                         // return, end
    ];
    let ((rt, q), spirv) = (with_driver(), bytemuck::cast_slice(SPIRV));
    let alone = result_of(&rt, &q, &InPlace::new("add").ptx(PTX).spirv(spirv));
    let beside_source = result_of(&rt, &q, &add().ptx(PTX).spirv(spirv))?;
    if q.device().backend() == Backend::OpenCl && alone.is_err() {
        fails(alone, Unsupported, &["SPIR-V"]);
        assert_eq!(beside_source, 1);
    } else {
        assert_eq!((alone?, beside_source), (42, 42));
        fails(InPlace::new("add").ptx("not a module").spirv(b"not a module").build(q.device()), Build, &[]);
    }
    Ok(())
}

/// A process of its own, since a driver may remember what it has built.
fn cache_user(folder: &Path, value: i32) -> std::process::Command {
    let mut command = process::child();
    command.env("WEFTLINE_CACHE", folder).env("WEFTLINE_TEST_VALUE", value.to_string());
    command
}

fn use_cache() -> Result<()> {
    let value = std::env::var("WEFTLINE_TEST_VALUE").unwrap().parse().unwrap();
    let ((rt, q), kernel) = (with_driver_from(Runtime::builder()), defined(value));
    assert_eq!(result_of(&rt, &q, &kernel)?, value);
    // What the signature checks need must come back from the cache too.
    assert_eq!(kernel.parameters(q.device())?.map(<[_]>::len), Some(2));
    Ok(())
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn the_cache_tells_options_apart_and_survives_corruption() -> Result<()> {
    if process::is_child() {
        return use_cache();
    }
    let folder = tempfile::tempdir().unwrap();
    let run = |value| {
        process::passes(&mut cache_user(folder.path(), value));
        files(folder.path())
    };
    let stamp = |file: &Path| std::fs::metadata(file).unwrap().modified().unwrap();
    let [file] = &run(3)[..] else { panic!("one kernel makes one file") };
    let written = stamp(file);
    assert_eq!((run(4).len(), run(3).len(), stamp(file)), (2, 2, written));

    let whole = std::fs::read(file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&[], &whole[..whole.len() / 2], &flipped] {
        std::fs::write(file, damaged).unwrap();
        assert!(run(3).len() == 2 && std::fs::read(file).unwrap() != damaged);
    }
    Ok(())
}

#[test]
fn the_cache_takes_concurrent_writers_and_may_be_unusable() -> Result<()> {
    if process::is_child() {
        return use_cache();
    }
    let folder = tempfile::tempdir().unwrap();
    let writers = [(); 4].map(|()| cache_user(folder.path(), 3));
    std::thread::scope(|scope| writers.map(|mut writer| drop(scope.spawn(move || process::passes(&mut writer)))));
    let [file] = &files(folder.path())[..] else { panic!("one kernel makes one file") };
    process::passes(&mut cache_user(&file.join("beneath a file"), 3));
    Ok(())
}

/// One text as both languages' source. It may use `KERNEL`, `G` for global memory, and `INDEX`.
pub fn in_both<A: Args>(name: &str, text: &str) -> Kernel<A> {
    let opencl = "#define KERNEL kernel\n#define G global\n#define INDEX get_global_id(0)\n";
    let cuda =
        "#define KERNEL extern \"C\" __global__\n#define G\n#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)\n";
    Kernel::new(name).opencl(&format!("{opencl}{text}")).cuda(&format!("{cuda}{text}"))
}
