//! Calls of the library's own that are several commands, such as a sort: checked as one, and submitted as one group.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Range;

use super::access::Access;
use super::arrays::Region;
use super::run::{DataArg, window_of};
use super::{Buffer, Device, Element, Event, Pitched, Queue, Reads, Writes, label, refusal};
use crate::backend::Backend;
use crate::dispatch::{Window, check_window};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Label;
use crate::plan::Mode;
use crate::wording::Count;

/// A call's argument: the caller's data, and what is done with it. Not yet checked.
pub(crate) struct Operand {
    window: Window,
    mode: Mode,
    typed: Typed,
}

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
        Self { window: window_of(data), mode, typed: Typed::of::<T>() }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.window, &other.window);
        let may_meet = a.buffer.id == b.buffer.id && a.len() > 0 && b.len() > 0;
        (self.mode.writes() || other.mode.writes())
            && may_meet
            && a.bytes().simplified().overlaps(&b.bytes().simplified())
    }

    /// From its first element to its last, with any gaps.
    fn hull(&self) -> Span {
        let (bytes, size) = (self.window.bytes().hull(), self.window.buffer.element_size);
        let access = Access::new(&self.window.buffer, bytes.start / size..bytes.end / size, self.mode);
        Span { access, typed: self.typed }
    }

    /// The shapes of a copy into contiguous memory, and of one back.
    fn packing(&self) -> [Pitched; 2] {
        let ([planes, rows, columns], [plane_pitch, row_pitch]) = (self.window.extent(), self.window.pitch());
        [
            Pitched::rows(columns, rows, row_pitch, columns).slices(planes, plane_pitch, rows * columns),
            Pitched::rows(columns, rows, columns, row_pitch).slices(planes, rows * columns, plane_pitch),
        ]
    }
}

/// What needs to know an element's type.
#[derive(Clone, Copy)]
struct Typed {
    scratch: fn(&Call, usize) -> Result<Span>,
    copy: fn(&Queue, &Span, &Span, Option<Pitched>) -> Result<Event>,
}

impl Typed {
    fn of<T: Element>() -> Self {
        let copy = |queue: &Queue, from: &Span, to: &Span, shape| {
            let (from, to) = (Reads::<T>(from.read().0, PhantomData), Writes(to.discard().0, PhantomData));
            match shape {
                Some(shape) => queue.copy_pitched(from, to, shape),
                None => queue.copy(from, to),
            }
        };
        Self { scratch: Call::scratch::<T>, copy }
    }
}

/// Contiguous elements of any type. Native kernels take them as bytes.
#[derive(Clone)]
pub(crate) struct Span {
    access: Access,
    typed: Typed,
}

impl Span {
    pub fn len(&self) -> usize {
        self.access.elements.len()
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        let (mut part, start) = (self.clone(), self.access.elements.start);
        part.access.elements = start + range.start..start + range.end;
        part
    }

    /// For a Rust kernel. `T` is the type that the elements have.
    pub fn region<T: Element>(&self) -> Region<T, 1> {
        let (Range { start, end }, whole) = (self.access.elements.clone(), Window::flat(&self.access.buffer));
        Region::new(Window { start: [0, 0, start], end: [1, 1, end], ..whole })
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

    fn amount(&self) -> String {
        format!("{} of {}", Count(self.len(), "element"), self.access.buffer)
    }

    fn with_mode(&self, mode: Mode) -> Access {
        Access { mode, ..self.access.clone() }
    }
}

/// An OpenCL CPU that works in host memory leaves the work to the host, which moves no data: code that is written for a
/// GPU's groups takes several times as long there. Turning `zero_copy` off keeps the work on the device.
fn placement(device: &Device) -> Device {
    let is_the_host = device.backend() == Backend::OpenCl && device.is_cpu() && device.shares_host_memory();
    Device { index: if is_the_host { 0 } else { device.index }, ..device.clone() }
}

/// A call whose commands are being collected.
pub(crate) struct Call {
    /// Takes the commands, and puts them down to the line that made the call.
    pub queue: Queue,
    label: Label,
}

impl Call {
    /// Checks the operands as those of one task, and submits what `body` does with them, unless it fails. No other task
    /// comes between its commands. An operand with gaps is packed into scratch memory for it, and unpacked afterwards.
    #[track_caller]
    pub fn submit<const N: usize>(
        queue: &Queue,
        name: &'static str,
        operands: [Operand; N],
        body: impl FnOnce(&Self, &[Span; N]) -> Result<()>,
    ) -> Result<Event> {
        let label = queue.admit(label(name))?;
        for (index, operand) in operands.iter().enumerate() {
            check_window(queue.engine(), &operand.window)
                .map_err(|(kind, why)| refusal(label, kind, format_args!("an argument {why}")))?;
            if let Some(other) = operands[..index].iter().find(|other| operand.clashes_with(other)) {
                let message = format_args!("{} overlaps {}, and one is written", other.window, operand.window);
                return Err(refusal(label, ErrorKind::Aliased, message));
            }
        }
        queue.group(|queue| {
            let call = Self { queue: queue.on(&placement(queue.device())).called_from(label.caller), label };
            let mut spans = operands.each_ref().map(Operand::hull);
            let has_gaps = |operand: &Operand| operand.hull().len() != operand.window.len();
            for (operand, span) in operands.iter().zip(&mut spans).filter(|(operand, _)| has_gaps(operand)) {
                *span = (operand.typed.scratch)(&call, operand.window.len())?;
                if operand.mode.reads() {
                    (operand.typed.copy)(&call.queue, &operand.hull(), span, Some(operand.packing()[0]))?;
                }
            }
            body(&call, &spans)?;
            for (operand, span) in
                operands.iter().zip(&spans).filter(|(operand, _)| operand.mode.writes() && has_gaps(operand))
            {
                (operand.typed.copy)(&call.queue, span, &operand.hull(), Some(operand.packing()[1]))?;
            }
            Ok(())
        })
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
        let message = format_args!("`{first}` has {}, but `{second}` has {}", a.amount(), b.amount());
        Err(self.refusal(ErrorKind::LengthMismatch, message))
    }

    pub fn check_single(&self, (name, span): (&str, &Span)) -> Result<()> {
        if span.len() == 1 {
            return Ok(());
        }
        let message = format_args!("`{name}` has {}, but must have 1", span.amount());
        Err(self.refusal(ErrorKind::LengthMismatch, message))
    }

    /// Memory that lives as long as the commands that use it.
    pub fn scratch<T: Element>(&self, len: usize) -> Result<Span> {
        let buffer = Buffer::<T>::zeros(self.queue.engine(), len, self.label)?;
        let access = buffer.named(&format!("(scratch of {})", self.label.name)).read_write(..).0;
        Ok(Span { access, typed: Typed::of::<T>() })
    }

    pub fn scratch_like(&self, span: &Span) -> Result<Span> {
        (span.typed.scratch)(self, span.len())
    }

    /// The two hold the same type.
    pub fn copy(&self, from: &Span, to: &Span) -> Result<()> {
        (from.typed.copy)(&self.queue, from, to, None).map(drop)
    }

    pub fn zero(&self, span: &Span) -> Result<()> {
        self.queue.fill(span.discard(), 0).map(drop)
    }
}
