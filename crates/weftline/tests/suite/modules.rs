//! Source files as people write them: several kernels, shared variables, headers, marks and options.

use weftline::ErrorKind::*;
use weftline::*;

use crate::compilers::{files, in_both, with_driver, with_driver_from};
use crate::process;
use crate::support::*;

fn result(rt: &Runtime, q: &Queue, kernel: &Kernel<Writes<i32>>) -> Result<i32> {
    let x = rt.zeros::<i32>(1)?;
    unsafe { q.launch(kernel, 1, x.read_write(..))? };
    Ok(x.to_vec()?[0])
}

/// A kernel of a source that has `variable`, an `int`. `None` where OpenCL has no variables at program scope.
fn with_variable(q: &Queue, name: &str, text: &str, options: &[&str]) -> Option<Kernel<Writes<i32>>> {
    let text = format!("#ifdef __CUDACC__\n__device__\n#endif\nG int variable = 0;\n{text}");
    let in_standard =
        |standard| in_both(name, &text).cuda_options(options).opencl_options(&[&[standard], options].concat());
    let mut kernels = ["-cl-std=CL2.0", "-cl-std=CL3.0"].into_iter().map(in_standard);
    let kernel = kernels.find(|kernel| kernel.build(q.device()).inspect_err(|error| println!("{error}")).is_ok());
    assert!(kernel.is_some() || q.device().backend() == Backend::OpenCl);
    kernel
}

#[test]
fn the_kernels_of_one_source_share_its_variables() -> Result<()> {
    let ((rt, q), folder) = (with_driver(), tempfile::tempdir().unwrap());
    if q.device().platform() == "Portable Computing Language" && q.device().driver_version().contains("driver 3.") {
        // That driver gives each kernel of one program its own.
        return Ok(());
    }
    let text = "KERNEL void set(G int* x) { variable = VALUE; } KERNEL void get(G int* x) { *x = variable; }";
    std::fs::write(folder.path().join("value.h"), "#define VALUE 73\n").unwrap();
    let headers = format!("-I{}", folder.path().display());
    for (start, option) in [("", "-DVALUE=73"), ("#include \"value.h\"\n", &*headers)] {
        let kernel = |name| with_variable(&q, name, &format!("{start}{text}"), &[option]);
        let Some(set) = kernel("set") else { return Ok(()) };
        unsafe { q.launch(&set, 1, rt.zeros::<i32>(1)?.read_write(..))? };
        q.barrier(&[])?;
        drop(set);
        assert_eq!(result(&rt, &q, &kernel("get").unwrap())?, 73);
    }
    let other_options = with_variable(&q, "get", text, &["-DVALUE=1"]).unwrap();
    assert_eq!(result(&rt, &q, &other_options)?, 0);
    Ok(())
}

#[test]
fn the_checker_changes_a_variable_only_once() -> Result<()> {
    let (rt, q) = with_driver_from(Runtime::builder().kernel_cache(None).check(true));
    let Some(count) = with_variable(&q, "count", "KERNEL void count(G int* x) { *x = ++variable; }", &[]) else {
        return Ok(());
    };
    assert_eq!([result(&rt, &q, &count)?, result(&rt, &q, &count)?], [1, 2]);
    Ok(())
}

#[test]
fn sixteen_kernels_of_one_source_are_one_entry_of_the_cache() -> Result<()> {
    if !process::is_child() {
        let folder = tempfile::tempdir().unwrap();
        let run = || {
            process::passes(process::child().env("WEFTLINE_CACHE", folder.path()));
            let [file] = &files(folder.path())[..] else { panic!("one source makes one file") };
            file.metadata().unwrap().modified().unwrap()
        };
        assert_eq!(run(), run(), "the second process compiles nothing");
        return Ok(());
    }
    let (rt, q) = with_driver_from(Runtime::builder());
    let kernels: String = (0..16).map(|n| format!("KERNEL void put{n}(G whole* x) {{ *x = {n}; }}\n")).collect();
    for n in 0..16 {
        let kernel = in_both(&format!("put{n}"), &format!("typedef int whole;\n{kernels}"));
        assert_eq!(result(&rt, &q, &kernel)?, n);
        assert_eq!(kernel.parameters(q.device())?.unwrap()[0].data_type.map(|of| of.size), Some(4));
    }
    Ok(())
}

