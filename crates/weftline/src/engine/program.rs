//! A list of tasks that is submitted whole or not at all: a group once, a graph any number of times.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::bridge::Bridge;
use super::{Action, BufferCore, Engine, ParamCell, Stop, Task, interned};
use crate::backend::{Command, Region, Route, Work};
use crate::error::Result;
use crate::exec::{Label, Patch, Replay, Replayable, Scope, Site, Submission, Tally, Ticket};
use crate::ids::{Edge, OpId};
use crate::plan::{BufferId, Need, Part, Planner, Purpose, RecordedPlan, Refusal, Request, Schedule, Span};

/// A replay follows the operations of the one before it directly, which a device can order by itself, if they are no
/// more than this. Otherwise it follows their join, on the host.
const DIRECT_PREDECESSORS: usize = 8;
/// A replay's name in the trace lists at most so many of its fused launches.
const NAMED_LAUNCHES: usize = 8;

pub(crate) struct Program {
    /// Those that `steps` cover, and then those that fused tasks stand for.
    tasks: Vec<Task>,
    /// For each of the former, the latter. They run in its place whenever they would not all wait for the same work, be
    /// skipped together, or fit together.
    unfused: Vec<Range<usize>>,
    /// In order.
    steps: Vec<Step>,
    /// The distinct buffers of the tasks, and what each now stands for.
    recorded: Vec<Arc<BufferCore>>,
    bound: Vec<Arc<BufferCore>>,
    /// The index of each buffer in `recorded`, and for each index the spans that were recorded with it.
    slots: FxHashMap<BufferId, usize>,
    uses: Vec<Vec<SpanAt>>,
    /// The distinct `Param`s, and for each task the index of each of its own.
    params: Vec<Arc<ParamCell>>,
    param_slots: Vec<Vec<usize>>,
    /// What the next run follows. Used only under the planner's lock.
    previous: Mutex<SmallVec<[OpId; DIRECT_PREDECESSORS]>>,
}

/// The index of a task or of a step with a segment, and that of a span in it.
#[derive(Clone, Copy)]
enum SpanAt {
    Task(usize, usize),
    Segment(usize, usize),
}

/// A place in a recording's order, and the recorded tasks that take it.
pub(crate) struct Fused {
    /// Does the work of them all. Without it, there is one.
    pub task: Option<Task>,
    pub of: Vec<usize>,
}

struct Step {
    tasks: Range<usize>,
    segment: Option<Segment>,
}

/// Consecutive commands of one device, as a single task.
struct Segment {
    spans: Vec<Span>,
    parts: Vec<Part>,
    replayable: Arc<Replayable>,
    /// The `Param` of each patch.
    params: Vec<usize>,
    launches: u64,
    /// In place of the replay's own, where it has fused launches to show in the trace.
    name: Option<&'static str>,
}

type ParamValues = Vec<SmallVec<[u8; 16]>>;

impl Program {
    /// Runs once, with the values that its `Param`s had at each call.
    pub fn group(tasks: Vec<Task>) -> Self {
        let steps = vec![Step { tasks: 0..tasks.len(), segment: None }];
        let (unfused, recorded, bound, slots, uses, params, param_slots, previous) = Default::default();
        Self { tasks, unfused, steps, recorded, bound, slots, uses, params, param_slots, previous }
    }

