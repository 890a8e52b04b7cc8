//! Which words are images or sub-buffers, and which addresses are SVM.
//!
//! A kernel argument is only bytes, and most drivers describe parameters only if the program asked for that. Images and
//! sub-buffers are the arguments that can suit one device of a context and not another, so they are known by handle.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Table;
use crate::driver::BELOW;
use crate::sys::{CL_SUCCESS, Mem};

static VIEWS: Table<Mem, ()> = Table::new();

/// The end of each allocation, by its start. An allocation freed by a queue stays until its addresses are reused.
static SVM: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

/// Notes a new image or sub-buffer, until the driver destroys it.
pub fn view_created(mem: Mem) {
    extern "system" fn destroyed(mem: Mem, _: *mut c_void) {
        VIEWS.release(mem);
    }
    // SAFETY: the callback uses no data, and the library is never unloaded.
    if unsafe { BELOW.clSetMemObjectDestructorCallback(mem, Some(destroyed), ptr::null_mut()) } == CL_SUCCESS {
        VIEWS.insert(mem, Arc::new(()));
    }
}

pub fn is_view(word: usize) -> bool {
    VIEWS.get(Mem(word)).is_some()
}

pub fn svm_allocated(start: usize, size: usize) {
    let end = start.saturating_add(size);
    let mut allocations = SVM.write();
    allocations.extract_if(start..end, |_, _| true).for_each(drop);
    allocations.insert(start, end);
}

pub fn svm_freed(start: usize) {
    SVM.write().remove(&start);
}

/// Whether the address is in an allocation, or just past one.
pub fn is_svm(address: usize) -> bool {
    SVM.read().range(..=address).next_back().is_some_and(|(_, &end)| address <= end)
}
