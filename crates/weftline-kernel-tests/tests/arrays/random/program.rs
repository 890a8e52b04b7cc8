//! Programs as data, and how a seed makes one.

use fastrand::Rng;

/// Each has the program's shape. One more buffer holds single numbers.
pub const ARRAYS: usize = 3;
pub const NUMBERS: usize = 6;

/// A box of a buffer that is seen as having `shape`. Shapes of fewer dimensions begin with ones.
#[derive(Debug, Clone, Copy)]
pub struct Area {
    pub buffer: usize,
    pub shape: [usize; 3],
    pub start: [usize; 3],
    pub extent: [usize; 3],
}

impl Area {
    pub fn len(&self) -> usize {
        self.extent.iter().product()
    }

    /// Those of its elements, counted from its start, row by row.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [_, rows, columns] = self.extent;
        (0..self.len()).map(move |item| [item / columns / rows, item / columns % rows, item % columns])
    }

    pub fn index(&self, position: [usize; 3]) -> usize {
        (0..3).fold(0, |index, axis| index * self.shape[axis] + self.start[axis] + position[axis])
    }

    /// The indices of its elements.
    pub fn rows(self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let first_column = Self { extent: [self.extent[0], self.extent[1], self.extent[2].min(1)], ..self };
        first_column.positions().map(move |first| self.index(first)..self.index(first) + self.extent[2])
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Salt {
    Literal(f32),
    Param,
    Element(Area),
}

#[derive(Debug, Clone, Copy)]
pub enum Edge {
    Nearest,
    Wrapping,
    Padded(f32),
}

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Stir(Salt, Area),
    Relay(Area),
    Number(Salt),
    Stencil(Area, usize, Edge),
    Gather(Area),
    AddUp(Area),
    Measure([Area; 3]),
    Fill(f32),
    Upload,
    Copy(Area),
    HostTask(Area),
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub rank: usize,
    /// What it writes; for `AddUp`, what it reads.
    pub area: Area,
    pub action: Action,
}

impl Step {
    pub fn is_call(&self) -> bool {
        !matches!(self.action, Action::Fill(_) | Action::Upload | Action::Copy(_) | Action::HostTask(_))
    }
}

#[derive(Debug)]
pub struct Program {
    pub rank: usize,
    pub shape: [usize; 3],
    pub steps: Vec<Step>,
    pub weights: [f64; 3],
}

/// Around a warp, a leaf, a group's threads and the most items of one group.
const SHAPES: [&[[usize; 3]]; 3] = [
    &[
        [1, 1, 1],
        [1, 1, 3],
        [1, 1, 33],
        [1, 1, 256],
        [1, 1, 257],
        [1, 1, 1025],
        [1, 1, 2470],
        [1, 1, 4096],
        [1, 1, 4097],
    ],
    &[[1, 1, 7], [1, 2, 3], [1, 9, 1], [1, 23, 31], [1, 64, 64], [1, 257, 5], [1, 33, 128], [1, 31, 129], [1, 9, 515]],
    &[[1, 4, 5], [2, 1, 2], [3, 4, 2], [13, 6, 7], [16, 16, 16], [29, 9, 17], [5, 3, 259], [24, 2, 130]],
];
/// Regions of these have over 2^20 items, in rows that no tile divides.
const LARGE_SHAPES: [[usize; 3]; 5] =
    [[1, 1033, 1031], [1, 1, 1_060_007], [1, 15, 110_003], [67, 63, 301], [1, 18_003, 67]];

struct Generator {
    rng: Rng,
    rank: usize,
    shape: [usize; 3],
    is_large: bool,
}

impl Program {
    pub fn small(seed: u64) -> Self {
        let (mut rng, rank) = (Rng::with_seed(seed), 1 + seed as usize % 3);
        let shape = *rng.choice(SHAPES[rank - 1]).unwrap();
        Generator { rng, rank, shape, is_large: false }.program()
    }

    pub fn large(seed: u64) -> Self {
        let shape = LARGE_SHAPES[seed as usize % LARGE_SHAPES.len()];
        let rank = shape.iter().filter(|len| **len > 1).count();
        Generator { rng: Rng::with_seed(seed), rank, shape, is_large: true }.program()
    }
}

