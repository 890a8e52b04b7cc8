//! Calls that share one pass over their grid, and the rule for joining them.

use std::sync::Arc;

use weftline_ir::Kind;

use super::super::form::Load;
use super::super::{Boundary, Bytes, Call, Given, Window, build};
use crate::engine::Engine;
use crate::plan::Strided;

/// Whether fused calls may need this part of their device's memory at once. The rest is for what else the program keeps
/// there, so that fusing never turns a replay that fits into one that evicts.
const MEMORY_PART: usize = 2;

#[derive(Clone, PartialEq)]
struct Use {
    window: Window,
    bytes: Strided,
    /// Whether each item touches only its own element.
    is_own: bool,
    writes: bool,
    /// The most parameters of eight bytes that it can take.
    words: usize,
}

impl Use {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.window.buffer.id == other.window.buffer.id
            && self.bytes.overlaps(&other.bytes)
    }
}

/// The distinct data and values of some calls. The limit on a kernel's parameters keeps it short.
#[derive(Clone, Default)]
pub(super) struct Needs {
    uses: Vec<Use>,
    /// Each with the address of its `Param`, or 0.
    values: Vec<(Bytes, usize)>,
}

impl Needs {
    fn of(call: &Call) -> Self {
        let mut needs = Self::default();
        call.for_each_use(|parameter, window| {
            let (is_own, writes) = (matches!(parameter.kind, Kind::Own { .. }), parameter.kind.writes());
            let words = 2 + if is_own { window.rank - 1 } else { 2 * window.rank };
            needs.uses.push(Use { window: window.clone(), bytes: window.bytes().simplified(), is_own, writes, words });
        });
        for given in &call.arguments {
            match (given, given.boundary()) {
                (Given::Value(bytes, cell), _) => {
                    needs.values.push((bytes.clone(), cell.as_ref().map_or(0, |it| Arc::as_ptr(it).addr())))
                }
                (_, Some(Boundary::Padded(bytes))) => needs.values.push((bytes.clone(), 0)),
                _ => {}
            }
        }
        needs
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.uses.iter().any(|ours| other.uses.iter().any(|theirs| ours.conflicts_with(theirs)))
    }

    /// Adds the other's, unless one launch could then not take them all.
    pub fn take_in(&mut self, engine: &Engine, device: usize, other: &Self) -> Result<(), &'static str> {
        let before = (self.uses.len(), self.values.len());
        for new in &other.uses {
            self.uses.extend((!self.uses.contains(new)).then(|| new.clone()));
        }
        for new in &other.values {
            self.values.extend((!self.values.contains(new)).then(|| new.clone()));
        }
        if before == (self.uses.len(), self.values.len()) {
            return Ok(());
        }
        // Data that is used in several ways takes its parameters and its memory once.
        let is_first = |(index, ours): &(usize, &Use)| {
            !self.uses[..*index].iter().any(|earlier| earlier.window == ours.window && earlier.words >= ours.words)
        };
        let (mut words, mut memory) = (8, 0usize);
        for (_, ours) in self.uses.iter().enumerate().filter(is_first) {
            (words, memory) = (words + ours.words, memory.saturating_add(ours.bytes.hull().len()));
        }
        words += self.values.iter().map(|(bytes, _)| bytes.len().div_ceil(8)).sum::<usize>();
        let limit = engine.devices[engine.devices[device].memory.index()].memory_limit;
        let reason = if 8 * words > build::parameter_bytes(engine, device) {
            "together they need too many parameters"
        } else if memory > limit / MEMORY_PART {
            "together they need too much of the device's memory"
        } else {
            return Ok(());
        };
        self.uses.truncate(before.0);
        self.values.truncate(before.1);
        Err(reason)
    }
}

#[derive(Clone)]
pub(super) struct Stage {
    /// Each with its number in the recording.
    pub calls: Vec<(usize, Arc<Call>)>,
    pub load: Load,
    pub needs: Needs,
}

impl Stage {
    pub fn new(index: usize, call: Arc<Call>) -> Self {
        Self { load: Load::of(&call), needs: Needs::of(&call), calls: vec![(index, call)] }
    }

    pub fn device(&self) -> usize {
        self.calls[0].1.device
    }

    /// That of its last kernel.
    pub fn name(&self) -> &'static str {
        self.calls[self.calls.len() - 1].1.kernel.name
    }

    /// Adds the other's calls after its own, or says why not.
    pub fn take_in(&mut self, engine: &Engine, other: &Self) -> Result<(), &'static str> {
        if self.device() != other.device() {
            return Err("they run on different devices");
        }
        let load = self.load.joined(other.load).filter(|_| self.calls[0].1.origin == other.calls[0].1.origin);
        let load = load.ok_or("their grids differ, or one is written for work-groups")?;
        let is_hazard = |ours: &Use, theirs: &Use| {
            ours.conflicts_with(theirs) && !(ours.is_own && theirs.is_own && ours.window == theirs.window)
        };
        if self.needs.uses.iter().any(|ours| other.needs.uses.iter().any(|theirs| is_hazard(ours, theirs))) {
            return Err("one writes what the other uses as more than its own element");
        }
        if load.form(engine, self.device()).is_none()
            || self.load.is_small() && other.load.is_small() && !load.is_small()
        {
            return Err("their reductions do not fit in a work-group's memory together");
        }
        self.needs.take_in(engine, self.device(), &other.needs)?;
        self.load = load;
        self.calls.extend(other.calls.iter().cloned());
        Ok(())
    }
}
