//! Keeps an upload behind the downloads that write its source, on a driver that does not.
//!
//! NVIDIA's driver may read unpinned host memory as soon as an upload is sent, whatever the upload follows or is told to
//! wait for. So an upload of bytes that are still on their way down is sent only when they have arrived.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::api::{Api, Object};
use super::markers::{Markers, is_complete};
use crate::backend::{Marker, Region};
use crate::error::Result;
use crate::sweep::Sweep;

/// The host addresses and event of each of a device's downloads to unpinned memory that may be unfinished.
#[derive(Default)]
pub(super) struct Downloads(Mutex<Vec<(Range<usize>, Arc<Object>)>>);

fn addresses(region: &Region) -> Range<usize> {
    region.address()..region.address() + region.len
}

impl Downloads {
    /// The download has been flushed, so that any thread may wait for it.
    pub fn note(&self, api: &Api, to: &Region, event: Object) {
        let mut downloads = self.0.lock();
        // SAFETY: each entry holds a reference to its event.
        let is_pending = |event: &Object| matches!(unsafe { is_complete(api, event.raw()) }, Ok(false));
        downloads.sweep_if_full(|downloads| downloads.retain(|(_, event)| is_pending(event)));
        downloads.push((addresses(to), Arc::new(event)));
    }

    /// Blocks until no download is writing any of this host memory.
    pub fn wait_for(&self, markers: &Markers, from: &Region) -> Result<()> {
        let read = addresses(from);
        let writers: SmallVec<[Arc<Object>; 4]> = (self.0.lock().iter())
            .filter(|(written, _)| written.start < read.end && read.start < written.end)
            .map(|(_, event)| event.clone())
            .collect();
        writers.iter().try_for_each(|event| markers.wait(Marker(event.raw() as usize)))
    }
}
