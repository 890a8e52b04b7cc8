//! The events that stand for replays.
//!
//! The application gets the driver's event for the end of a replay, so waits and callbacks need no help. Only its
//! command type and the time stamps of its beginning differ from what the driver would say.

use super::Table;
use crate::driver::{Owned, Query, Stamps};
use crate::refusal::{Result, require};
use crate::sys::*;

pub static REPLAYS: Table<Event, Replay> = Table::new();

pub struct Replay {
    /// The commands with which the replay may begin. Empty if the queue does not profile.
    pub first: Vec<Owned<Event>>,
}

impl Replay {
    /// A time stamp of the replay that `last` ends.
    pub fn stamp(&self, last: Event, stamp: u32) -> Result<u64> {
        // Drivers differ on the stamps of an unfinished command: some give the early ones, and some give zeros.
        let complete = last.info::<i32>(CL_EVENT_COMMAND_EXECUTION_STATUS)? == CL_COMPLETE;
        require!(complete, CL_PROFILING_INFO_NOT_AVAILABLE, "the replay is not complete");
        let of_last = Stamps(last).info::<u64>(stamp)?;
        if stamp > CL_PROFILING_COMMAND_START {
            return Ok(of_last);
        }
        self.first.iter().try_fold(of_last, |time, event| Ok(time.min(Stamps(event.get()).info(stamp)?)))
    }
}
