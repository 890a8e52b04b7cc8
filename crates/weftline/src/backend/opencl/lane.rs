//! An in-order command queue as a [`Lane`].

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Instant;

use opencl_sys::{CL_COMPLETE, CL_INVALID_WORK_GROUP_SIZE, CL_OUT_OF_RESOURCES};
use smallvec::SmallVec;

use super::api::{Api, ClResult, Handle, Object, call, create};
use super::buffers::{self, View};
use super::context::Context;
use super::device::Device;
use super::facts::Memory;
use super::faults::LaneFaults;
use super::kernel::{Kernel, Pointer};
use super::markers::{Markers, Timing, is_complete};
use super::native::NativeTask;
use super::queues::Queues;
use super::transfer_kernels;
use super::transfers::Transfers;
use crate::backend::fault_records::explainer;
use crate::backend::{
    Command, Driver, FaultReport, Function, GraphView, Lane, Launch, Mark, Marker, NativeGraph, ParameterKind, Region,
    Route, Work,
};
use crate::error::{Error, ErrorKind, Result};
use crate::optimisations::Optimisations;

/// A copy up to this size takes less time than waking a driver's thread for it.
const DIRECT_COPY_BYTES: usize = 64 << 10;
/// A gate costs about as much as two launches, so it is kept for batches of several times that.
const LEAST_GATED: usize = 8;

pub(super) struct OpenClLane {
    /// First, so that it is dropped before the queue.
    locals: Vec<Box<dyn Any + Send>>,
    queue: Queues,
    context: Arc<Context>,
    device: Arc<Device>,
    /// The same device, as fault records take it.
    driver: Box<dyn Driver>,
    api: &'static Api,
    /// With fine-grained memory, the event of the last thing that was sent, if it has one.
    tail: Option<Object>,
    faults: LaneFaults,
    optimisations: Optimisations,
}

// Every unsafe method here has the contract of `Lane::enqueue`. Each `event` is null, or receives the event that ends
// the command.
impl OpenClLane {
    pub fn new(device: Arc<Device>, driver: Box<dyn Driver>, timed: bool) -> Result<Self> {
        let (api, context) = (device.api, device.session()?.context.clone());
        let queue = Queues::new(api, &device.facts, &context, timed).map_err(|failure| device.error(failure))?;
        if device.facts.has_faulty_fills {
            // Not at the first fill: loading code may wait for the kernels that are running by then.
            transfer_kernels::fill_kernel(&device)?;
        }
        let faults = LaneFaults::new(api, device.facts.fault_records);
        Ok(Self {
            optimisations: Optimisations::for_backend(),
            locals: Vec::new(),
            faults,
            queue,
            context,
            device,
            driver,
            api,
            tail: None,
        })
    }

    #[inline]
    fn checked<T>(&self, outcome: ClResult<T>) -> Result<T> {
        outcome.map_err(|failure| self.device.error(failure))
    }

    /// Sends commands with one marker for them all, and with no event that the marker does not need.
    unsafe fn send_marked(&mut self, commands: &[Command], mark: Mark) -> Result<Marker> {
        let nothing;
        let (last, mut earlier) = match commands.split_last() {
            Some(split) => split,
            None => {
                nothing = Command::default();
                (&nothing, commands)
            }
        };
        let timed = mark == Mark::Timed;
        if timed {
            self.prepare(true, false)?;
            // Before the clock is read, which stands for the moment when the driver gets the first command.
            self.await_source(earlier.first().unwrap_or(last))?;
        }
        let queued = timed.then(Instant::now);
        let (mut first, count) = (None, earlier.len());
        // Where records are collected, it is the collection that ends the call.
        let wants_event = timed || !self.faults.will_collect(last);
        // SAFETY: the caller's promise covers each command.
        let last = unsafe {
            if timed {
                if !self.is_one_step(earlier.first().unwrap_or(last)) {
                    first = self.send(0, &Command::default(), true, timed)?;
                } else if let Some(command) = earlier.split_off_first() {
                    first = self.send(0, command, true, timed)?;
                }
            }
            for (index, command) in (count - earlier.len()..).zip(earlier) {
                self.send(index, command, false, timed)?;
            }
            let event = self.send(count, last, wants_event, timed)?;
            if timed && self.queue.missed_timing() {
                self.send(0, &Command::default(), true, timed).map_err(too_late_to_retry)?
            } else {
                event
            }
        };
        let collection = self.collect_faults()?;
        let no_event = || Error::new(ErrorKind::Driver, "the driver gave no event for a command");
        let Some(queued) = queued else { return collection.or(last).map(Markers::plain).ok_or_else(no_event) };
        let last = last.ok_or_else(no_event)?;
        self.queue.ends_with(collection.as_ref().unwrap_or(&last));
        Ok(self.device.markers.timed(Timing { queued, first, last, collection }))
    }

