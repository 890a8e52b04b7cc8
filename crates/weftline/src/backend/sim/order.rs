//! Which commands conflict, and what orders them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::{Command, GraphView, Work};

/// For each lane of a device, how many of its entries come before some point.
#[derive(Debug, Clone, Default)]
pub(super) struct Clock(SmallVec<[u64; 8]>);

impl Clock {
    pub fn get(&self, lane: usize) -> u64 {
        self.0.get(lane).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, lane: usize, count: u64) {
        if self.0.len() <= lane {
            self.0.resize(lane + 1, 0);
        }
        self.0[lane] = self.0[lane].max(count);
    }

    pub fn join(&mut self, other: &Clock) {
        other.0.iter().enumerate().for_each(|(lane, &count)| self.raise(lane, count));
    }
}

/// Addresses that a command reads or writes.
#[derive(Debug, Clone)]
pub(super) struct Touch {
    pub bytes: Range<usize>,
    pub written: bool,
}

impl Touch {
    pub fn conflicts_with(&self, other: &Touch) -> bool {
        (self.written || other.written) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// Exactly the bytes that a command touches: a pitched one leaves the gaps between its rows alone. Which rows a kernel
/// uses of a region with gaps is not known here, so that region is left out.
pub(super) fn touches(command: &Command) -> SmallVec<[Touch; 4]> {
    let mut all = SmallVec::new();
    for (index, region) in command.regions.iter().enumerate().filter(|(_, region)| region.len > 0) {
        let touch = |start: usize, len: usize| Touch { bytes: start..start + len, written: region.written };
        if let Work::CopyPitched(_, shape) | Work::FillPitched(_, shape) = command.work {
            all.extend(shape.row_offsets().map(|offsets| touch(region.address() + offsets[index], shape.extent[0])));
        } else if !region.has_gaps {
            all.push(touch(region.address(), region.len));
        }
    }
    all
}

/// Two commands of a graph that conflict although no path of edges joins them.
pub(super) fn missing_edge(graph: GraphView<'_>) -> Option<(usize, usize)> {
    let touched: Vec<_> = graph.commands.iter().map(touches).collect();
    let mut is_before = vec![false; touched.len()];
    for later in 0..touched.len() {
        is_before.fill(false);
        is_before[later] = true;
        for earlier in (0..=later).rev() {
            if is_before[earlier] {
                graph.edges[earlier].iter().for_each(|&edge| is_before[edge as usize] = true);
            } else if touched[earlier].iter().any(|a| touched[later].iter().any(|b| a.conflicts_with(b))) {
                return Some((earlier, later));
            }
        }
    }
    None
}
