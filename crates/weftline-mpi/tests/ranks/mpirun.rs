//! Starting ranks on this machine alone, with Open MPI.

use std::ffi::OsStr;
use std::process::Command;

/// Whether `mpirun` started this process.
pub fn is_rank() -> bool {
    std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some()
}

/// The ranks talk through shared memory only, and are ended if they hang.
pub fn command(ranks: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("mpirun");
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "180"]);
    for (name, value) in [("plm", "isolated"), ("pml", "ob1"), ("btl", "self,vader"), ("oob_tcp_if_include", "lo")] {
        command.args(["--mca", name, value]);
    }
    command.args(["-n", &ranks.to_string()]).arg(program);
    command
}
