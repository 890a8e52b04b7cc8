//! A loaded module: from source, PTX or a binary to its kernels and variables.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weftline_launch::Limits;

use super::api::{Handle, call, get};
use super::compile::{Image, Request};
use super::constants::{NO_BINARY_FOR_GPU, NOT_FOUND};
use super::context::Context;
use super::kernel::Kernel;
use super::nvrtc::Target;
use super::ptx::{self, Contents, Entry};
use super::{binary, names, signature};
use crate::backend::cache::{self, DiskCache};
use crate::backend::symbols::{c_string, from_c};
use crate::backend::{Code, Function, Module, Parameter, ParameterKind, Source};
use crate::error::{Error, ErrorKind, Result};

/// `CU_JIT_ERROR_LOG_BUFFER` and its size.
const JIT_LOG_OPTIONS: [u32; 2] = [5, 6];

/// The device that a module is built for.
#[derive(Clone)]
pub(super) struct Site {
    pub context: &'static Context,
    pub target: Target,
    /// Those that hold for every kernel.
    pub limits: Limits,
}

struct CudaModule {
    handle: Handle,
    site: Site,
    source: Source,
    contents: Contents,
    /// As in [`Image`].
    signatures: String,
    /// The module of the source as it stands, if this one was compiled for a template's instance that it lacks.
    base: Option<Arc<CudaModule>>,
}

pub(super) fn fingerprint(target: Target, source: &Source) -> Option<u128> {
    match &source.code {
        Code::Cuda(text) => Request { target, source, text, instance: None }.fingerprint(),
        Code::Ptx(text) => Some(cache::hash(&[b"PTX", text.as_bytes()])),
        Code::CudaBinary(image) => Some(cache::hash(&[b"binary", image])),
        _ => None,
    }
}

/// The context must be current.
pub(super) fn build(site: &Site, source: &Source, cache: &DiskCache) -> Result<Function> {
    site.context.unload_retired();
    let module = match &source.code {
        Code::Cuda(text) => Request { target: site.target, source, text, instance: None }
            .build(cache, |image| CudaModule::of_image(site, source, image))?,
        // The driver keeps its own cache of compiled PTX.
        Code::Ptx(text) => CudaModule::load(site, source, c_string("the PTX", text)?.as_bytes(), ptx::read(text))?,
        Code::CudaBinary(image) => {
            let mut module = CudaModule::load(site, source, image, binary::inspect(image)?)?;
            module.contents.entries = module.entries_by_driver().unwrap_or_default();
            module
        }
        _ => return Err(Error::new(ErrorKind::Unsupported, "a CUDA device runs only CUDA C++, PTX and binaries")),
    };
    Arc::new(module).function(&source.name, cache)
}

impl CudaModule {
    fn of_image(site: &Site, source: &Source, image: &Image) -> Result<Self> {
        let code = if image.cubin.is_empty() { image.ptx.as_bytes() } else { &image.cubin };
        let mut module = Self::load(site, source, code, ptx::read(&image.ptx))?;
        module.signatures.clone_from(&image.signatures);
        Ok(module)
    }

    fn load(site: &Site, source: &Source, code: &[u8], contents: Contents) -> Result<Self> {
        let (api, mut handle) = (site.context.primary.api, Handle::NULL);
        // The driver is given no length: it reads a binary by its aligned header, and anything else up to a NUL.
        let mut image = vec![0u64; code.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
        let mut log = vec![0u8; 1 << 14];
        let mut values = [log.as_mut_ptr() as usize, log.len()];
        // SAFETY: as above, and each option has its value.
        let status = unsafe {
            api.cuModuleLoadDataEx(&mut handle, image.as_ptr().cast(), 2, JIT_LOG_OPTIONS.as_ptr(), values.as_mut_ptr())
        };
        api.check("cuModuleLoadDataEx", status).map_err(|error| match error.kind() {
            // Another variant of the kernel may serve.
            _ if status == NO_BINARY_FOR_GPU && matches!(source.code, Code::CudaBinary(_)) => Error::new(
                ErrorKind::Unsupported,
                format!("the binary has no code for sm_{}", site.target.architecture),
            ),
            ErrorKind::Driver => {
                Error::new(ErrorKind::Build, format!("the driver refused it ({error})\n{}", from_c(&log)))
            }
            _ => error,
        })?;
        site.context.prints.fetch_or(contents.prints, Relaxed);
        Ok(Self { handle, site: site.clone(), source: source.clone(), contents, signatures: String::new(), base: None })
    }

    /// `None` before CUDA 12.4.
    fn entries_by_driver(&self) -> Option<Vec<Entry>> {
        let api = self.site.context.primary.api;
        // SAFETY: the module is loaded, the list has the room that the driver asked for, and each name ends in NUL.
        unsafe {
            let count: u32 = get!(api.cuModuleGetFunctionCount(self.handle)).ok()?;
            let mut functions = vec![Handle::NULL; count as usize];
            call!(api.cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.handle)).ok()?;
            let entry = |function| {
                let symbol = CStr::from_ptr(get!(api.cuFuncGetName(function)).ok()?);
                Some(Entry { symbol: symbol.to_string_lossy().into(), ..Entry::default() })
            };
            functions.into_iter().map(entry).collect()
        }
    }

