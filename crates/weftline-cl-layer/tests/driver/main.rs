//! The layer under the system's loader, on the first platform. `OCL_ICD_VENDORS` picks another driver.

mod calls;
mod differential;
mod images;
mod kernels;
mod memory;
mod replay;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod two_devices;
mod updates;

use std::sync::LazyLock;

static CORE: LazyLock<support::Table> = LazyLock::new(|| support::loader(Some(support::layer_path())));
