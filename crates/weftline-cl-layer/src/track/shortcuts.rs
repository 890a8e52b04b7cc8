//! Finds the entry of a live handle without a lock or a write. It is only a shortcut: a handle may get no place.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

const PLACES: usize = 4096;
const TRIES: usize = 4;

/// Whoever puts its handle in a free place owns the place until it clears the handle. So a thread that finds a handle
/// which it keeps alive also finds that handle's value.
struct Place<V> {
    handle: AtomicUsize,
    value: AtomicPtr<V>,
}

pub struct Shortcuts<V>([Place<V>; PLACES], PhantomData<Arc<V>>);

impl<V> Shortcuts<V> {
    pub const fn new() -> Self {
        Self(
            [const { Place { handle: AtomicUsize::new(0), value: AtomicPtr::new(ptr::null_mut()) } }; PLACES],
            PhantomData,
        )
    }

    #[inline]
    fn places(&self, handle: usize) -> impl Iterator<Item = &Place<V>> {
        let first = ((handle as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - PLACES.ilog2())) as usize;
        (first..first + TRIES).map(|index| &self.0[index % PLACES])
    }

    #[inline]
    fn place_of(&self, handle: usize) -> Option<&Place<V>> {
        self.places(handle).find(|place| place.handle.load(Relaxed) == handle)
    }

    /// Adds a handle that is not null, before any other thread knows it.
    pub fn insert(&self, handle: usize, value: Arc<V>) {
        self.remove(handle);
        if let Some(place) =
            self.places(handle).find(|place| place.handle.compare_exchange(0, handle, Acquire, Relaxed).is_ok())
        {
            place.value.store(Arc::into_raw(value).cast_mut(), Release);
        }
    }

    pub fn remove(&self, handle: usize) {
        let Some(place) = self.place_of(handle) else { return };
        let value = place.value.swap(ptr::null_mut(), Acquire);
        place.handle.store(0, Release);
        if !value.is_null() {
            // SAFETY: the pointer came from `into_raw`, and the swap gave it to this thread alone.
            drop(unsafe { Arc::from_raw(value) });
        }
    }

    /// # Safety
    /// The handle is not null, and is not removed while the result is in use.
    #[inline]
    pub unsafe fn get(&self, handle: usize) -> Option<&V> {
        // SAFETY: the place holds a reference to the value until the handle is removed.
        unsafe { self.place_of(handle)?.value.load(Acquire).as_ref() }
    }
}
