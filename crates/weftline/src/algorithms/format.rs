//! Types as run-time values, so that a device's code is compiled once for all the types that it treats alike.

use std::any::TypeId;

use crate::api::composite::Call;
use crate::kernels::Number;
use crate::{ErrorKind, Result};

/// An integer type that counts and positions can be written in: those of 32 and 64 bits. Sealed.
pub trait Count: Number {}
impl Count for u32 {}
impl Count for i32 {}
impl Count for u64 {}
impl Count for i64 {}
impl Count for usize {}
impl Count for isize {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Unsigned,
    Signed,
    Float,
}

/// A number type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Format {
    pub class: Class,
    /// 1, 2, 4 or 8.
    pub bytes: usize,
}

impl Format {
    pub fn of<T: Number>() -> Self {
        macro_rules! is_any {
            ($($number:ty)*) => { $(TypeId::of::<T>() == TypeId::of::<$number>())||* };
        }
        let class = match () {
            () if is_any!(f32 f64) => Class::Float,
            () if is_any!(i8 i16 i32 i64 isize) => Class::Signed,
            () => Class::Unsigned,
        };
        Self { class, bytes: size_of::<T>() }
    }

    pub const fn unsigned(bytes: usize) -> Self {
        Self { class: Class::Unsigned, bytes }
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    /// The type that adds with the same bits. Signed overflow is undefined in C, and unsigned overflow wraps.
    pub fn signless(self) -> Self {
        if self.is_float() { self } else { Self::unsigned(self.bytes) }
    }

    pub fn all_bits(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    /// Zero if it has none.
    pub fn sign_bit(self) -> u64 {
        if self.class == Class::Unsigned { 0 } else { 1 << (8 * self.bytes - 1) }
    }

    /// All but the sign bit, which for an integer is its largest value.
    pub fn largest(self) -> u64 {
        self.all_bits() ^ self.sign_bit()
    }

    /// Refuses a type that the device cannot compute with.
    pub fn check_arithmetic(self, call: &Call) -> Result<()> {
        if self.is_float() && self.bytes == 8 && !call.device().has_f64() {
            return Err(call.refusal(ErrorKind::Unsupported, format_args!("{} has no f64", call.device().selector())));
        }
        Ok(())
    }

    /// Refuses an integer type in which a count of `len` elements could wrap.
    pub fn check_holds(self, call: &Call, len: usize) -> Result<()> {
        if len as u64 > self.largest() {
            let limit = self.largest();
            let message = format_args!("there are {len} elements, but the type to count them in holds at most {limit}");
            return Err(call.refusal(ErrorKind::InvalidArgument, message));
        }
        Ok(())
    }
}

/// A number's bits, extended with zeros.
pub(super) fn bits_of<T: Number>(number: T) -> u64 {
    let bytes = bytemuck::bytes_of(&number);
    match bytes.len() {
        1 => bytes[0].into(),
        2 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

/// An element that is only moved, as so many of the widest integer that its alignment allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Words {
    pub word: Format,
    pub count: usize,
}

impl Words {
    pub const NONE: Self = Self { word: Format::unsigned(1), count: 0 };

    pub fn of<T>() -> Self {
        let bytes = align_of::<T>().min(size_of::<u64>());
        Self { word: Format::unsigned(bytes), count: size_of::<T>() / bytes }
    }
}
