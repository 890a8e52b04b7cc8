//! Cuts a call along its first dimension: between devices, and into pieces that a device can hold.

use std::ops::Range;
use std::sync::Arc;

use smallvec::smallvec;
use weftline_ir::Kind;
use weftline_ir::pass::LEAF;

use super::form::Load;
use super::{Arguments, Call, Fold, Given, Instance, Window, refusal};
use crate::engine::{BufferCore, Engine, Size};
use crate::error::{Error, ErrorKind, Result};

/// A streamed piece takes this part of its device's memory: one is computed while those after it arrive and those
/// before it leave, and only the first and the last overlap nothing.
const PIECES_IN_MEMORY: usize = 8;

/// A device, and its part of each call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share {
    pub device: usize,
    pub weight: f64,
}

pub(crate) type Shares = Arc<[Share]>;

/// Whether the call can be launched as it is on its own device.
#[inline]
pub(crate) fn is_one_launch(engine: &Engine, call: &Call) -> bool {
    call.items() > 0 && Load::of(call).form(engine, call.device).is_some()
}

/// The launches that do a call, in order. Its own device is the first share's, and folds its reductions. No launch needs
/// more than `1 / squeeze` of its device's memory, unless it cannot be cut further.
pub(crate) fn cut(engine: &Engine, call: &Call, shares: &[Share], squeeze: usize) -> Result<Vec<Call>> {
    let mut cutter = Cutter { engine, squeeze, launches: Vec::new() };
    cutter.add(call.clone(), shares)?;
    Ok(cutter.launches)
}

struct Cutter<'a> {
    engine: &'a Engine,
    squeeze: usize,
    launches: Vec<Call>,
}

fn reductions(call: &Call) -> impl Iterator<Item = (usize, &'static Fold)> + use<> {
    call.instance.signature.iter().enumerate().filter_map(|(index, parameter)| Some((index, parameter.fold.as_ref()?)))
}

/// A call of one of the kernels that a reduction brings along.
fn helper(call: &Call, instance: &'static Instance, arguments: Arguments, items: usize) -> Call {
    let kernel = instance.kernel.as_ref().expect("the runtime's own kernels compile");
    Call {
        instance,
        kernel,
        arguments,
        rank: 1,
        grid: [1, 1, items],
        origin: 0,
        device: call.device,
        label: call.label,
    }
}

/// The same element, in one dimension.
fn flattened(result: &Window) -> Given {
    Given::Data(Window::flat(&result.buffer).narrowed(&(result.first()..result.first() + 1)))
}

/// Gives each reduction room for its leaves, and returns the calls that fold those.
pub(super) fn stop_at_leaves(call: &mut Call) -> Vec<Call> {
    let mut folds = Vec::new();
    for (index, fold) in reductions(call) {
        let Given::Data(result) = call.arguments[index].clone() else { continue };
        let buffer =
            BufferCore::new(&result.buffer.engine, call.leaves(), result.buffer.element_size, call.label.caller);
        buffer.set_name("(partial results)");
        call.arguments[index] = Given::Leaves(Window::flat(&buffer));
        folds.push(helper(
            call,
            (fold.kernel)(),
            smallvec![Given::Data(Window::flat(&buffer)), flattened(&result)],
            buffer.len,
        ));
    }
    folds
}

