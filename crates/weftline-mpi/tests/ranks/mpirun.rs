//! Starting ranks on this machine alone, with Open MPI or MPICH.

use std::ffi::OsStr;
use std::process::Command;

/// Ranks that hang are ended after so many seconds.
const TIMEOUT: &str = "180";

/// Whether `mpirun` started this process.
pub fn is_rank() -> bool {
    ["OMPI_COMM_WORLD_SIZE", "PMI_RANK"].iter().any(|name| std::env::var_os(name).is_some())
}

/// The ranks talk through shared memory only. The `mpirun` on the path must be that of the library that is linked.
pub fn command(ranks: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("mpirun");
    if weftline_mpi::mpi::environment::library_version().is_ok_and(|version| version.starts_with("MPICH")) {
        command.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]);
        command.envs([("MPIEXEC_TIMEOUT", TIMEOUT), ("UCX_TLS", "self,sm"), ("FI_PROVIDER", "shm")]);
    } else {
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", TIMEOUT]);
        for (name, value) in [("plm", "isolated"), ("pml", "ob1"), ("btl", "self,vader"), ("oob_tcp_if_include", "lo")]
        {
            command.args(["--mca", name, value]);
        }
    }
    command.args(["-n", &ranks.to_string()]).arg(program);
    command
}
