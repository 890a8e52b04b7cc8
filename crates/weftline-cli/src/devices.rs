//! `weftline devices`.

use std::io::Write;

use weftline::{Backend, Runtime};

pub fn run(out: &mut impl Write) -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    let default = runtime.default_device();
    for device in runtime.devices() {
        let mark = if device.selector() == default.selector() { " (default)" } else { "" };
        writeln!(out, "{:<10}{}{mark}", device.selector(), device.name())?;
        let sharing = if device.shares_host_memory() { "shared with the host" } else { "of its own" };
        writeln!(out, "{:<10}memory: {:.1} GiB, {sharing}", "", device.memory_bytes() as f64 / f64::from(1 << 30))?;
        if device.backend() != Backend::Host {
            writeln!(out, "{:<10}driver: {}, {}", "", device.platform(), device.driver_version())?;
        }
    }
    for (backend, reason) in runtime.missing_backends() {
        writeln!(out, "{backend:<10}missing: {reason}")?;
    }
    Ok(())
}