impl Cutter<'_> {
    fn budget(&self, device: usize) -> usize {
        self.engine.devices[self.engine.devices[device].memory.index()].memory_limit
    }

    fn add(&mut self, mut call: Call, shares: &[Share]) -> Result<()> {
        if call.items() == 0 {
            for (index, fold) in reductions(&call) {
                let result = call.arguments[index].window().map(flattened).expect("a reduction has its result");
                let arguments = smallvec![Given::Value(fold.identity.clone(), None), result];
                self.launches.push(helper(&call, (fold.setter)(), arguments, 1));
            }
            return Ok(());
        }
        let granule = if call.rank == 1 && reductions(&call).next().is_some() { LEAF } else { 1 };
        let is_indivisible =
            call.height() <= granule || call.kernel.parameters.iter().any(|it| it.kind == Kind::Atomics);
        let is_whole = shares.len() < 2 && call.footprint() <= self.budget(call.device) / self.squeeze;
        if (is_indivisible || is_whole) && is_one_launch(self.engine, &call) {
            return self.push(call, is_indivisible);
        }

        let folds = stop_at_leaves(&mut call);
        if is_indivisible || is_whole {
            self.push(call.clone(), is_indivisible)?;
        } else {
            let own = [Share { device: call.device, weight: 1.0 }];
            for (range, device) in self.shared_out(&call, if shares.is_empty() { &own } else { shares }, granule) {
                self.stream(&call, range, device, granule)?;
            }
        }
        folds.into_iter().try_for_each(|fold| self.add(fold, &[]))
    }

    /// Each device's rows. Those that another memory needs come first, on their own, so that they travel while the rest
    /// is computed.
    fn shared_out(&self, call: &Call, shares: &[Share], granule: usize) -> Vec<(Range<usize>, usize)> {
        let (height, total) = (call.height(), shares.iter().map(|share| share.weight).sum::<f64>());
        let (mut parts, mut start, mut weight) = (Vec::new(), 0, 0.0);
        for (index, share) in shares.iter().enumerate() {
            weight += share.weight;
            let granules = (height.div_ceil(granule) as f64 * (weight / total)).round() as usize;
            let end = if index + 1 == shares.len() { height } else { (granules * granule).clamp(start, height) };
            parts.extend((start < end).then_some((start..end, share.device)));
            start = end;
        }

        let near = call.parameters().filter_map(|(parameter, given)| match parameter.kind {
            Kind::Near { radius, .. } => Some((radius, matches!(given.boundary(), Some(super::Boundary::Wrapping)))),
            _ => None,
        });
        let (radius, wraps) = near.fold((0, false), |(radius, wraps), near| (radius.max(near.0), wraps || near.1));
        let (mut edges, mut interiors, memory) =
            (Vec::new(), Vec::new(), |part: usize| self.engine.devices[parts[part].1].memory);
        for (index, (rows, device)) in parts.iter().enumerate() {
            let (last, rim) = (parts.len() - 1, radius.next_multiple_of(granule));
            let before = if index > 0 { Some(index - 1) } else { wraps.then_some(last) };
            let after = if index < last { Some(index + 1) } else { wraps.then_some(0) };
            let is_needed = |other: Option<usize>| {
                self.engine.optimisations.edges_first
                    && rows.len() > 4 * rim
                    && other.is_some_and(|other| memory(other) != memory(index))
            };
            let start = if is_needed(before) { rows.start + rim } else { rows.start };
            let end = if is_needed(after) { (rows.end - rim) / granule * granule } else { rows.end };
            edges.extend(
                [rows.start..start, end..rows.end]
                    .into_iter()
                    .filter(|edge| !edge.is_empty())
                    .map(|edge| (edge, *device)),
            );
            interiors.push((start..end, *device));
        }
        [edges, interiors].concat()
    }

    fn stream(&mut self, call: &Call, rows: Range<usize>, device: usize, granule: usize) -> Result<()> {
        let (budget, piece) = (self.budget(device) / self.squeeze, |rows: Range<usize>| call.part(rows, device));
        let whole = piece(rows.clone());
        if whole.footprint() <= budget || rows.len() <= granule {
            return self.push(whole, true);
        }
        // What every piece needs stays on the device, and the rest grows in step with the rows.
        let least = piece(rows.start..rows.start + granule).footprint();
        let each = whole.footprint().saturating_sub(least).div_ceil(rows.len().div_ceil(granule) - 1).max(1);
        let room = budget.saturating_sub(least);
        let step = granule * (1 + room / PIECES_IN_MEMORY / each);
        rows.clone().step_by(step).try_for_each(|start| self.push(piece(start..rows.end.min(start + step)), true))
    }

    fn push(&mut self, call: Call, is_final: bool) -> Result<()> {
        if is_final && call.footprint() > self.budget(call.device) {
            return Err(self.too_large(&call));
        }
        self.launches.push(call);
        Ok(())
    }

    #[cold]
    fn too_large(&self, call: &Call) -> Error {
        let mut largest = (0, String::new());
        call.for_each_use(|parameter, window| {
            let bytes = window.bytes().hull().len();
            if bytes > largest.0 {
                largest = (bytes, format!("`{}`, {window},", parameter.name));
            }
        });
        let (needed, limit, device) =
            (Size(call.footprint()), Size(self.budget(call.device)), &self.engine.devices[call.device].selector);
        let (bytes, argument) = (Size(largest.0), largest.1);
        let message = format_args!(
            "cut as small as it can be, it needs {needed}, but the limit on {device} is {limit}; {argument} alone takes {bytes}"
        );
        refusal(call.label, ErrorKind::OutOfMemory, message)
    }
}
