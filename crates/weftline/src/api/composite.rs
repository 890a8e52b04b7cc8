//! Calls of the library's own that are several commands, such as a sort: checked as one, and submitted as one group.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Range;

use super::access::{Access, check_aliases};
use super::{Buffer, Device, Element, Event, Queue, Reads, Writes, label, refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::plan::Mode;

/// A call's argument: the caller's data, and what is done with it. Not yet checked.
pub(crate) struct Operand(Span);

impl Operand {
    pub fn read<T: Element>(data: impl DataArg<T>) -> Self {
        Self::new(data, Mode::Read)
    }

    pub fn updated<T: Element>(data: impl DataArg<T>) -> Self {
        Self::new(data, Mode::ReadWrite)
    }

    pub fn overwritten<T: Element>(data: impl DataArg<T>) -> Self {
        Self::new(data, Mode::Discard)
    }

    fn new<T: Element>(data: impl DataArg<T>, mode: Mode) -> Self {
        Self(Span::of::<T>(Access { mode, ..data.declare().0 }))
    }
}

/// Data that an algorithm can take.
pub trait DataArg<T> {
    #[doc(hidden)]
    fn declare(self) -> Writes<T>;
}

impl<T: Element> DataArg<T> for &Buffer<T> {
    fn declare(self) -> Writes<T> {
        self.read_write(..)
    }
}

/// A number of 8 to 64 bits.
pub trait Number: Element + std::fmt::Debug + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl sealed::Sealed for $number {}
        impl Number for $number {}
    )*};
}
numbers!(u8 i8 u16 i16 u32 i32 u64 i64 usize isize f32 f64);

/// Contiguous elements whose type is known only to these functions. Kernels take them as bytes.
#[derive(Clone)]
pub(crate) struct Span {
    access: Access,
    make_scratch: fn(&Call, usize) -> Result<Span>,
    copy: fn(&Queue, Access, Access) -> Result<Event>,
}

impl Span {
    fn of<T: Element>(access: Access) -> Self {
        let copy = |queue: &Queue, from, to| queue.copy::<T>(Reads(from, PhantomData), Writes(to, PhantomData));
        Self { access, make_scratch: Call::scratch::<T>, copy }
    }

    pub fn len(&self) -> usize {
        self.access.elements.len()
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        let (mut part, start) = (self.clone(), self.access.elements.start);
        part.access.elements = start + range.start..start + range.end;
        part
    }

    pub fn read(&self) -> Reads<u8> {
        Reads(self.with_mode(Mode::Read), PhantomData)
    }

    pub fn read_write(&self) -> Writes<u8> {
        Writes(self.with_mode(Mode::ReadWrite), PhantomData)
    }

    pub fn discard(&self) -> Writes<u8> {
        Writes(self.with_mode(Mode::Discard), PhantomData)
    }

    fn with_mode(&self, mode: Mode) -> Access {
        Access { mode, ..self.access.clone() }
    }
}

/// A call whose commands are being collected.
pub(crate) struct Call {
    /// Takes the commands, and puts them down to the line that made the call.
    pub queue: Queue,
    label: Label,
}

impl Call {
    /// Checks the operands as those of one task, and submits what `body` does with them, unless it fails. No other task
    /// comes between its commands.
    #[track_caller]
    pub fn submit<const N: usize>(
        queue: &Queue,
        name: &'static str,
        operands: [Operand; N],
        body: impl FnOnce(&Self, &[Span; N]) -> Result<()>,
    ) -> Result<Event> {
        let mut whole = queue.task(label(name))?;
        let spans = operands.map(|operand| operand.0);
        spans.iter().try_for_each(|span| span.access.clone().add_to(&mut whole, queue.engine()))?;
        check_aliases(&whole, &[])?;
        let label = whole.label;
        queue.group(|queue| body(&Self { queue: queue.called_from(label.caller), label }, &spans))
    }

    pub fn device(&self) -> &Device {
        self.queue.device()
    }

    pub fn refusal(&self, kind: ErrorKind, message: impl Display) -> Error {
        refusal(self.label, kind, message)
    }

    /// Each comes with its parameter's name.
    pub fn check_same_length(&self, (first, a): (&str, &Span), (second, b): (&str, &Span)) -> Result<()> {
        if a.len() == b.len() {
            return Ok(());
        }
        let (a, b, buffers) = (a.len(), b.len(), [&a.access.buffer, &b.access.buffer]);
        let message =
            format_args!("`{first}` has {a} elements of {}, but `{second}` has {b} of {}", buffers[0], buffers[1]);
        Err(self.refusal(ErrorKind::LengthMismatch, message))
    }

    pub fn check_single(&self, (name, span): (&str, &Span)) -> Result<()> {
        if span.len() == 1 {
            return Ok(());
        }
        let message = format_args!("`{name}` has {} elements of {}, but must have 1", span.len(), span.access.buffer);
        Err(self.refusal(ErrorKind::LengthMismatch, message))
    }

    /// Memory that lives as long as the commands that use it.
    pub fn scratch<T: Element>(&self, len: usize) -> Result<Span> {
        let buffer = Buffer::<T>::zeros(self.queue.engine(), len, self.label)?;
        Ok(Span::of::<T>(buffer.named(&format!("(scratch of {})", self.label.name)).read_write(..).0))
    }

    pub fn scratch_like(&self, span: &Span) -> Result<Span> {
        (span.make_scratch)(self, span.len())
    }

    /// The two hold the same type.
    pub fn copy(&self, from: &Span, to: &Span) -> Result<()> {
        (from.copy)(&self.queue, from.with_mode(Mode::Read), to.with_mode(Mode::Discard)).map(drop)
    }

    pub fn zero(&self, span: &Span) -> Result<()> {
        self.queue.fill(span.discard(), 0).map(drop)
    }
}
