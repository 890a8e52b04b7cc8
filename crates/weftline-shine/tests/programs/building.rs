//! The ways to build a program, and the headers' promises to compilers.

use std::process::Command;

use crate::support::{Program, in_crate, libraries, run, scratch, succeed};

const STRICT: [&str; 5] = ["-Iruntime", "-Wall", "-Wextra", "-Wpedantic", "-Werror"];

fn linked(compiler: &str, flags: &[&str]) -> Program {
    let mut command = Command::new(compiler);
    command.args(STRICT).args(flags).arg("tests/c/generated.c").arg("-L").arg(libraries()).arg("-lweftline_shine");
    Program::build(&mut command)
}

#[test]
fn the_library_links_from_c_and_cpp_with_no_runtime_file() {
    for (compiler, flags) in [
        ("clang", &["-O2", "-std=c99"][..]),
        ("clang", &["-DBEFORE_JUNE_2021"]),
        ("clang++", &["-x", "c++", "-std=c++11"]),
    ] {
        succeed(linked(compiler, flags).command().args(["2", "check"]));
    }
}

#[test]
fn a_variable_chooses_the_mode_unless_a_buffer_file_has() {
    let in_mode = |program: &Program, mode| {
        run(program.command().args(["1", "check"]).env("WEFTLINE_SHINE_MODE", mode).env("WEFTLINE_SHINE_STATS", "1"))
    };
    let (copied, shared) = (["2 launches, 16384 bytes up, 16384 bytes down"], ["2 launches, 0 bytes up, 0 bytes down"]);
    let program = linked("clang", &[]);
    assert_eq!(in_mode(&program, "one_copy").messages(), copied);
    assert_eq!(in_mode(&program, "zero_copy").messages(), shared);
    assert_eq!(in_mode(&program, "").messages(), shared);
    let refused = in_mode(&program, "two");
    assert_eq!(refused.status, Some(1));
    assert_eq!(refused.messages(), [r#"WEFTLINE_SHINE_MODE is "two", not one_copy or zero_copy"#]);

    let with_both = linked("clang", &["runtime/ocl/ocl.c", "runtime/ocl/buffer_one_copy.c"]);
    assert_eq!(in_mode(&with_both, "zero_copy").messages(), copied);
}

#[test]
fn the_runtime_files_link_as_objects_into_a_cpp_program() {
    let folder = scratch();
    let objects = ["ocl", "buffer_one_copy"].map(|name| {
        let (source, object) = (in_crate(&format!("runtime/ocl/{name}.c")), folder.path().join(format!("{name}.o")));
        succeed(Command::new("clang").args(STRICT).args(["-O2", "-c"]).arg(source).arg("-o").arg(&object));
        object
    });
    let mut compiler = Command::new("clang++");
    compiler.args(STRICT).args(objects).args(["-x", "c++", "tests/c/generated.c", "-lm", "-lOpenCL"]);
    succeed(Program::build(&mut compiler).command().args(["2", "check"]));
}

#[test]
fn each_header_compiles_alone() {
    for header in ["runtime.h", "ocl/ocl.h", "ocl/time_utils.h"] {
        for language in ["c", "c++"] {
            let source = ["-fsyntax-only", "-x", language, "-include", header, "/dev/null"];
            succeed(Command::new("clang").current_dir(in_crate("")).args(STRICT).args(source));
        }
    }
}

/// That target defines `DeviceBuffer` first, and has launch calls of its own.
#[test]
fn the_gap8_target_can_still_share_the_common_header() {
    let folder = scratch();
    let source = folder.path().join("gap8.c");
    let text =
        "#define SHINE_GAP8_H\ntypedef void* DeviceBuffer;\n#include \"runtime.h\"\nvoid launchKernel(Context, int);\n";
    std::fs::write(&source, text).unwrap();
    succeed(Command::new("clang").current_dir(in_crate("")).args(STRICT).arg("-fsyntax-only").arg(source));
}

#[test]
fn the_device_is_named_on_stderr_and_may_be_chosen() {
    let program = Program::as_shine_builds("tests/c/local2d.c", "zero_copy");
    let devices = ["", "opencl:1"].map(|selector| {
        let run = succeed(program.command().env("POCL_DEVICES", "basic pthread").env("WEFTLINE_DEVICE", selector));
        let lines: Vec<_> = run.stderr.lines().collect();
        assert!(matches!(lines[..], ["using OpenCL platform 'Portable Computing Language'", _]), "{run:?}");
        lines[1].strip_prefix("using OpenCL device '").unwrap().to_owned()
    });
    assert_ne!(devices[0], devices[1]);
}
