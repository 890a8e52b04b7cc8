//! A kernel's code, before and after a driver has built it.

use std::any::Any;
use std::sync::Arc;

use weftline_launch::Limits;

use super::host::HostFunction;

#[derive(Clone)]
pub(crate) struct Source {
    /// The entry point.
    pub name: Arc<str>,
    pub code: Code,
    /// One compiler option each, as the user gave them.
    pub options: Arc<[String]>,
}

impl Source {
    pub fn new(name: &str, code: Code, options: impl Into<Arc<[String]>>) -> Self {
        Self { name: name.into(), code, options: options.into() }
    }
}

#[derive(Clone)]
pub(crate) enum Code {
    OpenCl(Arc<str>),
    SpirV(Arc<[u8]>),
    Cuda(Arc<str>),
    Ptx(Arc<str>),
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
            Self::Rust(_) => Format::Rust,
        }
    }
}

/// The kinds of [`Code`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Format {
    OpenCl,
    SpirV,
    Cuda,
    Ptx,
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
            Self::Rust => "host",
        }
    }
}

/// A kernel that is ready to launch on one device. It may be dropped while launches of it are unfinished, and may be
/// enqueued on several lanes at once.
pub(crate) struct Function {
    pub limits: Limits,
    /// `None` where the driver cannot tell.
    pub parameters: Option<Vec<Parameter>>,
    /// The back end's own state.
    pub native: Box<dyn Any + Send + Sync>,
    /// Present if the kernel can fault. Its last argument is then [`Argument::Fault`](super::Argument::Fault).
    pub explain_fault: Option<ExplainFault>,
    /// Whether it may be sent before its inputs are known to be good: on any values it is safe, and cannot hang.
    pub tolerates_poison: bool,
    /// Whether it is Rust code. That takes no fault record: if it tolerates poison, the error that it returns is its fault.
    pub is_host_code: bool,
}

impl Function {
    /// A kernel that cannot fault, and that waits until its inputs are known to be good.
    pub fn new(limits: Limits, parameters: Option<Vec<Parameter>>, native: Box<dyn Any + Send + Sync>) -> Self {
        Self { limits, parameters, native, explain_fault: None, tolerates_poison: false, is_host_code: false }
    }

    /// Whether a launch that a lane has accepted can still fail, and leave its device usable.
    #[inline]
    pub fn can_fault(&self) -> bool {
        self.explain_fault.is_some() || self.is_host_code && self.tolerates_poison
    }
}

/// Where a kernel reports a fault, in memory that its device can write.
///
/// An item that faults changes `site` from 0 with an atomic compare-and-swap. The one that succeeds writes `values`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct FaultRecord {
    /// Which of the kernel's checks failed; 0 for none.
    pub site: u32,
    pub spare: u32,
    /// What the check found, such as an index and a length.
    pub values: [u64; 2],
}

/// Words a kernel's fault for the user.
pub(crate) type ExplainFault = Arc<dyn Fn(&FaultRecord) -> String + Send + Sync>;

/// One parameter of a kernel's device code, as far as its driver can tell.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the source.
    pub name: Option<String>,
    /// Its type without qualifiers, as OpenCL spells it: `uint`, `float4*`.
    pub type_name: Option<String>,
    /// What kind of argument it takes.
    pub kind: ParameterKind,
    /// The bytes of a by-value argument or, for [`ParameterKind::Unknown`], of the parameter itself.
    pub size: Option<usize>,
}

/// What kind of argument a [`Parameter`] takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A range that the kernel may write: a `global` pointer.
    Range,
    /// A range that the kernel only reads: a `global const` or `constant` pointer.
    ConstRange,
    /// Work-group memory: a `local` pointer.
    Local,
    /// A scalar, vector or struct.
    Value,
    /// Something that weftline cannot pass, such as an image.
    Unsupported,
    /// A range or a value: CUDA tells only the size.
    Unknown,
}
