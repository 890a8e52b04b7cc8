//! Pitched uploads and downloads.
//!
//! NVIDIA's driver checks the whole pitch of every row against the buffer's end, so it refuses a box whose last row ends
//! near there. A refusal sends nothing, and such a box then goes in parts that keep well inside the buffer.

use std::ptr::{null, null_mut};

use opencl_sys::{CL_FALSE, CL_INVALID_VALUE};

use super::api::{Api, ClResult, Handle, call};
use crate::backend::Pitched;

/// A transfer whose shape has the buffer as `from` and host memory as `to`, whichever way the bytes go.
///
/// Every unsafe method has the contract of [`Lane::enqueue`](crate::backend::Lane::enqueue), for the bytes of the box.
#[derive(Clone, Copy)]
pub(super) struct Rect<'a> {
    pub api: &'a Api,
    pub queue: Handle,
    pub is_upload: bool,
    pub buffer: Handle,
    /// The box's offset in the buffer, and its address on the host.
    pub start: [usize; 2],
    pub shape: Pitched,
}

impl Rect<'_> {
    /// Sends it as one command, and says whether the driver took that.
    pub unsafe fn try_whole(self, event: *mut Handle) -> ClResult<bool> {
        // SAFETY: the caller's promise.
        match self.shape.heights().map(|_| unsafe { self.send(event) }) {
            Some(Err(failure)) if failure.status != CL_INVALID_VALUE => Err(failure),
            sent => Ok(sent.is_some_and(|sent| sent.is_ok())),
        }
    }

    /// Sends it as several commands, with no event. Some may have been sent if it fails.
    pub unsafe fn send_in_parts(self) -> ClResult {
        self.shape.planes().try_for_each(|(offsets, plane)| {
            let Pitched { extent: [width, rows, _], from: [pitch, _], to: [host_pitch, _] } = plane;
            let part = |column: usize, row: usize, width: usize, rows: usize| Self {
                start: [(0, pitch), (1, host_pitch)]
                    .map(|(side, pitch)| self.start[side] + offsets[side] + row * pitch + column),
                shape: Pitched { extent: [width, rows, 1], ..plane },
                ..self
            };
            // The rows are cut where they pass a multiple of their pitch, which the driver takes for the end of a row.
            let left = width.min(pitch - (self.start[0] + offsets[0]) % pitch);
            let parts =
                [part(0, 0, left, rows - 1), part(left, 0, width - left, rows - 1), part(0, rows - 1, width, 1)];
            // SAFETY: the caller's promise; the parts together hold each byte once.
            parts
                .iter()
                .filter(|part| !part.shape.extent.contains(&0))
                .try_for_each(|part| unsafe { part.send(null_mut()) })
        })
    }

    unsafe fn send(self, event: *mut Handle) -> ClResult {
        let Self { api, queue, buffer, start: [at, host], shape, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            if let [width, 1, 1] = shape.extent {
                return match self.is_upload {
                    true => call!(api.clEnqueueWriteBuffer(queue, buffer, CL_FALSE, at, width, host, 0, null(), event)),
                    false => call!(api.clEnqueueReadBuffer(queue, buffer, CL_FALSE, at, width, host, 0, null(), event)),
                };
            }
            let pitches = [shape.from, shape.to].map(|[row, slice]| [row, if shape.extent[2] > 1 { slice } else { 0 }]);
            let [[row, slice], [host_row, host_slice]] = pitches;
            let (origin, none, extent) = (&[at % row, at / row, 0], &[0; 3], &shape.extent);
            macro_rules! enqueue {
                ($name:ident) => {
                    call!(api.$name(
                        queue,
                        buffer,
                        CL_FALSE,
                        origin,
                        none,
                        extent,
                        row,
                        slice,
                        host_row,
                        host_slice,
                        host,
                        0,
                        null(),
                        event
                    ))
                };
            }
            if self.is_upload { enqueue!(clEnqueueWriteBufferRect) } else { enqueue!(clEnqueueReadBufferRect) }
        }
    }
}