    pub fn graph(engine: &Engine, tasks: Vec<Task>, fused: Option<Vec<Fused>>) -> Self {
        let order =
            fused.unwrap_or_else(|| (0..tasks.len()).map(|index| Fused { task: None, of: vec![index] }).collect());
        let (tasks, unfused) = arrange(tasks, order);
        let mut program = Self { steps: Vec::new(), unfused, ..Self::group(tasks) };
        let mut indices = FxHashMap::default();
        for task in &program.tasks {
            let slot_of = |(_, cell): &(_, Arc<ParamCell>)| {
                *indices.entry(Arc::as_ptr(cell)).or_insert_with(|| {
                    program.params.push(cell.clone());
                    program.params.len() - 1
                })
            };
            let slots = task.params.iter().map(slot_of).collect();
            program.param_slots.push(slots);
        }

        let mut start = 0;
        let runs = program.tasks[..program.unfused.len()]
            .chunk_by(|a, b| a.device == b.device && fits_in_segment(a) && fits_in_segment(b));
        for run in runs.flat_map(cut_at_suspect_inputs) {
            let tasks = start..start + run.len();
            start = tasks.end;
            program.steps.push(Step {
                segment: (run.len() > 1 && engine.optimisations.graphs)
                    .then(|| Segment::new(run, &program.param_slots[tasks.clone()], &program.unfused[tasks.clone()]))
                    .flatten(),
                tasks,
            });
        }

        for (index, task) in program.tasks.iter().enumerate() {
            for (span, buffer) in task.buffers.iter().enumerate() {
                let slot = *program.slots.entry(buffer.id).or_insert_with(|| {
                    program.recorded.push(buffer.clone());
                    program.uses.push(Vec::new());
                    program.recorded.len() - 1
                });
                program.uses[slot].push(SpanAt::Task(index, span));
            }
        }
        for (index, step) in program.steps.iter().enumerate() {
            for (span, Span { buffer, .. }) in step.segment.iter().flat_map(|segment| &segment.spans).enumerate() {
                program.uses[program.slots[buffer]].push(SpanAt::Segment(index, span));
            }
        }
        program.bound = program.recorded.clone();
        program
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks[..self.steps.last().map_or(0, |step| step.tasks.end)]
    }

    /// How many recorded tasks this one was fused from, or 0.
    pub fn fused_into(&self, task: usize) -> usize {
        self.unfused_of(task).len()
    }

    fn unfused_of(&self, task: usize) -> Range<usize> {
        self.unfused.get(task).cloned().unwrap_or_default()
    }

    /// False if the recording does not use `recorded`.
    pub fn rebind(&mut self, recorded: &Arc<BufferCore>, new: &Arc<BufferCore>) -> bool {
        let Some(&slot) = self.slots.get(&recorded.id) else { return false };
        for at in &self.uses[slot] {
            let span = match *at {
                SpanAt::Task(task, span) => &mut self.tasks[task].spans[span],
                SpanAt::Segment(step, span) => {
                    &mut self.steps[step].segment.as_mut().expect("it has spans").spans[span]
                }
            };
            span.buffer = new.id;
        }
        self.bound[slot] = new.clone();
        true
    }

    /// Two recorded buffers that stand for the same one, and that one.
    pub fn alias(&self) -> Option<[&Arc<BufferCore>; 3]> {
        let mut seen = FxHashMap::default();
        let mut bindings = self.recorded.iter().zip(&self.bound);
        bindings.find_map(|(recorded, bound)| seen.insert(bound.id, recorded).map(|first| [first, recorded, bound]))
    }

    /// The buffers that a task now uses.
    pub fn buffers_of<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Arc<BufferCore>> {
        task.buffers.iter().map(|recorded| self.slots.get(&recorded.id).map_or(recorded, |slot| &self.bound[*slot]))
    }

    /// Lists of spans that between them name every buffer.
    fn spans(&self) -> impl Iterator<Item = &[Span]> {
        self.steps.iter().flat_map(|step| {
            let apart = if step.segment.is_some() { &[] } else { &self.tasks[step.tasks.clone()] };
            step.segment.iter().map(|segment| &segment.spans[..]).chain(apart.iter().map(|task| &task.spans[..]))
        })
    }

    fn work_of(&self, index: usize, values: &ParamValues) -> Work {
        let mut work = self.tasks[index].work.clone();
        if let (Work::Launch(launch), Some(slots)) = (&mut work, self.param_slots.get(index)) {
            for ((bytes, _), slot) in self.tasks[index].params.iter().zip(slots) {
                launch.arguments.values[bytes.clone()].copy_from_slice(&values[*slot]);
            }
        }
        work
    }
}

/// Gives a program's `tasks` and `unfused`.
fn arrange(recorded: Vec<Task>, order: Vec<Fused>) -> (Vec<Task>, Vec<Range<usize>>) {
    let mut recorded: Vec<_> = recorded.into_iter().map(|task| Some(Task { call: None, ..task })).collect();
    let (count, mut tasks, mut spare, mut unfused) = (order.len(), Vec::new(), Vec::new(), Vec::new());
    for Fused { task, of } in order {
        let (start, list) = (count + spare.len(), if task.is_some() { &mut spare } else { &mut tasks });
        list.extend(of.into_iter().map(|index| recorded[index].take().expect("each task has one place")));
        tasks.extend(task);
        unfused.push(start..count + spare.len());
    }
    tasks.extend(spare);
    (tasks, unfused)
}

