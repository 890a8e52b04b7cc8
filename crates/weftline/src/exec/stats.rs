//! The runtime's counters.

use super::op::Tally;

/// Totals since the runtime started; exact once `Runtime::wait` has returned.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel launches, however they were sent.
    pub launches: u64,
    /// Bytes copied from host memory to a device's.
    pub bytes_to_device: u64,
    /// Bytes copied from a device's memory to the host's.
    pub bytes_to_host: u64,
    /// Bytes copied directly from one device's memory to another's.
    pub bytes_between_devices: u64,
    /// Blocks of device memory given to buffers, from a pool or from the driver.
    pub device_allocations: u64,
}

impl Stats {
    #[inline]
    pub(super) fn count(&mut self, tally: Tally) {
        match tally {
            Tally::Nothing => {}
            Tally::Launches(count) => self.launches += count,
            Tally::ToDevice(bytes) => self.bytes_to_device += bytes,
            Tally::ToHost(bytes) => self.bytes_to_host += bytes,
            Tally::BetweenDevices(bytes) => self.bytes_between_devices += bytes,
        }
    }
}
