//! A running task's arguments, as slices and values for Rust code.

use std::ptr::NonNull;

use super::Element;
use crate::backend::{Argument, Arguments, Launch, Region};
use crate::plan::MAX_ALIGNMENT;

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Aligned(#[expect(dead_code, reason = "it is read through pointers")] [u8; MAX_ALIGNMENT]);

/// Hands out each of a running task's arguments once. Unnameable outside the crate, which seals [`Args`](super::Args).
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

    /// For arguments that are only ranges, and counts of them.
    ///
    /// # Safety
    /// As for [`with`](Self::with), for as long as the regions are borrowed.
    pub(super) unsafe fn of_ranges(arguments: &'a [Argument], regions: &'a [Region]) -> Self {
        Self { arguments, regions, values: &[], scratch: &mut [] }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Unpacked<'a> {
        match *self.arguments.split_off_first().expect("arguments are unpacked as they were packed") {
            Argument::Range => match *self.regions.split_off_first().expect("each range has a region") {
                Region { len: 0, written: true, .. } => Unpacked::Exclusive(&mut []),
                Region { len: 0, .. } => Unpacked::Shared(&[]),
                // SAFETY: its maker was promised this, and each region is handed out once.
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
            Argument::Fault => unreachable!("only device code takes a fault record"),
        }
    }

    /// Where the next range starts, unless it is empty. It makes no slice, since the range may have gaps.
    pub(super) fn address(&mut self) -> Option<NonNull<u8>> {
        let (Some(Argument::Range), Some(region)) = (self.arguments.split_off_first(), self.regions.split_off_first())
        else {
            unreachable!("arguments are unpacked as they were packed")
        };
        NonNull::new(region.address() as *mut u8).filter(|_| region.len > 0)
    }

    #[inline]
    pub(super) fn slice_mut<T: Element>(&mut self) -> &'a mut [T] {
        match self.next() {
            Unpacked::Exclusive([]) => &mut [],
            Unpacked::Exclusive(bytes) => bytemuck::cast_slice_mut(bytes),
            _ => unreachable!("arguments are unpacked as they were packed"),
        }
    }

    #[inline]
    pub(super) fn value<T: Element>(&mut self) -> T {
        let Unpacked::Value(bytes) = self.next() else { unreachable!("arguments are unpacked as they were packed") };
        bytemuck::pod_read_unaligned(bytes)
    }
}
