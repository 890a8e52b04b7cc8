//! Stages as one launch. Equal arguments share a slot, and overlapping ranges a pointer, so that rounds look alike.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use weftline_ir::pass::{self, Form, Memory, Pass, Repeated, Word};
use weftline_ir::{Parameter, Type};

use super::super::bind::{self, Draft, Slots};
use super::super::call::mode;
use super::super::form::GROUP_THREADS;
use super::super::{Bytes, Call, Instance, Window, build};
use super::repeats::rolled;
use super::stage::Stage;
use crate::engine::{Engine, Fused, ParamCell, Task, interned};
use crate::error::Result;
use crate::exec::Label;
use crate::ids::MemoryId;
use crate::plan::{BufferId, Mode, Part, RecordedPlan, Span, Strided};

/// The most calls that a launch's code spells out, which bounds the time to compile it.
const WRITTEN_CALLS: usize = 64;

fn calls(stages: &[Stage]) -> impl Iterator<Item = &(usize, Arc<Call>)> {
    stages.iter().flat_map(|stage| &stage.calls)
}

/// Adds the stages as one launch, or as few as it can.
pub(super) fn add(engine: &Engine, stages: &[Stage], fused: &mut Vec<Fused>) {
    let of: Vec<_> = calls(stages).map(|(index, _)| *index).collect();
    match if of.len() < 2 { Ok(None) } else { task(engine, stages) } {
        Ok(Some(task)) => fused.push(Fused { task: Some(task), of }),
        Ok(None) if stages.len() > 1 => {
            stages.chunks(stages.len().div_ceil(2)).for_each(|half| add(engine, half, fused))
        }
        Ok(None) if of.len() > 1 => {
            for half in stages[0].calls.chunks(of.len().div_ceil(2)) {
                let load = half
                    .iter()
                    .map(|(_, call)| super::super::form::Load::of(call))
                    .reduce(|a, b| a.joined(b).unwrap_or(a));
                add(
                    engine,
                    &[Stage {
                        calls: half.to_vec(),
                        load: load.expect("a half has a call"),
                        needs: Default::default(),
                    }],
                    fused,
                );
            }
        }
        outcome => {
            if let Err(error) = outcome {
                tracing::debug!("{} calls stay apart, since their fused kernel was refused: {error}", of.len());
            }
            fused.extend(of.into_iter().map(|index| Fused { task: None, of: vec![index] }));
        }
    }
}

/// `None` if the code would be too long, or its data too finely interleaved.
fn task(engine: &Engine, stages: &[Stage]) -> Result<Option<Task>> {
    let (first, mut instances) = (&stages[0].calls[0].1, Vec::<&'static Instance>::new());
    for (_, call) in calls(stages) {
        instances.extend((!instances.iter().any(|known| std::ptr::eq(*known, call.instance))).then_some(call.instance));
    }
    let form = match stages[0].load.form(engine, first.device).expect("a stage is one launch") {
        form if stages.len() == 1 || form == Form::Host => form,
        _ => {
            // As many threads as give each the same number of items, in whole warps.
            let items = stages.iter().map(|stage| stage.load.items).max().unwrap_or(1);
            Form::OneGroup {
                threads: items.div_ceil(items.div_ceil(GROUP_THREADS)).next_multiple_of(32),
                capacity: items,
            }
        }
    };

    let mut task = Task::new(first.device, first.label);
    let merged = merge(stages);
    let Some(parts) = parts(&merged) else { return Ok(None) };
    task.parts = parts;
    let mut slots = Shared::new(Draft::new(&mut task), merged, matches!(form, Form::OneGroup { .. }));
    let described: Vec<_> = stages.iter().map(|stage| slots.describe(stage)).collect();
    let Shared { draft, memories, types, .. } = slots;
    let pass = Pass { form, memories, values: types, words: draft.words.len(), stages: rolled(&described) };
    if pass.calls().count() > WRITTEN_CALLS {
        tracing::debug!("{} calls become several launches, since they repeat too little", calls(stages).count());
        return Ok(None);
    }
    let names: Vec<_> = instances.iter().map(|instance| instance.name).collect();
    draft.task.label = Label { name: interned(&format!("fused({})", names.join(", "))), ..first.label };
    let built = build::for_fused(engine, first.device, pass, instances, draft.task.label)?;
    draft.finish(engine, built, stages[0].load.groups(form))?;
    engine.rehearse(&task)?;
    Ok(Some(task))
}

/// Ranges of one buffer that overlap, and so must be reached through one pointer.
struct Merged {
    window: Window,
    parameter: &'static Parameter,
    bytes: Strided,
    mode: Mode,
    /// Those that it was merged from, in the order of the calls.
    members: Vec<(Strided, Mode)>,
}

/// What the calls really do with each memory. The rest of its hull must be neither moved, waited for nor poisoned.
fn parts(merged: &[Merged]) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    for (span, Merged { window, members, .. }) in merged.iter().enumerate() {
        let member = |(bytes, mode): &(Strided, Mode)| Span::strided(window.buffer.id, MemoryId::HOST, *bytes, *mode);
        let plan = RecordedPlan::new(std::iter::once(&Vec::from_iter(members.iter().map(member))[..]))?;
        parts.extend(plan.parts.into_iter().map(|part| Part { span, ..part }));
    }
    Some(parts)
}

