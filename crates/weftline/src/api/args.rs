//! The kinds of argument, and how they are checked and flattened into a task when it is submitted.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use smallvec::SmallVec;

use super::access::{Access, check_aliases};
use super::buffer::unfit_element;
use super::pitched::Tile;
use super::signature::{ArgType, Passing};
use super::unpack::{Unpacked, Unpacker};
use super::{Element, Reads, Writes, refusal};
use crate::backend::{Argument, Arguments};
use crate::engine::{Engine, ParamCell, Task};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::ids::MemoryId;
use crate::plan::Mode;

/// A task's arguments, and how Rust code sees them. Tuples (up to 16), arrays and `Vec`s nest, and flatten in order. Sealed.
pub trait Args: IntoArgs<Self> + Sized + Send + 'static {
    /// What a host task or host kernel is given.
    type View<'a>;

    #[doc(hidden)]
    fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a>;
}

/// The arguments themselves, or the same with a `&`[`Param`] in place of a by-value one. Sealed.
pub trait IntoArgs<A> {
    #[doc(hidden)]
    fn pack(self, into: &mut Packer<'_>) -> Result<()>;
}

/// Work-group memory: a `local` parameter in OpenCL; in CUDA, dynamic shared memory, which takes no parameter. Several
/// lie in order there, each aligned to 16 bytes. Rust code gets a slice of zeros.
#[derive(Debug, Clone, Copy)]
pub struct Local<T>(pub(super) usize, PhantomData<T>);

impl<T> Local<T> {
    /// `len` elements for each group.
    pub fn new(len: usize) -> Self {
        Self(len, PhantomData)
    }
}

/// A plain struct or array, passed by value.
#[derive(Debug, Clone, Copy)]
pub struct Value<T>(T);

impl<T: Element> Value<T> {
    /// The kernel gets a copy of `value`.
    pub fn new(value: T) -> Self {
        Self(value)
    }
}

/// A by-value argument that may change between the replays of a [`Graph`](crate::Graph).
pub struct Param<T>(pub(super) Arc<ParamCell>, PhantomData<T>);

impl<T: Element> Param<T> {
    /// A parameter that is `value` for now.
    pub fn new(value: T) -> Self {
        Self(Arc::new(ParamCell::new(bytemuck::bytes_of(&value).into())), PhantomData)
    }

    /// Later launches and replays use `value`; those already submitted do not.
    pub fn set(&self, value: T) {
        self.0.lock().copy_from_slice(bytemuck::bytes_of(&value));
    }

    fn pack(&self, into: &mut Packer<'_>) -> Result<()> {
        into.param(&self.0, ArgType::of::<T>(Passing::Value))
    }
}

impl<T> fmt::Debug for Param<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Param<{}>", std::any::type_name::<T>())
    }
}

/// Checks arguments and adds them to a task. Unnameable outside the crate, which seals [`IntoArgs`].
pub struct Packer<'a> {
    engine: &'a Engine,
    task: &'a mut Task,
    pub(super) arguments: Arguments,
    /// One for each of `arguments` that device code takes.
    pub(super) types: SmallVec<[ArgType; 10]>,
    /// The spans that repeat an earlier one.
    pub(super) repeats: Vec<usize>,
    /// With each aligned to 16 bytes.
    pub(super) local_bytes: u64,
}

impl<'a> Packer<'a> {
    #[inline]
    pub(super) fn new(engine: &'a Engine, task: &'a mut Task) -> Self {
        Self {
            engine,
            task,
            arguments: Arguments::default(),
            types: SmallVec::new(),
            repeats: Vec::new(),
            local_bytes: 0,
        }
    }

    #[inline]
    pub(super) fn pack<A>(&mut self, args: impl IntoArgs<A>) -> Result<()> {
        args.pack(self)?;
        check_aliases(self.task, &self.repeats)
    }

    /// Each range's bytes, and the address of its buffer if that is imported, or else 0.
    #[inline]
    pub(super) fn ranges(&self) -> impl Iterator<Item = (&std::ops::Range<usize>, usize)> {
        let spans = self.task.spans.iter().zip(&self.task.buffers);
        spans.map(|(span, buffer)| (&span.range, buffer.imported_address(span.memory).unwrap_or(0)))
    }

    /// For a task whose code is handed addresses, and nothing else.
    pub(super) fn check_only_ranges(&self) -> Result<()> {
        let Some(index) = self.types.iter().position(|of| of.passing != Passing::Range) else { return Ok(()) };
        let message = format_args!("argument {index} is not a range; capture it instead");
        Err(refusal(self.task.label, ErrorKind::InvalidArgument, message))
    }

