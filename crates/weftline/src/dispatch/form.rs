//! How a launch's items are shared out among a device's threads. No result depends on the choice.

use weftline_ir::Kind;
use weftline_ir::pass::{Form, LEAF, TILE_ITEMS};

use super::{Call, Given};
use crate::engine::Engine;
use crate::optimisations::Optimisations;

/// From this many items on, there are enough to fill a large GPU with several for each thread.
const MANY_ITEMS: usize = 1 << 20;
/// A kernel of at most so many operations is taken to wait for memory, and gains from having more loads in flight.
const LIGHT_COST: u64 = 160;
/// One work-group takes a grid of at most so many items, and so many operations in any one call. Beyond either, the
/// other compute units are worth a launch.
const GROUP_ITEMS: usize = 4096;
const GROUP_WORK: u64 = 1 << 18;
/// What OpenCL promises of a group's memory, less some for flags and alignment.
const GROUP_BYTES: usize = (32 << 10) - 256;
pub(super) const GROUP_THREADS: usize = 1024;

/// What the choice depends on, for one call or for several on one grid.
#[derive(Clone, Copy)]
pub(super) struct Load {
    rank: usize,
    grid: [usize; 3],
    pub items: usize,
    leaves: usize,
    /// Of an item in all the calls, and in the dearest.
    cost: u64,
    highest_cost: u64,
    has_loops: bool,
    is_for_groups: bool,
    /// The bytes that an item contributes to reductions whose results are wanted.
    total_bytes: usize,
    /// Whether there is a reduction that stops at its leaves.
    pub has_leaves: bool,
}

impl Load {
    #[inline]
    pub fn of(call: &Call) -> Self {
        let (kernel, mut total_bytes, mut has_leaves, mut is_for_groups) = (call.kernel, 0, false, false);
        for (parameter, given) in call.parameters() {
            match (parameter.kind, given) {
                (_, Given::Leaves(_)) => has_leaves = true,
                (Kind::Reduce(_), _) => total_bytes += parameter.ty.size(),
                (Kind::Group { .. }, _) => is_for_groups = true,
                _ => {}
            }
        }
        let (rank, grid, items, leaves, cost) = (call.rank, call.grid, call.items(), call.leaves(), kernel.cost);
        Self {
            rank,
            grid,
            items,
            leaves,
            cost,
            highest_cost: cost,
            has_loops: kernel.has_loops,
            is_for_groups,
            total_bytes,
            has_leaves,
        }
    }

    /// `None` if they cannot share a pass over their grid.
    pub fn joined(self, other: Self) -> Option<Self> {
        let is_alike =
            (self.rank, self.grid) == (other.rank, other.grid) && !self.is_for_groups && !other.is_for_groups;
        is_alike.then(|| Self {
            cost: self.cost.saturating_add(other.cost),
            highest_cost: self.highest_cost.max(other.highest_cost),
            has_loops: self.has_loops || other.has_loops,
            total_bytes: self.total_bytes + other.total_bytes,
            has_leaves: self.has_leaves || other.has_leaves,
            ..self
        })
    }

    /// The most items whose contributions fit in a group's memory, beside a result for every leaf.
    fn capacity(&self) -> usize {
        GROUP_BYTES
            .checked_div(self.total_bytes)
            .map_or(GROUP_ITEMS, |values| values.saturating_sub(LEAF).min(GROUP_ITEMS))
    }

    /// Whether one work-group can do it, about as soon as a launch of its own would.
    #[inline]
    pub fn is_small(&self) -> bool {
        let is_short = self.items <= TILE_ITEMS || self.highest_cost.saturating_mul(self.items as u64) <= GROUP_WORK;
        let fits = self.items <= self.capacity() && (self.total_bytes == 0 || self.leaves <= LEAF);
        is_short && fits && !self.has_leaves && !self.is_for_groups
    }

    /// `None` if no one launch can give the results of its reductions.
    #[inline]
    pub fn form(&self, engine: &Engine, device: usize) -> Option<Form> {
        if engine.devices[device].description.dialect.runs_rust() {
            Some(Form::Host)
        } else {
            self.form_on_device(&engine.optimisations)
        }
    }

    #[inline]
    pub fn form_on_device(&self, optimisations: &Optimisations) -> Option<Form> {
        if self.is_for_groups {
            return Some(Form::Groups);
        }
        if self.total_bytes > 0 && self.leaves > 1 {
            let is_small = self.is_small() && optimisations.one_group;
            return is_small.then(|| Form::OneGroup { threads: GROUP_THREADS, capacity: self.capacity() });
        }
        let (columns, lines, reduces) =
            (self.grid[2], self.grid[0] * self.grid[1], self.total_bytes > 0 || self.has_leaves);
        let streams =
            self.items >= MANY_ITEMS && self.cost <= LIGHT_COST && !self.has_loops && optimisations.coarsening;
        let (lanes, each) = match (self.rank, streams, reduces) {
            (2.., ..) if columns <= LEAF / 2 => (columns.next_power_of_two(), 1),
            (_, true, true) => (32, LEAF / 32),
            (1, true, _) => (TILE_ITEMS, 4),
            (_, true, _) => (64, 4),
            (1, ..) | (_, _, true) => (LEAF, 1),
            _ => (64, 1),
        };
        // Stacking leaves threads idle in the last group of each column, which is little only where there are many.
        Some(Form::Tiles { lanes, each, stacked: self.rank > 1 && lines >= 8 * TILE_ITEMS / lanes })
    }

    /// The work-groups of a launch.
    #[inline]
    pub fn groups(&self, form: Form) -> usize {
        let lines = self.grid[0] * self.grid[1];
        match form {
            Form::Tiles { lanes, each, stacked } => {
                let (across, segments) = (self.grid[2].div_ceil(lanes * each), TILE_ITEMS / lanes);
                if stacked { lines.div_ceil(segments) * across } else { (lines * across).div_ceil(segments) }
            }
            Form::OneGroup { .. } => 1,
            Form::Groups | Form::Host => self.items,
        }
    }
}
