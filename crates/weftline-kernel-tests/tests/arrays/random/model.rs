//! What a program computes, one element after another.

use super::kernels::{mix, offsets, pick};
use super::program::{ARRAYS, Action, Area, Edge, NUMBERS, Program, Salt, Step};

pub struct Model(pub Vec<Vec<f32>>);

pub fn uploaded(len: usize) -> Vec<f32> {
    (0..len).map(|item| mix(item as f32, 7.0)).collect()
}

/// Where a neighbour lies along one axis, or `None` for the padding.
fn along(wanted: isize, len: usize, edge: Edge) -> Option<usize> {
    match edge {
        Edge::Nearest => Some(wanted.clamp(0, len as isize - 1) as usize),
        Edge::Wrapping => Some(wanted.rem_euclid(len as isize) as usize),
        Edge::Padded(_) => usize::try_from(wanted).ok().filter(|index| *index < len),
    }
}

/// The order that the manual promises: halves within each 256 of a row, and then the same for their results.
fn tree_sum(terms: &[f32], row: usize) -> f32 {
    let fold = |leaf: &[f32]| {
        let mut leaf = [leaf, &vec![0.0; 256 - leaf.len()]].concat();
        for half in [128, 64, 32, 16, 8, 4, 2, 1] {
            (0..half).for_each(|index| leaf[index] += leaf[index + half]);
        }
        leaf[0]
    };
    match &Vec::from_iter(terms.chunks(row.max(1)).flat_map(|row| row.chunks(256)).map(fold))[..] {
        [] => 0.0,
        [sum] => *sum,
        sums => tree_sum(sums, sums.len()),
    }
}

/// If their shapes differ, the first is flat and the second is one element.
fn overlap(a: &Area, b: &Area) -> bool {
    let b = if a.shape == b.shape { *b } else { Area { start: [0, 0, b.index([0; 3])], ..*b } };
    let end = |area: &Area, axis: usize| area.start[axis] + area.extent[axis];
    a.buffer == b.buffer && (0..3).all(|axis| a.start[axis].max(b.start[axis]) < end(a, axis).min(end(&b, axis)))
}

/// Whether the step writes what it also uses in another way.
pub fn is_aliased(&Step { rank, area, action }: &Step) -> bool {
    let has_salt = |salt| matches!(salt, Salt::Element(element) if overlap(&area, &element));
    match action {
        Action::Stir(salt, from) => has_salt(salt) || overlap(&area, &from),
        Action::Number(salt) => has_salt(salt),
        Action::Relay(other) | Action::Gather(other) | Action::AddUp(other) | Action::HostTask(other) => {
            overlap(&area, &other)
        }
        Action::Stencil(from, radius, edge) => {
            let meets = |axis: usize| {
                let near = from.start[axis] as isize - radius as isize
                    ..(from.start[axis] + from.extent[axis] + radius) as isize;
                let written = area.start[axis]..area.start[axis] + area.extent[axis];
                near.filter_map(|wanted| along(wanted, from.shape[axis], edge)).any(|index| written.contains(&index))
            };
            from.buffer == area.buffer && (3 - rank..3).all(meets)
        }
        Action::Measure([a, b, c]) => {
            [(area, a), (area, b), (area, c), (a, b), (a, c), (b, c)].iter().any(|(a, b)| overlap(a, b))
        }
        Action::Fill(_) | Action::Upload | Action::Copy(_) => false,
    }
}

impl Model {
    pub fn new(program: &Program) -> Self {
        let len = |buffer| if buffer < ARRAYS { program.shape.iter().product() } else { NUMBERS };
        Self(Vec::from_iter(
            (0..=ARRAYS).map(|buffer| (0..len(buffer)).map(|index| mix(index as f32, buffer as f32)).collect()),
        ))
    }

    pub fn read(&self, area: Area) -> Vec<f32> {
        Vec::from_iter(area.rows().map(|row| &self.0[area.buffer][row])).concat()
    }

    fn write(&mut self, area: Area, values: &[f32]) {
        let rows = area.rows().zip(values.chunks(area.extent[2].max(1)));
        rows.for_each(|(row, values)| self.0[area.buffer][row].copy_from_slice(values));
    }

    fn stencil(&self, from: Area, rank: usize, radius: usize, edge: Edge, position: [usize; 3]) -> f32 {
        let neighbour = |offset: [isize; 3]| {
            let index = (3 - rank..3).try_fold(0, |index, axis| {
                let wanted = (from.start[axis] + position[axis]) as isize + offset[axis];
                Some(index * from.shape[axis] + along(wanted, from.shape[axis], edge)?)
            });
            match (index, edge) {
                (None, Edge::Padded(value)) => value,
                (index, _) => self.0[from.buffer][index.unwrap()],
            }
        };
        offsets(radius as isize).into_iter().map(neighbour).reduce(mix).unwrap()
    }

    pub fn apply(&mut self, &Step { rank, area, action }: &Step, param: f32) {
        let old = self.read(area);
        let salt = match action {
            Action::Stir(salt, _) | Action::Number(salt) => match salt {
                Salt::Literal(value) => value,
                Salt::Param => param,
                Salt::Element(element) => self.read(element)[0],
            },
            _ => 0.0,
        };
        let with = |from: Area| old.iter().zip(self.read(from)).map(|(to, from)| mix(*to, from));
        let new: Vec<_> = match action {
            Action::Stir(_, from) => with(from).map(|value| mix(value, salt)).collect(),
            Action::HostTask(from) => with(from).collect(),
            Action::Relay(from) => self.read(from).into_iter().map(|from| mix(from, 1.0)).collect(),
            Action::Number(_) => area
                .positions()
                .map(|at| at[3 - rank..].iter().fold(salt, |value, at| mix(value, *at as f32)))
                .collect(),
            Action::Stencil(from, radius, edge) => {
                area.positions().map(|position| self.stencil(from, rank, radius, edge, position)).collect()
            }
            Action::Gather(table) => {
                let found = |to| self.0[table.buffer][table.index(table.extent.map(|len| pick(to, len)))];
                old.iter().map(|to| mix(*to, found(*to))).collect()
            }
            Action::AddUp(total) => {
                let terms: Vec<_> = old.iter().map(|from| mix(*from, 2.0)).collect();
                return self.write(total, &[tree_sum(&terms, area.extent[2])]);
            }
            Action::Measure([least, greatest, total]) => {
                let new: Vec<_> = old.iter().map(|to| mix(*to, 3.0)).collect();
                self.write(least, &[new.iter().copied().fold(f32::INFINITY, f32::min)]);
                self.write(greatest, &[new.iter().copied().fold(f32::NEG_INFINITY, f32::max)]);
                self.write(total, &[tree_sum(&new, area.extent[2])]);
                new
            }
            Action::Fill(value) => vec![value; old.len()],
            Action::Upload => uploaded(old.len()),
            Action::Copy(from) => self.read(from),
        };
        self.write(area, &new);
    }
}
