//! Fills and copies, as calls on a queue.

use std::ptr::null;
use std::sync::Arc;

use opencl_sys::CL_FALSE;

use super::api::{ClResult, Handle, call};
use super::buffers;
use super::context::Context;
use super::device::Device;
use super::kernel::{Kernel, Pointer};
use super::rect::Rect;
use super::transfer_kernels::{self, TransferLaunch, pitched};
use crate::backend::{Command, Pattern, Pitched, Region, Route, Work};
use crate::error::{Error, ErrorKind, Result};

/// Every unsafe method has the contract of [`Lane::enqueue`](crate::backend::Lane::enqueue). Each `event` is null, or
/// receives the event that ends the command.
pub(super) struct Transfers<'a> {
    pub queue: Handle,
    pub device: &'a Arc<Device>,
    pub context: &'a Context,
}

impl Transfers<'_> {
    /// Sends a command that is neither a launch nor a native call.
    #[inline]
    pub unsafe fn send(&self, command: &Command, event: *mut Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (&command.work, &command.regions[..]) {
                (Work::Nothing, _) => self.mark(event),
                (Work::Fill(pattern), [to]) if self.device.facts.has_faulty_fills => {
                    self.run(transfer_kernels::fill(self.device, *pattern, to)?, &[to], event)
                }
                (Work::Fill(pattern), [to]) => self.checked(self.fill(pattern, to, event)),
                (Work::Copy(route), [from, to]) => self.checked(self.copy(*route, from, to, event)),
                (Work::CopyPitched(route @ (Route::Up | Route::Down), shape), [from, to]) => {
                    self.transfer_pitched(*route, shape, [from, to], event)
                }
                (Work::CopyPitched(_, shape), [from, to]) => {
                    self.run(pitched(self.device, shape, [from.offset, to.offset], None)?, &[from, to], event)
                }
                (Work::FillPitched(pattern, shape), [to]) => {
                    self.run(pitched(self.device, shape, [to.offset; 2], Some(*pattern))?, &[to; 2], event)
                }
                _ => Err(Error::new(ErrorKind::InvalidArgument, "a command has the wrong number of regions")),
            }
        }
    }

    /// Ends a command that has no last call of its own.
    pub unsafe fn mark(&self, event: *mut Handle) -> Result<()> {
        let api = self.device.api;
        if event.is_null() {
            return Ok(());
        }
        // SAFETY: the queue is live.
        self.checked(unsafe { call!(api.clEnqueueMarkerWithWaitList(self.queue, 0, null(), event)) })
    }

    #[inline]
    fn checked<T>(&self, outcome: ClResult<T>) -> Result<T> {
        outcome.map_err(|failure| self.device.error(failure))
    }

    unsafe fn fill(&self, pattern: &Pattern, to: &Region, event: *mut Handle) -> ClResult {
        let (api, queue, Region { offset, len, .. }) = (self.device.api, self.queue, *to);
        // Drivers fill one pattern at a time, so the widest that fits is the fastest.
        let width = if (offset | len).is_multiple_of(4) { 4 } else { usize::from(pattern.width) };
        let word = u32::from_ne_bytes(pattern.bytes);
        let bytes = (&raw const word).cast();
        // SAFETY: the caller's promise; the driver copies the pattern before it returns.
        unsafe {
            if self.device.facts.uses_svm() {
                call!(api.clEnqueueSVMMemFill(queue, to.address(), bytes, width, len, 0, null(), event))
            } else {
                call!(api.clEnqueueFillBuffer(queue, buffers::handle(to), bytes, width, offset, len, 0, null(), event))
            }
        }
    }

    unsafe fn copy(&self, route: Route, from: &Region, to: &Region, event: *mut Handle) -> ClResult {
        let (api, queue, len) = (self.device.api, self.queue, from.len);
        // SAFETY: the caller's promise; the route says which region is host memory and which a buffer.
        unsafe {
            match route {
                _ if self.device.facts.uses_svm() => {
                    call!(api.clEnqueueSVMMemcpy(queue, CL_FALSE, to.address(), from.address(), len, 0, null(), event))
                }
                Route::Up => {
                    let (buffer, host) = (buffers::handle(to), from.address());
                    call!(api.clEnqueueWriteBuffer(queue, buffer, CL_FALSE, to.offset, len, host, 0, null(), event))
                }
                Route::Down => {
                    let (buffer, host) = (buffers::handle(from), to.address());
                    call!(api.clEnqueueReadBuffer(queue, buffer, CL_FALSE, from.offset, len, host, 0, null(), event))
                }
                Route::Within | Route::Peer => {
                    let (source, target) = (buffers::handle(from), buffers::handle(to));
                    call!(api.clEnqueueCopyBuffer(queue, source, target, from.offset, to.offset, len, 0, null(), event))
                }
            }
        }
    }

    /// An upload or a download. Only buffers have such commands, so shared virtual memory is reached through its alias.
    unsafe fn transfer_pitched(
        &self,
        route: Route,
        shape: &Pitched,
        regions: [&Region; 2],
        event: *mut Handle,
    ) -> Result<()> {
        let (is_upload, [from, to]) = (route == Route::Up, regions);
        let (device, host, shape) = match is_upload {
            true => (to, from, Pitched { from: shape.to, to: shape.from, ..*shape }),
            false => (from, to, *shape),
        };
        // Parts that have been sent still use the memory, so a failure among them must not end this command alone.
        let lost = |error: Error| Error::new(ErrorKind::DeviceLost, error.to_string());
        // SAFETY: the caller's promise; the route says which region is host memory.
        unsafe {
            let (buffer, offset) = self.device.buffer_of(device)?;
            let start = [offset, host.address()];
            let rect = Rect { api: self.device.api, queue: self.queue, is_upload, buffer, start, shape };
            if self.checked(rect.try_whole(event))? {
                return Ok(());
            }
            self.checked(rect.send_in_parts()).and_then(|()| self.mark(event)).map_err(lost)
        }
    }

    unsafe fn run(&self, launch: TransferLaunch<'_>, regions: &[&Region], event: *mut Handle) -> Result<()> {
        let TransferLaunch { function, geometry, arguments } = launch;
        let (kernel, queue, epoch) = (Kernel::of(function)?, self.queue, self.context.svm.epoch());
        // SAFETY: the caller's promise; the kernel touches only the command's bytes.
        self.checked(unsafe {
            let pointers = regions.iter().map(|region| match self.device.facts.uses_svm() {
                true => Pointer::Svm(region.allocation.0),
                false => Pointer::Buffer(buffers::handle(region)),
            });
            kernel.launch(self.device.api, queue, epoch, &geometry, &arguments, pointers, event)
        })
    }
}