    /// A fault record for the call's command `index`, which is the next to be sent.
    fn new_fault_record(&mut self, index: usize, command: &Command) -> Result<Pointer> {
        if self.faults.is_full() {
            self.collect_faults()?;
        }
        self.queue.touch();
        let (device, context) = (&self.device, &self.context);
        let new_buffer =
            |flags, bytes| context.new_buffer(device.api, flags, bytes).map_err(|failure| device.error(failure));
        let checked = |outcome: ClResult| outcome.map_err(|failure| device.error(failure));
        // SAFETY: these are all this lane's.
        unsafe {
            self.faults.watch((&*self.driver, &device.faults), new_buffer, checked, self.queue.raw(), (index, command))
        }
    }

    /// Fetches the fault records that the host has yet to get, and gives the event for that. If it fails, faults would go
    /// unseen, so the device counts as lost.
    #[inline]
    fn collect_faults(&mut self) -> Result<Option<Object>> {
        if !self.faults.has_uncollected() {
            return Ok(None);
        }
        self.queue.touch();
        self.tail = None;
        let (lost, mut event) = (|error: Error| Error::new(ErrorKind::DeviceLost, error.to_string()), null_mut());
        // SAFETY: the gathering's buffers are this lane's alone, the queue is live, and the driver gives the reference.
        unsafe {
            if let Some((gather, buffers)) = self.faults.gathering() {
                self.launch(gather, buffers, null_mut()).map_err(lost)?;
            }
            let sent = self.faults.download(self.queue.raw(), &mut event);
            self.checked(sent).map_err(lost)?;
            Ok(Some(Object::new(event, self.api.clReleaseEvent)))
        }
    }

    /// As `send_marked`, but none of the launches starts until all have been sent.
    ///
    /// PoCL's threads otherwise run each tiny launch as it comes and go back to sleep, and waking them for the next takes
    /// longer than all the rest of a launch.
    unsafe fn send_gated(&mut self, launches: &[Command], mark: Mark) -> Result<Marker> {
        let api = self.api;
        // SAFETY: the caller's promise, and the context, the queue and the event are live. Sending launches never waits
        // for the queue, so the gate is opened soon and in any case.
        unsafe {
            let Ok(gate) = create!(api.clCreateUserEvent(self.context.raw()), clReleaseEvent) else {
                return self.send_marked(launches, mark);
            };
            // If this is refused, the launches merely start sooner.
            api.clEnqueueBarrierWithWaitList(self.queue.raw(), 1, &gate.raw(), null_mut());
            let sent = self.send_marked(launches, mark);
            self.checked(call!(api.clSetUserEventStatus(gate.raw(), CL_COMPLETE))).and(sent)
        }
    }

    /// Whether the event that ends a command also knows when it started.
    fn is_one_step(&self, command: &Command) -> bool {
        let is_aligned = |region: &Region| self.device.facts.has_sub_buffer_at(region.offset);
        match command.work {
            Work::Native(_) => false,
            Work::CopyPitched(Route::Up | Route::Down, _) => false,
            Work::Launch(_) => self.device.facts.uses_svm() || command.regions.iter().all(is_aligned),
            _ => true,
        }
    }

