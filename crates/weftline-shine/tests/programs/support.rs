//! Building and running C programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const MODES: [&str; 2] = ["one_copy", "zero_copy"];

pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Cargo builds the libraries beside the test's own executable.
pub fn libraries() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// What is on stderr, but for the two lines that name the device.
    pub fn messages(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| !line.starts_with("using OpenCL ")).collect()
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Run { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Run {
    let run = run(command);
    assert_eq!(run.status, Some(0), "{command:?}\n{}{}", run.stdout, run.stderr);
    run
}

pub struct Program(TempDir);

impl Program {
    /// `compiler` lacks only its output.
    #[track_caller]
    pub fn build(compiler: &mut Command) -> Self {
        let program = Self(scratch());
        succeed(compiler.current_dir(in_crate("")).arg("-o").arg(program.path()));
        program
    }

    /// By Shine's own command line, at `-O0`, and with no warning allowed.
    #[track_caller]
    pub fn as_shine_builds(source: &str, mode: &str) -> Self {
        let files = [source, &format!("runtime/ocl/buffer_{mode}.c"), "runtime/ocl/ocl.c"];
        let flags = ["-Iruntime", "-lm", "-lOpenCL", "-Wall", "-Wextra", "-Werror"];
        Self::build(Command::new("clang").args(files).args(flags))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    pub fn command(&self) -> Command {
        self.launcher(self.path())
    }

    /// A command in the program's environment, which is to start it.
    pub fn launcher(&self, name: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(name);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WEFTLINE_")) {
            command.env_remove(name);
        }
        command.current_dir(self.0.path()).env("LD_LIBRARY_PATH", libraries());
        // A kernel that waits at a gate takes one of PoCL's threads for itself.
        command.env("POCL_MAX_PTHREAD_COUNT", "4");
        command.env("WEFTLINE_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("shine-kernels"));
        command
    }
}
