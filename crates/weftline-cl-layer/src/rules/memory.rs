//! The rules for memory objects, and for copies and fills of buffers and SVM.

use super::Target;
use crate::driver::Query;
use crate::refusal::{Result, refusal, require};
use crate::sys::*;

/// A valid memory object of the target's context.
#[derive(Clone, Copy)]
pub struct MemFacts {
    pub mem: Mem,
    /// What messages call it.
    pub role: &'static str,
    pub kind: u32,
    pub flags: u64,
    pub size: usize,
    /// The buffer that a sub-buffer or an image was made from, or else the object itself.
    pub root: Mem,
    /// Where a sub-buffer starts in `root`.
    pub start: usize,
}

impl MemFacts {
    pub fn of(target: &Target, mem: Mem, role: &'static str) -> Result<Self> {
        let context = (mem != Mem(0)).then(|| mem.info::<Context>(CL_MEM_CONTEXT).ok()).flatten();
        let context = context.ok_or_else(|| refusal!(CL_INVALID_MEM_OBJECT, "the {role} is not a memory object"))?;
        require!(context == target.context, CL_INVALID_CONTEXT, "the {role} belongs to another context");
        let parent = mem.info::<Mem>(CL_MEM_ASSOCIATED_MEMOBJECT)?;
        Ok(Self {
            mem,
            role,
            kind: mem.info(CL_MEM_TYPE)?,
            flags: mem.info(CL_MEM_FLAGS)?,
            size: mem.info(CL_MEM_SIZE)?,
            root: if parent == Mem(0) { mem } else { parent },
            start: mem.info(CL_MEM_OFFSET)?,
        })
    }

    /// A buffer that the target's device can address.
    pub fn buffer(target: &Target, mem: Mem, role: &'static str) -> Result<Self> {
        let buffer = Self::of(target, mem, role)?;
        require!(buffer.kind == CL_MEM_OBJECT_BUFFER, CL_INVALID_MEM_OBJECT, "the {role} is not a buffer");
        let (start, alignment) = (buffer.start, target.facts.sub_buffer_alignment);
        require!(
            start.is_multiple_of(alignment),
            CL_MISALIGNED_SUB_BUFFER_OFFSET,
            "the {role} is a sub-buffer at byte {start}, and the device needs a multiple of {alignment}"
        );
        Ok(buffer)
    }

    pub fn check_writable(&self) -> Result {
        require!(self.flags & CL_MEM_IMMUTABLE_EXT == 0, CL_INVALID_OPERATION, "the {} is immutable", self.role);
        Ok(())
    }

    pub fn check_range(&self, offset: usize, size: usize) -> Result {
        require!(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            CL_INVALID_VALUE,
            "{size} bytes from offset {offset} pass the end of the {}, which has {}",
            self.role,
            self.size
        );
        Ok(())
    }
}

pub fn check_copy(from: &MemFacts, to: &MemFacts, from_offset: usize, to_offset: usize, size: usize) -> Result {
    to.check_writable()?;
    // The current specification is silent on this, but older ones and the drivers refuse it.
    require!(size > 0, CL_INVALID_VALUE, "the copy has no bytes");
    from.check_range(from_offset, size)?;
    to.check_range(to_offset, size)?;
    if from.root == to.root { check_apart(from.start + from_offset, to.start + to_offset, size) } else { Ok(()) }
}

fn check_apart(from: usize, to: usize, size: usize) -> Result {
    let distance = from.abs_diff(to);
    require!(distance >= size, CL_MEM_COPY_OVERLAP, "the ends of a copy of {size} bytes are only {distance} apart");
    Ok(())
}

pub const MAX_PATTERN: usize = 128;

/// The pattern may be read once this holds.
pub fn check_pattern_size(pattern_size: usize) -> Result {
    require!(
        pattern_size.is_power_of_two() && pattern_size <= MAX_PATTERN,
        CL_INVALID_VALUE,
        "the pattern's size {pattern_size} is not a power of two from 1 to {MAX_PATTERN}"
    );
    Ok(())
}

fn check_whole_patterns(what: &str, value: usize, pattern_size: usize) -> Result {
    require!(
        value.is_multiple_of(pattern_size),
        CL_INVALID_VALUE,
        "the {what} {value} is not a multiple of the pattern's size {pattern_size}"
    );
    Ok(())
}

pub fn check_fill(buffer: &MemFacts, pattern_size: usize, offset: usize, size: usize) -> Result {
    buffer.check_writable()?;
    check_whole_patterns("offset", offset, pattern_size)?;
    check_whole_patterns("size", size, pattern_size)?;
    buffer.check_range(offset, size)
}

pub fn check_has_svm(target: &Target) -> Result {
    require!(target.facts.svm != 0, CL_INVALID_OPERATION, "the device has no shared virtual memory");
    Ok(())
}

pub fn check_svm_copy(from: usize, to: usize, size: usize) -> Result {
    require!(from != 0, CL_INVALID_VALUE, "the source is null");
    require!(to != 0, CL_INVALID_VALUE, "the destination is null");
    check_apart(from, to, size)
}

pub fn check_svm_fill(to: usize, pattern_size: usize, size: usize) -> Result {
    require!(to != 0, CL_INVALID_VALUE, "the destination is null");
    check_whole_patterns("address", to, pattern_size)?;
    check_whole_patterns("size", size, pattern_size)
}