    fn symbols(&self) -> impl Iterator<Item = &str> + Clone {
        self.contents.entries.iter().map(|entry| &*entry.symbol)
    }

    /// A kernel that only the compiler can name: a template's instance, or one of several overloads.
    fn instance(self: Arc<Self>, text: &str, name: &str, cache: &DiskCache) -> Result<Function> {
        let request = Request { target: self.site.target, source: &self.source, text, instance: Some(name) };
        let load = |image: &Image| Ok((image.instance.clone(), Self::of_image(&self.site, &self.source, image)?));
        let (symbol, mut module) = request.build(cache, load).map_err(|error| match error.kind() {
            ErrorKind::Build => error.about(self.no_kernel(name)),
            _ => error,
        })?;
        if self.symbols().any(|known| known == symbol) {
            let signatures = format!("{}{}", self.signatures, module.signatures);
            return self.kernel(&symbol, &signatures);
        }
        if module.contents.variables.host_reaches {
            tracing::warn!(
                kernel = name,
                "this instance has its own copy of its source's variables; instantiate it in the source to share them"
            );
        }
        module.base = Some(self);
        let module = Arc::new(module);
        module.kernel(&symbol, &module.signatures)
    }

    fn kernel(self: &Arc<Self>, symbol: &str, signatures: &str) -> Result<Function> {
        let (api, mut limits, mut function) = (self.site.context.primary.api, self.site.limits.clone(), Handle::NULL);
        let name = c_string("the kernel's name", symbol)?;
        // SAFETY: the module is loaded, and stays so for as long as the kernel lives.
        let mut kernel = unsafe {
            match api.cuModuleGetFunction(&mut function, self.handle, name.as_ptr()) {
                NOT_FOUND => return Err(Error::new(ErrorKind::Build, self.no_kernel(symbol))),
                status => api.check("cuModuleGetFunction", status)?,
            }
            Kernel::load(api, function, self.clone(), &mut limits)?
        };
        let entry = self.contents.entries.iter().find(|entry| entry.symbol == symbol);
        kernel.sizes = kernel.sizes.or_else(|| entry?.sizes.clone());
        let answer = signatures.lines().find_map(|line| line.strip_prefix(symbol)?.strip_prefix(' '));
        let parameters = kernel.sizes.as_ref().map(|sizes| {
            let sizes = sizes.iter().copied().map(Some);
            // The name that was asked about may have meant another function, such as a built-in one.
            let typed =
                answer.and_then(signature::parameters).filter(|typed| typed.iter().map(|p| p.size).eq(sizes.clone()));
            typed.unwrap_or_else(|| sizes.map(|size| Parameter::new(ParameterKind::Unknown, size)).collect())
        });
        Ok(Function {
            module: Some(self.clone()),
            variables: self.contents.variables,
            syncs_grid: entry.is_some_and(|entry| entry.syncs_grid),
            ..Function::new(limits, parameters, Box::new(Arc::new(kernel)))
        })
    }

    fn no_kernel(&self, name: &str) -> String {
        let known: Vec<_> = self.symbols().map(names::source_name).collect();
        let known = if known.is_empty() { String::new() } else { format!("; it has {}", known.join(", ")) };
        format!("the code has no one kernel named {name:?}{known}")
    }
}

impl Module for CudaModule {
    fn function(self: Arc<Self>, name: &str, cache: &DiskCache) -> Result<Function> {
        if let Some(base) = &self.base {
            return base.clone().function(name, cache);
        }
        let _current = self.site.context.primary.enter()?;
        match (names::find(self.symbols(), name), &self.source.code) {
            (None, Code::Cuda(text)) => self.clone().instance(text, name, cache),
            (symbol, _) => self.kernel(symbol.unwrap_or(name), &self.signatures),
        }
    }

    fn variable(&self, name: &str) -> Result<Range<usize>> {
        let (api, _current) = (self.site.context.primary.api, self.site.context.primary.enter()?);
        let missing = || Error::new(ErrorKind::InvalidArgument, format!("the code has no variable named {name:?}"));
        let symbol = names::find(self.contents.symbols.iter().map(|symbol| &**symbol), name).unwrap_or(name);
        let (symbol, mut address, mut len) = (c_string("the name", symbol).map_err(|_| missing())?, 0, 0);
        // SAFETY: the module is loaded, and each answer is given a place.
        match unsafe { api.cuModuleGetGlobal_v2(&mut address, &mut len, self.handle, symbol.as_ptr()) } {
            NOT_FOUND => Err(missing()),
            status => api.check("cuModuleGetGlobal_v2", status).map(|()| address..address + len),
        }
    }

    unsafe fn copy(&self, queue: *mut c_void, from: usize, to: usize, len: usize) -> Result<()> {
        let api = self.site.context.primary.api;
        // SAFETY: the caller's promise. A native call has its context current.
        unsafe { call!(api.cuMemcpyDtoDAsync_v2(to, from, len, Handle(queue.addr()))) }
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        self.site.context.retired.add(self.handle);
    }
}
