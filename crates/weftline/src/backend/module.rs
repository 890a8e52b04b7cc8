//! One source, built for one device, with all its kernels and variables.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use super::Function;
use super::cache::DiskCache;
use crate::error::{Error, ErrorKind, Result};

/// What a [`Function`] was built as a part of. It stays loaded, and its variables keep their values, while any of its
/// functions lives.
pub(crate) trait Module: Send + Sync {
    /// Another kernel of the same source.
    fn function(self: Arc<Self>, name: &str, cache: &DiskCache) -> Result<Function>;

    /// The device addresses of a variable.
    fn variable(&self, _name: &str) -> Result<Range<usize>> {
        Err(no_variables())
    }

    /// Enqueues a copy between device addresses, of which one is in a variable.
    ///
    /// # Safety
    /// `queue` is what a native call on this module's device was given. The bytes stay allocated until the copy is done,
    /// and nothing that conflicts with it runs meanwhile.
    unsafe fn copy(&self, _queue: *mut c_void, _from: usize, _to: usize, _len: usize) -> Result<()> {
        Err(no_variables())
    }
}

pub(crate) fn no_variables() -> Error {
    Error::new(ErrorKind::Unsupported, "only CUDA lets the host reach a variable; set or read it with a kernel")
}

/// What a module's kernels keep, or may keep, beside their arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Variables {
    /// Whether there is one that [`Module::variable`] finds.
    pub host_reaches: bool,
    /// Whether there is one that a kernel can change, so that running it twice is not the same as running it once.
    pub kernels_change: bool,
}
