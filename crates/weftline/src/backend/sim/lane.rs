//! An in-order queue of a simulated device: checks and logs what it is sent.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::driver::Built;
use super::order::{missing_edge, touches};
use super::world::{Entry, Place, SimReport, State, Step};
use super::{Call, Sent, World, log};
use crate::backend::{
    Command, FaultReport, GraphView, Lane, MAX_BATCH, Mark, Marker, NativeGraph, NativeLane, Region, Route, Work,
};
use crate::error::{Error, ErrorKind, Result};

const DEFAULT_DURATION: Duration = Duration::from_micros(1);

pub(super) struct SimLane {
    world: Arc<World>,
    device: usize,
    lane: usize,
    timed: bool,
    report: Option<SimReport>,
    locals: Vec<Box<dyn Any + Send>>,
}

/// How the commands of one entry are ordered among themselves.
#[derive(Clone, Copy)]
enum Form<'a> {
    /// One command, which has this index in its call.
    Single(usize),
    Batch,
    Graph(&'a [Vec<u32>]),
}

/// A graph as the driver remembers it.
struct Instance {
    commands: Vec<Command>,
    edges: Vec<Vec<u32>>,
}

impl SimLane {
    pub fn new(world: Arc<World>, device: usize, lane: usize, timed: bool) -> Self {
        Self { world, device, lane, timed, report: None, locals: Vec::new() }
    }

    fn violate(&self, state: &mut State, what: impl std::fmt::Display) -> Error {
        state.violate(self.device, format_args!("lane {}: {what}", self.lane));
        Error::new(ErrorKind::Driver, what.to_string())
    }

    /// Checks a command, and turns it into one that the host back end can run.
    fn prepare(&self, state: &mut State, command: &Command) -> Result<Step> {
        let (operation, _) = log::summary(command);
        if let Err(fault) = state.memory.check(&self.world.models, self.device, command) {
            return Err(self.violate(state, format_args!("{operation:?}: {fault}")));
        }
        for touch in touches(command) {
            let follows = &state.devices[self.device].lanes[self.lane].clock;
            if let Some((device, lane)) = state.unordered(&touch, Some((self.device, follows))) {
                self.violate(state, format_args!("{operation:?} of {touch:x?} races with sim:{device}, lane {lane}"));
            }
        }
        let (mut command, mut kernel) = (command.clone(), None);
        match &mut command.work {
            Work::Launch(launch) => {
                let built = launch.function.native.downcast_ref::<Built>().filter(|built| built.device == self.device);
                let built = built.ok_or_else(|| self.violate(state, "a kernel that was built for another device"))?;
                kernel = Some(built.name.clone());
                launch.function = built.on_host.clone();
            }
            Work::Native(_) => command.work = Work::Nothing,
            _ => {}
        }
        Ok(Step { command: Some(command), index: 0, kernel, after: SmallVec::new(), is_done: false, report: None })
    }

    fn send(&mut self, commands: &[Command], form: Form<'_>, mark: Option<Mark>) -> Result<Option<Marker>> {
        let mut guard = self.world.enter(self.device, Call::Enqueue)?;
        let state = &mut *guard;
        let mut steps = SmallVec::<[Step; 1]>::with_capacity(commands.len());
        for (index, command) in commands.iter().enumerate() {
            let mut step = self.prepare(state, command)?;
            step.index = if let Form::Single(index) = form { index } else { index };
            step.report = command.work.can_fault().then(|| self.report.get_or_insert_default().clone());
            match form {
                Form::Graph(edges) => step.after.extend_from_slice(&edges[index]),
                _ => step.after.extend((index as u32).checked_sub(1)),
            }
            steps.push(step);
        }
        if mark == Some(Mark::Timed) && !self.timed {
            self.violate(state, "a timed marker on a lane that is not timed");
        }
        let depth = self.world.models[self.device].lane_depth;
        // A run that goes out one command at a time has one marker, and counts once.
        let pending = &state.devices[self.device].lanes[self.lane].pending;
        if pending.len() >= depth && pending.iter().filter(|entry| entry.marker.is_some()).count() >= depth {
            self.violate(state, format_args!("more than {depth} unfinished commands"));
        }
        self.announce(state, commands, &steps, form);
        let duration = (mark == Some(Mark::Timed)).then(|| {
            let of = |step: &Step| step.kernel.as_ref().and_then(|name| state.durations.get(name).copied());
            steps.iter().map(|step| of(step).unwrap_or(DEFAULT_DURATION)).sum()
        });

        let lane = &mut state.devices[self.device].lanes[self.lane];
        let (number, follows) = (lane.sent(), lane.clock.clone());
        lane.touched.extend(commands.iter().flat_map(touches).map(|touch| (number, touch)));
        lane.clock.raise(self.lane, number + 1);
        let marker = mark.map(|_| {
            let place =
                Place { device: self.device, lane: self.lane, clock: lane.clock.clone(), duration, ended: None };
            state.markers_made += 1;
            state.markers.insert(state.markers_made, place);
            Marker(state.markers_made)
        });
        lane.pending.push_back(Entry { follows, steps, marker });
        Ok(marker)
    }

