//! A kernel's code in each format, and the function that it has become on each device.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Engine;
use crate::backend::{Code, Driver, Format, Function, Parameter, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;

pub(crate) struct Variants {
    pub name: &'static str,
    code: BTreeMap<Format, Code>,
    /// By the format of the source that they are for. They also serve that back end's compiled forms.
    options: BTreeMap<Format, Arc<[String]>>,
    /// A list that only grows, so that a launch finds its device's entry with no lock.
    built: OnceLock<Box<Built>>,
    /// Held while an entry is made, so that threads which want the same one do not each build it.
    building: Mutex<()>,
}

pub(crate) struct Built {
    /// `None` for the host. Being weak, it keeps the address from passing to another driver.
    driver: Option<Weak<dyn Driver>>,
    pub function: Arc<Function>,
    /// A hash of the last argument types that were found to match the parameters.
    pub checked: AtomicU64,
    /// The most that any parameter asks of a range's alignment, and the least that any allows of its length.
    strictest: (usize, u64),
    next: OnceLock<Box<Built>>,
}

impl Built {
    fn new(driver: Option<Weak<dyn Driver>>, function: Arc<Function>) -> Self {
        let parameters = || function.parameters.iter().flatten();
        let strictest = (
            parameters().map(Parameter::range_alignment).max().unwrap_or(1),
            parameters().filter_map(|parameter| parameter.max_bytes).min().unwrap_or(u64::MAX),
        );
        Self { driver, function, checked: 0.into(), strictest, next: OnceLock::new() }
    }

    /// Whether these bytes of a buffer at `base` need no closer look, whichever parameter they are for.
    #[inline]
    pub fn suits_any_parameter(&self, bytes: &Range<usize>, base: usize) -> bool {
        (bytes.start | base) & (self.strictest.0 - 1) == 0 && bytes.len() as u64 <= self.strictest.1
    }
}

/// Each distinct name is kept for good, so that every task can carry it without counting references.
pub(crate) fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let name = names.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(name);
    name
}

impl Variants {
    pub fn new(name: &str) -> Self {
        let name = interned(name);
        Self::unbuilt(name, BTreeMap::new(), BTreeMap::new())
    }

    fn unbuilt(name: &'static str, code: BTreeMap<Format, Code>, options: BTreeMap<Format, Arc<[String]>>) -> Self {
        Self { name, code, options, built: OnceLock::new(), building: Mutex::new(()) }
    }

    /// A copy that has this code in place of any of the same format.
    pub fn with_code(&self, code: Code) -> Self {
        let mut changed = Self::unbuilt(self.name, self.code.clone(), self.options.clone());
        changed.code.insert(code.format(), code);
        changed
    }

    /// A copy that has these options for the back end whose source has this format.
    pub fn with_options(&self, source: Format, options: &[&str]) -> Self {
        let mut changed = Self::unbuilt(self.name, self.code.clone(), self.options.clone());
        changed.options.insert(source, options.iter().map(|option| option.to_string()).collect());
        changed
    }

    #[inline]
    pub fn built_for(&self, engine: &Engine, device: usize, label: Label) -> Result<&Built> {
        let driver = engine.devices[device].driver.as_ref();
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
                    let (function, driver) = (self.build(engine, device, label)?, driver.map(Arc::downgrade));
                    link.get_or_init(|| Box::new(Built::new(driver, function)))
                }
            };
            if built.driver.as_ref().map(|driver| driver.as_ptr().addr()) == address {
                return Ok(built);
            }
            link = &built.next;
        }
    }

    #[cold]
    fn build(&self, engine: &Engine, device: usize, label: Label) -> Result<Arc<Function>> {
        let (dialect, selector) = (engine.devices[device].description.dialect, &engine.devices[device].selector);
        let (name, method) = (self.name, dialect.source.method());
        let missing = format!("`{name}`: the kernel has no variant for {selector}; add one with `Kernel::{method}`");
        let mut result = Err(Error::new(ErrorKind::Unsupported, missing).at(label.caller));
        let options = self.options.get(&dialect.source).cloned().unwrap_or_default();
        for code in dialect.modules.iter().chain([&dialect.source]).filter_map(|format| self.code.get(format)) {
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                let source = Source { learns_types: true, ..Source::new(name, code.clone(), options.clone()) };
                result = engine.shared_function(device, &source, label);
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
