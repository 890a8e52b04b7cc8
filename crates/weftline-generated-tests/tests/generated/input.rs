//! What an item is given: two numbers of each type, often from the edges of its range.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use fastrand::Rng;
use weftline::prelude::*;

#[derive(Debug, Clone, Copy, Pod, Zeroable, Data)]
#[repr(C)]
pub struct Input {
    pub f64s: [f64; 2],
    pub u64s: [u64; 2],
    pub i64s: [i64; 2],
    pub usizes: [usize; 2],
    pub isizes: [isize; 2],
    pub f32s: [f32; 2],
    pub u32s: [u32; 2],
    pub i32s: [i32; 2],
    pub u16s: [u16; 2],
    pub i16s: [i16; 2],
    pub u8s: [u8; 2],
    pub i8s: [i8; 2],
    padding: u32,
}

fn integer<T: Integer>(rng: &mut Rng) -> T {
    match rng.usize(..8) {
        0 => T::MIN + rng.u8(..2).cast(),
        1 => T::MAX - rng.u8(..2).cast(),
        2..5 => rng.i8(-3..9).cast(),
        5 => (rng.u64(..) >> rng.u32(..64)).cast(),
        _ => rng.u64(..).cast(),
    }
}

fn float<T: Float>(rng: &mut Rng) -> T {
    let size = match rng.usize(..12) {
        0 => [0.0, f64::INFINITY, f64::NAN, T::MAX.cast(), 1e-42, 1e-310][rng.usize(..6)],
        // Where conversions to integers saturate.
        1 => 2f64.powi([7, 8, 15, 16, 31, 32, 63, 64][rng.usize(..8)]) - f64::from(rng.u8(..3)) / 2.0,
        2 | 3 => f64::from(rng.u8(..16)) / 2.0,
        4 => rng.f64() * 2f64.powi(rng.i32(-150..130)),
        _ => rng.f64() * 100.0,
    };
    T::from_f64(if rng.bool() { size } else { -size })
}

impl Input {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            f64s: from_fn(|_| float(rng)),
            u64s: from_fn(|_| integer(rng)),
            i64s: from_fn(|_| integer(rng)),
            usizes: from_fn(|_| integer(rng)),
            isizes: from_fn(|_| integer(rng)),
            f32s: from_fn(|_| float(rng)),
            u32s: from_fn(|_| integer(rng)),
            i32s: from_fn(|_| integer(rng)),
            u16s: from_fn(|_| integer(rng)),
            i16s: from_fn(|_| integer(rng)),
            u8s: from_fn(|_| integer(rng)),
            i8s: from_fn(|_| integer(rng)),
            padding: 0,
        }
    }
}
