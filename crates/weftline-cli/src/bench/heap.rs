//! The program's allocator: the system's, with counters. They are per thread, so that counting costs no contention.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Usage {
    pub allocations: u64,
    /// The bytes that this thread has allocated, less those that it has freed.
    pub bytes: i64,
}

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) });

pub fn usage() -> Usage {
    USAGE.get()
}

fn count(allocations: u64, bytes: i64) {
    let before = USAGE.get();
    USAGE.set(Usage { allocations: before.allocations + allocations, bytes: before.bytes.wrapping_add(bytes) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting neither allocates nor panics.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as i64);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as i64);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(1, size as i64 - layout.size() as i64);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -(layout.size() as i64));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_allocation_is_counted_until_it_is_freed() {
        let before = super::usage();
        let block = std::hint::black_box(vec![1u8; 1000]);
        let during = super::usage();
        drop(block);
        assert_eq!((during.allocations - before.allocations, during.bytes - before.bytes), (1, 1000));
        assert_eq!(super::usage().bytes, before.bytes);
    }
}
