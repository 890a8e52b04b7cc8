//! The code that a back end's devices run, and how it is called.

use super::Format;

/// What the layers above must know of a back end to check a launch. Each back end has one, in its own folder.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// The compiled forms that it may take, the most preferred first. Where it takes none, it builds `source`.
    pub modules: &'static [Format],
    pub source: Format,
    /// Whether every launch must name a group, because the driver cannot choose one.
    pub needs_group: bool,
    /// Whether each array of work-group memory takes a parameter of the kernel.
    pub local_takes_parameter: bool,
    /// Whether a grid may start elsewhere than at 0.
    pub has_grid_offset: bool,
    /// Whether addresses and numbers are different kinds of argument, so that one can never stand for the other.
    pub is_strict: bool,
}

impl Dialect {
    /// That of the host and of simulated devices.
    pub const RUST: Self = Self {
        modules: &[],
        source: Format::Rust,
        needs_group: false,
        local_takes_parameter: true,
        has_grid_offset: true,
        is_strict: true,
    };

    /// Rust code is given slices, where device code is given addresses.
    #[inline]
    pub fn runs_rust(&self) -> bool {
        self.source == Format::Rust
    }
}
