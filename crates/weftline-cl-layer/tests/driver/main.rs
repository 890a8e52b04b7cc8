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

use support::{LOADER, Table, layer_path, loader, open};

static CORE: LazyLock<Table> = LazyLock::new(|| loader(open(LOADER), Some(layer_path())));
