//! Building code for a device, so that one source is one module however many kernels name it.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::Engine;
use crate::backend::{Code, Function, Source, host};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::trace::Reason;

/// So many of the latest kernels stay loaded after their last handle is gone, for programs that make a `Kernel` for
/// each launch.
const RECENT_KERNELS: usize = 256;

/// The modules of this process, which all its runtimes share.
static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Loaded {
    /// A module's lock is held while any of its kernels is built, so threads wait for that module and for no other.
    modules: HashMap<Key, Arc<Mutex<Kernels>>>,
    recent: VecDeque<Arc<Function>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Real drivers live as long as the process.
    driver: usize,
    folder: Option<PathBuf>,
    fingerprint: u128,
}

/// Those of one module that have been built, by name. Any that lives leads to the module.
type Kernels = HashMap<Arc<str>, Weak<Function>>;

impl Engine {
    /// A function of the caller's own, in a module of its own, built through the kernel cache. `Code::Rust` gives one for
    /// the host or a simulated device. An error names the kernel, the device and the caller's line.
    pub fn build_function(&self, device: usize, source: &Source, label: Label) -> Result<Function> {
        self.building(device, source, label, || match (&self.devices[device].driver, &source.code) {
            (Some(driver), _) => driver.build(source, &self.cache),
            (None, Code::Rust(body)) => Ok(host::function(body.clone())),
            (None, _) => Err(Error::new(ErrorKind::Unsupported, "the host runs only Rust code")),
        })
    }

    /// The one function that all kernels with this name share, in the one module of this source.
    pub(super) fn shared_function(&self, device: usize, source: &Source, label: Label) -> Result<Arc<Function>> {
        let key = self.devices[device].driver.as_ref().and_then(|driver| {
            let fingerprint = driver.fingerprint(source)?;
            Some(Key { driver: Arc::as_ptr(driver).addr(), folder: self.cache.folder.clone(), fingerprint })
        });
        let Some(key) = key else {
            let function = self.build_function(device, source, label)?;
            if function.variables != Default::default() {
                let why = "since a macro or a file of options names its headers";
                tracing::warn!(kernel = &*source.name, "it shares its source's variables with no other kernel, {why}");
            }
            return Ok(Arc::new(function));
        };

        let kernels = LOADED.lock().modules.entry(key).or_default().clone();
        let mut kernels = kernels.lock();
        if let Some(function) = kernels.get(&source.name).and_then(Weak::upgrade) {
            return Ok(function);
        }
        let function = Arc::new(match kernels.values().find_map(|sibling| sibling.upgrade()?.module.clone()) {
            Some(module) => self.building(device, source, label, || module.function(&source.name, &self.cache))?,
            None => self.build_function(device, source, label)?,
        });
        kernels.insert(source.name.clone(), Arc::downgrade(&function));
        drop(kernels);
        // Dropped after the lock, since it may call the driver.
        let _oldest = LOADED.lock().remember(function.clone());
        Ok(function)
    }

    fn building(
        &self,
        device: usize,
        source: &Source,
        label: Label,
        build: impl FnOnce() -> Result<Function>,
    ) -> Result<Function> {
        let (info, start) = (&self.devices[device], std::time::Instant::now());
        let _waiting = self.exec.trace_wait(label, Reason::Build { device: device as u16 });
        let about = |error: Error| error.about(format_args!("`{}` on {}", source.name, info.selector)).at(label.caller);
        let function = build().map_err(about)?;
        tracing::debug!(kernel = &*source.name, device = info.description.name, took = ?start.elapsed(), "built a kernel");
        Ok(function)
    }
}

impl Loaded {
    /// Gives the function that this one displaces, and forgets the modules that have ended.
    fn remember(&mut self, function: Arc<Function>) -> Option<Arc<Function>> {
        // No thread holds the lock of a module that only this table refers to.
        self.modules.retain(|_, kernels| {
            Arc::strong_count(kernels) > 1 || kernels.lock().values().any(|function| function.strong_count() > 0)
        });
        self.recent.push_back(function);
        if self.recent.len() > RECENT_KERNELS { self.recent.pop_front() } else { None }
    }
}
