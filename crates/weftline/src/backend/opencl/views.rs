//! Buffers that start where SVM allocations do. NVIDIA's driver takes about 0.4 µs longer over a launch for each argument
//! that is a pointer, so an allocation that is launched on often gets such a view.
//!
//! OpenCL leaves it undefined when two queues use one buffer at once and either writes. A view is given only for a range
//! that starts at its first byte, so such launches conflict, and are ordered anyway. A native task may still use another
//! part of the same memory meanwhile, which is why only a driver whose views are that very memory, with no copy, gets them.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use super::api::{Handle, Id};
use crate::backend::Region;

/// Making a view costs what about this many launches gain.
pub(super) const LAUNCHES_BEFORE_VIEW: u32 = 16;

#[derive(Default)]
pub(super) struct Views {
    by_address: BTreeMap<usize, View>,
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
    pub fn of(&mut self, region: &Region, make: impl FnOnce() -> Option<Handle>) -> Option<Handle> {
        if region.len == 0 || region.offset != 0 {
            return (region.len == 0).then(null_mut);
        }
        let view = self.by_address.entry(region.allocation.0).or_insert(View::After { launches: LAUNCHES_BEFORE_VIEW });
        match view {
            View::After { launches: 0 } => {
                let made = make();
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