fn fits_in_segment(task: &Task) -> bool {
    let is_plain = task.action == Action::Run && task.device != 0 && task.margin == 0;
    is_plain && matches!(task.work, Work::Launch(_) | Work::Fill(_) | Work::Copy(Route::Within))
}

/// Cuts a run before each command that tolerates no poison, and reads what an earlier one may have spoilt by a fault.
/// The executor can then hold it back until the verdict is known.
fn cut_at_suspect_inputs(mut run: &[Task]) -> impl Iterator<Item = &[Task]> {
    std::iter::from_fn(move || {
        let mut suspect = FxHashSet::<BufferId>::default();
        let must_wait = |task: &Task| {
            let reads_suspect = task.spans.iter().any(|span| span.mode.reads() && suspect.contains(&span.buffer));
            if reads_suspect || task.work.can_fault() {
                suspect.extend(task.spans.iter().filter(|span| span.mode.writes()).map(|span| span.buffer));
            }
            reads_suspect && !task.work.tolerates_poison()
        };
        let len = run.iter().position(must_wait).unwrap_or(run.len());
        run.split_off(..len).filter(|piece| !piece.is_empty())
    })
}

impl Segment {
    fn new(tasks: &[Task], param_slots: &[Vec<usize>], unfused: &[Range<usize>]) -> Option<Self> {
        let RecordedPlan { spans, parts, edges, span_of } = RecordedPlan::of(tasks.iter().map(Task::request))?;
        let (mut commands, mut anchors, mut patches) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (task, span_of)) in tasks.iter().zip(span_of).enumerate() {
            let region = |(index, span): (usize, &Span)| Region {
                len: span.range.len(),
                written: span.mode.writes(),
                has_gaps: task.has_gaps(index),
                ..Region::default()
            };
            commands.push(Command {
                work: task.work.clone(),
                regions: task.spans.iter().enumerate().map(region).collect(),
            });
            let anchor = |(span, outer): (&Span, Option<usize>)| {
                outer.map(|outer| (outer, span.range.start - spans[outer].range.start))
            };
            anchors.push(task.spans.iter().zip(span_of).map(anchor).collect());
            patches.extend(task.params.iter().map(|(bytes, _)| Patch { command: index, bytes: bytes.clone() }));
        }
        let fused = tasks.iter().zip(unfused).filter(|(_, calls)| !calls.is_empty()).map(|(task, _)| task.label.name);
        let mut fused = Vec::from_iter(fused);
        fused.sort_unstable();
        fused.dedup();
        fused.truncate(NAMED_LAUNCHES);
        Some(Self {
            name: (!fused.is_empty()).then(|| interned(&format!("replay with {}", fused.join(", ")))),
            spans,
            parts,
            replayable: Arc::new(Replayable::new(commands, anchors, edges, patches)),
            params: param_slots.concat(),
            launches: tasks.iter().filter(|task| matches!(task.work, Work::Launch(_))).count() as u64,
        })
    }

    fn request(&self) -> Request<'_> {
        Request { spans: &self.spans, parts: &self.parts, purpose: Purpose::Task }
    }
}

impl Engine {
    pub fn run(&self, scope: &Scope, program: &Program, label: Label) -> Result<Ticket> {
        let values: ParamValues = program.params.iter().map(|cell| cell.lock().clone()).collect();
        self.transact(label, Some(scope), true, |planner, bridge| {
            self.foresee(program, planner, bridge)?;
            bridge.committed = true;

            let mut previous = program.previous.lock();
            let mut tickets = SmallVec::<[Ticket; 2]>::new();
            for step in &program.steps {
                bridge.label = label;
                let device = program.tasks.get(step.tasks.start).map_or(0, |task| task.device);
                if let Some(ticket) = step
                    .segment
                    .as_ref()
                    .and_then(|segment| bridge.add_segment(planner, segment, device, &values, &previous))
                {
                    tickets.push(ticket);
                    continue;
                }
                for index in step.tasks.clone() {
                    let (task, mut apart) = (&program.tasks[index], program.unfused_of(index));
                    bridge.label = task.label;
                    if apart.is_empty() {
                        apart = index..index + 1;
                    } else if bridge.prepare_as_one(planner, task.request()) {
                        tickets.push(bridge.add_task(planner, task, &mut program.work_of(index, &values), &previous));
                        continue;
                    }
                    for (index, task) in apart.clone().zip(&program.tasks[apart]) {
                        bridge.label = task.label;
                        // To stop here and try again would submit the earlier tasks twice.
                        planner.prepare(task.request(), bridge).expect("what was foreseen is not refused");
                        tickets.push(bridge.add_task(planner, task, &mut program.work_of(index, &values), &previous));
                    }
                }
            }

            bridge.label = label;
            let whole = match &tickets[..] {
                [only] => only.clone(),
                _ => bridge.add_join(tickets.iter().map(|ticket| Edge::data(ticket.op)), tickets.is_empty()),
            };
            *previous = match tickets.len() {
                1..=DIRECT_PREDECESSORS => tickets.iter().map(|ticket| ticket.op).collect(),
                _ => SmallVec::from_elem(whole.op, 1),
            };
            Ok(whole)
        })
    }

