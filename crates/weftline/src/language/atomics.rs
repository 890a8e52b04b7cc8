//! Numbers that any item may change.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::probes::{BuiltIn, built_in};
use super::{Integer, Number};

/// A number of 32 or 64 bits, which can be [`Atomic`]. Sealed.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be atomic", note = "atomics are numbers of 32 or 64 bits")]
pub trait AtomicNumber: Number {
    /// Gives the old value. `change` gives `None` to leave it.
    #[doc(hidden)]
    fn update(place: &Atomic<Self>, change: impl Fn(Self) -> Option<Self>) -> Self;

    #[doc(hidden)]
    #[inline(always)]
    fn add_to(place: &Atomic<Self>, value: Self) -> Self {
        Self::update(place, |old| Some(Self::plus(old, value)))
    }
}

macro_rules! atomic_numbers {
    ($($number:ty: $atomic:ty $(, $fetch_add:ident)?;)*) => {$(
        impl AtomicNumber for $number {
            #[inline(always)]
            fn update(place: &Atomic<Self>, change: impl Fn(Self) -> Option<Self>) -> Self {
                // SAFETY: it is an element of a buffer, aligned to its size, and every item uses it through this function.
                let bits = unsafe { <$atomic>::from_ptr(place.0.get().cast()) };
                let old = bits.fetch_update(Relaxed, Relaxed, |old| change(bytemuck::cast(old)).map(bytemuck::cast));
                bytemuck::cast(old.unwrap_or_else(|unchanged| unchanged))
            }

            $(#[inline(always)]
            fn add_to(place: &Atomic<Self>, value: Self) -> Self {
                // SAFETY: as above.
                unsafe { <$atomic>::from_ptr(place.0.get().cast()) }.$fetch_add(value as _, Relaxed) as Self
            })?
        }
    )*};
}

atomic_numbers! {
    u32: AtomicU32, fetch_add; i32: AtomicU32, fetch_add; u64: AtomicU64, fetch_add; i64: AtomicU64, fetch_add;
    usize: AtomicUsize, fetch_add; isize: AtomicUsize, fetch_add; f32: AtomicU32; f64: AtomicU64;
}

/// An element of a kernel's parameter `&[Atomic<T>]`, which any item may change. Every operation is relaxed, and those
/// that change it give its old value.
///
/// Items run in any order and not always at once, so an item must never wait for another.
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

macro_rules! operations {
    ($($(#[$doc:meta])* $hidden:ident = fn $name:ident($this:ident $(, $operand:ident)*) -> $result:ty $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(&$this $(, $operand: T)*) -> $result $body

        #[doc(hidden)]
        #[inline(always)]
        #[allow(clippy::unit_arg)]
        pub fn $hidden(&self $(, $operand: T)*) -> BuiltIn<$result> {
            built_in(self.$name($($operand),*))
        }
    )*};
}

impl<T: AtomicNumber> Atomic<T> {
    operations! {
        /// Its value.
        load_as_device_fn = fn load(self) -> T { T::update(self, |_| None) }
        /// Sets it.
        store_as_device_fn = fn store(self, value) -> () { self.swap(value); }
        /// Sets it.
        swap_as_device_fn = fn swap(self, value) -> T { T::update(self, |_| Some(value)) }
        /// Adds to it.
        fetch_add_as_device_fn = fn fetch_add(self, value) -> T { T::add_to(self, value) }
        /// Subtracts from it.
        fetch_sub_as_device_fn = fn fetch_sub(self, value) -> T { T::add_to(self, T::negative(value)) }
        /// Lowers it to `value`.
        fetch_min_as_device_fn = fn fetch_min(self, value) -> T { T::update(self, |old| Some(T::least(old, value))) }
        /// Raises it to `value`.
        fetch_max_as_device_fn = fn fetch_max(self, value) -> T { T::update(self, |old| Some(T::greatest(old, value))) }
    }
}

impl<T: AtomicNumber + Integer> Atomic<T> {
    operations! {
        /// Keeps only the bits of `value`.
        fetch_and_as_device_fn = fn fetch_and(self, value) -> T { T::update(self, |old| Some(old & value)) }
        /// Sets the bits of `value`.
        fetch_or_as_device_fn = fn fetch_or(self, value) -> T { T::update(self, |old| Some(old | value)) }
        /// Flips the bits of `value`.
        fetch_xor_as_device_fn = fn fetch_xor(self, value) -> T { T::update(self, |old| Some(old ^ value)) }
        /// Sets it to `new` if it is `expected`.
        compare_and_swap_as_device_fn = fn compare_and_swap(self, expected, new) -> T {
            T::update(self, |old| (old == expected).then_some(new))
        }
    }
}
