//! The algorithms in Rust, for the host and simulated devices. They take bytes, which are aligned for their format.
//!
//! Each is generic, so that only a program which calls it pays for compiling it. With rayon's code for every size of
//! number, they would be a sixth of this library's.

mod compact;
mod histogram;
mod scan;
mod sort;

use bytemuck::Pod;

pub(super) use self::compact::compact;
pub(super) use self::histogram::histogram;
pub(super) use self::scan::scan;
pub(super) use self::sort::{Pair, sort, sort_by_key};

/// The fewest elements that are worth handing to another thread.
const GRAIN: usize = 1 << 15;

/// An unsigned integer type, standing for the bits of any number of its size.
trait Bits: Pod + Ord + Send + Sync + Into<u64> {
    fn truncating(bits: u64) -> Self;
}

macro_rules! bits {
    ($($integer:ty)*) => {$(
        impl Bits for $integer {
            #[inline]
            fn truncating(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
bits!(u8 u16 u32 u64);

/// Picks the instance of a function that is generic over [`Bits`] for the size of a type. The others are not compiled.
macro_rules! for_size {
    ($number:ty, $function:ident) => {
        (const {
            match size_of::<$number>() {
                1 => $function::<u8>,
                2 => $function::<u16>,
                4 => $function::<u32>,
                _ => $function::<u64>,
            }
        })
    };
}
use for_size;

/// An empty range has no address, and so no alignment.
fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Copies an element whose size is known only at run time, with no call for the usual sizes.
#[inline]
fn copy_element(from: &[u8], to: &mut [u8]) {
    match to.len() {
        1 => to[0] = from[0],
        2 => to[..2].copy_from_slice(&from[..2]),
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        size => to.copy_from_slice(&from[..size]),
    }
}
