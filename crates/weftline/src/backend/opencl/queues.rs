//! The command queues of one lane, which together act as one in-order queue.
//!
//! On a GPU, each event of a profiling queue costs several µs more. So a timed lane there has a plain queue as well,
//! and is on the profiling one only for the commands that are timed.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::api::{Api, ClResult, Handle, Object, call};
use super::context::Context;
use super::facts::Facts;
use super::markers::is_complete;
use crate::optimisations::Optimisations;

pub(super) struct Queues {
    api: &'static Api,
    current: Arc<Object>,
    other: Option<Arc<Object>>,
    is_profiling: bool,
    /// Whether native calls get the profiling queue, once one has been made: libraries tie their handles to a queue.
    native_is_profiling: Option<bool>,
    /// The event of the last command on the profiling queue, which saves a marker when the lane leaves it.
    last_timed: Option<Object>,
    is_flushed: bool,
}

impl Queues {
    pub fn new(api: &'static Api, facts: &Facts, context: &Context, timed: bool) -> ClResult<Self> {
        let queue = |profiling| context.new_queue(api, facts.id, profiling).map(Arc::new);
        let has_two = timed && facts.profiling_is_dear && Optimisations::for_backend().opencl_plain_queue;
        let is_profiling = timed && !has_two;
        Ok(Self {
            api,
            current: queue(is_profiling)?,
            other: has_two.then(|| queue(true)).transpose()?,
            is_profiling,
            native_is_profiling: None,
            last_timed: None,
            is_flushed: true,
        })
    }

    pub fn current(&self) -> &Arc<Object> {
        &self.current
    }

    pub fn raw(&self) -> Handle {
        self.current.raw()
    }

    /// Whether a command that was to be timed has gone to the plain queue.
    pub fn missed_timing(&self) -> bool {
        self.other.is_some() && !self.is_profiling
    }

    /// Makes the right queue current for the next command.
    #[inline]
    pub fn prepare(&mut self, timed: bool, is_native: bool) -> ClResult {
        if self.other.is_some() {
            let profiling = if is_native { *self.native_is_profiling.get_or_insert(timed) } else { timed };
            if profiling != self.is_profiling {
                self.switch()?;
            }
        }
        self.touch();
        Ok(())
    }

    /// Notes that something is being sent to the current queue.
    #[inline]
    pub fn touch(&mut self) {
        self.last_timed = None;
        self.is_flushed = false;
    }

    /// Notes the event of the timed command that was just sent.
    pub fn ends_with(&mut self, event: &Object) {
        if self.other.is_some() {
            // SAFETY: the event is live, and the new reference gets an owner.
            self.last_timed = Some(unsafe {
                self.api.clRetainEvent(event.raw());
                Object::new(event.raw(), self.api.clReleaseEvent)
            });
        }
    }

    fn switch(&mut self) -> ClResult {
        let (api, Some(other)) = (self.api, &mut self.other) else { return Ok(()) };
        // SAFETY: both queues are live, and `last` holds a reference to its event.
        unsafe {
            let last = match self.last_timed.take() {
                Some(last) => last,
                None => {
                    let mut event = null_mut();
                    call!(api.clEnqueueMarkerWithWaitList(self.current.raw(), 0, null(), &mut event))?;
                    Object::new(event, api.clReleaseEvent)
                }
            };
            call!(api.clFlush(self.current.raw()))?;
            if !is_complete(api, last.raw())? {
                call!(api.clEnqueueBarrierWithWaitList(other.raw(), 1, &last.raw(), null_mut()))?;
            }
        }
        std::mem::swap(&mut self.current, other);
        self.is_profiling = !self.is_profiling;
        Ok(())
    }

    /// The other queue was flushed when the lane left it.
    pub fn flush(&mut self) -> ClResult {
        let api = self.api;
        if !self.is_flushed {
            // SAFETY: the queue is live.
            unsafe { call!(api.clFlush(self.raw())) }?;
            self.is_flushed = true;
        }
        Ok(())
    }
}
