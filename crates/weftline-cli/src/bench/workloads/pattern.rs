//! Sequences of small tasks, and what they must compute.

use crate::bench::kernels;

/// The elements of a buffer, and the work-items of a task, except in `Mixed`.
pub const LEN: usize = 64;
/// The buffers of `Independent`. After so many tasks, `Chain` and `Stencil` repeat as well.
pub const PERIOD: usize = 64;
const TILES: usize = 16;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Pattern {
    Chain,
    Independent,
    /// Two generations of a ring of tiles; a tile is computed from itself and its neighbours in the other generation.
    Stencil,
    Mixed,
    /// Kernels that take a while, on so many buffers in turn.
    #[value(skip)]
    Spin {
        buffers: usize,
        rounds: u32,
    },
}

/// One launch. Buffers are given by number; the kernels of `Mixed` all work on the first.
pub enum Task {
    Increment { buffer: usize },
    Stencil { from: [usize; 3], to: usize },
    Spin { buffer: usize, rounds: u32 },
    Add { items: usize, group: usize, n: u32 },
    Scale { items: usize, group: usize, factor: u32, n: u32 },
    Exchange { items: usize, group: usize, n: u32 },
}

impl Pattern {
    pub fn buffers(self) -> usize {
        match self {
            Self::Chain | Self::Mixed => 1,
            Self::Independent => PERIOD,
            Self::Stencil => 2 * TILES,
            Self::Spin { buffers, .. } => buffers,
        }
    }

    pub fn buffer_len(self) -> usize {
        if matches!(self, Self::Mixed) { 8 * 128 } else { LEN }
    }

    pub fn task(self, index: usize) -> Task {
        match self {
            Self::Chain => Task::Increment { buffer: 0 },
            Self::Independent => Task::Increment { buffer: index % PERIOD },
            Self::Stencil => {
                let from = index / TILES % 2 * TILES;
                Task::Stencil { from: neighbours(index).map(|tile| from + tile), to: TILES - from + index % TILES }
            }
            Self::Spin { buffers, rounds } => Task::Spin { buffer: index % buffers, rounds },
            Self::Mixed => {
                let [kernel, groups, size, factor, n @ ..] = scramble(index).to_le_bytes();
                let (group, n) = (32 << (size % 3), u32::from_le_bytes(n));
                let items = group * (1 + usize::from(groups % 8));
                match kernel % 3 {
                    0 => Task::Add { items, group, n },
                    // An odd factor loses no bits, so a fault in any task still shows at the end.
                    1 => Task::Scale { items, group, factor: u32::from(factor | 1), n },
                    _ => Task::Exchange { items, group, n },
                }
            }
        }
    }

    /// The earlier tasks that this one must wait for, leaving out those that they imply.
    pub fn predecessors(self, index: usize) -> Vec<usize> {
        match self {
            Self::Stencil if index < TILES => Vec::new(),
            Self::Stencil => neighbours(index).map(|tile| (index / TILES - 1) * TILES + tile).into(),
            _ => index.checked_sub(self.buffers()).into_iter().collect(),
        }
    }

    /// What each buffer holds at first.
    pub fn initial(self) -> Vec<Vec<u32>> {
        let contents = |buffer: usize| (0..self.buffer_len()).map(|i| (buffer * buffer * 131 + i) as u32).collect();
        (0..self.buffers()).map(contents).collect()
    }

    /// What each buffer holds after so many tasks, run one by one.
    pub fn expected(self, tasks: usize) -> Vec<Vec<u32>> {
        let mut data = self.initial();
        for index in 0..tasks {
            match self.task(index) {
                Task::Increment { buffer } => kernels::increment(&mut data[buffer]),
                Task::Stencil { from: [left, centre, right], to } => {
                    let mut out = std::mem::take(&mut data[to]);
                    kernels::stencil(&data[left], &data[centre], &data[right], &mut out);
                    data[to] = out;
                }
                Task::Spin { buffer, rounds } => kernels::jump_ahead(&mut data[buffer], rounds),
                Task::Add { items, n, .. } => kernels::add(&mut data[0][..items], n),
                Task::Scale { items, factor, n, .. } => kernels::scale(&mut data[0][..items], factor, n),
                Task::Exchange { items, group, n } => kernels::exchange(&mut data[0][..items], n, group),
            }
        }
        data
    }
}

fn neighbours(index: usize) -> [usize; 3] {
    [TILES - 1, 0, 1].map(|offset| (index + offset) % TILES)
}

/// Bits that look random, and are the same on both sides.
fn scramble(index: usize) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = mix(mix(index as u64 + 1));
    bits ^ bits >> 32
}

#[cfg(test)]
mod tests {
    use super::{Pattern, Task};

    /// Only CUDA follows these edges, so no other test would notice a wrong one.
    #[test]
    fn the_edges_of_a_hand_built_graph_order_all_conflicts_and_nothing_else() {
        for pattern in [Pattern::Chain, Pattern::Independent, Pattern::Stencil] {
            let access = |index| match pattern.task(index) {
                Task::Increment { buffer } => (vec![], buffer),
                Task::Stencil { from, to } => (from.to_vec(), to),
                _ => unreachable!(),
            };
            let conflict = |a, b| {
                let ((a_reads, a_writes), (b_reads, b_writes)) = (access(a), access(b));
                a_writes == b_writes || a_reads.contains(&b_writes) || b_reads.contains(&a_writes)
            };
            let mut ancestors: Vec<u128> = Vec::new();
            for task in 0..128 {
                let direct = pattern.predecessors(task);
                assert!(direct.iter().all(|&earlier| conflict(earlier, task)));
                let all = direct.iter().fold(0, |all, &earlier| all | ancestors[earlier] | 1 << earlier);
                assert!((0..task).all(|earlier| !conflict(earlier, task) || all >> earlier & 1 == 1));
                ancestors.push(all);
            }
        }
    }
}
