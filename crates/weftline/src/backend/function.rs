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

#[derive(Clone)]
pub(crate) enum Code {
    OpenCl(Arc<str>),
    SpirV(Arc<[u8]>),
    Cuda(Arc<str>),
    Ptx(Arc<str>),
    /// What the host device and simulated devices run.
    Rust(HostFunction),
}

/// A kernel that is ready to launch on one device. It may be dropped while launches of it are unfinished, and may be
/// enqueued on several lanes at once.
pub(crate) struct Function {
    pub limits: Limits,
    /// `None` where the driver cannot tell.
    pub parameters: Option<Vec<Parameter>>,
    /// The back end's own state.
    pub native: Box<dyn Any + Send + Sync>,
}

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
