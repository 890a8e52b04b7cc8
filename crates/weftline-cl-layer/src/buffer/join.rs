//! Enqueues a command that does nothing but wait for some events. On an out-of-order queue it must wait for no others.

use std::ptr;

use crate::driver::{self, BELOW, Owned};
use crate::refusal::Result;
use crate::rules::Target;
use crate::sys::*;

pub enum Join {
    /// A marker. The event is complete and stands in for an empty wait list, which would mean the whole queue.
    Marker(Owned<Event>),
    /// A fill of a few private bytes, where markers ignore their wait lists or lack time stamps.
    Fill(Owned<Mem>),
}

impl Join {
    pub fn new(target: &Target) -> Result<Self> {
        match target.facts.quirks.markers_wait_for_all || target.facts.quirks.markers_lack_stamps {
            true => driver::create_buffer(target.context, size_of::<u32>()).map(Self::Fill),
            false => driver::complete_event(target.context).map(Self::Marker),
        }
    }

    pub fn enqueue(&self, queue: Queue, waits: &[Event], with_event: bool) -> Result<Option<Owned<Event>>> {
        match self {
            Self::Marker(complete) if waits.is_empty() => marker(queue, &[complete.get()], with_event),
            Self::Marker(_) => marker(queue, waits, with_event),
            // SAFETY: the buffer has the pattern's size, and the other pointers are those of `enqueue`.
            Self::Fill(bytes) => driver::enqueue(waits, with_event, |count, waits, event| unsafe {
                let (pattern, size) = (ptr::from_ref(&0u32).cast(), size_of::<u32>());
                BELOW.clEnqueueFillBuffer(queue, bytes.get(), pattern, size, 0, size, count, waits, event)
            }),
        }
    }
}

pub fn marker(queue: Queue, waits: &[Event], with_event: bool) -> Result<Option<Owned<Event>>> {
    // SAFETY: the pointers are those of `enqueue`.
    driver::enqueue(waits, with_event, |count, waits, event| unsafe {
        BELOW.clEnqueueMarkerWithWaitList(queue, count, waits, event)
    })
}
