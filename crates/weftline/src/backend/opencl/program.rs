//! A built program as a [`Module`]: from source, SPIR-V or the kernel cache to kernels that are ready to launch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use opencl_sys::*;
use weftline_launch::Limits;

use super::api::{ClResult, Object, info};
use super::build_options;
use super::compiler::{self, Compiler};
use super::device::Device;
use super::facts::{Facts, Memory};
use super::kernel::{Kernel, Traits};
use super::parameters::{self, Signatures};
use crate::backend::cache::{self, DiskCache};
use crate::backend::headers::Headers;
use crate::backend::{Code, Function, Module, ParameterKind, Source, Variables};
use crate::error::{Error, ErrorKind, Result};

struct Program {
    object: Arc<Object>,
    device: Arc<Device>,
    signatures: Signatures,
    /// A hash of the code and the options.
    identity: u128,
    variables: Variables,
    /// Whether its generator vouches for the arguments of every launch.
    is_generated: bool,
}

/// What the driver is given for a [`Source`].
struct Request<'a> {
    device: &'a Device,
    source: &'a Source,
    /// `None` for SPIR-V.
    text: Option<String>,
    options: String,
    identity: u128,
}

pub(super) fn fingerprint(device: &Device, source: &Source) -> Option<u128> {
    Request::new(device, source).ok()?.key().map(|(key, _)| key)
}

pub(super) fn build(device: &Arc<Device>, source: &Source, cache: &DiskCache) -> Result<Function> {
    let request = Request::new(device, source)?;
    let compiler = Compiler::new(device, &request.options)?;
    let key = || {
        request
            .key()
            .filter(|(_, may_be_kept)| *may_be_kept && cache.folder.is_some())
            .map(|(key, _)| key.to_le_bytes())
    };
    let before = key();
    // A program made from a binary need not know its parameters or variables, so they go in front of it.
    let cached = before.and_then(|key| cache.load(&[&key])).and_then(|entry| {
        let (has_variables, mut rest) = entry.split_first()?;
        let signatures = parameters::decode(&mut rest)?;
        Some((compiler.build_binary(rest).ok()?, signatures, *has_variables != 0))
    });
    let (object, signatures, kernels_change) = match cached {
        Some(cached) => cached,
        None => {
            let object = request.compile(&compiler)?;
            let text = request.text.as_deref().filter(|_| source.learns_types);
            let (signatures, has_variables) =
                (parameters::describe(&compiler, &object, text), request.has_variables(&object));
            // A header may have been saved meanwhile.
            if let Some(key) = before.filter(|_| key() == before)
                && let Some((described, binary)) =
                    parameters::encode(&signatures).zip(compiler::binary(device, &object))
            {
                cache.store(&[&key], &[&[u8::from(has_variables)], &described[..], &binary].concat());
            }
            (object, signatures, has_variables)
        }
    };
    let may_print = request.text.as_ref().is_none_or(|text| text.contains("printf") || text.contains("include"));
    device.prints.fetch_or(may_print, Relaxed);
    let program = Program {
        object: Arc::new(object),
        device: device.clone(),
        signatures,
        identity: request.identity,
        variables: Variables { host_reaches: false, kernels_change },
        is_generated: !source.learns_types,
    };
    Arc::new(program).function(&source.name, cache)
}

impl<'a> Request<'a> {
    fn new(device: &'a Device, source: &'a Source) -> Result<Self> {
        let (options, defines) = build_options::for_driver(&source.options);
        let mut options = format!("-cl-kernel-arg-info {options}");
        let Facts { miscounts_launches, memory, .. } = device.facts;
        if miscounts_launches && memory != Memory::FineSvm {
            // Launches in different contexts cannot be ordered, so PoCL must take them for different kernels.
            options += &format!(" -DWEFTLINE_CONTEXT={}", device.description.family.unwrap_or_default());
        }
        let (text, language, code) = match &source.code {
            Code::OpenCl(text) => (Some(format!("{defines}{text}")), "OpenCL C", text.as_bytes()),
            Code::SpirV(module) => (None, "SPIR-V", &module[..]),
            _ => return Err(Error::new(ErrorKind::Unsupported, "an OpenCL device runs only OpenCL C and SPIR-V")),
        };
        let identity = cache::hash(&[language.as_bytes(), options.as_bytes(), defines.as_bytes(), code]);
        Ok(Self { device, source, text, options, identity })
    }

