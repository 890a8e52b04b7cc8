//! The hand-written side: `by_hand.c` on a device, and rayon loops on the host.

use anyhow::Result;
use bytemuck::Pod;
use rayon::prelude::*;

use super::CALLS;
use crate::bench::Bench;
use crate::bench::raw::Argument::{Memory as In, Word};
use crate::bench::raw::{Driver, Function, HostCode, Launch, Memory, Source, Stream};
use crate::bench::timing::{Sample, Stopwatch};

pub const GROUP: usize = 256;
/// The elements that a thread of the host takes at a time.
const CHUNK: usize = 1 << 14;

pub struct ByHand {
    pub driver: Box<dyn Driver>,
    pub stream: Stream,
    /// The one that is measured.
    pub function: Function,
    scatter: Function,
    checksum: Function,
}

impl ByHand {
    pub fn new(bench: &Bench, kernel: &str) -> Result<Self> {
        let (mut driver, code) = (bench.driver()?, include_str!("by_hand.c"));
        driver.round_correctly();
        let kernels = [kernel, "scatter", "checksum"].map(|name| (name, on_host(name)));
        let [function, scatter, checksum] = driver.functions(Source { opencl: code, cuda: code }, kernels)?;
        Ok(Self { stream: driver.stream()?, driver, function, scatter, checksum })
    }

    /// `len` is a multiple of the group.
    pub fn scattered(&mut self, len: usize, seed: u32) -> Result<Memory> {
        let memory = self.driver.allocate(4 * len)?;
        // SAFETY: there is an item for each element.
        unsafe { self.driver.launch(self.stream, &Launch::new(self.scatter, len, GROUP, [In(memory), Word(seed)])) }?;
        Ok(memory)
    }

    pub fn holding<T: Pod>(&mut self, values: &[T]) -> Result<Memory> {
        let memory = self.driver.allocate(size_of_val(values))?;
        // SAFETY: the sizes agree, and the values outlive the wait.
        unsafe { self.driver.upload(self.stream, crate::bench::raw::Pinned::pageable(values), memory) }?;
        self.driver.wait(self.stream).map(|()| memory)
    }

    /// The memory has at least a `T`.
    pub fn first<T: Pod>(&mut self, memory: Memory) -> Result<T> {
        let room = self.driver.allocate_pinned(size_of::<T>())?;
        // SAFETY: the room is new, and is read once the copy has ended.
        unsafe {
            self.driver.download(self.stream, memory, room)?;
            self.driver.wait(self.stream).map(|()| room.slice()[0])
        }
    }

    pub fn checksum(&mut self, memory: Memory, words: usize) -> Result<u32> {
        let total = self.holding(&[0u32])?;
        let launch = Launch::new(self.checksum, 256 * GROUP, GROUP, [In(memory), Word(words as u32), In(total)]);
        // SAFETY: the memory has so many words.
        unsafe { self.driver.launch(self.stream, &launch) }?;
        self.first(total)
    }

    /// # Safety
    /// The launches suit their kernels.
    pub unsafe fn time(&mut self, launches: &[Launch]) -> Result<Sample> {
        self.driver.wait(self.stream)?;
        let stopwatch = Stopwatch::start();
        // SAFETY: the caller's promise, and one stream orders them.
        (0..CALLS).flat_map(|_| launches).try_for_each(|launch| unsafe { self.driver.launch(self.stream, launch) })?;
        stopwatch.finish(|| self.driver.wait(self.stream))
    }
}

fn on_host(name: &str) -> HostCode {
    // SAFETY: each is launched only with separate allocations of the types that `by_hand.c` declares.
    unsafe {
        match name {
            "scatter" => |call| {
                let (values, seed) = (call.slice_mut::<f32>(0).par_iter_mut().enumerate(), call.word(1));
                values.for_each(|(index, value)| *value = super::kernels::scattered(index, seed));
            },
            "checksum" => |call| {
                let terms = call
                    .slice::<u32>(0)
                    .par_iter()
                    .enumerate()
                    .map(|(index, word)| word.wrapping_mul(index as u32 | 1));
                call.slice_mut(2)[0] = terms.reduce(|| 0, u32::wrapping_add);
            },
            "triad" => |call| triad(call.slice_mut(0), call.slice(1), call.slice(2), f32::from_bits(call.word(3))),
            "eight_steps" => |call| eight_steps(call.slice_mut(0), f32::from_bits(call.word(1))),
            "partial_sums" => |call| call.slice_mut(2)[0] = sum(call.slice(0)),
            "sparse" => |call| sparse(call.slice(0), call.slice(1), call.slice(2), call.slice(3), call.slice_mut(4)),
            "nbody" => |call| nbody(call.slice(0), call.slice_mut(2)),
            "five_point" => |call| five_point(call.slice(0), call.slice_mut(1), call.word(2) as usize),
            "seven_point" => |call| seven_point(call.slice(0), call.slice_mut(1), call.word(2) as usize),
            _ => unreachable!("there is no kernel {name}"),
        }
    }
}

