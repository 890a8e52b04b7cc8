//! A program's steps as commands of a queue.

use weftline::prelude::*;

use super::kernels::*;
use super::model::{Model, uploaded};
use super::program::{ARRAYS, Action, Area, Edge, Program, Salt, Step};

/// The buffers of a program of `N` dimensions.
pub struct Stage<const N: usize> {
    arrays: Vec<Array<f32, N>>,
    numbers: Buffer<f32>,
    pub param: Param<f32>,
}

/// Gives an area's data as a region of either kind, with the same code for both.
macro_rules! with_element {
    ($stage:expr, $area:expr, |$name:ident| $body:expr) => {
        if $area.buffer == ARRAYS {
            let $name = $stage.slice(&$area);
            $body
        } else {
            let $name = $stage.region(&$area);
            $body
        }
    };
}

fn stencil<const R: usize>(rank: usize, from: impl NearArg<f32>, to: impl DataArg<f32>) -> KernelCall {
    match rank {
        1 => stencil1::<R>(from, to),
        2 => stencil2::<R>(from, to),
        _ => stencil3::<R>(from, to),
    }
}

fn stencil_of(radius: usize, rank: usize, from: impl NearArg<f32>, to: impl DataArg<f32>) -> KernelCall {
    match radius {
        1 => stencil::<1>(rank, from, to),
        2 => stencil::<2>(rank, from, to),
        _ => stencil::<5>(rank, from, to),
    }
}

impl<const N: usize> Stage<N> {
    pub fn new(runtime: &Runtime, program: &Program, start: &Model) -> Result<Self> {
        let array = |values: &Vec<f32>| {
            runtime.buffer_from(values)?.shaped(std::array::from_fn(|axis| program.shape[3 - N + axis]))
        };
        let arrays = start.0[..ARRAYS].iter().map(array).collect::<Result<_>>()?;
        Ok(Self { arrays, numbers: runtime.buffer_from(&start.0[ARRAYS])?, param: Param::new(0.0) })
    }

    pub fn buffer(&self, buffer: usize) -> &Buffer<f32> {
        self.arrays.get(buffer).map_or(&self.numbers, |array| array)
    }

    pub fn region(&self, area: &Area) -> Region<f32, N> {
        let range = |axis: usize| area.start[axis]..area.start[axis] + area.extent[axis];
        self.arrays[area.buffer].region(std::array::from_fn(|axis| range(3 - N + axis)))
    }

    fn slice(&self, area: &Area) -> Region<f32, 1> {
        let first = area.index([0; 3]);
        self.buffer(area.buffer).slice(first..first + area.len())
    }

    /// Fills, copies and uploads go to `transfers`.
    pub fn submit(&self, queue: &Queue, transfers: &Queue, step: &Step) -> Result<Event> {
        match step.rank {
            1 => self.submit_on(queue, transfers, step, |area| self.slice(area)),
            _ => self.submit_on(queue, transfers, step, |area| self.region(area)),
        }
    }

    fn submit_on<const M: usize>(
        &self,
        queue: &Queue,
        transfers: &Queue,
        step: &Step,
        region: impl Fn(&Area) -> Region<f32, M>,
    ) -> Result<Event> {
        macro_rules! salted {
            ($salt:expr, |$name:ident| $call:expr) => {
                match $salt {
                    Salt::Literal($name) => $call,
                    Salt::Param => {
                        let $name = &self.param;
                        $call
                    }
                    Salt::Element(area) => with_element!(self, area, |$name| $call),
                }
            };
        }
        let to = region(&step.area);
        queue.run(match step.action {
            Action::Stir(salt, from) => salted!(salt, |salt| stir(salt, region(&from), to)),
            Action::Relay(from) => relay(region(&from), to),
            Action::Number(salt) => salted!(salt, |salt| number::<M>(salt, to)),
            Action::Stencil(from, radius, Edge::Nearest) => stencil_of(radius, M, region(&from), to),
            Action::Stencil(from, radius, Edge::Wrapping) => stencil_of(radius, M, region(&from).wrapping(), to),
            Action::Stencil(from, radius, Edge::Padded(value)) => {
                stencil_of(radius, M, region(&from).padded(value), to)
            }
            Action::Gather(table) => match M {
                1 => gather1(region(&table), to),
                2 => gather2(region(&table), to),
                _ => gather3(region(&table), to),
            },
            Action::AddUp(total) => with_element!(self, total, |total| add_up(to, total)),
            Action::Measure([least, greatest, total]) => {
                with_element!(self, total, |total| measure(to, self.slice(&least), self.slice(&greatest), total))
            }
            Action::Fill(value) => return transfers.fill_region(to, value),
            Action::Upload => return transfers.upload_region(&uploaded(step.area.len()), to),
            Action::Copy(from) => return transfers.copy_region(region(&from), to),
            Action::HostTask(from) => {
                return queue.host_task((region(&from).read(), to.read_write()), |(from, mut to)| {
                    for (to, from) in to.rows_mut().flatten().zip(from.rows().flatten()) {
                        *to = mix(*to, *from);
                    }
                });
            }
        })
    }
}
