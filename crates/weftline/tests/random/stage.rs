//! A runtime with seeded settings, on which several programs run in turn.

use std::time::Duration;

use fastrand::Rng;
use weftline::sim::{self, HostAccess, Simulator};
use weftline::{Backend, Device, Runtime};

use crate::kernels::Kernels;
use crate::model::{HOST, Set};
use crate::program::LONGEST_BUFFER;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pressure {
    None,
    /// Each device's budget, in bytes.
    Budget(u64),
    /// The driver has less memory than it says.
    Refusals,
    /// Submission is slowed after a few tasks or superseded bytes.
    Throttled,
}

#[derive(Debug, Clone)]
pub struct Setting {
    /// Elements in a cell.
    pub scale: usize,
    pub zero_copy: bool,
    pub batching: bool,
    pub pressure: Pressure,
    /// The host is the last.
    pub device_count: usize,
}

impl Setting {
    /// Elsewhere a submission may by right wait for a gate that its own thread is to open.
    pub fn allows_gates(&self) -> bool {
        matches!(self.pressure, Pressure::None | Pressure::Budget(_))
    }

    pub fn bytes(&self, cells: usize) -> u64 {
        (cells * self.scale * size_of::<u32>()) as u64
    }
}

pub struct Stage {
    pub setting: Setting,
    pub devices: Vec<Device>,
    pub memories: Vec<Set>,
    pub kernels: Kernels,
    pub runtime: Runtime,
    pub simulator: Option<Simulator>,
}

impl Stage {
    pub fn new(seed: u64, is_simulated: bool) -> weftline::Result<Self> {
        let mut rng = Rng::with_seed(seed.wrapping_mul(0xD1B5_4A32_D192_ED03) ^ 1);
        // The largest make snapshots too big to copy; multiples of 128 keep every range aligned for OpenCL.
        let scale = [1, 1, 1, 1, 1, 3, 3, 3, 3, 16, 16, 32, 32, 128, 128, 1500][rng.usize(..16)];
        let (zero_copy, batching) = (rng.bool(), rng.u8(..4) > 0);
        let mut setting = Setting { scale, zero_copy, batching, pressure: Pressure::None, device_count: 0 };
        setting.pressure = match rng.u8(..10) {
            0..3 => Pressure::Budget(setting.bytes(rng.usize(LONGEST_BUFFER / 2..3 * LONGEST_BUFFER))),
            3 if is_simulated && scale >= 16 => Pressure::Refusals,
            4 => Pressure::Throttled,
            _ => Pressure::None,
        };
        let mut builder = Runtime::builder().zero_copy(setting.zero_copy).batching(setting.batching);
        builder = match setting.pressure {
            Pressure::Budget(bytes) => builder.device_memory_limit(bytes),
            Pressure::Throttled => builder.max_unfinished_tasks(rng.usize(1..20)).max_superseded_bytes(rng.u64(..512)),
            Pressure::None | Pressure::Refusals => builder,
        };
        let simulator = is_simulated.then(|| simulator(&mut rng, &setting));
        if let Some(simulator) = &simulator {
            builder = builder.simulate(simulator);
        }
        let runtime = builder.build()?;
        let devices = devices(&runtime, is_simulated)?;
        setting.device_count = devices.len();
        let memory = |(index, device): (usize, &Device)| if device.shares_host_memory() { HOST } else { 2 << index };
        let memories = devices.iter().enumerate().map(memory).collect();
        Ok(Self { setting, devices, memories, kernels: Kernels::new(), runtime, simulator })
    }

    /// Ends the runtime, and checks that it kept the drivers' rules and gave everything back.
    pub fn close(self) {
        let simulator = self.simulator.clone();
        drop(self);
        if let Some(simulator) = simulator {
            assert_eq!(simulator.violations(), [""; 0]);
            assert_eq!(simulator.leaks(), [""; 0]);
        }
    }
}

fn simulator(rng: &mut Rng, setting: &Setting) -> Simulator {
    let accesses = [HostAccess::Plain, HostAccess::Pinnable, HostAccess::OwnPinned, HostAccess::Shared];
    let (count, family_access) = (rng.usize(1..=3), accesses[rng.usize(..4)]);
    let mut model = || {
        let is_peer = rng.bool();
        let model = sim::Model::default()
            .lanes(rng.usize(1..=4), [4, 16, 256][rng.usize(..3)])
            .batches(rng.u8(..4) > 0)
            .native_graphs(rng.u8(..4) > 0)
            .peer(is_peer)
            .host_access(if is_peer { family_access } else { accesses[rng.usize(..4)] });
        match setting.pressure {
            Pressure::Refusals => model.memory(setting.bytes(4 * LONGEST_BUFFER)).claimed_memory(1 << 30),
            // The driver refuses a byte beyond the budget.
            Pressure::Budget(bytes) => model.memory(bytes).claimed_memory(1 << 30),
            _ => model,
        }
    };
    let models: Vec<_> = (0..count).map(|_| model()).collect();
    let simulator = Simulator::with_devices(rng.u64(..), models);
    if rng.bool() {
        simulator.set_duration("split", Duration::from_millis(1));
    }
    simulator
}

/// The default device, up to two more of its back end, those that `WEFTLINE_TEST_ALSO` lists, and the host.
fn devices(runtime: &Runtime, is_simulated: bool) -> weftline::Result<Vec<Device>> {
    let first = runtime.default_device();
    let is_sibling = |device: &&Device| device.backend() == first.backend() && device.selector() != first.selector();
    let mut devices = vec![first.clone()];
    devices.extend(runtime.devices().iter().filter(is_sibling).take(2).cloned());
    if let (Ok(selectors), false) = (std::env::var("WEFTLINE_TEST_ALSO"), is_simulated) {
        for selector in selectors.split(',') {
            devices.push(runtime.device(selector)?);
        }
    }
    if first.backend() != Backend::Host {
        devices.push(runtime.device("host")?);
    }
    Ok(devices)
}
