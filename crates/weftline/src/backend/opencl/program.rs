//! From source, SPIR-V or a cached binary to a kernel that is ready to launch.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;
use weftline_launch::Limits;

use super::api::{Failure, Handle, Object, Outcome, call, check, create, info};
use super::device::{Device, Facts, Memory};
use super::kernel::Kernel;
use super::parameters::{self, Signature};
use super::widening::History;
use crate::backend::cache::{DiskCache, is_self_contained};
use crate::backend::symbols::c_string;
use crate::backend::{Code, Function, Source};
use crate::error::{Error, ErrorKind, Result};

/// What a cache entry holds in place of a signature that the driver did not tell.
const UNKNOWN_SIGNATURE: &str = "unknown";

pub(super) fn build(device: &Device, source: &Source, cache: &DiskCache) -> Result<Function> {
    let (language, code, is_cacheable) = match &source.code {
        Code::OpenCl(text) => ("OpenCL C", text.as_bytes(), is_self_contained(text, &source.options, &[])),
        Code::SpirV(words) => ("SPIR-V", &words[..], true),
        _ => return Err(Error::new(ErrorKind::Unsupported, "an OpenCL device runs only OpenCL C and SPIR-V")),
    };
    let name = c_string("the kernel's name", &source.name)?;
    let mut options = format!("-cl-kernel-arg-info {}", source.options.join(" "));
    let Facts { miscounts_launches, memory, .. } = device.facts;
    if miscounts_launches && memory != Memory::FineSvm {
        // Launches in different contexts cannot be ordered, so PoCL must take them for different kernels.
        options += &format!(" -DWEFTLINE_CONTEXT={}", device.description.family.unwrap_or_default());
    }
    let (options, context) = (c_string("a compiler option", &options)?, &device.session()?.context);
    let history = miscounts_launches
        .then(|| context.histories.of(device.api, [name.as_bytes(), options.as_bytes(), code].join(&0)));
    let builder = Builder { device, context: context.raw(), name: &name, options: &options, history };
    let key = [device.facts.compiler.as_bytes(), language.as_bytes(), name.as_bytes(), options.as_bytes(), code];
    let is_cacheable = is_cacheable && cache.folder.is_some();

    if is_cacheable && let Some(function) = cache.load(&key).and_then(|entry| builder.load(&entry)) {
        return Ok(function);
    }
    let program = Arc::new(builder.create(&source.code)?);
    builder.compile(&program)?;
    let mut signature = None;
    let function = builder.function(&program, |kernel, count| {
        signature = parameters::query(device, kernel, count);
        signature.clone()
    })?;
    if is_cacheable && let Some(binary) = builder.binary(&program) {
        // A program made from a binary need not know its parameters, so they go in front of it.
        let parameters = signature.as_ref().map_or_else(|| UNKNOWN_SIGNATURE.to_owned(), parameters::encode);
        cache.store(&key, &[parameters.as_bytes(), &binary].join(&0));
    }
    Ok(function)
}

struct Builder<'a> {
    device: &'a Device,
    context: Handle,
    name: &'a CStr,
    options: &'a CStr,
    history: Option<Arc<Mutex<History>>>,
}

