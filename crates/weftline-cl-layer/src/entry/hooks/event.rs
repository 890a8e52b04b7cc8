//! Makes the driver's event for the end of a replay look like the event of the whole.

use std::ffi::c_void;

use crate::driver::{BELOW, Query, Stamps};
use crate::entry::pointers::Answer;
use crate::entry::{call, contained};
use crate::sys::*;
use crate::track::event::REPLAYS;

pub fn install(table: &Dispatch) {
    table.replace(slot::clGetEventInfo, info);
    table.replace(slot::clGetEventProfilingInfo, profiling_info);
    table.replace(slot::clRetainEvent, retain);
    table.replace(slot::clReleaseEvent, release);
    table.replace(slot::clSetEventCallback, set_callback);
}

unsafe extern "system" fn info(event: Event, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32 {
    // SAFETY: these are the parameters of a query.
    unsafe {
        if name == CL_EVENT_COMMAND_TYPE && REPLAYS.get(event).is_some() {
            return call("clGetEventInfo", || Answer::new(room, value, size).one(CL_COMMAND_COMMAND_BUFFER_KHR));
        }
        event.raw(name, room, value, size)
    }
}

unsafe extern "system" fn profiling_info(
    event: Event,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    let is_stamp = (CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE).contains(&name);
    // SAFETY: these are the parameters of a query.
    unsafe {
        match REPLAYS.get(event).filter(|_| is_stamp) {
            Some(replay) => {
                call("clGetEventProfilingInfo", || Answer::new(room, value, size).one(replay.stamp(event, name)?))
            }
            None => Stamps(event).raw(name, room, value, size),
        }
    }
}

unsafe extern "system" fn retain(event: Event) -> i32 {
    // SAFETY: the call is passed on as it came.
    let status = unsafe { BELOW.clRetainEvent(event) };
    if status == CL_SUCCESS {
        contained(|| REPLAYS.retain(event));
    }
    status
}

unsafe extern "system" fn release(event: Event) -> i32 {
    contained(|| REPLAYS.release(event));
    // SAFETY: the call is passed on as it came.
    unsafe { BELOW.clReleaseEvent(event) }
}

/// A callback may query its event after the application has released it, so it counts as a reference until it has run.
unsafe extern "system" fn set_callback(
    event: Event,
    when: i32,
    callback: Option<EventCallback>,
    data: *mut c_void,
) -> i32 {
    type Pending = (EventCallback, *mut c_void);

    unsafe extern "system" fn run(event: Event, status: i32, pending: *mut c_void) {
        // SAFETY: the driver runs a callback once, with the box made below.
        unsafe {
            let (callback, data) = *Box::from_raw(pending.cast::<Pending>());
            callback(event, status, data);
        }
        contained(|| REPLAYS.release(event));
    }

    // SAFETY: the application's callback gets its own data. If the driver refuses, it has not kept the box.
    unsafe {
        let Some(callback) = callback.filter(|_| REPLAYS.retain(event)) else {
            return BELOW.clSetEventCallback(event, when, callback, data);
        };
        let pending = Box::into_raw(Box::<Pending>::new((callback, data)));
        let status = BELOW.clSetEventCallback(event, when, Some(run), pending.cast());
        if status != CL_SUCCESS {
            drop(Box::from_raw(pending));
            contained(|| REPLAYS.release(event));
        }
        status
    }
}
