//! A kernel that a driver has built.

use std::any::Any;
use std::sync::Arc;

use weftline_launch::Limits;

use super::{Module, Parameter, Variables};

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
    /// `None` for Rust code.
    pub module: Option<Arc<dyn Module>>,
    /// Those of its module.
    pub variables: Variables,
    /// Whether it is known to have a barrier over the whole grid, so that every launch must be cooperative.
    pub syncs_grid: bool,
    /// Whether it is host code that cannot block, and so holds up what follows it no more than a device's kernel does.
    pub only_computes: bool,
}

impl Function {
    /// A kernel that cannot fault, and that waits until its inputs are known to be good.
    pub fn new(limits: Limits, parameters: Option<Vec<Parameter>>, native: Box<dyn Any + Send + Sync>) -> Self {
        Self {
            limits,
            parameters,
            native,
            explain_fault: None,
            tolerates_poison: false,
            is_host_code: false,
            module: None,
            variables: Variables::default(),
            syncs_grid: false,
            only_computes: false,
        }
    }

    /// Whether a launch that a lane has accepted can still fail, and leave its device usable.
    #[inline]
    pub fn can_fault(&self) -> bool {
        self.explain_fault.is_some() || self.is_host_code && (self.tolerates_poison || self.only_computes)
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
