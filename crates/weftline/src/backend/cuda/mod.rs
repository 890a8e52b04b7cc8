//! The CUDA back end.

use std::sync::Arc;

use super::Driver;

/// The devices of this machine, or a sentence that says why there are none.
pub(crate) fn discover() -> Result<Vec<Arc<dyn Driver>>, String> {
    Err("no driver was looked for".into())
}
