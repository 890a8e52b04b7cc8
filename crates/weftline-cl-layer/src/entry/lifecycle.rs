//! The calls on a command buffer as a whole.

use std::ffi::c_void;

use super::call;
use super::pointers::{Answer, Out, counted, properties, unknown_query};
use crate::buffer::{Buffer, BufferOptions};
use crate::refusal::require;
use crate::sys::*;

pub unsafe extern "system" fn create(
    count: u32,
    queues: *const Queue,
    list: *const u64,
    status: Out<i32>,
) -> CommandBuffer {
    const VALID: [(u64, u64); 2] = [
        (CL_COMMAND_BUFFER_FLAGS_KHR, CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR | CL_COMMAND_BUFFER_MUTABLE_KHR),
        (CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR, CL_MUTABLE_DISPATCH_ASSERT_NO_ADDITIONAL_WORK_GROUPS_KHR),
    ];
    let mut handle = CommandBuffer(0);
    status.put(call("clCreateCommandBufferKHR", || {
        require!(count == 1, CL_INVALID_VALUE, "a command buffer has one queue, not {count}");
        // SAFETY: the caller passes `count` queues and a property list.
        let (queues, ([flags, asserts], list)) =
            unsafe { (counted(count, queues, CL_INVALID_VALUE, "queue list")?, properties(list, VALID)?) };
        handle = Buffer::create(
            queues[0],
            BufferOptions { flags: flags.unwrap_or(0), asserts: asserts.unwrap_or(0), list },
        )?;
        Ok(())
    }));
    handle
}

pub extern "system" fn retain(handle: CommandBuffer) -> i32 {
    call("clRetainCommandBufferKHR", || Buffer::retain(handle))
}

pub extern "system" fn release(handle: CommandBuffer) -> i32 {
    call("clReleaseCommandBufferKHR", || Buffer::release(handle))
}

pub extern "system" fn finalize(handle: CommandBuffer) -> i32 {
    call("clFinalizeCommandBufferKHR", || Buffer::find(handle)?.finalize())
}

pub unsafe extern "system" fn enqueue(
    queue_count: u32,
    queues: *const Queue,
    handle: CommandBuffer,
    wait_count: u32,
    waits: *const Event,
    event: Out<Event>,
) -> i32 {
    call("clEnqueueCommandBufferKHR", || {
        let buffer = Buffer::find(handle)?;
        require!(queue_count <= 1, CL_INVALID_VALUE, "the command buffer has one queue, not {queue_count}");
        // SAFETY: the caller passes lists of these lengths.
        let (queues, waits) = unsafe {
            (
                counted(queue_count, queues, CL_INVALID_VALUE, "queue list")?,
                counted(wait_count, waits, CL_INVALID_EVENT_WAIT_LIST, "wait list")?,
            )
        };
        if let Some(last) = buffer.replay(queues.first().copied(), waits, event.is_wanted())? {
            event.put(last);
        }
        Ok(())
    })
}

pub unsafe extern "system" fn info(
    handle: CommandBuffer,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    // SAFETY: these are the parameters of a query.
    let answer = unsafe { Answer::new(room, value, size) };
    call("clGetCommandBufferInfoKHR", || {
        let buffer = Buffer::find(handle)?;
        match name {
            CL_COMMAND_BUFFER_QUEUES_KHR => answer.one(buffer.queue.get()),
            CL_COMMAND_BUFFER_NUM_QUEUES_KHR => answer.one(1u32),
            CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR => answer.one(buffer.references()),
            CL_COMMAND_BUFFER_STATE_KHR => answer.one(buffer.state()),
            CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR => answer.list(&buffer.options.list),
            CL_COMMAND_BUFFER_CONTEXT_KHR => answer.one(buffer.target.context),
            _ => unknown_query(name),
        }
    })
}