    #[inline]
    fn prepare(&mut self, timed: bool, is_native: bool) -> Result<()> {
        self.queue.prepare(timed, is_native).map_err(|failure| self.device.error(failure))
    }

    #[inline]
    fn await_source(&self, command: &Command) -> Result<()> {
        match (command.work.route(), &command.regions[..]) {
            (Some(Route::Up), [from, _]) if self.is_read_early(from) => {
                self.device.downloads.wait_for(&self.device.markers, from)
            }
            _ => Ok(()),
        }
    }

    /// Whether the driver may read this host memory before an upload's turn has come.
    fn is_read_early(&self, host: &Region) -> bool {
        self.device.facts.reads_uploads_early && !self.device.has_pinned(host.allocation)
    }

    /// Sends the call's command `index`.
    unsafe fn send(
        &mut self,
        index: usize,
        command: &Command,
        wants_event: bool,
        timed: bool,
    ) -> Result<Option<Object>> {
        let record = explainer(command).map(|_| self.new_fault_record(index, command)).transpose()?;
        self.await_source(command)?;
        let watched = match (command.work.route(), &command.regions[..]) {
            (Some(Route::Down), [_, to]) if self.is_read_early(to) => Some(to),
            _ => None,
        };
        // SAFETY: the caller's promise.
        let event = unsafe { self.send_now(command, record, wants_event || watched.is_some(), timed) }?;
        if let (Some(to), Some(event)) = (watched, &event) {
            // The download has been sent, so it must not be failed alone and its memory handed on.
            self.queue.flush().map_err(|failure| failure.into_error(ErrorKind::DeviceLost))?;
            self.device.downloads.note(self.api, to, self.share(event));
        }
        Ok(event)
    }

    unsafe fn send_now(
        &mut self,
        command: &Command,
        record: Option<Pointer>,
        wants_event: bool,
        timed: bool,
    ) -> Result<Option<Object>> {
        // SAFETY: the caller's promise.
        if !timed && self.optimisations.opencl_direct_copies && unsafe { self.copy_directly(command) } {
            return Ok(self.tail.as_ref().filter(|_| wants_event).map(|tail| self.share(tail)));
        }
        self.tail = None;
        self.prepare(timed, matches!(command.work, Work::Native(_)))?;
        let (api, mut event) = (self.api, null_mut());
        // SAFETY: the driver gave this reference.
        let owned = |event: Handle| (!event.is_null()).then(|| unsafe { Object::new(event, api.clReleaseEvent) });
        // SAFETY: the caller's promise.
        unsafe {
            if self.device.facts.uses_svm() {
                self.issue(command, record, if wants_event { &raw mut event } else { null_mut() })?;
                let event = owned(event);
                if self.device.facts.memory == Memory::FineSvm {
                    self.tail = event.as_ref().map(|event| self.share(event));
                }
                return Ok(event);
            }
            let device = self.device.clone();
            let _order = device.buffer_order.lock();
            self.checked(buffers::order(api, self.queue.current(), command))?;
            let issued = self.issue(command, record, &mut event);
            if issued.is_err() {
                // Part of it may have been sent. If this fails too, the first error says more.
                let _ = self.transfers().mark(&mut event);
            }
            let event = owned(event);
            if let Some(event) = &event {
                buffers::note(api, self.queue.current(), command, event);
            }
            issued.map(|()| event)
        }
    }

    /// Does a small upload or download on this thread, if the host can reach both sides and the lane is idle.
    unsafe fn copy_directly(&self, command: &Command) -> bool {
        let (Some(tail), Work::Copy(Route::Up | Route::Down), [from, to]) =
            (&self.tail, &command.work, &command.regions[..])
        else {
            return false;
        };
        // SAFETY: `tail` holds a reference to its event. Once that is complete, so is all that the command must follow,
        // and the caller's promise covers the two regions, which lie in different memories.
        unsafe {
            let copies = from.len <= DIRECT_COPY_BYTES && matches!(is_complete(self.api, tail.raw()), Ok(true));
            if copies {
                std::ptr::copy_nonoverlapping(from.address() as *const u8, to.address() as *mut u8, from.len);
            }
            copies
        }
    }

