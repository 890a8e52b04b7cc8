//! A private kernel that holds the arguments of a command.
//!
//! It is always made afresh from the remembered settings, never by `clCloneKernel`. That works on OpenCL 1.2, needs no
//! lock on the application's kernel, and never touches an argument that an update is about to replace.

use std::sync::{Arc, Weak};
use std::{ptr, slice};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{KernelSource, Update};
use crate::driver::{self, BELOW, Owned};
use crate::refusal::{Result, driver_status, require};
use crate::rules::Target;
use crate::rules::argument::{self, at_index};
use crate::sys::*;
use crate::track::kernel::{AddressSetter, Argument, InfoSetter, Settings};
use crate::track::setters;

pub struct Snapshot {
    pub kernel: Owned<Kernel>,
    pub settings: Settings,
}

/// The last snapshot of each kernel in one buffer. Commands with equal settings share it, which saves the driver's
/// memory and keeps its caches warm. A live snapshot's commands hold their kernel, so its address cannot be reused.
#[derive(Default)]
pub struct Snapshots(Mutex<FxHashMap<Kernel, Weak<Snapshot>>>);

impl Snapshots {
    pub fn take(&self, source: &KernelSource) -> Result<Arc<Snapshot>> {
        let (kernel, settings) = (source.original.get(), source.tracked.settings());
        let last = self.0.lock().get(&kernel).and_then(Weak::upgrade);
        if let Some(last) = last.filter(|last| last.settings == settings) {
            return Ok(last);
        }
        let snapshot = Arc::new(Snapshot::new(source, settings)?);
        self.0.lock().insert(kernel, Arc::downgrade(&snapshot));
        Ok(snapshot)
    }
}

impl Snapshot {
    fn new(source: &KernelSource, settings: Settings) -> Result<Self> {
        let kernel = driver::create_kernel(source.tracked.program.get(), &source.name)?;
        for (index, argument) in (0..).zip(&settings.arguments) {
            if let Some(argument) = argument {
                let status = setters::set_argument(&source.tracked.extensions, kernel.get(), index, argument);
                driver_status(status, "the value").map_err(at_index(index))?;
            }
        }
        for (&(setter, key), bytes) in &settings.exec_info {
            let value = if bytes.is_empty() { ptr::null() } else { bytes.as_ptr().cast() };
            let info = Setting { key, size: bytes.len(), value };
            // SAFETY: the size is that of the value.
            let status = unsafe { setters::set_exec_info(&source.tracked.extensions, kernel.get(), setter, info) };
            driver_status(status, format_args!("exec info {key:#x}"))?;
        }
        Ok(Self { kernel, settings })
    }

    /// A copy with the updates' settings applied in order.
    ///
    /// # Safety
    /// Each setting is as its setter demands.
    pub unsafe fn updated(&self, target: &Target, source: &KernelSource, updates: &[&Update<'_>]) -> Result<Self> {
        let mut kept = self.settings.clone();
        for update in updates {
            for setting in update.arguments.iter().chain(update.svm_arguments) {
                let (index, count) = (setting.key as usize, kept.arguments.len());
                require!(index < count, CL_INVALID_ARG_INDEX, "the kernel has {count} arguments, so no index {index}");
                kept.arguments[index] = None;
            }
            for info in update.exec_info {
                kept.exec_info.remove(&(InfoSetter::Core, info.key));
            }
        }
        let mut copy = Self::new(source, kept)?;
        for update in updates {
            for setting in update.arguments {
                // SAFETY: the caller vouches for the setting.
                unsafe { copy.set_argument(target, setting) }.map_err(at_index(setting.key))?;
            }
            for setting in update.svm_arguments {
                copy.set_svm_argument(target, setting).map_err(at_index(setting.key))?;
            }
            for info in update.exec_info {
                // SAFETY: the caller vouches for the setting.
                unsafe { copy.set_exec_info(target, info) }?;
            }
        }
        Ok(copy)
    }

    /// The driver judges the size before the value is read, so a wild size is an error and not a wild read.
    unsafe fn set_argument(&mut self, target: &Target, &Setting { key, size, value }: &Setting) -> Result {
        // SAFETY: the caller vouches for the value, and the driver for its size.
        let argument = unsafe {
            driver_status(
                BELOW.clSetKernelArg(self.kernel.get(), key, size, value),
                format_args!("a value of {size} bytes"),
            )?;
            if value.is_null() {
                Argument::Null(size)
            } else {
                Argument::Bytes(slice::from_raw_parts(value.cast(), size).into())
            }
        };
        argument::check_object(target, self.kernel.get(), key, &argument)?;
        self.settings.arguments[key as usize] = Some(argument);
        Ok(())
    }

    fn set_svm_argument(&mut self, target: &Target, setting: &Setting) -> Result {
        argument::check_context_svm(target, u64::MAX)?;
        let argument = Argument::Address(AddressSetter::Svm, setting.value as u64);
        // SAFETY: the pointer is stored and not followed.
        let status = unsafe { BELOW.clSetKernelArgSVMPointer(self.kernel.get(), setting.key, setting.value) };
        driver_status(status, "the pointer")?;
        self.settings.arguments[setting.key as usize] = Some(argument);
        Ok(())
    }

    unsafe fn set_exec_info(&mut self, target: &Target, info: &Setting) -> Result {
        argument::check_exec_info(target, info)?;
        let bytes = || match info.size {
            0 => &[],
            // SAFETY: the caller vouches for the value. It is read only once its size is accepted, here or below.
            size => unsafe { slice::from_raw_parts(info.value.cast::<u8>(), size) },
        };
        match info.key {
            CL_KERNEL_EXEC_INFO_SVM_PTRS => argument::check_context_svm(target, u64::MAX)?,
            CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM if bytes() != [0; 4] => {
                argument::check_context_svm(target, CL_DEVICE_SVM_FINE_GRAIN_SYSTEM)?;
            }
            _ => {}
        }
        // SAFETY: the caller vouches for the value.
        let status = unsafe { BELOW.clSetKernelExecInfo(self.kernel.get(), info.key, info.size, info.value) };
        driver_status(status, format_args!("exec info {:#x}", info.key))?;
        self.settings.exec_info.insert((InfoSetter::Core, info.key), bytes().into());
        Ok(())
    }
}
