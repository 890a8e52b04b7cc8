//! Runs a program on the library and on the model, step by step, and compares them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use weftline::{Error, ErrorKind, Event, Graph, Param, PendingSnapshot, Queue, Result, Snapshot, Stats};

use crate::model::{Cell, Context, Expected, HOST, Model, Set};
use crate::program::*;
use crate::stage::{Pressure, Stage};
use crate::submit::Objects;

struct Recording {
    graph: Graph,
    queue: usize,
    commands: Vec<Command>,
    /// From each recorded buffer to the one that stands for it.
    bindings: BTreeMap<usize, usize>,
    /// Replays run in order, so each waits for what the earlier ones do.
    earlier: Expected,
}

enum Reading {
    Pending(PendingSnapshot<u32>),
    Taken(Snapshot<u32>),
}

struct Read {
    reading: Reading,
    cells: Vec<Cell>,
    may_wait: Set,
}

struct Checker<'a> {
    stage: &'a Stage,
    objects: Objects<'a>,
    model: Model,
    queues: [(Queue, usize); QUEUES],
    graphs: Vec<Option<Recording>>,
    reads: Vec<Option<Read>>,
    closed: Set,
    /// An injected error that may come from any call. No call may then give a wrong value, but any may fail.
    fault: Option<ErrorKind>,
}

/// Panics where the library and the model differ. `position` follows the step that is running.
pub fn check(stage: &Stage, seed: u64, program: &[Step], fault: Option<ErrorKind>, position: &AtomicUsize) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let queue = |index: usize| {
        let device = if index == 0 { 0 } else { rng.usize(..stage.devices.len()) };
        (stage.devices[device].new_queue(), device)
    };
    let params = [0; PARAMS].map(Param::new);
    let mut checker = Checker {
        stage,
        objects: Objects { stage, buffers: Vec::new(), params, events: Vec::new(), gates: Default::default() },
        model: Model::default(),
        queues: std::array::from_fn(queue),
        graphs: Vec::new(),
        reads: Vec::new(),
        closed: 0,
        fault,
    };
    let before = stage.runtime.stats();
    for (index, step) in program.iter().enumerate() {
        position.store(index, Ordering::Relaxed);
        checker.step(step);
        checker.check_gates();
    }
    position.store(program.len(), Ordering::Relaxed);
    checker.finish(&before);
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        self.objects.gates.open(Set::MAX);
    }
}

