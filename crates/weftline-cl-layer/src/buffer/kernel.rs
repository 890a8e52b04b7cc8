//! A kernel command. It never changes: an update makes a new one, which shares what stays the same.

use std::sync::Arc;

use super::snapshot::Snapshot;
use super::{Buffer, Update};
use crate::driver::Query;
use crate::refusal::{Result, refusal, require};
use crate::rules::Target;
use crate::rules::argument::{self, at_index};
use crate::rules::launch::{KernelLimits, Range};
use crate::sys::*;
use crate::track::kernel::{self, Held, Tracked};

/// The properties of `clCommandNDRangeKernelKHR`.
pub struct KernelOptions {
    pub updatable: u64,
    pub asserts: u64,
    /// As given, with the terminator.
    pub list: Vec<u64>,
}

/// The application's kernel, found fit for a buffer, and how it was recorded.
pub struct KernelSource {
    pub original: Held,
    pub options: KernelOptions,

    pub(super) name: Vec<u8>,
    pub(super) tracked: Arc<Tracked>,
    limits: KernelLimits,
}

impl KernelSource {
    pub fn new(target: &Target, kernel: Kernel, options: KernelOptions) -> Result<Self> {
        let tracked = kernel::find(kernel)
            .ok_or_else(|| refusal!(CL_INVALID_KERNEL, "the kernel is null, released or no kernel"))?;
        let context = kernel.info::<Context>(CL_KERNEL_CONTEXT)?;
        require!(context == target.context, CL_INVALID_CONTEXT, "the kernel belongs to another context");

        let limits = KernelLimits::of(target, kernel, tracked.program.get(), tracked.build.as_deref())?;
        let name = kernel.text(CL_KERNEL_FUNCTION_NAME)?;
        Ok(Self { original: Held::new(kernel)?, options, name, tracked, limits })
    }

    fn check_arguments(&self, target: &Target, snapshot: &Snapshot) -> Result {
        let arguments = &snapshot.settings.arguments;
        for (index, value) in (0..).zip(arguments) {
            value.iter().try_for_each(|value| argument::check_for_launch(target, value)).map_err(at_index(index))?;
        }
        self.limits.check_local_memory(snapshot.kernel.get(), argument::local_bytes(arguments))
    }
}

pub struct KernelCommand {
    pub source: Arc<KernelSource>,
    /// As the application gave it.
    pub range: Range,
    /// The local size to enqueue with.
    pub(super) group: Option<[usize; 3]>,
    snapshot: Arc<Snapshot>,
}

impl KernelCommand {
    /// Captures the kernel's present arguments. Unset ones are left for later only if an update could supply them.
    pub fn new(buffer: &Buffer, source: KernelSource, range: Range, has_handle: bool) -> Result<Self> {
        let target = &buffer.target;
        require!(
            range.local.is_some() || (buffer.options.asserts | source.options.asserts) == 0,
            CL_INVALID_VALUE,
            "the promise of no additional work-groups needs a local size"
        );
        source.limits.check_range(target, source.original.get(), &range)?;
        let snapshot = buffer.snapshots.take(&source)?;
        source.check_arguments(target, &snapshot)?;
        if let Some(index) = snapshot.settings.arguments.iter().position(Option::is_none) {
            require!(
                buffer.is_mutable() && has_handle && source.options.updatable & CL_MUTABLE_DISPATCH_ARGUMENTS_KHR != 0,
                CL_INVALID_KERNEL_ARGS,
                "argument {index} of kernel {:?} is not set, and no update could set it",
                String::from_utf8_lossy(&source.name)
            );
        }
        Ok(Self { group: source.limits.group(&range), source: Arc::new(source), range, snapshot })
    }

    /// The command after all of `updates`. Only the final sizes have to be valid.
    ///
    /// # Safety
    /// Each setting is as its setter demands.
    pub(super) unsafe fn updated(&self, target: &Target, updates: &[&Update<'_>]) -> Result<Self> {
        let source = self.source.clone();
        let range = updates.iter().fold(self.range, |range, update| Range {
            offset: update.offset.unwrap_or(range.offset),
            global: update.global.unwrap_or(range.global),
            local: update.local.or(range.local),
            ..range
        });
        source.limits.check_range(target, self.kernel(), &range)?;
        source.limits.check_same_uniformity(&self.range, &range)?;
        let mut snapshot = self.snapshot.clone();
        if updates.iter().any(|update| update.has_settings()) {
            // SAFETY: the caller vouches for the settings.
            snapshot = Arc::new(unsafe { snapshot.updated(target, &source, updates) }?);
            source.check_arguments(target, &snapshot)?;
        }
        Ok(Self { group: source.limits.group(&range), source, range, snapshot })
    }

    pub(super) fn kernel(&self) -> Kernel {
        self.snapshot.kernel.get()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.snapshot.settings.arguments.iter().all(Option::is_some)
    }
}