    /// Rust code would get two slices of the same memory.
    #[inline]
    pub(super) fn check_fit_for_rust(&self) -> Result<()> {
        if self.repeats.is_empty() {
            return Ok(());
        }
        Err(refusal(self.task.label, ErrorKind::Aliased, "Rust code cannot be given a repeated argument"))
    }

    #[cold]
    pub(super) fn invalid(&self, message: impl fmt::Display) -> Error {
        refusal(self.task.label, ErrorKind::InvalidArgument, format_args!("argument {}: {message}", self.types.len()))
    }

    #[inline]
    pub(super) fn range(&mut self, access: Access, of: ArgType) -> Result<()> {
        access.add_to(self.task, self.engine)?;
        self.push(Argument::Range, of);
        Ok(())
    }

    /// Passes a checked box of `T`s, and then `layout` as a value.
    pub(super) fn region<T: Element>(&mut self, tile: Tile, mode: Mode, layout: [usize; 5]) -> Result<()> {
        if self.task.device != 0 {
            return Err(self.invalid("only host tasks and Rust kernels take regions; pass a range of the buffer"));
        }
        self.task.add_strided(tile.buffer, MemoryId::HOST, tile.bytes, mode);
        self.push(Argument::Range, ArgType::of::<T>(Passing::Range));
        Value(layout).pack(self)
    }

    pub(super) fn engine(&self) -> &Engine {
        self.engine
    }

    pub(super) fn label(&self) -> Label {
        self.task.label
    }

    /// Passes the range of an earlier argument again.
    pub(super) fn repeat(&mut self, argument: usize) -> Result<()> {
        let is_range = |of: &ArgType| of.passing == Passing::Range;
        let Some(of) = self.types.get(argument).copied().filter(is_range) else {
            return Err(self.invalid(format_args!("it repeats argument {argument}, which is not an earlier range")));
        };
        let span = self.types[..argument].iter().filter(|of| is_range(of)).count();
        self.repeats.push(self.task.spans.len());
        self.task.spans.push(self.task.spans[span].clone());
        self.task.buffers.push(self.task.buffers[span].clone());
        self.push(Argument::Range, of);
        Ok(())
    }

    #[inline]
    pub(super) fn value(&mut self, bytes: &[u8], of: ArgType) -> Result<()> {
        let Some(len) = u32::try_from(bytes.len()).ok().filter(|len| *len > 0) else {
            return Err(self.invalid(format_args!("a value of {} bytes cannot be passed", bytes.len())));
        };
        self.arguments.values.extend_from_slice(bytes);
        self.push(Argument::Value(len), of);
        Ok(())
    }

    pub(super) fn param(&mut self, cell: &Arc<ParamCell>, of: ArgType) -> Result<()> {
        let start = self.arguments.values.len();
        self.value(&cell.lock(), of)?;
        self.task.params.push((start..self.arguments.values.len(), cell.clone()));
        Ok(())
    }

    pub(super) fn local(&mut self, bytes: u64, of: ArgType) {
        self.local_bytes = self.local_bytes.checked_next_multiple_of(16).unwrap_or(u64::MAX).saturating_add(bytes);
        // More than fits here is more than any device has, and `local_bytes` gets it refused.
        self.push(Argument::Local(bytes as u32), of);
    }

    #[inline]
    fn push(&mut self, argument: Argument, of: ArgType) {
        self.arguments.list.push(argument);
        self.types.push(of);
    }
}

impl<T: Element> IntoArgs<Self> for Reads<T> {
    #[inline]
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        into.range(self.0, ArgType::of::<T>(Passing::Range))
    }
}

impl<T: Element> Args for Reads<T> {
    type View<'a> = &'a [T];

    #[inline]
    fn view<'a>(from: &mut Unpacker<'a>) -> &'a [T] {
        match from.next() {
            Unpacked::Shared([]) => &[],
            Unpacked::Shared(bytes) => bytemuck::cast_slice(bytes),
            _ => unreachable!("arguments are unpacked as they were packed"),
        }
    }
}

impl<T: Element> IntoArgs<Self> for Writes<T> {
    #[inline]
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        into.range(self.0, ArgType::of::<T>(Passing::Range))
    }
}

impl<T: Element> Args for Writes<T> {
    type View<'a> = &'a mut [T];

    #[inline]
    fn view<'a>(from: &mut Unpacker<'a>) -> &'a mut [T] {
        from.slice_mut()
    }
}

impl<T: Element> Local<T> {
    pub(super) fn bytes(self) -> Result<u64, String> {
        unfit_element::<T>().map_or(Ok((self.0 as u64).saturating_mul(size_of::<T>() as u64)), Err)
    }
}

