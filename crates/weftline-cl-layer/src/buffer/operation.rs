//! A checked command, and the enqueue that runs it.

use std::ptr;
use std::sync::Arc;

use super::KernelCommand;
use crate::driver::{self, BELOW, Owned};
use crate::refusal::Result;
use crate::rules::image::Origin;
use crate::rules::memory::MAX_PATTERN;
use crate::rules::rectangle::Side;
use crate::sys::*;

type Held = Arc<Owned<Mem>>;
type Region = [usize; 3];

/// A fill pattern or colour, aligned for drivers that read it as the vector type of its size.
#[repr(C, align(128))]
pub struct Pattern([u8; MAX_PATTERN]);

impl Pattern {
    pub fn new(bytes: [u8; MAX_PATTERN]) -> Arc<Self> {
        Arc::new(Self(bytes))
    }
}

#[derive(Clone)]
pub enum Operation {
    Barrier,
    /// A valid command with no work. It only keeps its place in the graph, since drivers differ on accepting it.
    Nothing,
    Kernel(Arc<KernelCommand>),
    Copy {
        from: Held,
        to: Held,
        from_offset: usize,
        to_offset: usize,
        size: usize,
    },
    CopyRectangle {
        from: Held,
        to: Held,
        from_side: Side,
        to_side: Side,
        region: Region,
    },
    CopyImage {
        from: Held,
        to: Held,
        from_origin: Origin,
        to_origin: Origin,
        region: Region,
    },
    BufferToImage {
        buffer: Held,
        image: Held,
        offset: usize,
        origin: Origin,
        region: Region,
    },
    ImageToBuffer {
        image: Held,
        buffer: Held,
        origin: Origin,
        region: Region,
        offset: usize,
    },
    Fill {
        buffer: Held,
        pattern: Arc<Pattern>,
        pattern_size: usize,
        offset: usize,
        size: usize,
    },
    FillImage {
        image: Held,
        color: Arc<Pattern>,
        origin: Origin,
        region: Region,
    },
    SvmCopy {
        from: usize,
        to: usize,
        size: usize,
    },
    SvmFill {
        to: usize,
        pattern: Arc<Pattern>,
        pattern_size: usize,
        size: usize,
    },
}

impl Operation {
    pub fn as_kernel(&self) -> Option<&Arc<KernelCommand>> {
        if let Self::Kernel(command) = self { Some(command) } else { None }
    }

    pub fn does_work(&self) -> bool {
        match self {
            Self::Barrier | Self::Nothing => false,
            Self::Kernel(command) => !command.range.is_empty(),
            _ => true,
        }
    }

    /// Enqueues a command that does work.
    pub fn enqueue(&self, queue: Queue, waits: &[Event], with_event: bool) -> Result<Option<Owned<Event>>> {
        // SAFETY: `self` owns the objects and the arrays, and the application keeps its SVM alive, as it must.
        driver::enqueue(waits, with_event, |count, waits, out| unsafe {
            match self {
                Self::Barrier | Self::Nothing => unreachable!("a replay joins events in place of these"),
                Self::Kernel(command) => {
                    let range = &command.range;
                    let offset = if range.offset == [0; 3] { ptr::null() } else { range.offset.as_ptr() };
                    let local = command.group.as_ref().map_or(ptr::null(), |group| group.as_ptr());
                    let (kernel, dimensions, global) =
                        (command.kernel(), range.dimensions as u32, range.global.as_ptr());
                    BELOW.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, count, waits, out)
                }

                Self::Copy { from, to, from_offset, to_offset, size } => {
                    let (from, to) = (from.get(), to.get());
                    BELOW.clEnqueueCopyBuffer(queue, from, to, *from_offset, *to_offset, *size, count, waits, out)
                }
                Self::CopyRectangle { from, to, from_side: a, to_side: b, region } => BELOW.clEnqueueCopyBufferRect(
                    queue,
                    from.get(),
                    to.get(),
                    a.origin.as_ptr(),
                    b.origin.as_ptr(),
                    region.as_ptr(),
                    a.row,
                    a.slice,
                    b.row,
                    b.slice,
                    count,
                    waits,
                    out,
                ),
                Self::CopyImage { from, to, from_origin, to_origin, region } => {
                    let (a, b) = (from_origin.as_ptr(), to_origin.as_ptr());
                    BELOW.clEnqueueCopyImage(queue, from.get(), to.get(), a, b, region.as_ptr(), count, waits, out)
                }
                Self::BufferToImage { buffer, image, offset, origin, region } => {
                    let (buffer, image, origin, region) = (buffer.get(), image.get(), origin.as_ptr(), region.as_ptr());
                    BELOW.clEnqueueCopyBufferToImage(queue, buffer, image, *offset, origin, region, count, waits, out)
                }
                Self::ImageToBuffer { image, buffer, origin, region, offset } => {
                    let (buffer, image, origin, region) = (buffer.get(), image.get(), origin.as_ptr(), region.as_ptr());
                    BELOW.clEnqueueCopyImageToBuffer(queue, image, buffer, origin, region, *offset, count, waits, out)
                }
                Self::Fill { buffer, pattern, pattern_size, offset, size } => {
                    let (buffer, pattern) = (buffer.get(), pattern.0.as_ptr().cast());
                    BELOW.clEnqueueFillBuffer(queue, buffer, pattern, *pattern_size, *offset, *size, count, waits, out)
                }
                Self::FillImage { image, color, origin, region } => {
                    let (image, color) = (image.get(), color.0.as_ptr().cast());
                    BELOW.clEnqueueFillImage(queue, image, color, origin.as_ptr(), region.as_ptr(), count, waits, out)
                }
                Self::SvmCopy { from, to, size } => {
                    BELOW.clEnqueueSVMMemcpy(queue, 0, *to as _, *from as _, *size, count, waits, out)
                }
                Self::SvmFill { to, pattern, pattern_size, size } => {
                    let pattern = pattern.0.as_ptr().cast();
                    BELOW.clEnqueueSVMMemFill(queue, *to as _, pattern, *pattern_size, *size, count, waits, out)
                }
            }
        })
    }
}