    fn share(&self, event: &Object) -> Object {
        // SAFETY: the event is live, and the new reference gets an owner.
        unsafe {
            self.api.clRetainEvent(event.raw());
            Object::new(event.raw(), self.api.clReleaseEvent)
        }
    }

    unsafe fn issue(&mut self, command: &Command, record: Option<Pointer>, event: *mut Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (&command.work, &command.regions[..]) {
                (Work::Launch(launch), regions) if self.device.facts.uses_svm() => {
                    if let Some(views) = self.views_for(launch, regions) {
                        return self.launch(launch, views.iter().copied().chain(record), event);
                    }
                    let pointers = regions.iter().map(|region| match region.len {
                        0 => Pointer::Buffer(null_mut()),
                        _ => Pointer::Svm(region.address()),
                    });
                    self.launch(launch, pointers.chain(record), event)
                }
                (Work::Launch(launch), regions) => self.launch_on_buffers(launch, regions, record, event),
                (Work::Native(body), regions) => {
                    let (queue, device) = (self.queue.raw(), &*self.device);
                    body(&mut NativeTask { queue, device, regions, locals: &mut self.locals })?;
                    self.transfers().mark(event).map_err(too_late_to_retry)
                }
                _ => self.transfers().send(command, event),
            }
        }
    }

    #[inline]
    fn transfers(&self) -> Transfers<'_> {
        Transfers { queue: self.queue.raw(), device: &self.device, context: &self.context }
    }

    /// A launch takes views for all its ranges or for none.
    fn views_for(&self, launch: &Launch, regions: &[Region]) -> Option<SmallVec<[Pointer; 8]>> {
        let pays = self.device.facts.pointers_are_dear && self.optimisations.opencl_views;
        if !pays || !Kernel::of(&launch.function).is_ok_and(|kernel| kernel.traits.takes_views) {
            return None;
        }
        Some(self.context.svm.views_of(regions)?.into_iter().map(Pointer::View).collect())
    }

    unsafe fn launch(
        &self,
        launch: &Launch,
        pointers: impl Iterator<Item = Pointer> + Clone,
        event: *mut Handle,
    ) -> Result<()> {
        let Launch { function, geometry, arguments } = launch;
        let (kernel, queue, epoch) = (Kernel::of(function)?, self.queue.raw(), self.context.svm.epoch());
        // SAFETY: the caller's promise.
        let launched = unsafe { kernel.launch(self.api, queue, epoch, geometry, arguments, pointers, event) };
        launched.map_err(|failure| {
            let error = self.device.error(failure);
            let is_about_size = matches!(failure.status, CL_OUT_OF_RESOURCES | CL_INVALID_WORK_GROUP_SIZE);
            if error.kind() != ErrorKind::Driver || !is_about_size || kernel.vouches_for(geometry) {
                return error;
            }
            let limit = kernel.traits.vouched_group_items;
            let subject = format_args!("the group is too large for this kernel, which surely runs with {limit} items");
            failure.into_error(ErrorKind::InvalidGroupSize).about(subject)
        })
    }

    unsafe fn launch_on_buffers(
        &self,
        launch: &Launch,
        regions: &[Region],
        record: Option<Pointer>,
        event: *mut Handle,
    ) -> Result<()> {
        let queue = self.queue.raw();
        // SAFETY: the caller's promise. The driver keeps each view until the commands that use it are done.
        unsafe {
            let views = regions.iter().zip(range_limits(&launch.function)).map(|(region, max_bytes)| {
                View::of((self.api, &self.device.facts), &self.context, queue, region, regions, max_bytes)
            });
            let views: SmallVec<[View; 8]> = self.checked(views.collect())?;
            let pointers = views.iter().map(|view| Pointer::Buffer(view.raw())).chain(record);
            let mut bounced =
                views.iter().zip(regions).filter(|(view, region)| view.needs_copying_back(region)).peekable();
            if bounced.peek().is_none() {
                return self.launch(launch, pointers, event);
            }
            self.launch(launch, pointers, null_mut())?;
            let copied = bounced.try_for_each(|(view, region)| view.copy_back(self.api, queue, region));
            self.checked(copied).and_then(|()| self.transfers().mark(event)).map_err(too_late_to_retry)
        }
    }
}

