//! The back ends that exist: finding their devices, naming them, and choosing the default.
//!
//! Devices are numbered with the host as 0, so a driver's number is one more than its place in the list.

use std::sync::{Arc, LazyLock, OnceLock};

use super::{Backend, Driver};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::Process;

/// A back end's devices, or a sentence that says why it has none.
type Found = Result<Vec<Arc<dyn Driver>>, String>;

/// Calls `discover` of the back end in this module, if its feature is on.
macro_rules! discover {
    ($module:ident, $feature:literal) => {{
        #[cfg(feature = $feature)]
        let found = super::$module::discover();
        #[cfg(not(feature = $feature))]
        let found = Err(concat!("weftline was built without its `", $feature, "` feature").into());
        found
    }};
}

/// One entry for each back end, the most preferred first. Drivers are looked for once, and their contexts are shared
/// by every runtime of the process.
static FOUND: LazyLock<Vec<(Backend, Found)>> =
    LazyLock::new(|| vec![(Backend::Cuda, discover!(cuda, "cuda")), (Backend::OpenCl, discover!(opencl, "opencl"))]);

/// The devices that a runtime has beside the host.
#[derive(Default)]
pub(crate) struct Inventory {
    pub drivers: Vec<Arc<dyn Driver>>,
    /// Each back end that has no device, with the reason.
    pub missing: Arc<[(Backend, String)]>,
}

impl Inventory {
    pub fn of_this_machine() -> Self {
        static FINDER: OnceLock<Process> = OnceLock::new();
        if !FINDER.get_or_init(Process::current).is_current() {
            let why = "drivers that were started before `fork` work only in the parent";
            return Self {
                drivers: Vec::new(),
                missing: [Backend::Cuda, Backend::OpenCl].map(|backend| (backend, why.into())).into(),
            };
        }
        let reason = |(backend, found): &(Backend, Found)| Some((*backend, found.as_ref().err()?.clone()));
        Self {
            drivers: FOUND.iter().flat_map(|(_, found)| found.iter().flatten().cloned()).collect(),
            missing: FOUND.iter().filter_map(reason).collect(),
        }
    }

    /// The back end of each device, by its number.
    pub fn backends(&self) -> Vec<Backend> {
        [Backend::Host].into_iter().chain(self.drivers.iter().map(|driver| driver.description().backend)).collect()
    }

    /// Every device's number, the best default first: GPUs before CPUs, then by back end, then by speed; the first of
    /// equals. The host comes last.
    pub fn ranking(&self) -> Vec<usize> {
        let descriptions = || self.drivers.iter().map(|driver| driver.description());
        let mut numbers: Vec<_> = (1..=self.drivers.len()).collect();
        numbers.sort_by_key(|number| {
            let device = self.drivers[number - 1].description();
            let backend_rank = descriptions().position(|other| other.backend == device.backend);
            (device.is_cpu, backend_rank, std::cmp::Reverse(device.speed))
        });
        numbers.push(0);
        numbers
    }
}

/// What a user writes for the device with this number, among devices with these back ends.
pub(crate) fn selector(backends: &[Backend], number: usize) -> String {
    match backends[number] {
        Backend::Host => "host".into(),
        backend => format!("{backend}:{}", backends[..number].iter().filter(|other| **other == backend).count()),
    }
}

/// The number of the device that `wanted` names, among devices with these back ends.
pub(crate) fn select(wanted: &str, backends: &[Backend], missing: &[(Backend, String)]) -> Result<usize> {
    let (name, ordinal) = wanted.split_once(':').unwrap_or((wanted, "0"));
    let ordinal = ordinal.parse::<usize>().ok().filter(|_| !ordinal.starts_with('+'));
    let mut of_backend = (0..backends.len()).filter(|number| backends[*number].to_string() == name);
    ordinal.and_then(|ordinal| of_backend.nth(ordinal)).ok_or_else(|| {
        let known = (0..backends.len()).map(|number| selector(backends, number)).collect::<Vec<_>>().join(", ");
        let why = missing.iter().find(|(backend, _)| backend.to_string() == name);
        let why = why.map(|(_, why)| format!(" ({why})")).unwrap_or_default();
        Error::new(ErrorKind::DeviceNotFound, format!("there is no device {wanted:?}{why}; the devices are {known}"))
    })
}