impl<T: Element> IntoArgs<Self> for Local<T> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        let bytes = self.bytes().map_err(|problem| into.invalid(problem))?;
        into.local(bytes, ArgType::of::<T>(Passing::Local));
        Ok(())
    }
}

impl<T: Element> Args for Local<T> {
    type View<'a> = &'a mut [T];

    fn view<'a>(from: &mut Unpacker<'a>) -> &'a mut [T] {
        from.slice_mut()
    }
}

impl<T: Element> IntoArgs<Self> for Value<T> {
    #[inline]
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        into.value(bytemuck::bytes_of(&self.0), ArgType::of::<T>(Passing::Value))
    }
}

impl<T: Element> IntoArgs<Value<T>> for &Param<T> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        Param::pack(self, into)
    }
}

impl<T: Element> Args for Value<T> {
    type View<'a> = T;

    fn view<'a>(from: &mut Unpacker<'a>) -> T {
        from.value()
    }
}

impl<A: Args> IntoArgs<Self> for Vec<A> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        let count = u32::try_from(self.len())
            .map_err(|_| into.invalid(format_args!("{} arguments are too many", self.len())))?;
        into.arguments.list.push(Argument::Count(count));
        self.into_iter().try_for_each(|args| args.pack(into))
    }
}

impl<A: Args> Args for Vec<A> {
    type View<'a> = Vec<A::View<'a>>;

    fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a> {
        let Unpacked::Count(count) = from.next() else { unreachable!("arguments are unpacked as they were packed") };
        (0..count).map(|_| A::view(from)).collect()
    }
}

impl<A, I: IntoArgs<A>, const N: usize> IntoArgs<[A; N]> for [I; N] {
    #[inline]
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        self.into_iter().try_for_each(|args| args.pack(into))
    }
}

impl<A: Args, const N: usize> Args for [A; N] {
    type View<'a> = [A::View<'a>; N];

    #[inline]
    fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a> {
        std::array::from_fn(|_| A::view(from))
    }
}

/// Device code takes it as a 64-bit integer: `ulong` in OpenCL, `size_t` in CUDA. It is never narrowed.
impl IntoArgs<usize> for usize {
    #[inline]
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        (self as u64).pack(into)
    }
}

#[cfg(target_pointer_width = "64")]
impl IntoArgs<usize> for &Param<usize> {
    fn pack(self, into: &mut Packer<'_>) -> Result<()> {
        Param::<u64>(self.0.clone(), PhantomData).pack(into)
    }
}

impl Args for usize {
    type View<'a> = usize;

    #[inline]
    fn view<'a>(from: &mut Unpacker<'a>) -> usize {
        from.value::<u64>() as usize
    }
}

macro_rules! scalars {
    ($($scalar:ty)*) => {$(
        impl IntoArgs<$scalar> for $scalar {
            #[inline]
            fn pack(self, into: &mut Packer<'_>) -> Result<()> {
                Value(self).pack(into)
            }
        }

        impl IntoArgs<$scalar> for &Param<$scalar> {
            fn pack(self, into: &mut Packer<'_>) -> Result<()> {
                Param::pack(self, into)
            }
        }

        impl Args for $scalar {
            type View<'a> = $scalar;

            #[inline]
            fn view<'a>(from: &mut Unpacker<'a>) -> $scalar {
                from.value()
            }
        }
    )*};
}
scalars!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);

/// Implements the traits for the tuple of all these names, and for each shorter one.
macro_rules! tuples {
    () => { tuples!(@one); };
    ($args:ident $given:ident $($rest:ident)*) => {
        tuples!(@one $args $given $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($args:ident $given:ident)*) => {
        impl<$($args, $given: IntoArgs<$args>),*> IntoArgs<($($args,)*)> for ($($given,)*) {
            #[inline]
            #[allow(non_snake_case, unused_variables)]
            fn pack(self, into: &mut Packer<'_>) -> Result<()> {
                let ($($given,)*) = self;
                $($given.pack(into)?;)*
                Ok(())
            }
        }

        impl<$($args: Args),*> Args for ($($args,)*) {
            type View<'a> = ($($args::View<'a>,)*);

            #[inline]
            #[allow(unused_variables, clippy::unused_unit)]
            fn view<'a>(from: &mut Unpacker<'a>) -> Self::View<'a> {
                ($($args::view(from),)*)
            }
        }
    };
}
tuples!(A0 I0 A1 I1 A2 I2 A3 I3 A4 I4 A5 I5 A6 I6 A7 I7 A8 I8 A9 I9 A10 I10 A11 I11 A12 I12 A13 I13 A14 I14 A15 I15);
