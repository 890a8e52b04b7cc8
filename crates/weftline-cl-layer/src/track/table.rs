//! A table of handles that follows the application's own retains and releases.
//!
//! The driver's count is of no use here: it includes the driver's references, so an entry would outlive its object
//! and mislabel the next one at that address. For the same reason, release here before releasing in the driver.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub struct Table<K, V> {
    entries: RwLock<FxHashMap<K, (u32, Arc<V>)>>,
    /// Lets a program that puts nothing in the table skip its lock. Whoever holds a handle has seen its insertion.
    len: AtomicUsize,
}

impl<K: Copy + Eq + Hash, V> Table<K, V> {
    pub const fn new() -> Self {
        Self { entries: RwLock::new(FxHashMap::with_hasher(FxBuildHasher)), len: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    /// Adds an entry with one reference. Any that it displaces is dropped outside the lock.
    pub fn insert(&self, key: K, value: Arc<V>) {
        let mut entries = self.entries.write();
        let displaced = entries.insert(key, (1, value));
        self.len.store(entries.len(), Relaxed);
        drop(entries);
        drop(displaced);
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<Arc<V>> {
        if self.is_empty() { None } else { self.entries.read().get(&key).map(|(_, value)| value.clone()) }
    }

    pub fn references(&self, key: K) -> u32 {
        self.entries.read().get(&key).map_or(0, |&(references, _)| references)
    }

    /// Whether the key is known.
    #[inline]
    pub fn retain(&self, key: K) -> bool {
        !self.is_empty()
            && self.entries.write().get_mut(&key).map(|(count, _)| *count = count.saturating_add(1)).is_some()
    }

    /// The value is dropped outside the lock.
    #[inline]
    pub fn release(&self, key: K) -> Released {
        if self.is_empty() {
            return Released::Unknown;
        }
        let mut entries = self.entries.write();
        let Some((count, _)) = entries.get_mut(&key) else { return Released::Unknown };
        *count -= 1;
        if *count > 0 {
            return Released::Kept;
        }
        let removed = entries.remove(&key);
        self.len.store(entries.len(), Relaxed);
        drop(entries);
        drop(removed);
        Released::Last
    }
}

pub enum Released {
    Unknown,
    Kept,
    Last,
}
