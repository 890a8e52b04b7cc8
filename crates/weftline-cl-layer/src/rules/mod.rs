//! What each enqueue would refuse, decided from queries alone.

pub mod argument;
pub mod image;
pub mod launch;
pub mod memory;
pub mod rectangle;

use crate::driver::DeviceFacts;
use crate::sys::Context;

/// Where a buffer's commands will run.
pub struct Target {
    pub context: Context,
    pub facts: DeviceFacts,
}