impl Builder<'_> {
    fn create(&self, code: &Code) -> Result<Object> {
        let api = self.device.api;
        match (code, self.device.facts.create_with_il) {
            (Code::OpenCl(text), _) => {
                let text = c_string("the source", text)?;
                // SAFETY: one string that ends in NUL.
                unsafe {
                    create!(api.clCreateProgramWithSource(self.context, 1, &text.as_ptr(), null()), clReleaseProgram)
                }
                .map_err(|failure| self.refusal(failure))
            }
            (Code::SpirV(bytes), Some(create_with_il)) => {
                let words = spirv_words(bytes)?;
                let mut status = 0;
                // SAFETY: the words are as long as the bytes, and a program that was made is ours to release.
                unsafe {
                    let program = create_with_il(self.context, words.as_ptr().cast(), bytes.len(), &mut status);
                    check("clCreateProgramWithIL", status).map_err(|failure| self.refusal(failure))?;
                    Ok(Object::new(program, api.clReleaseProgram))
                }
            }
            _ => Err(Error::new(ErrorKind::Unsupported, format!("{} takes no SPIR-V", self.device.description.name))),
        }
    }

    /// `None` if the driver refuses the entry, which is then built again from its source.
    fn load(&self, entry: &[u8]) -> Option<Function> {
        let (api, id) = (self.device.api, self.device.facts.id.0);
        let end = entry.iter().position(|byte| *byte == 0)?;
        let (signature, binary) = (str::from_utf8(&entry[..end]).ok()?, &entry[end + 1..]);
        let known = if signature == UNKNOWN_SIGNATURE { None } else { Some(parameters::decode(signature)?) };
        // SAFETY: one device, with one binary and its length.
        let program = unsafe {
            create!(
                api.clCreateProgramWithBinary(self.context, 1, &id, &binary.len(), &binary.as_ptr(), null_mut()),
                clReleaseProgram
            )
        };
        let program = Arc::new(program.ok()?);
        self.compile(&program).ok()?;
        self.function(&program, |_, _| known).ok()
    }

    fn compile(&self, program: &Object) -> Result<()> {
        let (api, id, program) = (self.device.api, self.device.facts.id.0, program.raw());
        // SAFETY: the device is one of the program's, and the options end in NUL.
        unsafe {
            call!(api.clBuildProgram(program, 1, &id, self.options.as_ptr(), null_mut(), null_mut())).map_err(
                |failure| {
                    let log =
                        info!(text, api.clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG)).unwrap_or_default();
                    let kind = self.refusal(failure).kind();
                    Error::new(kind, format!("the OpenCL compiler refused it ({failure})\n{log}"))
                },
            )
        }
    }

    /// A failure that is the code's fault, unless the device has a fault of its own.
    fn refusal(&self, failure: Failure) -> Error {
        let error = self.device.error(failure);
        if error.kind() == ErrorKind::Driver { failure.into_error(ErrorKind::Build) } else { error }
    }

    fn function(
        &self,
        program: &Arc<Object>,
        signature: impl FnOnce(&Object, u32) -> Option<Signature>,
    ) -> Result<Function> {
        let (api, kept, program) = (self.device.api, program.clone(), program.raw());
        // SAFETY: the program is built and the name ends in NUL.
        let kernel = unsafe { create!(api.clCreateKernel(program, self.name.as_ptr()), clReleaseKernel) };
        let kernel = kernel.map_err(|failure| {
            if failure.status != CL_INVALID_KERNEL_NAME {
                return self.refusal(failure);
            }
            // SAFETY: the program is built.
            let names =
                unsafe { info!(text, api.clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES)) }.unwrap_or_default();
            let names = if names.is_empty() { "none".to_owned() } else { names.replace(';', ", ") };
            Error::new(ErrorKind::Build, format!("the code has no kernel named {:?}; it has {names}", self.name))
        })?;
        // SAFETY: the kernel is live.
        let count: Outcome<u32> = unsafe { info!(value, api.clGetKernelInfo(kernel.raw(), CL_KERNEL_NUM_ARGS)) };
        let count = count.map_err(|failure| self.device.error(failure))?;
        let mut limits = self.limits(&kernel).map_err(|failure| self.device.error(failure))?;
        let vouched = limits.max_group_items;
        if self.device.facts.understates_group_limit && vouched == 256 {
            limits.max_group_items = self.device.facts.limits.max_group_items;
        }
        let signature = signature(&kernel, count);
        let takes_views = signature.as_ref().is_some_and(|signature| !signature.has_constant);
        Ok(Function {
            explain_fault: None,
            tolerates_poison: false,
            is_host_code: false,
            limits,
            parameters: signature.map(|signature| signature.parameters),
            native: Box::new(Kernel::new(kept, kernel, count as usize, vouched, takes_views, self.history.clone())),
        })
    }

    /// Asked before any argument is set, since the driver adds `local` ones to the kernel's own use.
    fn limits(&self, kernel: &Object) -> Outcome<Limits> {
        let (api, id, kernel) = (self.device.api, self.device.facts.id.0, kernel.raw());
        let mut limits = self.device.facts.limits.clone();
        // SAFETY: the kernel was built for this device.
        unsafe {
            let items: usize = info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_WORK_GROUP_SIZE))?;
            let required: [usize; 3] =
                info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE))?;
            limits.max_group_items = limits.max_group_items.min(items);
            limits.required_group = (required != [0; 3]).then_some(required);
            limits.static_local_bytes =
                info!(value, api.clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_LOCAL_MEM_SIZE))?;
        }
        Ok(limits)
    }

    /// The program has a place for each device of its context, and was built for one.
    fn binary(&self, program: &Object) -> Option<Vec<u8>> {
        let (api, program) = (self.device.api, program.raw());
        // SAFETY: the program is built, and each place has the room that the driver asked for.
        unsafe {
            let sizes: Vec<usize> = info!(values, api.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES)).ok()?;
            let mut binaries: Vec<Vec<u8>> = sizes.iter().map(|size| vec![0; *size]).collect();
            let mut places: Vec<*mut u8> = binaries
                .iter_mut()
                .map(|binary| if binary.is_empty() { null_mut() } else { binary.as_mut_ptr() })
                .collect();
            let room = size_of_val(&places[..]);
            call!(api.clGetProgramInfo(program, CL_PROGRAM_BINARIES, room, places.as_mut_ptr().cast(), null_mut()))
                .ok()?;
            binaries.into_iter().find(|binary| !binary.is_empty())
        }
    }
}

/// Drivers read a module as aligned words, and some end the process if it has no header.
fn spirv_words(bytes: &[u8]) -> Result<Vec<u32>> {
    const MAGIC: u32 = 0x0723_0203;
    let (words, rest) = bytes.as_chunks();
    let words: Vec<u32> = words.iter().copied().map(u32::from_ne_bytes).collect();
    if rest.is_empty() && words.len() > 5 && [MAGIC, MAGIC.swap_bytes()].contains(&words[0]) {
        return Ok(words);
    }
    Err(Error::new(ErrorKind::Build, format!("these {} bytes are not a SPIR-V module", bytes.len())))
}
