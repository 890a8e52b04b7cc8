//! The handles that C holds. Each is a number that is never used twice, so a stale or mistaken one is an error and not
//! a wild pointer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

/// Pointer-sized, as the headers have it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Handle(usize);

/// Far from any count or address, for drivers that cannot say whether an argument is a buffer or a number.
static NEXT: AtomicUsize = AtomicUsize::new(usize::MAX / 3);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(usize::from_ne_bytes).map(Self)
    }
}

/// The live objects of one kind. Its lock is never held while an object is used or dropped.
pub struct Table<T>(Mutex<HashMap<Handle, Arc<T>, FxBuildHasher>>);

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(HashMap::with_hasher(FxBuildHasher)))
    }

    pub fn add(&self, object: T) -> Handle {
        let handle = Handle(NEXT.fetch_add(1, Relaxed));
        self.0.lock().insert(handle, Arc::new(object));
        handle
    }

    pub fn get(&self, handle: Handle) -> Option<Arc<T>> {
        self.0.lock().get(&handle).cloned()
    }

    pub fn remove(&self, handle: Handle) -> Option<Arc<T>> {
        self.0.lock().remove(&handle)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().cloned().collect()
    }
}