/// Every distinct use in the order of the calls, merged where hulls overlap.
fn merge(stages: &[Stage]) -> Vec<Merged> {
    let (mut uses, mut seen) = (Vec::new(), FxHashSet::default());
    for (_, call) in calls(stages) {
        call.for_each_use(|parameter, window| {
            let (bytes, mode) = (window.bytes().simplified(), mode(parameter));
            if seen.insert((window.buffer.id, bytes, mode as u8)) {
                uses.push(Merged { window: window.clone(), parameter, bytes, mode, members: Vec::new() });
            }
        });
    }
    let mut order: Vec<_> = (0..uses.len()).collect();
    order.sort_by_key(|index| (uses[*index].window.buffer.id, uses[*index].bytes.start));
    let mut sets: Vec<(BufferId, Range<usize>, Vec<usize>)> = Vec::new();
    for index in order {
        let (buffer, hull) = (uses[index].window.buffer.id, uses[index].bytes.hull());
        match sets.last_mut() {
            Some((last, so_far, members))
                if *last == buffer && (hull.start < so_far.end || hull.start == so_far.start) =>
            {
                so_far.end = so_far.end.max(hull.end);
                members.push(index);
            }
            _ => sets.push((buffer, hull, vec![index])),
        }
    }
    // By first use, so that the code does not depend on which buffers they are.
    sets.iter_mut().for_each(|(.., members)| members.sort_unstable());
    sets.sort_by_key(|(.., members)| members[0]);
    let merged = sets.into_iter().map(|(_, hull, members)| {
        let first = &uses[members[0]];
        let members = || members.iter().map(|index| &uses[*index]);
        let bytes = if members().all(|member| member.bytes == first.bytes) { first.bytes } else { hull.into() };
        let mode = match first.mode {
            Mode::Discard if first.bytes == bytes => Mode::Discard,
            _ if members().any(|member| member.mode.writes()) => Mode::ReadWrite,
            _ => Mode::Read,
        };
        let members = members().map(|member| (member.bytes, member.mode)).collect();
        Merged { window: first.window.clone(), parameter: first.parameter, bytes, mode, members }
    });
    merged.collect()
}

struct Shared<'a> {
    draft: Draft<'a>,
    memories: Vec<Memory>,
    /// The buffer and the hull of each memory.
    hulls: Vec<(BufferId, Range<usize>)>,
    types: Vec<Type>,
    values: FxHashMap<(Bytes, usize, &'static Type), usize>,
    words: FxHashMap<usize, Word>,
    /// Whether sizes are written into the code. A recording's never change, and in a step that takes nanoseconds a
    /// constant bound or divisor counts.
    has_literal_sizes: bool,
}

impl<'a> Shared<'a> {
    fn new(mut draft: Draft<'a>, merged: Vec<Merged>, has_literal_sizes: bool) -> Self {
        let (mut memories, mut hulls) = (Vec::new(), Vec::new());
        for Merged { window, parameter, bytes, mode, .. } in merged {
            draft.add_memory(&window, bytes, mode);
            memories.push(Memory { name: parameter.name, ty: parameter.ty.clone(), written: mode.writes() });
            hulls.push((window.buffer.id, bytes.hull()));
        }
        let (types, values, words) = Default::default();
        Self { draft, memories, hulls, types, values, words, has_literal_sizes }
    }

    fn describe(&mut self, stage: &Stage) -> pass::Stage {
        let has_position = stage.calls.iter().any(|(_, call)| bind::has_position(call));
        let grid = bind::grid(self, &stage.calls[0].1, has_position);
        let describe = |(_, call): &(usize, Arc<Call>)| pass::Call {
            kernel: call.kernel,
            arguments: call.parameters().map(|(parameter, given)| bind::argument(self, parameter, given)).collect(),
        };
        let calls: Vec<Repeated<_>> = rolled(&stage.calls.iter().map(describe).collect::<Vec<_>>());
        pass::Stage { grid, calls }
    }
}

impl Slots for Shared<'_> {
    fn memory(&mut self, _: &'static Parameter, window: &Window) -> (u32, usize) {
        let wanted = window.bytes().hull();
        let holds = |(buffer, hull): &(BufferId, Range<usize>)| {
            *buffer == window.buffer.id && hull.start <= wanted.start && wanted.end <= hull.end
        };
        let memory = self.hulls.iter().position(holds).expect("every use was merged");
        (memory as u32, (wanted.start - self.hulls[memory].1.start) / window.buffer.element_size)
    }

    fn value(&mut self, parameter: &'static Parameter, bytes: &[u8], cell: Option<&Arc<ParamCell>>) -> usize {
        let key = cell.map_or_else(
            || (bytes.into(), 0, &parameter.ty),
            |cell| (Bytes::new(), Arc::as_ptr(cell).addr(), &parameter.ty),
        );
        *self.values.entry(key).or_insert_with(|| {
            self.types.push(parameter.ty.clone());
            self.draft.add_value(bytes, cell)
        })
    }

    fn offset(&mut self, offset: usize) -> Word {
        *self.words.entry(offset).or_insert_with(|| self.draft.add_word(offset))
    }

    fn size(&mut self, size: usize) -> Word {
        u32::try_from(size).ok().filter(|_| self.has_literal_sizes).map_or_else(|| self.offset(size), Word::Literal)
    }

    /// As constants, positions would give each tile or streamed piece code of its own.
    fn position(&mut self, position: usize) -> Word {
        if position == 0 { self.size(0) } else { self.offset(position) }
    }
}
