//! A stream as a [`Lane`].

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use super::api::{Api, Handle, call};
use super::batch::Chains;
use super::context::{Context, Purpose};
use super::copy;
use super::faults::{Collection, LaneFaults};
use super::graph::Graph;
use super::launch::Encoder;
use super::markers::{self, lost};
use crate::backend::fault_records::{Lease, RECORD_BYTES, explainer};
use crate::backend::{Command, FaultReport, GraphView, Lane, Mark, Marker, NativeGraph, NativeLane, Region, Work};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct CudaLane {
    api: &'static Api,
    context: &'static Context,
    stream: Handle,
    encoder: Encoder,
    chains: Chains,
    faults: LaneFaults,
    locals: Vec<Box<dyn Any + Send>>,
}

// Every method here needs the context to be current.
impl CudaLane {
    pub fn new(context: &'static Context) -> Result<Self> {
        let stream = context.primary.new_stream(Purpose::Lane)?;
        context.streams.lock().push(stream);
        context.memory.add_user();
        let api = context.primary.api;
        let faults = LaneFaults::new(api, stream, &context.faults);
        Ok(Self {
            api,
            context,
            stream,
            faults,
            encoder: Encoder::default(),
            chains: Chains::new(),
            locals: Vec::new(),
        })
    }

    /// Puts a marker around what `send` sends. Its events are found first, so that a lack of them sends nothing.
    #[inline]
    fn marked(&mut self, mark: Mark, send: impl FnOnce(&mut Self) -> Result<()>) -> Result<Marker> {
        let (api, stream, events) = (self.api, self.stream, &self.context.events);
        let marker = events.take(api, mark)?;
        let (start, end) = markers::events(marker);
        // SAFETY: the events are this marker's alone, and of the stream's context.
        let record = |event| unsafe { call!(api.cuEventRecord(event, stream)) };
        let sent = start.map_or(Ok(()), record).and_then(|()| send(self)).and_then(|()| record(end).map_err(lost));
        sent.map(|()| marker).inspect_err(|_| events.give_back(marker))
    }

    fn collect(&self, collection: Option<Collection>) -> Result<()> {
        collection.map_or(Ok(()), |collection| self.faults.collect(collection).map_err(lost))
    }

    /// Sends the call's command `index` on its own.
    ///
    /// # Safety
    /// As for [`Lane::enqueue`].
    #[inline]
    unsafe fn send(&mut self, index: usize, command: &Command) -> Result<()> {
        let (api, stream) = (self.api, self.stream);
        // SAFETY: the caller's promise.
        unsafe {
            match (&command.work, &command.regions[..]) {
                (Work::Launch(_), _) => {
                    let (record, collection) = self.faults.watch_alone(index, command)?;
                    self.encoder.launch(api, stream, command, record)?;
                    self.collect(collection)
                }
                (Work::Nothing, _) => Ok(()),
                (Work::Fill(pattern), [to]) => copy::fill(api, stream, pattern, to),
                (Work::FillPitched(pattern, shape), [to]) => copy::fill_pitched(api, stream, pattern, shape, to),
                (Work::Copy(route), [from, to]) => {
                    copy::plain(self.context, stream, *route, [from.address(), to.address()], from.len)
                }
                (Work::CopyPitched(route, shape), [from, to]) => {
                    copy::pitched(self.context, stream, *route, [from.address(), to.address()], shape)
                }
                (Work::Native(body), regions) => {
                    let outcome = body(&mut NativeTask { lane: self, regions });
                    // The user's code may have made another context current.
                    call!(api.cuCtxSetCurrent(self.context.primary.handle)).and(outcome)
                }
                _ => Err(Error::new(ErrorKind::InvalidArgument, "a command has the wrong number of regions")),
            }
        }
    }

    /// The graph, patched or made anew. `None` if the driver will not have it.
    fn update<'a>(&mut self, view: GraphView<'_>, native: &'a mut NativeGraph) -> Option<&'a Recorded> {
        let GraphView { commands, edges, changed } = view;
        if native.as_ref().is_some_and(|native| native.is::<Refused>()) {
            return None;
        }
        let patched = native.as_mut().and_then(|native| native.downcast_mut::<Recorded>()).is_some_and(|recorded| {
            let (graph, records) = (&mut recorded.graph, address_of(&recorded.scratch));
            let mut changed = changed.iter().map(|index| (*index as usize, commands.get(*index as usize)));
            graph.len() == commands.len()
                && changed.all(|(index, command)| {
                    command.is_some_and(|c| graph.patch(&mut self.encoder, index, c, records).is_ok())
                })
        });
        if !patched {
            let after = |index: usize| edges.get(index).into_iter().flatten().map(|before| *before as usize);
            let scratch = takes_records(commands).then(|| self.faults.new_scratch(commands.len())).transpose();
            let recorded = scratch.and_then(|scratch| {
                let graph = Graph::new(self.context.primary, &mut self.encoder, commands, address_of(&scratch), after)?;
                Ok(Recorded { graph, scratch })
            });
            *native = Some(match recorded {
                Ok(recorded) => Box::new(recorded),
                Err(error) => {
                    tracing::warn!(%error, "a recording runs as single commands, because CUDA refused its graph");
                    Box::new(Refused)
                }
            });
        }
        native.as_ref()?.downcast_ref()
    }
}

fn takes_records(commands: &[Command]) -> bool {
    commands.iter().any(|command| explainer(command).is_some())
}

