//! Compiled kernels on disk.

use std::path::PathBuf;

/// A folder of compiled kernels, or none. It is disposable: a failure to read or write it is never an error.
#[derive(Debug, Clone, Default)]
pub(crate) struct DiskCache {
    pub folder: Option<PathBuf>,
}

impl DiskCache {
    /// What was stored under these key parts, if it is whole.
    pub fn load(&self, _key: &[&[u8]]) -> Option<Vec<u8>> {
        None
    }

    pub fn store(&self, _key: &[&[u8]], _value: &[u8]) {}
}
