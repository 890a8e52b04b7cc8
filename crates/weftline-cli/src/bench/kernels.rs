//! The benchmark's kernels. Both sides of a comparison run the same code: these functions on the host, and
//! `kernels.cl` or `kernels.cu` on a device.

use anyhow::Result;
use weftline::{Args, Grid, Kernel, Local, Reads, Writes};

use super::raw::{Driver, Function, HostCode, Source};

const SOURCE: Source = Source { opencl: include_str!("kernels.cl"), cuda: include_str!("kernels.cu") };

/// The multiplier and the increment of the generator that `spin` steps.
const GENERATOR: (u32, u32) = (1_664_525, 1_013_904_223);

pub fn increment(a: &mut [u32]) {
    add(a, 1);
}

pub fn stencil(left: &[u32], centre: &[u32], right: &[u32], out: &mut [u32]) {
    for (((out, left), centre), right) in out.iter_mut().zip(left).zip(centre).zip(right) {
        *out = left.wrapping_add(*centre).wrapping_add(*right).wrapping_add(1);
    }
}

pub fn add(a: &mut [u32], n: u32) {
    a.iter_mut().for_each(|x| *x = x.wrapping_add(n));
}

pub fn scale(a: &mut [u32], factor: u32, n: u32) {
    a.iter_mut().for_each(|x| *x = x.wrapping_mul(factor).wrapping_add(n));
}

/// Reverses each group's elements, as a device does through local memory, and flips the bits of `n`.
pub fn exchange(a: &mut [u32], n: u32, group: usize) {
    a.chunks_mut(group).for_each(<[u32]>::reverse);
    a.iter_mut().for_each(|x| *x ^= n);
}

/// Takes time in proportion to `rounds`, each of which shows in the result.
#[inline(never)]
fn spin(a: &mut [u32], rounds: u32) {
    (0..rounds).for_each(|_| scale(std::hint::black_box(a), GENERATOR.0, GENERATOR.1));
}

/// What `spin` computes, in logarithmic time.
pub fn jump_ahead(a: &mut [u32], mut rounds: u32) {
    let (mut factor, mut n) = GENERATOR;
    while rounds > 0 {
        if rounds % 2 == 1 {
            scale(a, factor, n);
        }
        (factor, n, rounds) = (factor.wrapping_mul(factor), n.wrapping_mul(factor).wrapping_add(n), rounds / 2);
    }
}

/// `items` work-items in groups of `group`.
pub fn grid(items: usize, group: usize) -> Grid {
    Grid::new([items]).group([group])
}

type In = Reads<u32>;
type Out = Writes<u32>;

/// The kernels as weftline launches them.
pub struct Kernels {
    pub increment: Kernel<Out>,
    pub stencil: Kernel<(In, In, In, Out)>,
    pub accumulate: Kernel<(In, Out)>,
    pub add: Kernel<(Out, u32)>,
    pub scale: Kernel<(Out, u32, u32)>,
    pub exchange: Kernel<(Out, u32, Local<u32>)>,
    pub spin: Kernel<(Out, u32)>,
}

impl Kernels {
    pub fn new() -> Self {
        fn named<A: Args>(name: &str) -> Kernel<A> {
            Kernel::new(name).opencl(SOURCE.opencl).cuda(SOURCE.cuda)
        }
        Self {
            increment: named::<Out>("increment").host(|_, a| increment(a)),
            stencil: named::<(In, In, In, Out)>("stencil").host(|_, (l, c, r, out)| stencil(l, c, r, out)),
            accumulate: named::<(In, Out)>("accumulate")
                .host(|_, (a, sum)| sum.iter_mut().zip(a).for_each(|(sum, a)| *sum = sum.wrapping_add(*a))),
            add: named::<(Out, u32)>("add").host(|grid, (a, n)| add(&mut a[..grid.items()[0]], n)),
            scale: named::<(Out, u32, u32)>("scale")
                .host(|grid, (a, factor, n)| scale(&mut a[..grid.items()[0]], factor, n)),
            exchange: named::<(Out, u32, Local<u32>)>("exchange")
                .host(|grid, (a, n, shared)| exchange(&mut a[..grid.items()[0]], n, shared.len())),
            spin: named::<(Out, u32)>("spin").host(|_, (a, rounds)| spin(a, rounds)),
        }
    }
}

/// The kernels as hand-written code launches them.
#[derive(Clone, Copy)]
pub struct Functions {
    pub increment: Function,
    pub stencil: Function,
    pub add: Function,
    pub scale: Function,
    pub exchange: Function,
    pub spin: Function,
}

impl Functions {
    pub fn build(driver: &mut dyn Driver) -> Result<Self> {
        // SAFETY: these run only as launches, whose caller vouches for the arguments.
        let host: [(&str, HostCode); 6] = unsafe {
            [
                ("increment", |call| increment(call.slice_mut(0))),
                ("stencil", |call| stencil(call.slice(0), call.slice(1), call.slice(2), call.slice_mut(3))),
                ("add", |call| add(&mut call.slice_mut(0)[..call.items], call.word(1))),
                ("scale", |call| scale(&mut call.slice_mut(0)[..call.items], call.word(1), call.word(2))),
                ("exchange", |call| exchange(&mut call.slice_mut(0)[..call.items], call.word(1), call.group)),
                ("spin", |call| spin(call.slice_mut(0), call.word(1))),
            ]
        };
        let [increment, stencil, add, scale, exchange, spin] = driver.functions(SOURCE, host)?;
        Ok(Self { increment, stencil, add, scale, exchange, spin })
    }
}
