//! From source, PTX or a cached binary to a loaded kernel, and unloading it when that is safe.

use std::ffi::CStr;
use std::sync::Arc;

use parking_lot::Mutex;
use weftline_launch::Limits;

use super::api::{Handle, INVALID_VALUE, NOT_FOUND, NOT_READY, SUCCESS, call, get};
use super::context::Context;
use super::nvrtc::{Compiler, Image, Target};
use crate::backend::cache::{DiskCache, is_self_contained};
use crate::backend::symbols::{c_string, from_c};
use crate::backend::{Code, Function, Parameter, ParameterKind, Source};
use crate::error::{Error, ErrorKind, Result};

// `CUfunction_attribute`.
const MAX_THREADS: u32 = 0;
const STATIC_SHARED_BYTES: u32 = 1;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const REQUIRED_CLUSTER_WIDTH: u32 = 11;

/// `CU_JIT_ERROR_LOG_BUFFER` and its size.
const JIT_LOG_OPTIONS: [u32; 2] = [5, 6];

/// These belong to the toolkit. Like NVRTC's version they stay out of the cache's key, so that a cached kernel needs no
/// toolkit: another version would compile it to code that does the same.
const TOOLKIT_HEADERS: &[&str] = &[
    "<cuda/",
    "<cub/",
    "<cuda_fp16.h>",
    "<cuda_bf16.h>",
    "<cuda_fp8.h>",
    "<cuda_pipeline.h>",
    "<cooperative_groups",
    "<mma.h>",
];

/// A module and its one function. A [`Function`] holds it in an `Arc`, and so does each graph that names it.
pub(super) struct Kernel {
    pub function: Handle,
    /// The sizes of its parameters, where the driver tells.
    pub sizes: Option<Vec<usize>>,
    /// A graph's node keeps its cluster shape when it is given another function.
    pub has_clusters: bool,
    module: Handle,
    context: &'static Context,
}

impl Kernel {
    #[inline]
    pub fn of(function: &Function) -> Result<&Arc<Self>> {
        function.native.downcast_ref().ok_or_else(|| Error::new(ErrorKind::Unsupported, "this is not a CUDA kernel"))
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.context.retired.0.lock().push(self.module);
    }
}

/// Modules that nothing will launch again. Their last launches may be unfinished, and unloading one waits for the device.
#[derive(Default)]
pub(super) struct Retired(Mutex<Vec<Handle>>);

/// Unloads the retired modules if every lane is idle, or if there are very many. The context must be current.
pub(super) fn unload_retired(context: &Context) {
    const TOO_MANY: usize = 256;
    let api = context.primary.api;
    // Taken first: a stream that is found idle afterwards has finished every launch of these.
    let modules = std::mem::take(&mut *context.retired.0.lock());
    if modules.is_empty() {
        return;
    }
    // SAFETY: a lane takes its stream off the list before it destroys it, and no launch of the modules is unfinished.
    unsafe {
        if context.streams.lock().iter().any(|stream| api.cuStreamQuery(*stream) == NOT_READY) {
            if modules.len() < TOO_MANY {
                return context.retired.0.lock().extend(modules);
            }
            api.cuCtxSynchronize();
        }
        for module in modules {
            api.cuModuleUnload(module);
        }
    }
}