    /// Tells the log and the gates what has come.
    fn announce(&self, state: &mut State, commands: &[Command], steps: &[Step], form: Form<'_>) {
        for (command, step) in commands.iter().zip(steps) {
            if step.kernel.as_ref().is_some_and(|name| state.gates.kernel_arrives(name)) {
                self.world.changed.notify_all();
            }
            let Some(log) = &mut state.log else { continue };
            let (operation, bytes) = log::summary(command);
            log.push(Sent {
                device: self.device,
                lane: self.lane,
                operation,
                kernel: step.kernel.clone(),
                bytes,
                batch: matches!(form, Form::Batch).then_some(commands.len()),
                in_graph: matches!(form, Form::Graph(_)),
            });
        }
    }
}

impl Instance {
    /// Takes over the commands that are said to have changed, and no others.
    fn patch(&mut self, graph: GraphView<'_>) -> Result<(), String> {
        if self.commands.len() != graph.commands.len() || self.edges != graph.edges {
            return Err("a graph changed its shape".into());
        }
        for &index in graph.changed {
            let (old, new) = (&mut self.commands[index as usize], &graph.commands[index as usize]);
            old.regions.clone_from(&new.regions);
            match (&mut old.work, &new.work) {
                (Work::Launch(old), Work::Launch(new)) => old.arguments.values.clone_from(&new.arguments.values),
                (Work::Fill(old), Work::Fill(new)) => *old = *new,
                _ => {}
            }
        }
        match self.commands.iter().zip(graph.commands).position(|(old, new)| !are_equal(old, new)) {
            Some(index) => Err(format!("command {index} of a graph changed without notice")),
            None => Ok(()),
        }
    }
}

fn are_equal(a: &Command, b: &Command) -> bool {
    a.regions == b.regions
        && match (&a.work, &b.work) {
            (Work::Launch(a), Work::Launch(b)) => {
                Arc::ptr_eq(&a.function, &b.function) && a.geometry == b.geometry && a.arguments == b.arguments
            }
            (Work::Fill(a), Work::Fill(b)) => a == b,
            (Work::Copy(a), Work::Copy(b)) => a == b,
            _ => false,
        }
}

fn check_graph(graph: GraphView<'_>, is_new: bool) -> Result<(), String> {
    let fits = |command: &Command| matches!(command.work, Work::Launch(_) | Work::Fill(_) | Work::Copy(Route::Within));
    let points_back = |(index, edges): (usize, &Vec<u32>)| edges.iter().all(|&edge| (edge as usize) < index);
    let len = graph.commands.len();
    if len == 0 || !graph.commands.iter().all(fits) {
        return Err("a graph is empty, or holds a command that no graph may".into());
    }
    if graph.edges.len() != len
        || !graph.edges.iter().enumerate().all(points_back)
        || graph.changed.iter().any(|&index| index as usize >= len)
    {
        return Err("a graph's edges or changes name the wrong commands".into());
    }
    match (is_new || !graph.changed.is_empty()).then(|| missing_edge(graph)).flatten() {
        Some((earlier, later)) => Err(format!("commands {earlier} and {later} of a graph conflict with no edge")),
        None => Ok(()),
    }
}