/// Runs `body` compiled for AVX2 and FMA where the processor has them, as a user who tunes would have it.
#[inline(always)]
fn tuned<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the processor has those features.
        return unsafe { wide(body) };
    }
    body()
}

fn triad(a: &mut [f32], b: &[f32], c: &[f32], s: f32) {
    (a.par_chunks_mut(CHUNK), b.par_chunks(CHUNK), c.par_chunks(CHUNK)).into_par_iter().for_each(|(a, b, c)| {
        tuned(
            #[inline(always)]
            || a.iter_mut().zip(b).zip(c).for_each(|((a, b), c)| *a = b + s * c),
        );
    });
}

fn eight_steps(a: &mut [f32], s: f32) {
    a.par_chunks_mut(CHUNK).for_each(|a| {
        tuned(
            #[inline(always)]
            || a.iter_mut().for_each(|a| *a = (0..8).fold(*a, |a, _| a * s + 1.0)),
        )
    });
}

/// The length is a multiple of the lanes.
fn sum(a: &[f32]) -> f32 {
    let chunk = |a: &[f32]| {
        let sums = tuned(
            #[inline(always)]
            || {
                // Inside, so that they stay in registers.
                let mut sums = [0.0; 32];
                for next in a.as_chunks::<32>().0 {
                    sums.iter_mut().zip(next).for_each(|(sum, next)| *sum += next);
                }
                sums
            },
        );
        sums.iter().sum::<f32>()
    };
    a.par_chunks(CHUNK).map(chunk).sum()
}

fn sparse(starts: &[u32], columns: &[u32], values: &[f64], x: &[f64], y: &mut [f64]) {
    y.par_chunks_mut(1024).enumerate().for_each(|(chunk, y)| {
        tuned(
            #[inline(always)]
            || {
                for (y, bounds) in y.iter_mut().zip(starts[1024 * chunk..].windows(2)) {
                    let row = bounds[0] as usize..bounds[1] as usize;
                    // SAFETY: the matrix's columns are all below the length of `x`.
                    let entry = |column: &u32| unsafe { *x.get_unchecked(*column as usize) };
                    *y = values[row.clone()]
                        .iter()
                        .zip(&columns[row])
                        .fold(0.0, |sum, (value, column)| value.mul_add(entry(column), sum));
                }
            },
        );
    });
}

fn nbody(bodies: &[[f32; 4]], forces: &mut [[f32; 4]]) {
    forces.par_iter_mut().zip(bodies).for_each(|(force, own)| {
        *force = tuned(
            #[inline(always)]
            || {
                let mut force = [0.0; 4];
                for other in bodies {
                    let (x, y, z) = (other[0] - own[0], other[1] - own[1], other[2] - own[2]);
                    let square = x.mul_add(x, y.mul_add(y, z.mul_add(z, 0.5)));
                    let pull = other[3] / (square * square.sqrt());
                    force = [x.mul_add(pull, force[0]), y.mul_add(pull, force[1]), z.mul_add(pull, force[2]), 0.0];
                }
                force
            },
        );
    });
}

/// `to[x] = factor * (centre[x] + others[..][x] + centre[x - 1] + centre[x + 1])`, with the ends apart.
#[inline(always)]
fn row<const N: usize>(to: &mut [f32], centre: &[f32], others: [&[f32]; N], factor: f32) {
    let n = to.len();
    let (centre, others) = (&centre[..n], others.map(|other| &other[..n]));
    let point = |x: usize, left: usize, right: usize| {
        factor * (others.iter().fold(centre[x], |sum, other| sum + other[x]) + centre[left] + centre[right])
    };
    (to[0], to[n - 1]) = (point(0, 0, 1), point(n - 1, n - 2, n - 1));
    #[allow(clippy::needless_range_loop, reason = "the one range lets the compiler drop every check")]
    for x in 1..n - 1 {
        to[x] = point(x, x - 1, x + 1);
    }
}

fn five_point(a: &[f32], b: &mut [f32], n: usize) {
    b.par_chunks_mut(n).enumerate().for_each(|(y, to)| {
        let line = |y: usize| &a[y.min(n - 1) * n..];
        tuned(
            #[inline(always)]
            || row(to, line(y), [line(y.saturating_sub(1)), line(y + 1)], 0.2),
        );
    });
}

fn seven_point(a: &[f32], b: &mut [f32], n: usize) {
    b.par_chunks_mut(n).enumerate().for_each(|(index, to)| {
        let (z, y, line) = (index / n, index % n, |z: usize, y: usize| &a[(z.min(n - 1) * n + y.min(n - 1)) * n..]);
        let others = [line(z.saturating_sub(1), y), line(z + 1, y), line(z, y.saturating_sub(1)), line(z, y + 1)];
        tuned(
            #[inline(always)]
            || row(to, line(z, y), others, 0.125),
        );
    });
}
