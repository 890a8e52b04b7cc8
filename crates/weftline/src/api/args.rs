//! A task's arguments: flattened into a task when it is submitted, and put together again for Rust code when it runs.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;

use super::access::{Access, check_aliases};
use super::buffer::{MAX_ALIGNMENT, unfit_element};
use super::signature::{ArgType, Passing};
use super::{Element, Reads, Writes, refusal};
use crate::backend::{Argument, Arguments, Launch, Region};
use crate::engine::{Engine, ParamCell, Task};
use crate::error::{Error, ErrorKind, Result};

/// The most work-group memory that one call of Rust code may ask for.
pub(super) const HOST_LOCAL_BYTES: u64 = 16 << 20;

/// A task's arguments, and how Rust code sees them. Tuples (up to 16) and `Vec`s nest, and flatten in order. Sealed.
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

/// What Rust task code returns: `()` or a `Result<(), E>`. An error fails the task as a panic does. Sealed.
pub trait Outcome {
    #[doc(hidden)]
    fn failure(self) -> Option<Reason>;
}

/// Unnameable outside the crate, which seals [`Outcome`].
pub struct Reason(String);

impl Outcome for () {
    fn failure(self) -> Option<Reason> {
        None
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> Outcome for Result<(), E> {
    fn failure(self) -> Option<Reason> {
        self.err().map(|error| Reason(error.into().to_string()))
    }
}

/// Runs task code, and turns its error or panic into the task's failure.
#[inline]
pub(super) fn run_task_code<R: Outcome>(code: impl FnOnce() -> R) -> Result<()> {
    let reason = catch_unwind(AssertUnwindSafe(|| code().failure())).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let reason = Reason(format!("it panicked: {}", text.unwrap_or("with no message")));
        crate::exec::drop_panic(payload);
        Some(reason)
    });
    reason.map_or(Ok(()), |Reason(reason)| Err(Error::new(ErrorKind::TaskFailed, reason)))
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
pub struct Param<T>(Arc<ParamCell>, PhantomData<T>);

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
        let start = into.arguments.values.len();
        into.value(&self.0.lock(), ArgType::of::<T>(Passing::Value))?;
        into.task.params.push((start..start + size_of::<T>(), self.0.clone()));
        Ok(())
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

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Aligned(#[expect(dead_code, reason = "it is read through pointers")] [u8; MAX_ALIGNMENT]);

/// Hands out each of a running task's arguments once. Unnameable outside the crate, which seals [`Args`].
pub struct Unpacker<'a> {
    arguments: &'a [Argument],
    regions: &'a [Region],
    values: &'a [u8],
    scratch: &'a mut [Aligned],
}

/// One argument's memory.
pub(super) enum Unpacked<'a> {
    Shared(&'a [u8]),
    Exclusive(&'a mut [u8]),
    Value(&'a [u8]),
    Count(usize),
}

impl<'a> Unpacker<'a> {
    /// Calls `body` with the arguments of a launch.
    ///
    /// # Safety
    /// The regions are live, initialised host memory for the length of the call. Nothing else writes them, or reads
    /// those that are written, and no written one overlaps another.
    #[inline]
    pub(super) unsafe fn with<R>(launch: &Launch, regions: &[Region], body: impl FnOnce(&mut Unpacker<'_>) -> R) -> R {
        let Arguments { list, values } = &launch.arguments;
        let lines = |argument: &Argument| {
            if let Argument::Local(bytes) = argument { (*bytes as usize).div_ceil(MAX_ALIGNMENT) } else { 0 }
        };
        let mut scratch = vec![Aligned([0; MAX_ALIGNMENT]); list.iter().map(lines).sum()];
        body(&mut Unpacker { arguments: list, regions, values, scratch: &mut scratch })
    }

    #[inline]
    pub(super) fn next(&mut self) -> Unpacked<'a> {
        match *self.arguments.split_off_first().expect("arguments are unpacked as they were packed") {
            Argument::Range => match *self.regions.split_off_first().expect("each range has a region") {
                Region { len: 0, written: true, .. } => Unpacked::Exclusive(&mut []),
                Region { len: 0, .. } => Unpacked::Shared(&[]),
                // SAFETY: `with` was promised this, and each region is handed out once.
                region if region.written => Unpacked::Exclusive(unsafe {
                    std::slice::from_raw_parts_mut(region.address() as *mut u8, region.len)
                }),
                region => {
                    // SAFETY: as above.
                    Unpacked::Shared(unsafe { std::slice::from_raw_parts(region.address() as *const u8, region.len) })
                }
            },
            Argument::Value(len) => {
                Unpacked::Value(self.values.split_off(..len as usize).expect("each value has its bytes"))
            }
            Argument::Local(len) => {
                let lines = self
                    .scratch
                    .split_off_mut(..(len as usize).div_ceil(MAX_ALIGNMENT))
                    .expect("scratch was made for each");
                // SAFETY: the lines are plain bytes, at least `len` of them, and were split off for this argument alone.
                Unpacked::Exclusive(unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), len as usize) })
            }
            Argument::Count(count) => Unpacked::Count(count as usize),
        }
    }

    #[inline]
    fn slice_mut<T: Element>(&mut self) -> &'a mut [T] {
        match self.next() {
            Unpacked::Exclusive([]) => &mut [],
            Unpacked::Exclusive(bytes) => bytemuck::cast_slice_mut(bytes),
            _ => unreachable!("arguments are unpacked as they were packed"),
        }
    }

    #[inline]
    fn value<T: Element>(&mut self) -> T {
        let Unpacked::Value(bytes) = self.next() else { unreachable!("arguments are unpacked as they were packed") };
        bytemuck::pod_read_unaligned(bytes)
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
