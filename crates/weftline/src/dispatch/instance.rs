//! A kernel with its generic parameters filled in: one for each in a process.

use parking_lot::RwLock;
use weftline_ir::{Kernel, Kind, Rejection, Type, syntax};

use super::build::Variant;
use super::{Bytes, HostLoop};

/// What Rust knows of a parameter.
pub(crate) struct Signature {
    pub kind: Kind,
    pub ty: Type,
    /// Whether a device can use its Rust values in place.
    pub is_laid_out_as_in_c: bool,
    /// For a reduction.
    pub fold: Option<Fold>,
}

pub(crate) struct Fold {
    /// Takes an own element and the same reduction.
    pub kernel: fn() -> &'static Instance,
    /// Takes a value and an own element, and assigns the one to the other.
    pub setter: fn() -> &'static Instance,
    pub identity: Bytes,
}

pub(crate) struct Instance {
    pub name: &'static str,
    /// It is compiled even for the host, so that every device refuses the same kernels.
    pub(super) kernel: Result<Kernel, Rejection>,
    pub(super) signature: Vec<Signature>,
    pub(super) host_loop: HostLoop,
    /// Its code for each device and kind of call that it has met.
    pub(super) variants: RwLock<Vec<Variant>>,
}

impl Instance {
    pub fn new(
        function: syntax::Instance,
        names: &'static [&'static str],
        signature: Vec<Signature>,
        host_loop: HostLoop,
    ) -> Self {
        assert_eq!(names.len(), signature.len(), "each parameter has a name");
        let parameters =
            names.iter().zip(&signature).map(|(name, parameter)| (*name, parameter.kind, parameter.ty.clone()));
        let (name, parameters) = (function.function.name, parameters.collect());
        // The caller's own stack may be too small for a long formula.
        let thread = std::thread::Builder::new().name("weftline-lower".into()).stack_size(weftline_ir::LOWERING_STACK);
        let kernel = match thread.spawn(move || weftline_ir::lower(function, parameters)) {
            Ok(lowering) => lowering.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Err(Rejection(format!("no thread could be started to compile it: {error}"))),
        };
        Self { name, kernel, signature, host_loop, variants: RwLock::default() }
    }
}
