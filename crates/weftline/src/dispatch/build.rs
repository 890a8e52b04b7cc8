//! The code for a pass on a device, built once and kept.

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use weftline_ir::pass::{Form, Pass, Repeated, Stage, TILE_ITEMS};
use weftline_ir::{Dialect, Printed, Target};

use super::{Call, Instance, host, refusal};
use crate::backend::{Code, Driver, FaultRecord, Format, Function, Source};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::exec::Label;

/// Fused passes stay loaded after their graphs are gone, until there are this many.
const LOADED_PASSES: usize = 256;
/// A driver for CPUs keeps the arrays of all of a group's items on one thread's stack, and PoCL crashes if they do not
/// fit. This is half of the usual 8 MiB.
const CPU_GROUP_STACK: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Built {
    pub function: Arc<Function>,
    /// The items of a work-group. The host has none.
    pub threads: Option<usize>,
}

/// All that the code of a single call depends on, besides its kernel.
#[derive(PartialEq)]
pub(super) struct Key {
    pub form: Form,
    pub rank: usize,
    pub varieties: SmallVec<[u8; 16]>,
}

/// A device's driver; the host has none. Being weak, it keeps the address from passing to another.
type Owner = Option<Weak<dyn Driver>>;

pub(super) struct Variant {
    owner: Owner,
    key: Key,
    built: Built,
}

fn owner(engine: &Engine, device: usize) -> Owner {
    engine.devices[device].driver.as_ref().map(Arc::downgrade)
}

#[inline]
fn address(engine: &Engine, device: usize) -> usize {
    engine.devices[device].driver.as_ref().map_or(0, |driver| Arc::as_ptr(driver).addr())
}

/// The bytes of parameters that a kernel may have: what OpenCL promises, and what every CUDA device takes.
pub(super) fn parameter_bytes(engine: &Engine, device: usize) -> usize {
    if engine.devices[device].description.dialect.source == Format::OpenCl { 1024 } else { 4096 }
}

#[inline]
pub(super) fn for_call(engine: &Engine, call: &Call, key: Key, pass: impl FnOnce() -> Pass) -> Result<Built> {
    let (variants, driver) = (&call.instance.variants, address(engine, call.device));
    let find = |variants: &[Variant]| {
        let is_ours = |variant: &&Variant| {
            variant.owner.as_ref().map_or(0, |it| it.as_ptr().addr()) == driver && variant.key == key
        };
        variants.iter().find(is_ours).map(|variant| variant.built.clone())
    };
    if let Some(built) = find(&variants.read()) {
        return Ok(built);
    }
    // One thread builds at a time, and launches of the variants that exist go on meanwhile.
    let known = variants.upgradable_read();
    if let Some(built) = find(&known) {
        return Ok(built);
    }
    let built = build(engine, call.device, pass(), vec![call.instance], call.label)?;
    let mut known = parking_lot::RwLockUpgradableReadGuard::upgrade(known);
    known.retain(|variant| variant.owner.as_ref().is_none_or(|driver| driver.strong_count() > 0));
    known.push(Variant { owner: owner(engine, call.device), key, built: built.clone() });
    Ok(built)
}

pub(super) fn for_fused(
    engine: &Engine,
    device: usize,
    pass: Pass,
    instances: Vec<&'static Instance>,
    label: Label,
) -> Result<Built> {
    type Loaded = FxHashMap<(usize, Form, Vec<Repeated<Stage>>), (Owner, Built)>;
    static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);
    let key = (address(engine, device), pass.form, pass.stages.clone());
    if let Some((_, built)) = LOADED.lock().get(&key) {
        return Ok(built.clone());
    }
    let built = build(engine, device, pass, instances, label)?;
    let mut loaded = LOADED.lock();
    let unloaded = (loaded.len() >= LOADED_PASSES).then(|| std::mem::take(&mut *loaded));
    loaded.insert(key, (owner(engine, device), built.clone()));
    drop((loaded, unloaded));
    Ok(built)
}

pub(super) fn print(pass: &Pass, target: Target, label: Label) -> Result<Printed> {
    weftline_ir::print(pass, label.name, target)
        .map_err(|rejection| refusal(label, ErrorKind::Unsupported, rejection.0))
}

#[cold]
fn build(
    engine: &Engine,
    device: usize,
    mut pass: Pass,
    instances: Vec<&'static Instance>,
    label: Label,
) -> Result<Built> {
    let (description, tolerates_poison) = (&engine.devices[device].description, pass.ends_on_any_data());
    let values: usize = pass.values.iter().map(|ty| ty.size().next_multiple_of(8)).sum();
    let (bytes, limit) = (values + 8 * (pass.memories.len() + pass.words + 1), parameter_bytes(engine, device));
    if bytes > limit {
        let message =
            format_args!("its arguments take {bytes} bytes, but the limit is {limit}; pass large values in buffers");
        return Err(refusal(label, ErrorKind::Unsupported, message));
    }
    let (dialect, code): (_, fn(Arc<str>) -> Code) = match description.dialect.source {
        Format::Cuda => (Dialect::Cuda, Code::Cuda),
        Format::OpenCl => (Dialect::OpenCl, Code::OpenCl),
        _ => {
            let source = Source::new(label.name, Code::Rust(host::function(pass, instances)), []);
            let mut function = engine.build_function(device, &source, label)?;
            (function.tolerates_poison, function.only_computes) = (tolerates_poison, true);
            return Ok(Built { function: Arc::new(function), threads: None });
        }
    };

    let (has_f64, has_int64_atomics) = (description.has_f64, description.has_int64_atomics);
    let target = Target {
        dialect,
        has_f64,
        has_int64_atomics,
        rounds_f32: description.rounds_f32_divide_sqrt,
        misfolds_math: description.misfolds_math,
        defers_checks: engine.optimisations.deferred_checks,
    };
    let stack_bytes: usize = pass.calls().map(|call| call.kernel.stack_bytes).sum();
    loop {
        let Printed { entry, code: text, options, threads, sites } = print(&pass, target, label)?;
        if description.is_cpu && stack_bytes * threads > CPU_GROUP_STACK {
            if let Form::OneGroup { threads, .. } = &mut pass.form
                && *threads > TILE_ITEMS
            {
                *threads = TILE_ITEMS;
                continue;
            }
            let limit = CPU_GROUP_STACK / threads;
            let message = format_args!("an item's arrays have {stack_bytes} bytes, but this device's limit is {limit}");
            return Err(refusal(label, ErrorKind::Unsupported, message));
        }
        tracing::trace!(kernel = label.name, code = text, "generated a kernel");
        let mut function = engine.build_function(device, &Source::new(&entry, code(text.into()), options), label)?;
        let most = function.limits.max_group_items.min(function.limits.max_group[0]);
        if let Form::OneGroup { threads, .. } = &mut pass.form
            && *threads > most.max(TILE_ITEMS)
        {
            *threads = TILE_ITEMS;
            continue;
        }
        function.tolerates_poison = tolerates_poison;
        if !sites.is_empty() {
            function.explain_fault =
                Some(Arc::new(move |record: &FaultRecord| match sites.get(record.site.wrapping_sub(1) as usize) {
                    Some((kernel, site)) => host::explain(kernel, site, record.values),
                    None => format!("the device reported a fault with the unknown number {}", record.site),
                }));
        }
        return Ok(Built { function: Arc::new(function), threads: Some(threads) });
    }
}