impl Checker<'_> {
    fn step(&mut self, step: &Step) {
        match *step {
            Step::NewBuffer { len, first } => self.new_buffer(len, first),
            Step::DropBuffer(buffer) => self.objects.buffers[buffer] = None,
            Step::Submit { queue, ref command } => {
                let result = self.objects.submit(&self.queues[queue].0, command);
                let event = self.admit(result, queue, std::slice::from_ref(command));
                if let (Some(_), Action::Stall(.., gate)) = (&event, &command.action) {
                    self.closed |= 1 << gate;
                }
                self.note(event, queue, std::slice::from_ref(command), &|buffer| buffer, Expected::default());
            }
            Step::Group { queue, ref commands, is_abandoned } => self.group(queue, commands, is_abandoned),
            Step::Record { queue, ref commands } => self.record(queue, commands),
            Step::Replay(graph) => self.replay(graph),
            Step::Rebind { graph, recorded, new } => {
                let Some(recording) = &mut self.graphs[graph] else { return };
                let Some(binding) = recording.bindings.get_mut(&recorded) else { return };
                recording.graph.rebind(self.objects.buffer(recorded), self.objects.buffer(new)).unwrap();
                *binding = new;
            }
            Step::DropGraph(graph) => self.graphs[graph] = None,
            Step::SetParam(param, value) => {
                self.objects.params[param].set(value);
                self.model.params[param] = value;
            }
            Step::Read { span, is_async } => {
                let read = self.read(span, is_async);
                self.reads.push(read);
            }
            Step::EndRead(read) => self.end_read(read),
            Step::HostWrite { span, mode, value } => self.host_write(span, mode, Some(value)),
            Step::Forget(span) => self.host_write(span, Mode::Discard, None),
            Step::OpenGate(gate) => self.open(1 << gate),
            Step::Probe(submission) => self.probe(submission),
            Step::WaitQueue(queue) => {
                self.open(self.model.queue_may_wait(queue));
                let causes = self.model.report(Some(queue));
                self.expect_report(self.queues[queue].0.wait(), causes);
            }
            Step::WaitAll => {
                self.open(Set::MAX);
                let causes = self.model.report(None);
                self.expect_report(self.stage.runtime.wait(), causes);
            }
        }
    }

    fn finish(&mut self, before: &Stats) {
        (0..self.objects.events.len()).for_each(|submission| self.probe(submission));
        self.check_gates();
        self.open(Set::MAX);
        for buffer in (0..self.model.buffers.len()).filter(|&b| self.objects.buffers[b].is_some()).collect::<Vec<_>>() {
            // Runs of clean and of poisoned cells are read apart, since poison hides its neighbours' values.
            let runs = self.model.buffers[buffer].chunk_by(|a, b| (a.causes == 0) == (b.causes == 0));
            let mut start = 0;
            for len in runs.map(<[Cell]>::len).collect::<Vec<_>>() {
                self.read(Span { buffer, start, len }, false);
                start += len;
            }
        }
        (0..self.reads.len()).for_each(|read| self.end_read(read));
        self.step(&Step::WaitAll);
        (0..self.objects.events.len()).for_each(|submission| self.probe(submission));
        self.check_counts(before, &self.stage.runtime.stats());
        if let Some(simulator) = &self.stage.simulator {
            assert_eq!(simulator.violations(), [""; 0]);
        }
    }

    fn check_counts(&self, before: &Stats, after: &Stats) {
        if self.fault.is_some() || self.model.has_failed {
            return;
        }
        assert_eq!(after.launches - before.launches, self.model.launches, "launches");
        // Eviction moves more. So does a device that shares host memory, but not the allocation that holds the data.
        let shares = self.stage.memories.iter().filter(|&&memory| memory == HOST).count() > 1;
        if matches!(self.stage.setting.pressure, Pressure::Budget(_) | Pressure::Refusals) || shares {
            return;
        }
        let arrived = |stats: &Stats| stats.bytes_to_device + stats.bytes_between_devices;
        let (moved_in, moved_out) = (arrived(after) - arrived(before), after.bytes_to_host - before.bytes_to_host);
        let [stale_in, stale_out] =
            [self.model.cells_in, self.model.cells_out].map(|n| n * self.stage.setting.bytes(1));
        assert!(moved_in <= stale_in, "{moved_in} bytes went to devices, where {stale_in} were stale");
        assert!(moved_out <= stale_out, "{moved_out} bytes went to the host, where {stale_out} were stale");
    }

    fn check_gates(&self) {
        assert!(!self.objects.gates.has_timed_out.load(Ordering::SeqCst), "a gate held work that is unrelated to it");
    }

    fn open(&mut self, gates: Set) {
        self.objects.gates.open(gates & self.closed);
        self.closed &= !gates;
    }

    /// Under a budget, anything may wait for memory that a held task has.
    fn held_for_memory(&self) -> Set {
        if self.stage.setting.pressure == Pressure::None { 0 } else { self.closed }
    }

    fn is_injected(&self, error: &Error) -> bool {
        self.fault.is_some_and(|kind| kind == error.kind()) || self.is_given_up(error)
    }

    /// A device whose lanes can no longer be ordered or started counts as lost.
    fn is_given_up(&self, error: &Error) -> bool {
        let is_of_lanes = || ["WaitFor", "Flush"].iter().any(|call| error.to_string().contains(call));
        self.fault.is_some() && error.kind() == ErrorKind::DeviceLost && is_of_lanes()
    }

    /// Checks that a result is a failure for one of `causes`, or a success if there are none.
    fn expect<T>(&self, result: Result<T>, causes: Set) -> Option<T> {
        match &result {
            Ok(_) => assert_eq!(causes, 0, "a failure was lost"),
            Err(error) if self.is_injected(error) => {}
            Err(error) => {
                let is_named =
                    |cause: u32| causes & 1 << cause != 0 && error.to_string().contains(&format!("<cause {cause}>"));
                let is_right = error.kind() == ErrorKind::TaskFailed && (0..Set::BITS).any(is_named);
                assert!(is_right, "expected causes {causes:#b}, got {error:?}");
            }
        }
        result.ok()
    }

    /// After a fault, the task that was to fail may have been skipped, which is no new failure.
    fn expect_report(&self, result: Result<()>, causes: Set) {
        if self.fault.is_none() {
            self.expect(result, causes);
        } else if result.is_err() {
            self.expect(result, Set::MAX);
        }
    }

    /// Checks that a submission was refused only for a reason.
    fn admit<T>(&self, result: Result<T>, queue: usize, commands: &[Command]) -> Option<T> {
        let Err(error) = &result else { return result.ok() };
        let is_too_big = |command: &Command| {
            let Pressure::Budget(budget) = self.stage.setting.pressure else { return false };
            let memory = self.stage.memories[command.device.unwrap_or(self.queues[queue].1)];
            let cells = command.action.footprint();
            memory != HOST && !command.action.runs_on_host() && self.stage.setting.bytes(cells) > budget
        };
        let has_reason = error.kind() == ErrorKind::OutOfMemory && commands.iter().any(is_too_big);
        assert!(has_reason || self.is_injected(error), "refused: {error:?}");
        None
    }

    fn note(
        &mut self,
        event: Option<Event>,
        queue: usize,
        commands: &[Command],
        binding: &dyn Fn(usize) -> usize,
        mut after: Expected,
    ) -> Expected {
        let (memories, device) = (&self.stage.memories[..], self.queues[queue].1);
        after.may_wait |= self.held_for_memory();
        let context = Context { queue, memories, device, binding, after };
        let expected = if event.is_some() { self.model.submit(commands, &context) } else { Expected::default() };
        self.objects.events.push(event);
        self.model.submissions.push(expected);
        expected
    }

    fn probe(&mut self, submission: usize) {
        let (Some(event), expected) = (&self.objects.events[submission], self.model.submissions[submission]) else {
            return;
        };
        if expected.must_wait & self.closed != 0 && self.fault.is_none() {
            assert!(!event.is_done(), "submission {submission} passed a stalled task that it must follow");
        } else if expected.may_wait & self.closed == 0 {
            let result = if submission.is_multiple_of(4) { pollster::block_on(event.clone()) } else { event.wait() };
            assert!(event.is_done());
            if !expected.is_vague {
                self.expect(result, expected.causes);
            }
        }
    }

    fn new_buffer(&mut self, len: usize, first: Option<u32>) {
        let make = || match first {
            Some(first) => self.stage.runtime.buffer_from(&self.objects.counting(first, len)),
            None => self.stage.runtime.zeros(len * self.stage.setting.scale),
        };
        // A fault strikes once.
        let buffer = make().or_else(|error| if self.is_injected(&error) { make() } else { Err(error) }).unwrap();
        self.objects.buffers.push(Some(buffer.named(&format!("buffer {}", self.model.buffers.len()))));
        self.model.new_buffer(len, first);
    }

    fn group(&mut self, queue: usize, commands: &[Command], is_abandoned: bool) {
        let result = self.queues[queue].0.group(|q| {
            let submit =
                |q: &Queue, part: &[Command]| part.iter().try_for_each(|c| self.objects.submit(q, c).map(drop));
            let (outer, nested) = commands.split_at(commands.len().min(4));
            submit(q, outer)?;
            if !nested.is_empty() {
                q.group(|q| submit(q, nested))?;
            }
            if is_abandoned { self.stage.runtime.device("none").map(drop) } else { Ok(()) }
        });
        assert!(result.is_err() || !is_abandoned);
        let is_own_error = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::DeviceNotFound);
        let event = if is_own_error { None } else { self.admit(result, queue, commands) };
        self.note(event, queue, commands, &|buffer| buffer, Expected::default());
    }

    /// A command that is refused is left out, and the recording goes on.
    fn record(&mut self, queue: usize, all: &[Command]) {
        let mut commands = Vec::new();
        let result = self.queues[queue].0.record(|q| {
            let is_kept =
                |c: &&Command| self.admit(self.objects.submit(q, c), queue, std::slice::from_ref(c)).is_some();
            commands.extend(all.iter().filter(is_kept).cloned());
            Ok(())
        });
        let accesses = commands.iter().flat_map(|command| command.action.accesses());
        let bindings = accesses.map(|(span, _)| (span.buffer, span.buffer)).collect();
        let graph = self.admit(result, queue, &[]);
        self.graphs.push(graph.map(|graph| Recording {
            graph,
            queue,
            commands,
            bindings,
            earlier: Expected::default(),
        }));
    }

    fn replay(&mut self, graph: usize) {
        let Some(mut recording) = self.graphs[graph].take() else {
            self.note(None, 0, &[], &|buffer| buffer, Expected::default());
            return;
        };
        let Recording { queue, ref commands, ref bindings, earlier, .. } = recording;
        let result = recording.graph.replay();
        let is_aliased = bindings.values().any(|new| bindings.values().filter(|other| *other == new).count() > 1);
        let event = match result {
            Err(error) if is_aliased && error.kind() == ErrorKind::Aliased => None,
            Ok(_) if is_aliased => panic!("two recorded buffers became one, yet the replay ran"),
            result => self.admit(result, queue, &[]),
        };
        let expected = self.note(event, queue, commands, &|buffer| bindings[&buffer], earlier);
        recording.earlier.may_wait |= expected.may_wait;
        recording.earlier.must_wait |= expected.must_wait;
        self.graphs[graph] = Some(recording);
    }

    fn read(&mut self, span: Span, is_async: bool) -> Option<Read> {
        let cells = self.model.cells(span).to_vec();
        // Only writers hold up a read, so one that has finished holds up nothing, whatever it might have waited for.
        let is_written = |cell: &&Cell| {
            cell.written_by.and_then(|writer| self.objects.events[writer].as_ref()).is_none_or(Event::is_done)
        };
        let may_wait =
            cells.iter().filter(|cell| !is_written(cell)).fold(self.held_for_memory(), |all, cell| all | cell.writer);
        self.model.fetch(span, HOST);
        if is_async {
            let pending = self.objects.buffer(span.buffer).host_read_async(self.objects.range(span));
            return Some(Read { reading: Reading::Pending(pending), cells, may_wait });
        }
        self.open(may_wait);
        let snapshot = self.compare(self.objects.buffer(span.buffer).host_read(self.objects.range(span)), &cells)?;
        Some(Read { reading: Reading::Taken(snapshot), cells, may_wait })
    }

    fn end_read(&mut self, read: usize) {
        let Some(Read { reading, cells, may_wait }) = self.reads[read].take() else { return };
        self.open(may_wait);
        let result = match reading {
            Reading::Pending(pending) if read.is_multiple_of(2) => pollster::block_on(pending),
            Reading::Pending(pending) => pending.wait(),
            Reading::Taken(snapshot) => Ok(snapshot),
        };
        self.compare(result, &cells);
    }

    fn compare(&self, result: Result<Snapshot<u32>>, cells: &[Cell]) -> Option<Snapshot<u32>> {
        let snapshot = self.expect(result, cells.iter().fold(0, |all, cell| all | cell.causes))?;
        compare(&snapshot, cells, self.stage.setting.scale);
        Some(snapshot)
    }

    fn host_write(&mut self, span: Span, mode: Mode, value: Option<u32>) {
        let may_wait = self.model.conflicts(span, mode) | self.held_for_memory();
        let (range, scale) = (self.objects.range(span), self.stage.setting.scale);
        let mut buffer = self.objects.buffers[span.buffer].take().expect("programs use only live buffers");
        let values: Option<Vec<_>> = if mode == Mode::Discard {
            self.expect(buffer.host_discard_write(range), 0).map(|mut guard| {
                value.inspect(|&first| guard.copy_from_slice(&self.objects.counting(first, span.len)));
                (0..span.len as u32).map(|index| Some(value? + index)).collect()
            })
        } else {
            self.open(may_wait);
            self.model.fetch(span, HOST);
            let add = |old: u32| old.wrapping_add(value.unwrap_or(0));
            self.expect(buffer.host_read_write(range), self.model.causes(span)).map(|mut guard| {
                compare(&guard, self.model.cells(span), scale);
                guard.iter_mut().for_each(|element| *element = add(*element));
                self.model.cells(span).iter().map(|cell| cell.value.map(add)).collect()
            })
        };
        self.objects.buffers[span.buffer] = Some(buffer);
        if let Some(values) = values {
            self.model.write_on_host(span, &values, may_wait);
        }
    }
}

fn compare(elements: &[u32], cells: &[Cell], scale: usize) {
    assert_eq!(elements.len(), cells.len() * scale);
    for (index, (elements, cell)) in elements.chunks(scale).zip(cells).enumerate() {
        let Some(value) = cell.value else { continue };
        if let Some(wrong) = elements.iter().find(|&&element| element != value) {
            panic!("cell {index} of the range holds {wrong:#x} in place of {value:#x}");
        }
    }
}