fn address_of(scratch: &Option<Arc<Lease>>) -> usize {
    scratch.as_ref().map_or(0, |scratch| scratch.page.device)
}

/// A recording's graph, with a fault record for each of its nodes if any needs one.
pub(super) struct Recorded {
    graph: Graph,
    scratch: Option<Arc<Lease>>,
}

/// Stands for a graph that could not be made, so that each replay does not try again.
struct Refused;

impl Lane for CudaLane {
    unsafe fn wait_for(&mut self, marker: Marker) -> Result<()> {
        let (api, _current) = (self.api, self.context.primary.enter()?);
        // SAFETY: the stream is live. It waits for what the event stands for now, however that is used later.
        unsafe { call!(api.cuStreamWaitEvent(self.stream, markers::events(marker).1, 0)) }
    }

    unsafe fn enqueue(&mut self, command: &Command, mark: Option<Mark>) -> Result<Option<Marker>> {
        let _current = self.context.primary.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            match mark {
                Some(mark) => self.marked(mark, |lane| lane.send(0, command)).map(Some),
                None => self.send(0, command).map(|()| None),
            }
        }
    }

    unsafe fn enqueue_batch(&mut self, launches: &[Command], mark: Mark) -> Result<Option<Marker>> {
        let _current = self.context.primary.enter()?;
        let Ok(scratch) = takes_records(launches).then(|| self.faults.lane_scratch()).transpose() else {
            return Ok(None);
        };
        let records = address_of(&scratch);
        let Some(pieces) =
            self.chains.prepare((self.context.primary, self.stream), &mut self.encoder, launches, records)
        else {
            return Ok(None);
        };
        let in_pieces = pieces.last().map_or(0, |piece| piece.launches.end);
        let rest = launches.get(in_pieces);
        let collection = scratch.map(|scratch| {
            let places = pieces.iter().flat_map(|piece| piece.launches.clone().zip(piece.first_record()..));
            let places = places.chain(rest.map(|_| (in_pieces, 0)));
            self.faults.watch(
                &scratch,
                2 * launches.len(),
                places.map(|(index, place)| (index, &launches[index], place)),
            )
        });
        let Ok(collection) = collection.transpose() else { return Ok(None) };
        let mut has_started = false;
        // SAFETY: the caller's promise, and the chains hold these launches.
        let marker = self.marked(mark, |lane| unsafe {
            for piece in &pieces {
                if let Some(sent) = lane.chains.launch(piece, lane.stream) {
                    has_started |= sent.is_ok();
                    sent?;
                    continue;
                }
                for (launch, place) in launches[piece.launches.clone()].iter().zip(piece.first_record()..) {
                    lane.encoder.launch(lane.api, lane.stream, launch, records + place * RECORD_BYTES)?;
                    has_started = true;
                }
            }
            rest.map_or(Ok(()), |launch| lane.encoder.launch(lane.api, lane.stream, launch, records))?;
            lane.collect(collection)
        });
        match marker {
            Ok(marker) => Ok(Some(marker)),
            // A launch is short only once one like it has run, so this is no fault of its own.
            Err(error) if has_started => Err(lost(error)),
            Err(_) => Ok(None),
        }
    }

    unsafe fn enqueue_graph(&mut self, view: GraphView<'_>, native: &mut NativeGraph, mark: Mark) -> Result<Marker> {
        let _current = self.context.primary.enter()?;
        let graph = self.update(view, native);
        // SAFETY: the caller's promise, and the graph holds these commands.
        self.marked(mark, |lane| unsafe {
            match graph {
                Some(Recorded { graph, scratch }) => {
                    let places = view.commands.iter().enumerate().map(|(index, command)| (index, command, index));
                    let collection =
                        scratch.as_ref().map(|scratch| lane.faults.watch(scratch, graph.len(), places)).transpose()?;
                    graph.launch(lane.stream)?;
                    lane.collect(collection)
                }
                // `OutOfMemory` would have the caller send again what has already been sent.
                None => (0..).zip(view.commands).try_for_each(|(index, command)| lane.send(index, command)).map_err(
                    |error| match error.kind() {
                        ErrorKind::OutOfMemory => Error::new(ErrorKind::Driver, error.to_string()),
                        _ => error,
                    },
                ),
            }
        })
    }

    fn take_fault_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.faults.take_report()
    }

    /// On Linux the driver hands each call to the device before it returns.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for CudaLane {
    fn drop(&mut self) {
        let _current = self.context.primary.enter();
        self.locals.clear();
        self.chains = Chains::default();
        self.context.unload_retired();
        self.context.streams.lock().retain(|stream| *stream != self.stream);
        // SAFETY: this owns the stream, and no other thread can find it any more.
        unsafe { self.api.cuStreamDestroy_v2(self.stream) };
        self.context.memory.remove_user();
    }
}

struct NativeTask<'a> {
    lane: &'a mut CudaLane,
    regions: &'a [Region],
}

impl NativeLane for NativeTask<'_> {
    fn queue(&self) -> *mut c_void {
        self.lane.stream.0 as *mut c_void
    }

    fn address(&self, index: usize) -> Option<u64> {
        self.regions.get(index).map(|region| region.address() as u64)
    }

    fn opencl_buffer(&mut self, _index: usize) -> Result<(*mut c_void, usize)> {
        Err(Error::new(ErrorKind::Unsupported, "a CUDA device has no OpenCL buffers"))
    }

    fn locals(&mut self) -> &mut Vec<Box<dyn Any + Send>> {
        &mut self.lane.locals
    }
}
