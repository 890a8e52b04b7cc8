//! The events that stand for replays.
//!
//! The application gets the driver's event for the end of a replay, so waits and callbacks need no help. Only its
//! command type and the time stamps of its beginning differ from what the driver would say.

use super::Table;
use crate::driver::{Owned, Query, Stamps};
use crate::refusal::Result;
use crate::sys::{CL_PROFILING_COMMAND_END, Event};

pub static REPLAYS: Table<Event, Replay> = Table::new();

pub struct Replay {
    /// The commands with which the replay may begin. Empty if the queue does not profile.
    pub first: Vec<Owned<Event>>,
}

impl Replay {
    /// The earliest value of a stamp in the replay that `last` ends. It is not available before `last` is complete.
    pub fn earliest(&self, last: Event, stamp: u32) -> Result<u64> {
        // Some drivers give an event's early stamps before it is complete, but none its end.
        Stamps(last).info::<u64>(CL_PROFILING_COMMAND_END)?;
        let of_last = Stamps(last).info::<u64>(stamp)?;
        self.first.iter().try_fold(of_last, |time, event| Ok(time.min(Stamps(event.get()).info(stamp)?)))
    }
}
