//! One call as one launch.

use std::sync::Arc;

use smallvec::SmallVec;
use weftline_ir::pass::{self, Argument, Edge, Form, Memory, Pass, Repeated, Stage, Word};
use weftline_ir::{Parameter, Type};

use super::bind::{self, Draft, Slots};
use super::build::{self, Key};
use super::call::mode;
use super::form::Load;
use super::{Call, Window};
use crate::engine::{Engine, ParamCell, Task};
use crate::error::Result;

/// Every argument gets slots of its own, so that the code does not depend on their values.
struct Apart<'a> {
    draft: Draft<'a>,
    /// Only when the code has to be made.
    types: Option<(Vec<Memory>, Vec<Type>)>,
}

impl Slots for Apart<'_> {
    #[inline]
    fn memory(&mut self, parameter: &'static Parameter, window: &Window) -> (u32, usize) {
        if let Some((memories, _)) = &mut self.types {
            memories.push(Memory { name: parameter.name, ty: parameter.ty.clone(), written: parameter.kind.writes() });
        }
        (self.draft.add_memory(window, window.bytes(), mode(parameter)), 0)
    }

    #[inline]
    fn value(&mut self, parameter: &'static Parameter, bytes: &[u8], cell: Option<&Arc<ParamCell>>) -> usize {
        if let Some((_, values)) = &mut self.types {
            values.push(parameter.ty.clone());
        }
        self.draft.add_value(bytes, cell)
    }

    #[inline]
    fn offset(&mut self, offset: usize) -> Word {
        self.draft.add_word(offset)
    }

    #[inline]
    fn size(&mut self, size: usize) -> Word {
        self.draft.add_word(size)
    }
}

/// All that an argument changes in the code.
#[inline]
fn variety(argument: &Argument) -> u8 {
    match argument {
        Argument::Nothing => 0,
        Argument::Value(_) => 1,
        Argument::Data(_) => 2,
        Argument::Leaves(_) => 3,
        Argument::Near(near) => {
            let edge = match near.edge {
                Edge::Nearest => 4,
                Edge::Padded(_) => 5,
                Edge::Wrap { repeatedly } => 6 + u8::from(repeatedly),
            };
            near.apart.iter().fold(edge, |bits, apart| 2 * bits + u8::from(*apart))
        }
    }
}

#[cold]
fn pass(call: &Call, form: Form) -> Pass {
    let mut task = Task::new(call.device, call.label);
    let mut slots = Apart { draft: Draft::new(&mut task), types: Some(Default::default()) };
    let grid = bind::grid(&mut slots, call, bind::has_position(call));
    let arguments = call.parameters().map(|(parameter, given)| bind::argument(&mut slots, parameter, given)).collect();
    let stage = Stage { grid, calls: vec![Repeated::Once(pass::Call { kernel: call.kernel, arguments })] };
    let (memories, values) = slots.types.unwrap_or_default();
    Pass { form, memories, values, words: slots.draft.words.len(), stages: vec![Repeated::Once(stage)] }
}

/// Fills a new task of the call's device. The call is one launch.
#[inline]
pub(crate) fn task(engine: &Engine, call: &Call, task: &mut Task) -> Result<()> {
    let load = Load::of(call);
    let form = load.form(engine, call.device).expect("a call is cut into single launches");
    let mut slots = Apart { draft: Draft::new(task), types: None };
    bind::grid(&mut slots, call, bind::has_position(call));
    let mut varieties = SmallVec::new();
    for (parameter, given) in call.parameters() {
        varieties.push(variety(&bind::argument(&mut slots, parameter, given)));
    }
    let built = build::for_call(engine, call, Key { form, rank: call.rank, varieties }, || pass(call, form))?;
    slots.draft.finish(engine, built, load.groups(form))
}

/// The code that a device of this dialect would be given for the call. It need not exist.
pub(crate) fn source(engine: &Engine, call: &Call, dialect: weftline_ir::Dialect) -> Result<String> {
    let mut call = call.clone();
    if Load::of(&call).form_on_device(&engine.optimisations).is_none() {
        super::cut::stop_at_leaves(&mut call);
    }
    let form = Load::of(&call).form_on_device(&engine.optimisations).expect("any grid can give its leaves");
    let target = weftline_ir::Target {
        dialect,
        has_f64: true,
        has_int64_atomics: true,
        rounds_f32: true,
        misfolds_math: false,
        defers_checks: engine.optimisations.deferred_checks,
    };
    build::print(&pass(&call, form), target, call.label).map(|printed| printed.code)
}
