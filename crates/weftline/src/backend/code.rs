//! A kernel's code, before a driver has built it.

use std::sync::Arc;

use super::host::HostFunction;

#[derive(Clone)]
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code, reason = "only they compile kernels"))]
pub(crate) struct Source {
    /// The entry point.
    pub name: Arc<str>,
    pub code: Code,
    /// Compiler options, as the user gave them.
    pub options: Arc<[String]>,
    /// Whether to ask the compiler for the real types of the parameters. That can take a second compilation, which
    /// generated code is spared: its generator knows them.
    pub learns_types: bool,
}

impl Source {
    pub fn new(name: &str, code: Code, options: impl Into<Arc<[String]>>) -> Self {
        Self { name: name.into(), code, options: options.into(), learns_types: false }
    }
}

#[derive(Clone)]
#[cfg_attr(not(all(feature = "cuda", feature = "opencl")), expect(dead_code, reason = "each back end reads its own"))]
pub(crate) enum Code {
    OpenCl(Arc<str>),
    SpirV(Arc<[u8]>),
    Cuda(Arc<str>),
    Ptx(Arc<str>),
    /// A CUBIN or a fatbin.
    CudaBinary(Arc<[u8]>),
    /// What the host device and simulated devices run.
    Rust(HostFunction),
}

impl Code {
    pub fn format(&self) -> Format {
        match self {
            Self::OpenCl(_) => Format::OpenCl,
            Self::SpirV(_) => Format::SpirV,
            Self::Cuda(_) => Format::Cuda,
            Self::Ptx(_) => Format::Ptx,
            Self::CudaBinary(_) => Format::CudaBinary,
            Self::Rust(_) => Format::Rust,
        }
    }

    /// A file's text without the byte order mark that editors put before it, or the NULs that C puts after it.
    pub fn text_of(file: &str) -> Arc<str> {
        file.strip_prefix('\u{feff}').unwrap_or(file).trim_end_matches('\0').into()
    }
}

/// The kinds of [`Code`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Format {
    OpenCl,
    SpirV,
    Cuda,
    Ptx,
    CudaBinary,
    Rust,
}

impl Format {
    /// The method of `Kernel` that takes such code, for messages.
    pub fn method(self) -> &'static str {
        match self {
            Self::OpenCl => "opencl",
            Self::SpirV => "spirv",
            Self::Cuda => "cuda",
            Self::Ptx => "ptx",
            Self::CudaBinary => "cuda_binary",
            Self::Rust => "host",
        }
    }
}
