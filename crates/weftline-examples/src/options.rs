//! The command line of an example.

use std::error::Error;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use pico_args::Arguments;

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Runs an example, or prints its usage for `--help`, and turns its error into a message and an exit status.
pub fn main(usage: &str, run: impl FnOnce(Arguments) -> Result<()>) -> ExitCode {
    let mut arguments = Arguments::from_env();
    if arguments.contains(["-h", "--help"]) {
        println!("{usage}");
    } else if let Err(error) = run(arguments) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Takes an option's value; an error names the option.
pub fn value<T, E: Display>(
    arguments: &mut Arguments,
    name: &'static str,
    parse: fn(&str) -> std::result::Result<T, E>,
) -> Result<Option<T>> {
    Ok(arguments.opt_value_from_fn(name, parse).map_err(|error| format!("{name}: {error}"))?)
}

/// The file names left once all options are taken, of which there may be `most`.
pub fn finish(arguments: Arguments, most: usize) -> Result<Vec<PathBuf>> {
    let rest = arguments.finish();
    match rest.iter().find(|word| word.as_encoded_bytes().starts_with(b"-")).or(rest.get(most)) {
        Some(word) => Err(format!("unexpected argument {word:?}; see --help").into()),
        None => Ok(rest.into_iter().map(PathBuf::from).collect()),
    }
}
