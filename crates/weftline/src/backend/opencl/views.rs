//! Buffers that start where SVM allocations do. NVIDIA's driver takes about 0.4 µs longer over a launch for each argument
//! that is a pointer, so an allocation that is launched on often gets such a view.
//!
//! OpenCL leaves it undefined when two queues use one buffer at once and either writes. A view is given only for a range
//! that starts at its first byte, so such launches conflict, and are ordered anyway. A native task may still use another
//! part of the same memory meanwhile, which is why only a driver whose views are that very memory, with no copy, gets them.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::null_mut;

use opencl_sys::CL_BUFFER_CREATE_TYPE_REGION;

use super::api::{Api, Handle, Id, create};
use super::context::Context;
use super::svm;
use crate::backend::{Allocation, Region};

/// Making a view costs what about this many launches gain.
pub(super) const LAUNCHES_BEFORE_VIEW: u32 = 16;
/// A piece's view is a sub-buffer, which that driver can crash in releasing. So its slab is kept for ever, and only this
/// many are.
const MOST_KEPT_SLABS: usize = 16;

#[derive(Default)]
pub(super) struct Views {
    by_address: BTreeMap<usize, View>,
    kept_slabs: BTreeSet<usize>,
}

enum View {
    After { launches: u32 },
    Made(Id),
    Refused,
}

impl Views {
    /// The driver is about to get this memory back.
    pub fn forget(&mut self, addresses: std::ops::Range<usize>) {
        self.by_address.extract_if(addresses, |_, _| true).for_each(drop);
    }

    /// What to pass for a region of a launch, if not its address. It lasts as long as the allocation.
    pub fn of(&mut self, api: &Api, context: &Context, region: &Region) -> Option<Handle> {
        if region.len == 0 || region.offset != 0 {
            return (region.len == 0).then(null_mut);
        }
        let view = self.by_address.entry(region.allocation.0).or_insert(View::After { launches: LAUNCHES_BEFORE_VIEW });
        match view {
            View::After { launches: 0 } => {
                let made = make(api, context, region.allocation, &mut self.kept_slabs);
                *view = made.map_or(View::Refused, |handle| View::Made(Id(handle)));
                made
            }
            View::After { launches } => {
                *launches -= 1;
                None
            }
            View::Made(Id(handle)) => Some(*handle),
            View::Refused => None,
        }
    }
}

#[cold]
fn make(api: &Api, context: &Context, allocation: Allocation, kept_slabs: &mut BTreeSet<usize>) -> Option<Handle> {
    let (whole, start) = svm::alias(api, context, allocation).ok()?;
    let mut slabs = context.svm.slabs.lock();
    let Some((slab, bytes)) = slabs.piece_at(allocation.0) else { return Some(whole) };
    if !kept_slabs.contains(&slab) {
        if kept_slabs.len() == MOST_KEPT_SLABS {
            return None;
        }
        kept_slabs.insert(slab);
        slabs.keep(slab);
    }
    // SAFETY: the piece lies inside the slab's buffer, which now lasts for ever, and the driver checks its alignment.
    let view = unsafe {
        create!(api.clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &[start, bytes]), clReleaseMemObject)
    };
    view.ok().map(|view| view.into_raw())
}