    /// A hash of all that the binary depends on, and whether that is complete enough to keep the binary on disk.
    fn key(&self) -> Option<(u128, bool)> {
        let options: Vec<_> = self.source.options.iter().cloned().chain(build_options::from_environment()).collect();
        let headers = Headers::of(self.text.as_deref().unwrap_or_default(), &options, |_| false)?;
        let settings = format!(
            "{} {} {} {}",
            self.identity,
            headers.digest,
            self.source.learns_types,
            build_options::environment()
        );
        Some((cache::hash(&[self.device.facts.compiler.as_bytes(), settings.as_bytes()]), headers.are_all_known))
    }

    fn compile(&self, compiler: &Compiler<'_>) -> Result<Object> {
        match &self.source.code {
            Code::SpirV(module) => compiler.build_spirv(module),
            _ => compiler.build_source(self.text.as_deref().unwrap_or_default()),
        }
    }

    /// Whether the program may have `global` variables.
    fn has_variables(&self, program: &Object) -> bool {
        let (api, id) = (self.device.api, self.device.facts.id.0);
        // They came with OpenCL C 2.0, which a source gets only by asking.
        let may_have = self.device.facts.version >= (2, 0)
            && (self.text.is_none()
                || ["-cl-std=CL2", "-cl-std=CL3", "-cl-std=CLC++"].iter().any(|asks| self.options.contains(asks)));
        let bytes = || -> ClResult<usize> {
            // SAFETY: the program was built for this device.
            unsafe {
                info!(value, api.clGetProgramBuildInfo(program.raw(), id, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE))
            }
        };
        may_have && (self.device.facts.hides_variables || !matches!(bytes(), Ok(0)))
    }
}

impl Module for Program {
    fn function(self: Arc<Self>, name: &str, _: &DiskCache) -> Result<Function> {
        let device = &*self.device;
        let (object, count) = compiler::new_kernel(device, &self.object, name)?;
        let mut limits = limits(device, &object).map_err(|failure| device.error(failure))?;
        let vouched_group_items = limits.max_group_items;
        if device.facts.understates_group_limit && vouched_group_items == 256 {
            limits.max_group_items = device.description.limits.max_group_items;
        }
        let parameters = self.signatures.get(name).cloned();
        let traits = Traits {
            vouched_group_items,
            takes_views: parameters.as_ref().is_some_and(|all| all.iter().all(|one| one.max_bytes.is_none())),
            has_checked_arguments: parameters.as_ref().is_some_and(|all| {
                self.is_generated || all.iter().all(|one| one.kind != ParameterKind::Value || one.size.is_some())
            }),
        };
        let histories = &device.session()?.context.histories;
        let code = || [&self.identity.to_le_bytes(), name.as_bytes()].concat();
        let history = device.facts.miscounts_launches.then(|| histories.of(device.api, code()));
        let kernel = Kernel::new(self.object.clone(), object, count as usize, traits, history);
        Ok(Function {
            variables: self.variables,
            module: Some(self),
            ..Function::new(limits, parameters, Box::new(kernel))
        })
    }
}

/// Asked before any argument is set, since the driver adds `local` ones to the kernel's own use.
fn limits(device: &Device, kernel: &Object) -> ClResult<Limits> {
    let (api, id, kernel) = (device.api, device.facts.id.0, kernel.raw());
    let mut limits = device.description.limits.clone();
    // SAFETY: the kernel was built for this device.
    unsafe {
        // Not the lesser of the two: ROCm gives its preferred size as the device's limit, and checks only the kernel's.
        limits.max_group_items = info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_WORK_GROUP_SIZE))?;
        let required: [usize; 3] =
            info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE))?;
        limits.required_group = (required != [0; 3]).then_some(required);
        limits.static_local_bytes = info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_LOCAL_MEM_SIZE))?;
    }
    Ok(limits)
}
