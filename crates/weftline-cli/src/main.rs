//! The `weftline` command.

mod bench;
mod devices;
mod explain;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// Tools for the weftline accelerator runtime.
#[derive(Parser)]
#[command(name = "weftline", version)]
enum Command {
    /// List the devices, and say why a back end is missing
    Devices,
    /// Time weftline beside hand-written driver code that does the same work
    Bench(bench::Options),
    /// Say where the time of a traced run went, why the host waited, and what was wasted
    Explain(explain::Options),
}

fn main() -> ExitCode {
    let out = &mut std::io::stdout();
    let result = match Command::parse() {
        Command::Devices => devices::run(out),
        Command::Bench(options) => bench::run(&options, out),
        Command::Explain(options) => explain::run(&options, out),
    };
    match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