/// The most bytes that each of a kernel's ranges may have, without end.
fn range_limits(function: &Function) -> impl Iterator<Item = u64> {
    let parameters = function.parameters.iter().flatten();
    let ranges = parameters.filter(|one| matches!(one.kind, ParameterKind::Range | ParameterKind::ConstRange));
    ranges.map(|one| one.max_bytes.unwrap_or(u64::MAX)).chain(std::iter::repeat(u64::MAX))
}

/// `OutOfMemory` would have the caller send again what has already been sent.
#[cold]
fn too_late_to_retry(error: Error) -> Error {
    if error.kind() == ErrorKind::OutOfMemory { Error::new(ErrorKind::Driver, error.to_string()) } else { error }
}

impl Lane for OpenClLane {
    unsafe fn wait_for(&mut self, marker: Marker) -> Result<()> {
        let (api, event) = (self.api, self.device.markers.event(marker));
        self.queue.touch();
        self.tail = None;
        // SAFETY: a marker holds a reference to its event, and the driver takes its own.
        self.checked(unsafe { call!(api.clEnqueueBarrierWithWaitList(self.queue.raw(), 1, &event, null_mut())) })
    }

    unsafe fn enqueue(&mut self, command: &Command, mark: Option<Mark>) -> Result<Option<Marker>> {
        // SAFETY: the caller's promise.
        unsafe {
            match mark {
                Some(mark) => self.send_marked(std::slice::from_ref(command), mark).map(Some),
                None => self.send(0, command, false, false).map(|_| None),
            }
        }
    }

    unsafe fn enqueue_batch(&mut self, launches: &[Command], mark: Mark) -> Result<Option<Marker>> {
        // Without SVM each launch needs an event anyway. And a launch that could not be checked in full may be refused,
        // which must fail that launch alone.
        let is_checked = |command: &Command| match &command.work {
            Work::Launch(launch) => Kernel::of(&launch.function)
                .is_ok_and(|kernel| kernel.traits.has_checked_arguments && kernel.vouches_for(&launch.geometry)),
            _ => false,
        };
        if !self.device.facts.uses_svm() || !launches.iter().all(is_checked) {
            return Ok(None);
        }
        // OpenCL forbids releasing an object while a user event is unset, and an empty range can take a new kernel object.
        let releases_nothing = |launch: &Command| launch.regions.iter().all(|region| region.len > 0);
        let is_gated = self.device.facts.wakes_for_each_launch
            && self.optimisations.gates
            && launches.len() >= LEAST_GATED
            && launches.iter().all(releases_nothing);
        // SAFETY: the caller's promise.
        let marker =
            unsafe { if is_gated { self.send_gated(launches, mark) } else { self.send_marked(launches, mark) } };
        marker.map(Some).map_err(|error| Error::new(ErrorKind::DeviceLost, error.to_string()))
    }

    unsafe fn enqueue_graph(&mut self, graph: GraphView<'_>, _: &mut NativeGraph, mark: Mark) -> Result<Marker> {
        // SAFETY: the caller's promise.
        unsafe { self.send_marked(graph.commands, mark) }.map_err(too_late_to_retry)
    }

    fn take_fault_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.faults.take_report()
    }

    fn flush(&mut self) -> Result<()> {
        self.queue.flush().map_err(|failure| self.device.error(failure))
    }
}
