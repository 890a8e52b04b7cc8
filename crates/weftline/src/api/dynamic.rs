//! Arguments whose kinds are known only at run time, for language bindings.

use std::sync::Arc;

use smallvec::SmallVec;

use super::access::Access;
use super::args::Packer;
use super::signature::{ArgType, Passing};
use super::unpack::{Unpacked, Unpacker};
use super::{Args, Element, IntoArgs, Local, Reads, Writes, label, refusal};
use crate::engine::ParamCell;
use crate::error::{ErrorKind, Result};

/// One argument of any kind. A `Kernel<Vec<AnyArg>>` takes a list that is made at run time, and
/// [`Kernel::parameters`](crate::Kernel::parameters) says what it should hold. Kinds and sizes are checked against the
/// device code; element types are, once they are [stated](Self::of).
///
/// ```
/// # use weftline::*;
/// # let runtime = Runtime::new()?;
/// let x = runtime.zeros::<f32>(8)?;
/// let args: Vec<AnyArg> = vec![x.read_write(..).into(), AnyArg::value(&2.0f32.to_ne_bytes())];
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct AnyArg(Kind, Option<fn(Passing) -> ArgType>);

#[derive(Debug, Clone)]
enum Kind {
    Range(Access),
    Value(SmallVec<[u8; 16]>),
    Param(AnyParam),
    Local(Result<u64, String>),
    Repeat(usize),
}

/// How Rust code sees an [`AnyArg`].
#[derive(Debug)]
#[non_exhaustive]
pub enum AnyView<'a> {
    /// A range that is read.
    Read(&'a [u8]),
    /// A range that is written, or work-group memory.
    Write(&'a mut [u8]),
    /// A value.
    Value(&'a [u8]),
}

impl AnyArg {
    /// A value, as its bytes.
    pub fn value(bytes: &[u8]) -> Self {
        Self(Kind::Value(bytes.into()), None)
    }

    /// Says that the value, or each element, is a `T`, which is then checked as for a typed kernel.
    #[must_use]
    pub fn of<T: Element>(self) -> Self {
        Self(self.0, Some(ArgType::of::<T>))
    }

    /// The range of the earlier argument with this index, once more, for device code that takes one array as two
    /// parameters. That argument's mode must cover both uses. Rust code cannot take it.
    pub fn repeat(argument: usize) -> Self {
        Self(Kind::Repeat(argument), None)
    }
}

/// A [`Param`](crate::Param) whose type is known only at run time. Clones share one value.
#[derive(Debug, Clone)]
pub struct AnyParam(Arc<ParamCell>);

impl AnyParam {
    /// A parameter that has these bytes for now.
    pub fn new(bytes: &[u8]) -> Self {
        Self(Arc::new(ParamCell::new(bytes.into())))
    }

    /// Later launches and replays use `bytes`; those already submitted do not.
    ///
    /// # Errors
    /// `LengthMismatch` if they are not as many as before.
    #[track_caller]
    pub fn set(&self, bytes: &[u8]) -> Result<()> {
        let mut value = self.0.lock();
        if value.len() != bytes.len() {
            let message =
                format_args!("the parameter has {} bytes, but the new value has {}", value.len(), bytes.len());
            return Err(refusal(label("AnyParam::set"), ErrorKind::LengthMismatch, message));
        }
        value.copy_from_slice(bytes);
        Ok(())
    }
}

impl From<AnyParam> for AnyArg {
    fn from(param: AnyParam) -> Self {
        Self(Kind::Param(param), None)
    }
}

impl<T: Element> From<Reads<T>> for AnyArg {
    fn from(reads: Reads<T>) -> Self {
        Self(Kind::Range(reads.0), None)
    }
}

impl<T: Element> From<Writes<T>> for AnyArg {
    fn from(writes: Writes<T>) -> Self {
        Self(Kind::Range(writes.0), None)
    }
}

impl<T: Element> From<Local<T>> for AnyArg {
    fn from(local: Local<T>) -> Self {
        Self(Kind::Local(local.bytes()), None)
    }
}

impl IntoArgs<Self> for AnyArg {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        let of = |passing, size| self.1.map_or(ArgType::untyped(passing, size), |of| of(passing));
        // A value's own size is what the device code gets, whatever type was stated.
        let of_value = |size| Some(of(Passing::Value, size)).filter(|of| of.size() == size);
        let misfit = |into: &Packer<'_>, size| into.invalid(format_args!("{size} bytes are not of the stated type"));
        match self.0 {
            Kind::Range(access) => into.range(access, of(Passing::Range, 0)),
            Kind::Param(AnyParam(cell)) => {
                let size = cell.lock().len();
                into.param(&cell, of_value(size).ok_or_else(|| misfit(into, size))?)
            }
            Kind::Value(bytes) => into.value(&bytes, of_value(bytes.len()).ok_or_else(|| misfit(into, bytes.len()))?),
            Kind::Local(Ok(bytes)) => {
                into.local(bytes, of(Passing::Local, 0));
                Ok(())
            }
            Kind::Local(Err(problem)) => Err(into.invalid(problem)),
            Kind::Repeat(argument) => into.repeat(argument),
        }
    }
}

impl Args for AnyArg {
    type View<'a> = AnyView<'a>;

    fn view<'a>(from: &mut Unpacker<'a>) -> AnyView<'a> {
        match from.next() {
            Unpacked::Shared(bytes) => AnyView::Read(bytes),
            Unpacked::Exclusive(bytes) => AnyView::Write(bytes),
            Unpacked::Value(bytes) => AnyView::Value(bytes),
            Unpacked::Count(_) => unreachable!("arguments are unpacked as they were packed"),
        }
    }
}
