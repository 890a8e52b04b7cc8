//! What the environment asks for. An empty variable counts as unset.

use crate::fault::{Fault, Result};

/// Which of Shine's two buffer implementations a context stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Kernels work on a copy in the device's memory.
    OneCopy,
    /// Kernels work in host memory, on devices that can.
    ZeroCopy,
}

/// For programs that were built with neither buffer file.
pub fn mode() -> Result<Mode> {
    match variable("WEFTLINE_SHINE_MODE").as_deref() {
        None | Some("zero_copy") => Ok(Mode::ZeroCopy),
        Some("one_copy") => Ok(Mode::OneCopy),
        Some(other) => Err(Fault::new(format_args!("WEFTLINE_SHINE_MODE is {other:?}, not one_copy or zero_copy"))),
    }
}

pub fn device() -> Option<String> {
    variable("WEFTLINE_DEVICE")
}

pub fn profiles() -> bool {
    is_on("WEFTLINE_SHINE_PROFILE")
}

pub fn prints_stats() -> bool {
    is_on("WEFTLINE_SHINE_STATS")
}

fn is_on(name: &str) -> bool {
    weftline_launch::switch::read(name).unwrap_or(false)
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}
