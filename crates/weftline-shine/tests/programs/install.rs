//! `scripts/install`, given the libraries that Cargo built for these tests.

use std::path::Path;
use std::process::Command;

use crate::support::{Program, in_crate, libraries, run, scratch, succeed};

fn installer() -> Command {
    let mut command = Command::new(in_crate("../../scripts/install"));
    command.env_remove("DESTDIR");
    command
}

/// pkg-config quotes its answer for a shell.
fn compile_in_shell(prefix: &Path, line: &str) -> Program {
    let mut shell = Command::new("sh");
    shell.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).env("PREFIX", prefix);
    Program::build(shell.args(["-c", &format!(r#"eval "clang tests/c/generated.c {line} \"\$@\"""#), "sh"]))
}

#[test]
fn programs_build_against_the_installed_copy() {
    let folder = scratch();
    let prefix = folder.path().join("it's #1");
    succeed(installer().current_dir(folder.path()).arg("--from").arg(libraries()).arg("it's #1"));
    let check =
        |program: Program, path: &Path| succeed(program.command().env("LD_LIBRARY_PATH", path).args(["2", "check"]));

    check(compile_in_shell(&prefix, "$(pkg-config --cflags --libs weftline-shine)"), &prefix.join("lib"));

    let archive =
        "$(pkg-config --cflags --libs --static weftline-shine | sed s/-lweftline_shine/-l:libweftline_shine.a/)";
    check(compile_in_shell(&prefix, archive), Path::new(""));

    let runtime = prefix.join("share/weftline-shine/runtime");
    let mut as_shine = Command::new("clang");
    as_shine.arg("tests/c/generated.c").args(["ocl/buffer_zero_copy.c", "ocl/ocl.c"].map(|file| runtime.join(file)));
    let program = Program::build(as_shine.arg("-I").arg(&runtime).args(["-lm", "-lOpenCL"]));
    let mut tuned = program.launcher(runtime.join("clap_wrapper.sh"));
    let times = succeed(tuned.env("LD_LIBRARY_PATH", prefix.join("lib")).arg(program.path()).arg("1")).stdout;
    assert_eq!(times.matches("<event ").count(), 2);

    let layer = |folder: &Path| std::fs::read(folder.join("libweftline_cl_layer.so")).unwrap();
    assert!(layer(&prefix.join("lib")) == layer(&libraries()));
}

#[test]
fn a_staged_copy_names_its_final_place() {
    let stage = scratch();
    succeed(installer().env("DESTDIR", stage.path()).arg("--from").arg(libraries()).arg("/opt/weftline"));
    let ask = |question| {
        let path = stage.path().join("opt/weftline/lib/pkgconfig");
        succeed(Command::new("pkg-config").env("PKG_CONFIG_PATH", path).args([question, "weftline-shine"])).stdout
    };
    assert_eq!(ask("--libs").trim(), "-L/opt/weftline/lib -lweftline_shine");
    assert_eq!(ask("--modversion").trim(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_bad_request_installs_nothing() {
    let folder = scratch();
    for (arguments, complaint) in [
        (&[][..], "no prefix"),
        (&["a", "b"], "more than one prefix"),
        (&["--fast", "a"], "unknown option --fast"),
        (&["a", "--from"], "--from needs a folder"),
        (&["--from", ".", "a"], "has no libweftline_shine.so"),
        (&["a:b"], "a prefix cannot hold"),
    ] {
        let refused = run(installer().current_dir(folder.path()).args(arguments));
        assert!(refused.status == Some(2) && refused.stderr.contains(complaint), "{refused:?}");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
