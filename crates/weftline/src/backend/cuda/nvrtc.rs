//! Finding NVRTC, and compiling CUDA C++ with it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr::null;

use parking_lot::Mutex;

use super::api::{Handle, Status};
use super::constants::SUCCESS;
use super::standard;
use crate::backend::symbols::{self, c_string, from_c, symbols};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::libraries::cuda as libraries;

symbols! {
    struct Nvrtc;
    around ();
    required {
        fn nvrtcVersion(major: *mut i32, minor: *mut i32) -> Status;
        fn nvrtcGetErrorString(status: Status) -> *const c_char;
        fn nvrtcGetNumSupportedArchs(count: *mut i32) -> Status;
        fn nvrtcGetSupportedArchs(architectures: *mut i32) -> Status;
        fn nvrtcCreateProgram(
            program: *mut Handle, source: *const c_char, name: *const c_char,
            headers: i32, texts: *const *const c_char, names: *const *const c_char,
        ) -> Status;
        fn nvrtcDestroyProgram(program: *mut Handle) -> Status;
        fn nvrtcAddNameExpression(program: Handle, expression: *const c_char) -> Status;
        fn nvrtcCompileProgram(program: Handle, count: i32, options: *const *const c_char) -> Status;
        fn nvrtcGetLoweredName(program: Handle, expression: *const c_char, name: *mut *const c_char) -> Status;
        fn nvrtcGetProgramLogSize(program: Handle, size: *mut usize) -> Status;
        fn nvrtcGetProgramLog(program: Handle, log: *mut u8) -> Status;
        fn nvrtcGetCUBINSize(program: Handle, size: *mut usize) -> Status;
        fn nvrtcGetCUBIN(program: Handle, cubin: *mut u8) -> Status;
        fn nvrtcGetPTXSize(program: Handle, size: *mut usize) -> Status;
        fn nvrtcGetPTX(program: Handle, ptx: *mut u8) -> Status;
    }
    optional {}
}

/// What code is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    /// 90 for compute capability 9.0.
    pub architecture: i32,
    /// 12040 for CUDA 12.4.
    pub driver_version: i32,
}

/// What one compilation gives.
pub(super) struct Output {
    pub ptx: String,
    /// Empty for a device that NVRTC does not know.
    pub cubin: Vec<u8>,
    /// The symbol of each expression that was asked for.
    pub symbols: Vec<String>,
}

pub(super) struct Compiler {
    nvrtc: Nvrtc,
    architecture_option: String,
    include_options: Vec<String>,
}