impl Lane for SimLane {
    unsafe fn wait_for(&mut self, marker: Marker) -> Result<()> {
        let mut state = self.world.enter(self.device, Call::WaitFor)?;
        let (other, clock) = state.place(self.device, marker)?;
        if state.devices[self.device].lanes[other].flushed < clock.get(other) {
            return Err(self.violate(&mut state, format_args!("waits for a marker that lane {other} has not flushed")));
        }
        state.devices[self.device].lanes[self.lane].clock.join(&clock);
        Ok(())
    }

    unsafe fn enqueue(&mut self, command: &Command, mark: Option<Mark>) -> Result<Option<Marker>> {
        if let Work::Native(call) = &command.work {
            call(&mut Native { regions: &command.regions, locals: &mut self.locals })?;
        }
        self.send(std::slice::from_ref(command), Form::Single(0), mark)
    }

    unsafe fn enqueue_batch(&mut self, launches: &[Command], mark: Mark) -> Result<Option<Marker>> {
        let are_launches = launches.iter().all(|command| matches!(command.work, Work::Launch(_)));
        if !are_launches || !(2..=MAX_BATCH).contains(&launches.len()) {
            self.violate(&mut self.world.lock(), format_args!("a batch that is not 2 to {MAX_BATCH} launches"));
            return Ok(None);
        }
        match self.send(launches, Form::Batch, Some(mark)) {
            Err(error) if error.kind() != ErrorKind::DeviceLost => Ok(None),
            sent => sent,
        }
    }

    unsafe fn enqueue_graph(&mut self, graph: GraphView<'_>, native: &mut NativeGraph, mark: Mark) -> Result<Marker> {
        if !self.world.models[self.device].native_graphs {
            let mut marker = None;
            for (index, command) in graph.commands.iter().enumerate() {
                let mark = (index + 1 == graph.commands.len()).then_some(mark);
                marker = self.send(std::slice::from_ref(command), Form::Single(index), mark)?;
            }
            return marker.ok_or_else(|| Error::new(ErrorKind::Driver, "the graph left no marker"));
        }
        let kept = native.take().and_then(|kept| kept.downcast::<Instance>().ok());
        let checked = check_graph(graph, kept.is_none());
        let mut instance = kept
            .unwrap_or_else(|| Box::new(Instance { commands: graph.commands.to_vec(), edges: graph.edges.to_vec() }));
        if let Err(fault) = checked.and_then(|()| instance.patch(graph)) {
            return Err(self.violate(&mut self.world.lock(), fault));
        }
        let marker = self.send(&instance.commands, Form::Graph(&instance.edges), Some(mark))?;
        *native = Some(instance);
        marker.ok_or_else(|| Error::new(ErrorKind::Driver, "the graph left no marker"))
    }

    fn take_fault_report(&mut self) -> Option<Box<dyn FaultReport>> {
        self.report.take().map(|report| Box::new(report) as _)
    }

    fn flush(&mut self) -> Result<()> {
        let mut state = self.world.enter(self.device, Call::Flush)?;
        let lane = &mut state.devices[self.device].lanes[self.lane];
        lane.flushed = lane.sent();
        self.world.changed.notify_all();
        Ok(())
    }
}

impl Drop for SimLane {
    fn drop(&mut self) {
        let mut state = self.world.lock();
        let is_lost = self.world.check_alive(&mut state, self.device).is_err();
        let lane = &mut state.devices[self.device].lanes[self.lane];
        lane.is_open = false;
        if is_lost {
            // The commands hold the user's kernels, which are dropped outside the lock.
            let abandoned = std::mem::take(&mut lane.pending);
            drop(state);
            drop(abandoned);
        } else if !lane.pending.is_empty() {
            self.violate(&mut state, "dropped with unfinished commands");
        }
    }
}

/// There is no queue to hand out, so a native call can only look at its addresses.
struct Native<'a> {
    regions: &'a [Region],
    locals: &'a mut Vec<Box<dyn Any + Send>>,
}

impl NativeLane for Native<'_> {
    fn queue(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    fn address(&self, index: usize) -> Option<u64> {
        self.regions.get(index).map(|region| region.address() as u64)
    }

    fn opencl_buffer(&mut self, _index: usize) -> Result<(*mut c_void, usize)> {
        Err(Error::new(ErrorKind::Unsupported, "a simulated device has no OpenCL buffers"))
    }

    fn locals(&mut self) -> &mut Vec<Box<dyn Any + Send>> {
        self.locals
    }
}
