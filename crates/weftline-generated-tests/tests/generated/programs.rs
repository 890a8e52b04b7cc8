//! The random programs, and what they call.

#![allow(unused, non_snake_case, clippy::all, reason = "random code has no style")]

use weftline::prelude::*;

use crate::input::Input;

/// Hashes of all the values that an item has noted.
pub type Notes = [u64; 4];
pub type Program = fn(u64, Region<Input, 1>, &Buffer<u32>, &Buffer<Notes>) -> KernelCall;

#[device]
fn note(hash: &mut u64, value: u64) {
    *hash = (*hash ^ *hash >> 29 ^ value) * 0x9e37_79b9_7f4a_7c15 + 1;
}

#[device]
fn unless_nan<T: Float>(value: T) -> T {
    if value != value { T::ONE } else { value }
}

/// The same for every NaN.
#[device]
fn bits(value: f64) -> u64 {
    if value != value { u64::MAX } else { value.to_bits() }
}

#[device]
fn exchange<T: Data>(place: &mut T, new: T) -> T {
    let old = *place;
    *place = new;
    old
}

#[derive(Clone, Copy, Data)]
struct Pair<A, B> {
    first: A,
    second: B,
}

#[device]
impl<A: Data, B: Data> Pair<A, B> {
    fn new(first: A, second: B) -> Self {
        Self { first, second }
    }

    fn flipped(&self) -> Pair<B, A> {
        let &Pair { first, second } = self;
        Pair { first: second, second: first }
    }
}

include!(concat!(env!("OUT_DIR"), "/programs.rs"));
