//! Building a kernel once for each device.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Device, refusal};
use crate::backend::cache::DiskCache;
use crate::backend::{Backend, Code, Driver, Function, Source, host};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::trace::Reason;

/// The largest group that the host takes, so that a program which runs there is likely to run on a GPU.
const HOST_GROUP_ITEMS: usize = 1024;
/// The most work-group memory that one call of Rust code may ask for.
const HOST_LOCAL_BYTES: u64 = 16 << 20;
/// Compiled kernels stay loaded after their last handle is gone, until there are this many.
const LOADED_KERNELS: usize = 256;

/// The code for one back end.
#[derive(Clone, Default)]
pub(super) struct Variant {
    pub module: Option<Code>,
    pub source: Option<Code>,
    pub options: Arc<[String]>,
}

pub(super) struct Variants {
    pub name: &'static str,
    pub opencl: Variant,
    pub cuda: Variant,
    pub host: Option<Code>,
    /// A list that only grows, so that a launch finds its device's entry with no lock.
    built: OnceLock<Box<Built>>,
    /// Held while an entry is made, so that threads which want the same one do not each build it.
    building: Mutex<()>,
}

pub(super) struct Built {
    /// `None` for the host. Being weak, it keeps the address from passing to another driver.
    driver: Option<Weak<dyn Driver>>,
    pub function: Arc<Function>,
    /// A hash of the last argument types that were found to match the parameters.
    pub checked: AtomicU64,
    next: OnceLock<Box<Built>>,
}

impl Variants {
    pub fn new(name: &str) -> Self {
        // Each distinct name is kept for good, so that every task can carry it without counting references.
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock();
        let name = names.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
        names.insert(name);
        Self {
            name,
            opencl: Variant::default(),
            cuda: Variant::default(),
            host: None,
            built: OnceLock::new(),
            building: Mutex::new(()),
        }
    }

    pub fn unbuilt(&self) -> Self {
        Self {
            name: self.name,
            opencl: self.opencl.clone(),
            cuda: self.cuda.clone(),
            host: self.host.clone(),
            built: OnceLock::new(),
            building: Mutex::new(()),
        }
    }

    #[inline]
    pub fn built_for(&self, device: &Device, label: Label) -> Result<&Built> {
        let driver = device.info().driver.as_ref();
        let (address, mut link) = (driver.map(|driver| Arc::as_ptr(driver).addr()), &self.built);
        loop {
            let built = match link.get() {
                Some(built) => built,
                // If another thread gets its entry in first, the search goes on behind it.
                None => {
                    let _building = self.building.lock();
                    if link.get().is_some() {
                        continue;
                    }
                    let (function, driver) = (self.build(device, label)?, driver.map(Arc::downgrade));
                    link.get_or_init(|| Box::new(Built { driver, function, checked: 0.into(), next: OnceLock::new() }))
                }
            };
            if built.driver.as_ref().map(|driver| driver.as_ptr().addr()) == address {
                return Ok(built);
            }
            link = &built.next;
        }
    }

    #[cold]
    fn build(&self, device: &Device, label: Label) -> Result<Arc<Function>> {
        let rust = Variant { source: self.host.clone(), ..Variant::default() };
        let (variant, method) = match device.backend() {
            Backend::Cuda => (&self.cuda, "cuda"),
            Backend::OpenCl => (&self.opencl, "opencl"),
            _ => (&rust, "host"),
        };
        let selector = device.selector();
        let missing = format_args!("the kernel has no variant for {selector}; add one with `Kernel::{method}`");
        let mut result = Err(refusal(label, ErrorKind::Unsupported, missing));
        for code in variant.module.iter().chain(&variant.source) {
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                let source = Source { name: self.name.into(), code: code.clone(), options: variant.options.clone() };
                let _waiting = device.engine().exec.trace_wait(label, Reason::Build { device: device.index as u16 });
                result = compile(device, &source)
                    .map_err(|error| error.about(format_args!("`{}` on {selector}", self.name)).at(label.caller));
            }
        }
        result
    }
}

impl Drop for Variants {
    /// Link by link, since a kernel that has outlived many simulators has a list too long to drop by recursion.
    fn drop(&mut self) {
        let mut next = self.built.take();
        while let Some(mut built) = next {
            next = built.next.take();
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Real drivers live as long as the process.
    driver: usize,
    folder: Option<PathBuf>,
    name: Arc<str>,
    code: (std::mem::Discriminant<Code>, Vec<u8>),
    options: Arc<[String]>,
}

type Slot = Arc<Mutex<Option<Arc<Function>>>>;

fn compile(device: &Device, source: &Source) -> Result<Arc<Function>> {
    let cache = &device.engine().cache;
    let (driver, text) = match (&device.info().driver, &source.code) {
        (Some(driver), Code::OpenCl(text) | Code::Cuda(text) | Code::Ptx(text))
            if is_self_contained(text, &source.options) =>
        {
            (driver, text.as_bytes())
        }
        (Some(driver), Code::SpirV(module)) => (driver, &module[..]),
        (None, Code::Rust(body)) => return Ok(host_function(body.clone())),
        // What a source includes may have changed, and Rust code cannot be compared.
        (driver, _) => return build(driver.as_ref().expect("only Rust code is built for the host"), source, cache),
    };

    static LOADED: LazyLock<Mutex<HashMap<Key, Slot>>> = LazyLock::new(Mutex::default);
    let code = (std::mem::discriminant(&source.code), text.to_vec());
    let key = Key {
        driver: Arc::as_ptr(driver).addr(),
        folder: cache.folder.clone(),
        name: source.name.clone(),
        code,
        options: source.options.clone(),
    };
    let mut loaded = LOADED.lock();
    let unloaded = (loaded.len() >= LOADED_KERNELS).then(|| std::mem::take(&mut *loaded));
    let slot = loaded.entry(key).or_default().clone();
    drop(loaded);
    drop(unloaded);

    // Threads that want the same kernel wait here for the first, and for no other kernel.
    let mut slot = slot.lock();
    Ok(match &*slot {
        Some(function) => function.clone(),
        None => slot.insert(build(driver, source, cache)?).clone(),
    })
}

#[cfg(any(feature = "cuda", feature = "opencl"))]
fn is_self_contained(text: &str, options: &[String]) -> bool {
    crate::backend::cache::is_self_contained(text, options, &[])
}

/// No driver takes text.
#[cfg(not(any(feature = "cuda", feature = "opencl")))]
fn is_self_contained(_: &str, _: &[String]) -> bool {
    false
}

fn build(driver: &Arc<dyn Driver>, source: &Source, cache: &DiskCache) -> Result<Arc<Function>> {
    let start = std::time::Instant::now();
    let function = driver.build(source, cache)?;
    tracing::debug!(kernel = &*source.name, device = driver.description().name, took = ?start.elapsed(), "built a kernel");
    Ok(Arc::new(function))
}

pub(super) fn host_function(body: host::HostFunction) -> Arc<Function> {
    let mut function = host::function(body);
    (function.limits.max_group_items, function.limits.local_bytes) = (HOST_GROUP_ITEMS, HOST_LOCAL_BYTES);
    Arc::new(function)
}