#[test]
fn a_file_may_start_with_a_byte_order_mark_and_end_with_a_nul() -> Result<()> {
    let (rt, q) = with_driver();
    let opencl = "\u{feff}kernel void put(global int* x) { *x = 7; }\0";
    let source = Kernel::new("put").opencl(opencl).cuda("\u{feff}__global__ void put(int* x) { *x = 7; }\0");
    let ptx = ".version 7.0\n.target sm_52\n.address_size 64
        .visible .entry put(.param .u64 x) { .reg .b64 %a; ld.param.u64 %a, [x]; st.u32 [%a], 7; ret; }\n\0";
    assert_eq!([result(&rt, &q, &source)?, result(&rt, &q, &Kernel::new("put").opencl(opencl).ptx(ptx))?], [7, 7]);
    Ok(())
}

#[test]
fn an_option_may_hold_spaces_and_an_element_several_options() -> Result<()> {
    let (rt, q) = with_driver();
    let narrow = || in_both("narrow", "KERNEL void narrow(G int* x) { *x = (NARROW)300 + MORE; }");
    let apart = ["-DNARROW=unsigned char", "-DMORE=(2 - 2)"];
    assert_eq!(result(&rt, &q, &narrow().opencl_options(&apart).cuda_options(&apart))?, 44);
    if q.device().backend() == Backend::OpenCl {
        assert_eq!(result(&rt, &q, &narrow().opencl_options(&["-D NARROW=unsigned char -w -DMORE=1"]))?, 45);
        let broken = Kernel::<()>::new("f").opencl("\n\nkernel void f() { absent; }").opencl_options(&apart);
        // NVIDIA's log takes no notice of `#line`.
        fails(
            broken.build(q.device()),
            Build,
            &[if q.device().platform() == "NVIDIA CUDA" { "absent" } else { ":3:" }],
        );
    }
    Ok(())
}

#[test]
fn options_that_pocl_takes_from_the_environment_are_part_of_the_key() -> Result<()> {
    if let Ok(expected) = std::env::var("WEFTLINE_TEST_VALUE") {
        let (rt, q) = with_driver_from(Runtime::builder());
        let given = in_both("given", "KERNEL void given(G int* x) { *x = VALUE; }");
        assert_eq!(result(&rt, &q, &given)?.to_string(), expected);
    } else if with_driver().1.device().platform() == "Portable Computing Language" {
        let folder = tempfile::tempdir().unwrap();
        for value in ["1", "2"] {
            let flags = [("POCL_EXTRA_BUILD_FLAGS", &*format!("-DVALUE={value}")), ("WEFTLINE_TEST_VALUE", value)];
            process::passes(process::child().envs(flags).env("WEFTLINE_CACHE", folder.path()));
        }
    }
    Ok(())
}

#[test]
fn what_a_kernel_prints_is_out_when_the_wait_returns() -> Result<()> {
    if !process::is_child() {
        let printed = String::from_utf8(process::passes(&mut process::child()).stdout).unwrap();
        let lines = Vec::from_iter(printed.lines().filter_map(|line| Some(line.split_once("from the ")?.1)));
        assert_eq!(lines, ["kernel 0", "host", "kernel 1", "host"], "{printed}");
        return Ok(());
    }
    let ((rt, q), say) =
        (with_driver(), in_both::<i32>("say", r#"KERNEL void say(int n) { printf("from the kernel %d\n", n); }"#));
    unsafe { q.launch(&say, 1, 0)? }.wait()?;
    println!("from the host");
    unsafe { q.launch(&say, 1, 1)? };
    rt.wait()?;
    println!("from the host");
    Ok(())
}
