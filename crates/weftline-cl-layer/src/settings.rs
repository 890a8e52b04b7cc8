//! The environment variables, read once.

use std::io::Write;
use std::sync::LazyLock;
use std::{env, fmt, io};

/// On which platforms the layer provides command buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Where the driver has no revision, or an older one.
    Auto,
    Always,
    Never,
}

pub static MODE: LazyLock<Mode> = LazyLock::new(|| match env::var_os("WEFTLINE_CL_LAYER_MODE") {
    Some(mode) if mode == "always" => Mode::Always,
    Some(mode) if mode == "never" => Mode::Never,
    Some(mode) if mode != "auto" && !mode.is_empty() => {
        log(format_args!("WEFTLINE_CL_LAYER_MODE is {mode:?}, not auto, always or never, so auto is used"));
        Mode::Auto
    }
    _ => Mode::Auto,
});

static LOG: LazyLock<bool> = LazyLock::new(|| weftline_launch::switch::read("WEFTLINE_CL_LAYER_LOG").unwrap_or(false));

/// Prints one sentence on standard error, if the user asked for that.
pub fn log(sentence: fmt::Arguments<'_>) {
    if *LOG {
        // One write keeps threads' lines apart. A closed stream is no reason to fail the call.
        let _ = io::stderr().write_all(format!("weftline-cl-layer: {sentence}.\n").as_bytes());
    }
}