/// The context must be current.
pub(super) fn build(
    context: &'static Context,
    target: Target,
    limits: &Limits,
    source: &Source,
    cache: &DiskCache,
) -> Result<Function> {
    unload_retired(context);
    let text = match &source.code {
        Code::Cuda(text) => text,
        // The driver keeps its own cache of compiled PTX.
        Code::Ptx(text) => {
            let symbol = c_string("the kernel's name", &source.name)?;
            return load(context, limits, &symbol, c_string("the PTX", text)?.as_bytes());
        }
        _ => return Err(Error::new(ErrorKind::Unsupported, "a CUDA device runs only CUDA C++ and PTX")),
    };
    let device = format!("CUDA {} sm_{}", target.driver_version, target.architecture);
    let mut key = vec![device.as_bytes(), source.name.as_bytes(), text.as_bytes()];
    key.extend(source.options.iter().map(String::as_bytes));
    let is_cacheable = is_self_contained(text, &source.options, TOOLKIT_HEADERS);

    if is_cacheable
        && let Some(entry) = cache.load(&key)
        && let Ok(symbol) = CStr::from_bytes_until_nul(&entry)
        && let Ok(function) = load(context, limits, symbol, &entry[symbol.count_bytes() + 1..])
    {
        return Ok(function);
    }
    let Image { symbol, code } = Compiler::find(target)?.compile(text, &source.name, &source.options)?;
    let function = load(context, limits, &symbol, &code)?;
    if is_cacheable {
        cache.store(&key, &[symbol.as_bytes_with_nul(), &code].concat());
    }
    Ok(function)
}

fn load(context: &'static Context, limits: &Limits, symbol: &CStr, code: &[u8]) -> Result<Function> {
    let (api, module) = (context.primary.api, load_module(context, code)?);
    let mut kernel = Kernel { function: Handle::NULL, sizes: None, has_clusters: false, module, context };
    let mut limits = limits.clone();
    // SAFETY: the module is loaded, and stays so for as long as `kernel` lives.
    unsafe {
        match api.cuModuleGetFunction(&mut kernel.function, module, symbol.as_ptr()) {
            NOT_FOUND => return Err(Error::new(ErrorKind::Build, format!("the code has no kernel named {symbol:?}"))),
            status => api.check("cuModuleGetFunction", status)?,
        }
        let function = kernel.function;
        call!(api.cuFuncLoad(function))?;
        let attribute = |name| get!(api.cuFuncGetAttribute(name, function)).map(|value: i32| value as usize);
        limits.max_group_items = attribute(MAX_THREADS)?;
        limits.static_local_bytes = attribute(STATIC_SHARED_BYTES)? as u64;
        kernel.has_clusters = attribute(REQUIRED_CLUSTER_WIDTH).is_ok_and(|width| width > 0);
        // Without this, a launch may have only 48 KiB. It is a bound, and costs a launch that uses less nothing.
        let dynamic = limits.local_bytes.saturating_sub(limits.static_local_bytes);
        call!(api.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, dynamic as i32))?;
    }
    kernel.sizes = parameter_sizes(&kernel);
    let parameter =
        |size: &usize| Parameter { name: None, type_name: None, kind: ParameterKind::Unknown, size: Some(*size) };
    let parameters = kernel.sizes.as_ref().map(|sizes| sizes.iter().map(parameter).collect());
    Ok(Function::new(limits, parameters, Box::new(Arc::new(kernel))))
}

fn load_module(context: &Context, code: &[u8]) -> Result<Handle> {
    let api = context.primary.api;
    // The driver is given no length: it reads a CUBIN as aligned ELF, and anything else up to a NUL.
    let mut image = vec![0u64; code.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
    let mut log = vec![0u8; 1 << 14];
    let mut values = [log.as_mut_ptr() as usize, log.len()];
    // SAFETY: as above, and each option has its value.
    let module = unsafe {
        get!(api.cuModuleLoadDataEx(image.as_ptr().cast(), 2, JIT_LOG_OPTIONS.as_ptr(), values.as_mut_ptr()))
    };
    module.map_err(|error| match error.kind() {
        ErrorKind::Driver => Error::new(ErrorKind::Build, format!("the driver refused it ({error})\n{}", from_c(&log))),
        _ => error,
    })
}

/// The driver gives no count, only a refusal past the last.
fn parameter_sizes(kernel: &Kernel) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is loaded.
        match unsafe {
            kernel.context.primary.api.cuFuncGetParamInfo(kernel.function, sizes.len(), &mut offset, &mut size)
        } {
            SUCCESS => sizes.push(size),
            INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}