impl Generator {
    fn program(mut self) -> Program {
        // Steps mostly share a grid and the places of its regions, or few would be fused.
        let (extent, mut steps) = (self.extent(self.shape), Vec::new());
        let starts = [(); ARRAYS].map(|()| self.start(self.shape, extent));
        let usual =
            Vec::from_iter((0..ARRAYS).map(|buffer| Area { buffer, shape: self.shape, start: starts[buffer], extent }));
        for _ in 0..if self.is_large { 2 } else { 3 } {
            let round: Vec<_> = (0..self.rng.usize(2..5)).map(|_| self.step(&usual)).collect();
            steps.extend(round.repeat(if self.is_large { 1 } else { self.rng.usize(1..4) }));
        }
        Program { rank: self.rank, shape: self.shape, steps, weights: [(); 3].map(|()| 0.1 + self.rng.f64()) }
    }

    fn extent(&mut self, shape: [usize; 3]) -> [usize; 3] {
        shape.map(|len| match self.rng.u8(..8) {
            _ if len == 1 => 1,
            0..4 => len,
            _ if self.is_large => len - self.rng.usize(1..3),
            4..6 => len - self.rng.usize(..len.min(3)),
            _ => self.rng.usize(1..=len),
        })
    }

    fn start(&mut self, shape: [usize; 3], extent: [usize; 3]) -> [usize; 3] {
        [0, 1, 2].map(|axis| {
            let room = shape[axis] - extent[axis];
            [0, room, self.rng.usize(..=room)][self.rng.usize(..3)]
        })
    }

    fn area(&mut self, shape: [usize; 3], extent: [usize; 3]) -> Area {
        Area { buffer: self.rng.usize(..ARRAYS), shape, start: self.start(shape, extent), extent }
    }

    fn element(&mut self) -> Area {
        match self.rng.u8(..5) {
            0 => self.area(self.shape, [1; 3]),
            _ => Area { buffer: ARRAYS, ..self.area([1, 1, NUMBERS], [1; 3]) },
        }
    }

    fn salt(&mut self) -> Salt {
        [Salt::Literal(self.rng.f32()), Salt::Param, Salt::Element(self.element())][self.rng.usize(..3)]
    }

    fn step(&mut self, usual: &[Area]) -> Step {
        let (mut rank, mut shape, first) = (self.rank, self.shape, self.rng.usize(..ARRAYS));
        let (area, other) = match self.rng.u8(..12) {
            0..7 => (usual[first], usual[(first + self.rng.usize(1..ARRAYS)) % ARRAYS]),
            7 => (usual[first], self.area(shape, usual[first].extent)),
            kind => {
                if kind == 8 {
                    (rank, shape) = (1, [1, 1, shape.iter().product()]);
                }
                let mut extent = self.extent(shape);
                if self.rng.u8(..8) == 0 {
                    extent[self.rng.usize(3 - rank..3)] = 0;
                }
                (self.area(shape, extent), self.area(shape, extent))
            }
        };
        let action = match self.rng.u8(..24) {
            0..3 => Action::Stir(self.salt(), other),
            3..5 => Action::Relay(other),
            5..7 => Action::Number(self.salt()),
            7..14 => {
                let edge =
                    [Edge::Nearest, Edge::Wrapping, Edge::Wrapping, Edge::Padded(self.rng.f32())][self.rng.usize(..4)];
                Action::Stencil(other, [1, 1, 2, 5][self.rng.usize(..4)], edge)
            }
            14..16 => {
                let extent = self.extent(shape).map(|len| len.min(if self.is_large { 11 } else { 300 }));
                Action::Gather(self.area(shape, extent))
            }
            16..18 => Action::AddUp(self.element()),
            18..20 => Action::Measure([(); 3].map(|()| self.element())),
            20 => Action::Fill(self.rng.f32()),
            21 => Action::Upload,
            22 => Action::Copy(other),
            _ => Action::HostTask(other),
        };
        Step { rank, area, action }
    }
}
