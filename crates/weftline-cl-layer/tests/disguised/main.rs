//! The layer over PoCL in disguise, for the devices and loaders that no test machine has.

mod advertising;
mod devices;
mod disguise;
mod loading;
#[path = "../support/mod.rs"]
mod support;

use std::sync::LazyLock;

static CORE: LazyLock<support::Table> = LazyLock::new(disguise::start);
