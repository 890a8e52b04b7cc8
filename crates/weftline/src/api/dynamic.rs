//! Arguments whose kinds are known only at run time, for language bindings.

use smallvec::SmallVec;

use super::access::Access;
use super::args::Packer;
use super::signature::{ArgType, Passing};
use super::unpack::{Unpacked, Unpacker};
use super::{Args, Element, IntoArgs, Local, Reads, Writes};
use crate::error::Result;

/// One argument of any kind. A `Kernel<Vec<AnyArg>>` takes a list that is made at run time, and
/// [`Kernel::parameters`](crate::Kernel::parameters) says what it should hold. Kinds and sizes are checked against the
/// device code; element types are not.
///
/// ```
/// # use weftline::*;
/// # let runtime = Runtime::new()?;
/// let x = runtime.zeros::<f32>(8)?;
/// let args: Vec<AnyArg> = vec![x.read_write(..).into(), AnyArg::value(&2.0f32.to_ne_bytes())];
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct AnyArg(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Range(Access),
    Value(SmallVec<[u8; 16]>),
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
        Self(Kind::Value(bytes.into()))
    }

    /// The range of the earlier argument with this index, once more, for device code that takes one array as two
    /// parameters. That argument's mode must cover both uses. Rust code cannot take it.
    pub fn repeat(argument: usize) -> Self {
        Self(Kind::Repeat(argument))
    }
}

impl<T: Element> From<Reads<T>> for AnyArg {
    fn from(reads: Reads<T>) -> Self {
        Self(Kind::Range(reads.0))
    }
}

impl<T: Element> From<Writes<T>> for AnyArg {
    fn from(writes: Writes<T>) -> Self {
        Self(Kind::Range(writes.0))
    }
}

impl<T: Element> From<Local<T>> for AnyArg {
    fn from(local: Local<T>) -> Self {
        Self(Kind::Local(local.bytes()))
    }
}

impl IntoArgs<Self> for AnyArg {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        match self.0 {
            Kind::Range(access) => into.range(access, ArgType::untyped(Passing::Range, 0)),
            Kind::Value(bytes) => into.value(&bytes, ArgType::untyped(Passing::Value, bytes.len())),
            Kind::Local(Ok(bytes)) => {
                into.local(bytes, ArgType::untyped(Passing::Local, 0));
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
