//! Errors go to stderr in the words of Shine's own runtime, with status 1.

use crate::support::{MODES, Program, Run, run};

const BAD_ARGUMENTS: &str = "could not launch kernel: CL_INVALID_KERNEL_ARGS";
const BAD_GROUP: &str = "could not launch kernel: CL_INVALID_WORK_GROUP_SIZE";
const BAD_SIZE: &str = "could not create buffer: CL_INVALID_BUFFER_SIZE";
const BAD_BUILD: &str = "could not build program: CL_BUILD_PROGRAM_FAILURE";
const NO_DEVICE: &str = "could not get device IDs: CL_DEVICE_NOT_FOUND";

#[track_caller]
fn assert_fails(run: &Run, line: &str, reason: &str) {
    let said: Vec<_> = run.messages().into_iter().skip_while(|said| *said != line).collect();
    assert!(run.status == Some(1) && run.stdout.is_empty(), "{run:?}");
    assert!(!said.is_empty() && said.concat().contains(reason), "{run:?}");
    assert!(!run.stderr.contains(".rs:"), "a place in Rust code means nothing to the user: {run:?}");
}

macro_rules! errors {
    ($($case:ident: $line:expr, $reason:expr;)*) => {$(
        #[test]
        fn $case() {
            for mode in MODES {
                let program = Program::as_shine_builds("tests/c/errors.c", mode);
                assert_fails(&run(program.command().arg(stringify!($case))), $line, $reason);
            }
        }
    )*};
}

errors! {
    bad_device_type: "unexpected device type string: fpga", "";
    no_such_platform: "did not find any OpenCL platform with subname 'portable computing'", "Portable Computing";
    no_such_device: NO_DEVICE, "is the cpu";
    null_platform: "could not create context: CL_INVALID_VALUE", "is null";
    build_error: BAD_BUILD, "no_such_name";
    build_warning: BAD_BUILD, "careful";
    wrong_kernel_name: "could not create kernel: CL_INVALID_KERNEL_NAME", "sett";
    missing_file: "could not open kernel source", "missing.cl";
    wrong_sized_argument: BAD_ARGUMENTS, "argument 1";
    missing_argument: BAD_ARGUMENTS, "2 parameters";
    extra_argument: BAD_ARGUMENTS, "3 arguments";
    number_for_a_buffer: BAD_ARGUMENTS, "argument 0";
    local_memory_for_a_buffer: BAD_ARGUMENTS, "local memory";
    destroyed_buffer_as_argument: "could not launch kernel: CL_INVALID_MEM_OBJECT", "argument 0";
    buffer_of_another_context: BAD_ARGUMENTS, "another";
    destroyed_kernel: "could not launch kernel: CL_INVALID_KERNEL", "destroyed";
    group_does_not_divide: BAD_GROUP, "48";
    group_is_not_the_required_one: BAD_GROUP, "2x1x1";
    null_grid: "could not launch kernel: CL_INVALID_GLOBAL_WORK_SIZE", "is null";
    empty_buffer: BAD_SIZE, "0 bytes";
    huge_buffer: BAD_SIZE, "1125899906842624 bytes";
    huge_host_buffer: BAD_SIZE, "1125899906842624 bytes";
    negative_size: BAD_SIZE, "18446744073709551612";
    unknown_flag: "could not create buffer: CL_INVALID_VALUE", "16";
    sync_of_a_destroyed_buffer: "could not download buffer data to host: CL_INVALID_MEM_OBJECT", "destroyed";
    destroyed_context: "could not create buffer: CL_INVALID_CONTEXT", "destroyed";
    fatal_status: "the harness gave up: CL_OUT_OF_RESOURCES", "";
}

#[test]
fn no_driver() {
    let program = Program::as_shine_builds("tests/c/local2d.c", "one_copy");
    let no_drivers = crate::support::scratch();
    let failed = run(program.command().env("OCL_ICD_VENDORS", no_drivers.path()).env_remove("OCL_ICD_FILENAMES"));
    assert_fails(&failed, "did not find any OpenCL platform with subname ''", "no driver");
}

#[test]
fn a_device_that_is_missing_or_not_opencl() {
    let program = Program::as_shine_builds("tests/c/local2d.c", "one_copy");
    assert_fails(&run(program.command().env("WEFTLINE_DEVICE", "opencl:99")), NO_DEVICE, "opencl:0");
    assert_fails(&run(program.command().env("WEFTLINE_DEVICE", "host")), NO_DEVICE, "needs OpenCL");
}

#[test]
fn no_library() {
    let program = Program::as_shine_builds("tests/c/local2d.c", "one_copy");
    // An empty file hides any copy that is installed on this machine.
    let folder = crate::support::scratch();
    std::fs::write(folder.path().join("libweftline_shine.so"), "").unwrap();
    let failed = run(program.command().env("LD_LIBRARY_PATH", folder.path()));
    assert_eq!(failed.status, Some(1));
    assert!(failed.stderr.starts_with("could not load libweftline_shine.so: "), "{failed:?}");
    assert!(failed.stderr.contains("scripts/install"), "{failed:?}");
}
