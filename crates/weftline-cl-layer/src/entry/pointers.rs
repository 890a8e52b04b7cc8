//! Reads and writes the caller's memory, by OpenCL's conventions.

use std::ffi::c_void;
use std::{ptr, slice};

use crate::driver::Plain;
use crate::refusal::{Result, refusal, require};
use crate::sys::*;

/// An optional result. Only C can make one, and promises that it is null or writable.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn is_wanted(&self) -> bool {
        !self.0.is_null()
    }

    pub fn put(&self, value: T) {
        if self.is_wanted() {
            // SAFETY: the pointer is writable, as the type demands.
            unsafe { self.0.write(value) }
        }
    }
}

/// The last three parameters of a query.
pub struct Answer {
    room: usize,
    value: *mut c_void,
    size: *mut usize,
}

impl Answer {
    /// # Safety
    /// `value` is null or has `room` writable bytes, and `size` is null or writable.
    pub unsafe fn new(room: usize, value: *mut c_void, size: *mut usize) -> Self {
        Self { room, value, size }
    }

    pub fn one<T: Plain>(&self, value: T) -> Result {
        self.list(&[value])
    }

    pub fn list<T: Plain>(&self, values: &[T]) -> Result {
        let (size, room) = (size_of_val(values), self.room);
        if !self.value.is_null() {
            require!(size <= room, CL_INVALID_VALUE, "the answer has {size} bytes, and there is room for {room}");
            // SAFETY: the destination has the room, and the source has no padding.
            unsafe { ptr::copy_nonoverlapping(values.as_ptr().cast::<u8>(), self.value.cast(), size) };
        }
        Out(self.size).put(size);
        Ok(())
    }
}

pub fn unknown_query(name: u32) -> Result {
    Err(refusal!(CL_INVALID_VALUE, "there is no query {name:#x}"))
}

/// A list that must be null exactly when its count is zero.
///
/// # Safety
/// If neither is zero, `items` points to `count` values that outlive `'a`.
pub unsafe fn counted<'a, T>(count: u32, items: *const T, code: i32, what: &str) -> Result<&'a [T]> {
    require!(items.is_null() == (count == 0), code, "the {what} must be null exactly when its count, {count}, is 0");
    // SAFETY: the caller vouches for the list.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(items, count as usize) } })
}

/// Reads `len` values, and pads them with `rest`.
///
/// # Safety
/// `values` is null or points to `len` values.
pub unsafe fn padded<T: Copy, const N: usize>(values: *const T, len: usize, rest: T) -> Option<[T; N]> {
    // SAFETY: the caller vouches for the first `len` values.
    let read = |i| unsafe { values.add(i).read_unaligned() };
    (!values.is_null()).then(|| std::array::from_fn(|i| if i < len { read(i) } else { rest }))
}

/// Reads `len` values that must be there, and pads them with zeros.
///
/// # Safety
/// `values` is null or points to `len` values.
pub unsafe fn required<T: Copy + Default, const N: usize>(values: *const T, len: usize, what: &str) -> Result<[T; N]> {
    // SAFETY: the caller vouches for the values.
    unsafe { padded(values, len, T::default()) }.ok_or_else(|| refusal!(CL_INVALID_VALUE, "the {what} is null"))
}

/// Reads a list of bit-field properties, given each valid name and its valid bits. Returns their values, and a copy of
/// the list. It stops at the first fault, since a faulty list may have no terminator.
///
/// # Safety
/// `list` is null, or readable up to its terminator or its first fault.
pub unsafe fn properties<const N: usize>(
    list: *const u64,
    valid: [(u64, u64); N],
) -> Result<([Option<u64>; N], Vec<u64>)> {
    let (mut values, mut copy) = ([None; N], Vec::new());
    let mut next = || {
        // SAFETY: everything before this element was valid and no terminator.
        let element = unsafe { list.add(copy.len()).read() };
        copy.push(element);
        element
    };
    if !list.is_null() {
        while let name @ 1.. = next() {
            let place = valid.iter().position(|&(known, _)| known == name);
            let place = place.ok_or_else(|| refusal!(CL_INVALID_VALUE, "this call has no property {name:#x}"))?;
            require!(values[place].is_none(), CL_INVALID_VALUE, "property {name:#x} is given twice");
            let value = next();
            let unknown = value & !valid[place].1;
            require!(unknown == 0, CL_INVALID_VALUE, "property {name:#x} has the unknown bits {unknown:#x}");
            values[place] = Some(value);
        }
    }
    Ok((values, copy))
}
