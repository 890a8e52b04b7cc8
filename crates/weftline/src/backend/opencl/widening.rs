//! Keeps PoCL before 7.0 from aborting when one kernel runs on two queues.
//!
//! It loads a kernel's code again for each grid that is wider than any before, and counts the launches of each copy.
//! But a launch that ends is taken off the newest copy's count, so the process aborts if a wider launch starts while
//! a narrower one runs. A launch of a new shape therefore runs apart from that kernel's launches on other queues.
//! Shapes soon repeat, and from then on nothing is ordered.
//!
//! One case is left: PoCL keeps 128 copies in all, and a kernel whose copies it has dropped widens again unseen.

use std::collections::{HashMap, HashSet};
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::api::{Api, ClResult, Handle, Object};
use super::markers::is_complete;
use crate::backend::Geometry;

/// The histories of a context's kernels. PoCL knows a kernel by its code, however often that is built.
#[derive(Default)]
pub(super) struct Histories(Mutex<HashMap<Vec<u8>, Arc<Mutex<History>>>>);

impl Histories {
    pub fn of(&self, api: &Api, code: Vec<u8>) -> Arc<Mutex<History>> {
        let mut histories = self.0.lock();
        // Launches outlive their function, and the next function with that code must still keep clear of them.
        histories.retain(|_, history| {
            Arc::strong_count(history) > 1 || history.lock().latest.iter().any(|(_, latest)| is_pending(api, latest))
        });
        histories.entry(code).or_default().clone()
    }
}

fn is_pending(api: &Api, event: &Object) -> bool {
    // SAFETY: the object holds a reference to its event.
    matches!(unsafe { is_complete(api, event.raw()) }, Ok(false))
}

/// A grid, its group, and whether it has an offset, for which PoCL has separate code.
type Shape = ([usize; 3], Option<[u32; 3]>, bool);

#[derive(Default)]
pub(super) struct History {
    shapes: HashSet<Shape>,
    /// Saves looking the usual shape up.
    last_shape: Option<Geometry>,
    /// The last launch of a new shape, until it is seen to be done. The very first shape widens nothing.
    widening: Option<Object>,
    /// Each queue's address and last launch.
    latest: SmallVec<[(usize, Object); 2]>,
}

/// Forgetting a shape only makes it count as new again.
const MOST_SHAPES: usize = 4096;

impl History {
    /// Calls `enqueue` with the events that this launch must follow, and the place for its own.
    ///
    /// # Safety
    /// `enqueue` leaves an event if it succeeds, and `event` is null or can be written.
    pub unsafe fn launch(
        &mut self,
        api: &Api,
        queue: Handle,
        geometry: &Geometry,
        event: *mut Handle,
        enqueue: impl FnOnce(&[Handle], *mut Handle) -> ClResult,
    ) -> ClResult {
        let shape = (geometry.items, geometry.group, geometry.offset != [0; 3]);
        let is_new = self.last_shape != Some(*geometry) && !self.shapes.contains(&shape);
        let own = self.latest.iter().position(|(address, _)| *address == queue.addr());
        self.widening.take_if(|widening| !is_pending(api, widening));
        let waits: SmallVec<[Handle; 4]> = match is_new {
            true => self.latest.iter().map(|(_, latest)| latest.raw()).collect(),
            false => self.widening.iter().map(Object::raw).collect(),
        };
        let mut launched = null_mut();
        enqueue(&waits, &mut launched)?;

        // SAFETY: `launched` is live, each reference to it gets one owner, and the caller says that `event` can take one.
        unsafe {
            let share = || {
                api.clRetainEvent(launched);
                Object::new(launched, api.clReleaseEvent)
            };
            if is_new {
                self.widening = self.last_shape.map(|_| share());
                if self.shapes.len() == MOST_SHAPES {
                    self.shapes.clear();
                }
                self.shapes.insert(shape);
            }
            self.last_shape = Some(*geometry);
            if !event.is_null() {
                *event = share().into_raw();
            }
            let latest = (queue.addr(), Object::new(launched, api.clReleaseEvent));
            if let Some(own) = own {
                self.latest[own] = latest;
            } else {
                self.latest.retain(|(_, latest)| is_pending(api, latest));
                self.latest.push(latest);
            }
        }
        Ok(())
    }
}