impl Compiler {
    /// The newest NVRTC whose code the driver can load and the device can run. It is looked for once.
    pub fn find(target: Target) -> Result<&'static Self> {
        static FOUND: Mutex<BTreeMap<Target, Option<&'static Compiler>>> = Mutex::new(BTreeMap::new());
        let majors = || (12..=target.driver_version / 1000).rev();
        let found = *FOUND.lock().entry(target).or_insert_with(|| {
            let in_toolkits =
                toolkits().flat_map(|root| libraries::LIBRARY_FOLDERS.iter().map(move |folder| root.join(folder)));
            // The empty folder leaves the search to the system's loader.
            let folders: Vec<PathBuf> = [PathBuf::new()].into_iter().chain(in_toolkits).collect();
            let mut paths = majors().flat_map(|major| folders.iter().map(move |f| f.join(libraries::nvrtc(major))));
            paths
                .find_map(|path| Self::open(&path, target.architecture))
                .map(|compiler| &*Box::leak(Box::new(compiler)))
        });
        found.ok_or_else(|| {
            let names: Vec<_> = majors().map(libraries::nvrtc).collect();
            let (names, architecture) = (names.join(" or "), target.architecture);
            let message = format!(
                "CUDA source needs NVRTC, and no {names} that compiles for sm_{architecture} was found; \
                 install it, set CUDA_HOME, or give the kernel as PTX"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn open(path: &Path, device: i32) -> Option<Self> {
        let nvrtc = Nvrtc::load(symbols::open(path).ok()?).ok()?;
        let mut count = 0;
        // SAFETY: the list has the room that NVRTC asked for.
        let known = unsafe {
            nvrtc.check(nvrtc.nvrtcGetNumSupportedArchs(&mut count)).ok()?;
            let mut known = vec![0; count as usize];
            nvrtc.check(nvrtc.nvrtcGetSupportedArchs(known.as_mut_ptr())).ok()?;
            known
        };
        // For a device that it does not know, NVRTC makes PTX, and the driver finishes the job.
        let nearest = known.into_iter().filter(|known| *known <= device).max()?;
        let architecture_option = format!("-arch={}_{nearest}", if nearest == device { "sm" } else { "compute" });
        nvrtc.open_builtins_beside(path);
        let include_options =
            nvrtc.include_folders().filter_map(|folder| Some(format!("-I{}", folder.to_str()?))).collect();
        Some(Self { nvrtc, architecture_option, include_options })
    }

    /// `adds_standard` gives the source what nvcc would take from the host's standard headers.
    pub fn compile(
        &self,
        text: &str,
        expressions: &[String],
        options: &[String],
        adds_standard: bool,
    ) -> Result<Output> {
        let (nvrtc, (program, symbols)) =
            (&self.nvrtc, self.run(text, expressions, options, adds_standard, &self.architecture_option)?);
        // SAFETY: each pair of functions belongs together.
        let (ptx, cubin) = unsafe {
            (
                program.read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)?,
                program.read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?,
            )
        };
        Ok(Output { ptx: from_c(&ptx), cubin, symbols })
    }

    /// Only the symbols that [`compile`](Self::compile) would give, for which no machine code is needed.
    pub fn lower(
        &self,
        text: &str,
        expressions: &[String],
        options: &[String],
        adds_standard: bool,
    ) -> Result<Vec<String>> {
        let architecture = self.architecture_option.replace("sm_", "compute_");
        Ok(self.run(text, expressions, options, adds_standard, &architecture)?.1)
    }

    fn run(
        &self,
        text: &str,
        expressions: &[String],
        user_options: &[String],
        adds_standard: bool,
        architecture: &str,
    ) -> Result<(Program<'_>, Vec<String>)> {
        let names_architecture =
            |option: &String| option.starts_with("-arch") || option.starts_with("--gpu-architecture");
        let architecture = (!user_options.iter().any(names_architecture)).then_some(architecture);
        // With the second, a function that is declared for the host, as those of a shared header are, is no error.
        let standard_options =
            [format!("-include={}", standard::PRELUDE_NAME.to_string_lossy()), "-default-device".into()];
        let options =
            standard_options.iter().filter(|_| adds_standard).chain(user_options).chain(&self.include_options);
        let options = c_strings("a compiler option", options.map(String::as_str).chain(architecture))?;
        let (names, headers): (Vec<_>, Vec<_>) =
            standard::headers().filter(|_| adds_standard).map(|(name, text)| (name.as_ptr(), text)).unzip();
        let headers = c_strings("a header", headers.iter().map(String::as_str))?;
        let expressions = c_strings("the kernel's name", expressions.iter().map(String::as_str))?;
        let text = c_string("the source", text)?;

        let pointers =
            |strings: &[CString]| -> Vec<*const c_char> { strings.iter().map(|string| string.as_ptr()).collect() };
        let (nvrtc, mut handle, count) = (&self.nvrtc, Handle::NULL, names.len() as i32);
        // SAFETY: every string ends in NUL and outlives its call, and each lowered name is copied while the program lives.
        unsafe {
            let (text, file) = (text.as_ptr(), c"kernel.cu".as_ptr());
            nvrtc.check(nvrtc.nvrtcCreateProgram(
                &mut handle,
                text,
                file,
                count,
                pointers(&headers).as_ptr(),
                names.as_ptr(),
            ))?;
            let program = Program { nvrtc, handle };
            for expression in &expressions {
                nvrtc.check(nvrtc.nvrtcAddNameExpression(handle, expression.as_ptr()))?;
            }
            if let Err(error) =
                nvrtc.check(nvrtc.nvrtcCompileProgram(handle, options.len() as i32, pointers(&options).as_ptr()))
            {
                let log = program.read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
                return Err(Error::new(ErrorKind::Build, format!("{error}\n{}", from_c(&log))));
            }
            let symbol = |expression: &CString| {
                let mut symbol = null();
                nvrtc.check(nvrtc.nvrtcGetLoweredName(handle, expression.as_ptr(), &mut symbol))?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
            };
            Ok((program, expressions.iter().map(symbol).collect::<Result<_>>()?))
        }
    }
}

fn c_strings<'a>(what: &str, texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    texts.map(|text| c_string(what, text)).collect()
}

fn toolkits() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    named.filter(|root| root.is_absolute()).chain(libraries::USUAL_TOOLKITS.iter().map(PathBuf::from))
}

impl Nvrtc {
    fn check(&self, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: NVRTC gives a static string for every code.
        let name = unsafe { CStr::from_ptr(self.nvrtcGetErrorString(status)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Build, format!("NVRTC refused it ({name})")))
    }

    /// NVRTC opens its second library by name alone, which fails off the loader's path unless that is open already.
    fn open_builtins_beside(&self, path: &Path) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: each number is given a place.
        unsafe { self.nvrtcVersion(&mut major, &mut minor) };
        // If it is missing, the log of the first compilation says so.
        let _ = symbols::open(path.with_file_name(libraries::nvrtc_builtins(major, minor)));
    }

    /// The headers beside this library if it has any, or else any toolkit's.
    fn include_folders(&self) -> impl Iterator<Item = PathBuf> {
        let library = libraries::file_of(self.nvrtcCompileProgram as *const _);
        // Debian, and CUDA 13 on Windows, keep libraries one folder deeper.
        let beside = library.iter().flat_map(|path| path.ancestors().skip(2).take(2)).map(Path::to_owned);
        let include =
            beside.chain(toolkits()).map(|root| root.join("include")).find(|f| f.join("cuda_fp16.h").exists());
        // CUDA 13 moved its C++ libraries into `cccl`.
        include.into_iter().flat_map(|folder| [folder.join("cccl"), folder]).filter(|folder| folder.is_dir())
    }
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl Program<'_> {
    /// # Safety
    /// `size_of` gives the room that `read` needs.
    unsafe fn read(
        &self,
        size_of: unsafe extern "C" fn(Handle, *mut usize) -> Status,
        read: unsafe extern "C" fn(Handle, *mut u8) -> Status,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        unsafe {
            self.nvrtc.check(size_of(self.handle, &mut size))?;
            let mut bytes = vec![0; size];
            if size > 0 {
                self.nvrtc.check(read(self.handle, bytes.as_mut_ptr()))?;
            }
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: this owns the program.
        unsafe { self.nvrtc.nvrtcDestroyProgram(&mut self.handle) };
    }
}
