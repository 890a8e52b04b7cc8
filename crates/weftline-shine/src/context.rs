//! A context: one runtime, whose default device is the chosen one, so that host memory comes from that device's driver.

use opencl_sys::{CL_DEVICE_NOT_FOUND, CL_INVALID_CONTEXT};
use parking_lot::Mutex;
use smallvec::SmallVec;
use weftline::{Backend, Device, Queue, Runtime, Stats};

use crate::fault::{Fault, Result, tell};
use crate::handles::{Handle, Table};
use crate::profile;
use crate::settings::{self, Mode};

pub static CONTEXTS: Table<Context> = Table::new();

pub struct Context {
    pub runtime: Runtime,
    pub queue: Queue,
    pub host_queue: Queue,
    pub mode: Mode,
    pub profiles: bool,
    /// Small buffers whose upload goes out with the next launch or wait.
    pub deferred: Mutex<SmallVec<[Handle; 8]>>,
}

impl Context {
    /// On the device that `WEFTLINE_DEVICE` names, else the first of the first platform.
    pub fn on_default_device(mode: Mode) -> Result<Self> {
        let Some(selector) = settings::device() else { return Self::on_first("", "any", mode) };
        let refusal = || Fault::with_status("could not get device IDs", CL_DEVICE_NOT_FOUND);
        let device = survey()?.device(&selector).map_err(|error| refusal().caused_by(&error))?;
        if device.backend() != Backend::OpenCl {
            return Err(refusal().because(format_args!("WEFTLINE_DEVICE is {selector:?}, but Shine needs OpenCL")));
        }
        Self::on(&device, mode)
    }

    /// On the first device of this type, of the first platform whose name contains `subname`.
    pub fn on_first(subname: &str, device_type: &str, mode: Mode) -> Result<Self> {
        let wants_cpu = match device_type {
            "cpu" => Some(true),
            "gpu" => Some(false),
            "any" => None,
            _ => return Err(Fault::new(format_args!("unexpected device type string: {device_type}"))),
        };
        let survey = survey()?;
        let devices = || survey.devices().iter().filter(|device| device.backend() == Backend::OpenCl);
        let explain = |fault: Fault| {
            let found = devices().map(|device| {
                let kind = if device.is_cpu() { "cpu" } else { "gpu" };
                format!("{} is the {kind} '{}' of '{}'", device.selector(), device.name(), device.platform())
            });
            let missing = survey.missing_backends().iter().filter(|(backend, _)| *backend == Backend::OpenCl);
            found.chain(missing.map(|(_, why)| why.clone())).fold(fault, Fault::because)
        };
        let platform = devices().map(Device::platform).find(|name| name.contains(subname)).ok_or_else(|| {
            explain(Fault::new(format_args!("did not find any OpenCL platform with subname '{subname}'")))
        })?;
        let device = devices()
            .find(|device| device.platform() == platform && wants_cpu.is_none_or(|cpu| cpu == device.is_cpu()))
            .ok_or_else(|| explain(Fault::with_status("could not get device IDs", CL_DEVICE_NOT_FOUND)))?;
        Self::on(device, mode)
    }

    fn on(device: &Device, mode: Mode) -> Result<Self> {
        let profiles = settings::profiles();
        // The checker judges a kernel by what was declared, and a C program declares too little for that.
        let builder =
            Runtime::builder().default_device(device.selector()).zero_copy(mode == Mode::ZeroCopy).check(false);
        let runtime = builder.profile(profiles).build().map_err(refuse)?;
        if profiles {
            profile::start();
        }
        tell(format_args!("using OpenCL platform '{}'\nusing OpenCL device '{}'", device.platform(), device.name()));
        let (queue, host_queue) = (runtime.default_device().new_queue(), runtime.devices()[0].new_queue());
        Ok(Self { runtime, queue, host_queue, mode, profiles, deferred: Mutex::default() })
    }

    pub fn wait(&self) -> Result {
        self.runtime.wait().map_err(|error| Fault::of("could not wait for the device", &error))
    }

    /// The last use of a context, by `destroyContext` or at exit.
    pub fn finish(&self) -> Result {
        self.wait()?;
        if settings::prints_stats() {
            let Stats { launches, bytes_to_device, bytes_to_host, .. } = self.runtime.stats();
            tell(format_args!("{launches} launches, {bytes_to_device} bytes up, {bytes_to_host} bytes down"));
        }
        Ok(())
    }
}

/// A runtime that only lists the devices.
fn survey() -> Result<Runtime> {
    Runtime::builder().default_device("host").build().map_err(refuse)
}

fn refuse(error: weftline::Error) -> Fault {
    Fault::with_status("could not create context", CL_INVALID_CONTEXT).caused_by(&error)
}