    /// Finds every reason to refuse the program before any of it is planned, and asks for the storage that it will
    /// start with. Blocks that it needs beyond those get their storage when they are about to be used.
    fn foresee(&self, program: &Program, planner: &mut Planner, bridge: &mut Bridge<'_>) -> Result<(), Stop> {
        program
            .spans()
            .try_for_each(|spans| planner.gather(spans, bridge))
            .map_err(|refusal| self.explain(refusal, []))?;
        planner.begin_request();
        let (mut needs, mut seen) = (Vec::<Need>::new(), FxHashSet::default());
        let mut add = |more: Vec<Need>| needs.extend(more.into_iter().filter(|need| seen.insert(need.clone())));
        for step in &program.steps {
            let tasks = &program.tasks[step.tasks.clone()];
            let segment = step.segment.as_ref();
            if let Some(more) = segment.and_then(|segment| planner.foresee_together(segment.request(), bridge)) {
                bridge.check_device(tasks[0].device)?;
                add(more);
                continue;
            }
            for (index, task) in step.tasks.clone().zip(tasks) {
                bridge.check_device(task.device)?;
                let apart = &program.tasks[program.unfused_of(index)];
                if !apart.is_empty()
                    && let Some(more) = planner.foresee_together(task.request(), bridge)
                {
                    add(more);
                    continue;
                }
                for task in if apart.is_empty() { std::slice::from_ref(task) } else { apart } {
                    let more = planner.foresee(task.request(), bridge);
                    let more = more.map_err(|refusal: Refusal| self.explain(refusal, program.buffers_of(task)))?;
                    add(more);
                }
            }
        }
        if needs.is_empty() {
            return Ok(());
        }
        let mut at_once = planner.fitting_now(&needs, bridge).map_err(|refusal| self.explain(refusal, []))?;
        at_once.extend(planner.foresee_write_backs(&needs, bridge).into_iter().filter(|need| !seen.contains(need)));
        if bridge.has_storage(&at_once) { Ok(()) } else { Err(Stop::Needs(at_once)) }
    }
}

impl Bridge<'_> {
    /// Prepares a request that stands for several commands, unless they do not fit together, or one of them could be
    /// held up or skipped for a reason that the others do not share.
    fn prepare_as_one(&mut self, planner: &mut Planner, request: Request<'_>) -> bool {
        planner.prepare_together(request, self) && planner.edges().iter().all(|edge| self.session.is_certain(*edge))
    }

    /// Adds the commands as one operation, if they can be one.
    fn add_segment(
        &mut self,
        planner: &mut Planner,
        segment: &Segment,
        device: usize,
        values: &ParamValues,
        after: &[OpId],
    ) -> Option<Ticket> {
        self.prepare_as_one(planner, segment.request()).then_some(())?;
        let values = segment.params.iter().flat_map(|slot| &values[*slot]).copied().collect();
        let submission = Submission {
            start: None,
            site: Site::numbered(device),
            work: None,
            replay: Some(Replay { of: segment.replayable.clone(), values }),
            tally: Tally::Launches(segment.launches),
            label: Label { name: segment.name.unwrap_or(self.label.name), ..self.label },
            is_task: true,
        };
        let places = planner.places().iter().copied().zip(segment.spans.iter().map(|span| span.mode.writes()));
        let edges = planner.edges().iter().copied().chain(after.iter().copied().map(Edge::order));
        let op = self.session.add(submission, self.scope, places, edges);
        self.trace_task(op, segment.request());
        planner.commit(segment.request(), op, self);
        Some(self.session.start_with_ticket(op))
    }
}
