//! What a task declares about a range, and the checks on a task's ranges.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::refusal;
use crate::engine::{BufferCore, Engine, Size, Task};
use crate::error::{ErrorKind, Result};
use crate::exec::Label;
use crate::plan::{Mode, Span, find_clash};
use crate::wording::Count;

/// With more ranges than this, a task's overlaps are found with a map.
const FEW_RANGES: usize = 16;

/// A range that a task reads, from [`Buffer::read`](crate::Buffer::read).
#[derive(Debug, Clone)]
pub struct Reads<T>(pub(super) Access, pub(super) PhantomData<T>);

/// A range that a task writes, from [`Buffer::read_write`](crate::Buffer::read_write) or
/// [`Buffer::discard_write`](crate::Buffer::discard_write).
#[derive(Debug, Clone)]
pub struct Writes<T>(pub(super) Access, pub(super) PhantomData<T>);

#[expect(clippy::len_without_is_empty, reason = "a declaration holds no elements")]
impl<T> Reads<T> {
    /// The number of elements declared; 0 for a reversed range.
    pub fn len(&self) -> usize {
        self.0.elements.len()
    }
}

#[expect(clippy::len_without_is_empty, reason = "a declaration holds no elements")]
impl<T> Writes<T> {
    /// The number of elements declared; 0 for a reversed range.
    pub fn len(&self) -> usize {
        self.0.elements.len()
    }

    /// The same range, declared as [`Buffer::read`](crate::Buffer::read) does.
    pub fn into_read(self) -> Reads<T> {
        Reads(Access { mode: Mode::Read, ..self.0 }, PhantomData)
    }

    /// The same range, declared as [`Buffer::discard_write`](crate::Buffer::discard_write) does.
    pub fn into_discard_write(self) -> Self {
        Self(Access { mode: Mode::Discard, ..self.0 }, PhantomData)
    }
}

#[derive(Clone)]
pub(super) struct Access {
    pub buffer: Arc<BufferCore>,
    /// Not yet checked.
    pub elements: Range<usize>,
    pub mode: Mode,
}

impl Access {
    #[inline]
    pub fn new(buffer: &Arc<BufferCore>, range: impl RangeBounds<usize>, mode: Mode) -> Self {
        // A bound that saturates is still beyond every buffer.
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => buffer.len,
        };
        Self { buffer: buffer.clone(), elements: start..end, mode }
    }

    #[inline]
    pub fn bytes(&self, label: Label) -> Result<Range<usize>> {
        let (Range { start, end }, buffer) = (self.elements.clone(), &*self.buffer);
        if start <= end && end <= buffer.len {
            return Ok(start * buffer.element_size..end * buffer.element_size);
        }
        let fault = if start.max(end) > buffer.len { "is outside" } else { "is reversed, in" };
        Err(refusal(
            label,
            ErrorKind::OutOfBounds,
            format_args!("the range {start}..{end} {fault} {buffer}, which has {}", Count(buffer.len, "element")),
        ))
    }

    /// Checks the access, and makes it the task's next span in the memory of the task's device.
    #[inline]
    pub fn add_to(self, task: &mut Task, engine: &Engine) -> Result<()> {
        let (device, buffer) = (&engine.devices[task.device], &*self.buffer);
        if !std::ptr::eq(&*buffer.engine, engine) {
            return Err(refusal(
                task.label,
                ErrorKind::InvalidArgument,
                format_args!("{buffer} belongs to another runtime"),
            ));
        }
        let bytes = self.bytes(task.label)?;
        if buffer.bytes() > device.max_buffer {
            let (size, selector, limit) = (Size(buffer.bytes()), &device.selector, Size(device.max_buffer));
            let message = format!(
                "{buffer} has {size}, but {selector} shares only buffers of up to {limit}; turn `zero_copy` off"
            );
            return Err(refusal(task.label, ErrorKind::OutOfMemory, message));
        }
        task.add_span(self.buffer, device.memory, bytes, self.mode);
        Ok(())
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} of {}", self.mode, self.elements, self.buffer)
    }
}

/// Refuses a write that overlaps another range of the task. The spans in `repeats` are copies of earlier ones.
#[inline]
pub(super) fn check_aliases(task: &Task, repeats: &[usize]) -> Result<()> {
    let spans = &task.spans[..];
    let earlier_clash = |(b, second): (usize, &Span)| {
        let clashes = |(a, first): &(usize, &Span)| {
            first.overlaps(second)
                && (first.mode.writes() || second.mode.writes())
                && !repeats.contains(a)
                && !repeats.contains(&b)
        };
        spans[..b].iter().enumerate().find(clashes).map(|(a, _)| (a, b))
    };
    let found = if spans.len() <= FEW_RANGES {
        spans.iter().enumerate().find_map(earlier_clash)
    } else {
        let repeats: FxHashSet<_> = repeats.iter().collect();
        find_clash(spans.iter().enumerate().filter(|(index, _)| !repeats.contains(index)))
    };
    let Some((a, b)) = found else { return Ok(()) };
    let (buffer, size) = (&task.buffers[a], task.buffers[a].element_size);
    let [a, b] = [a, b].map(|span| spans[span].range.start / size..spans[span].range.end / size);
    let message = format!(
        "the ranges {a:?} and {b:?} of {buffer} overlap, and one is written; to work in place, use one `read_write`"
    );
    Err(refusal(task.label, ErrorKind::Aliased, message))
}
