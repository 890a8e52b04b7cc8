//! Copying large arrays in host memory.
//!
//! One core copies at a fraction of the speed of the bus to a GPU, and is slower still where it has to fault the pages
//! in. So a large copy is shared among threads, which last only as long as it does.

use std::collections::TryReserveError;
use std::mem::MaybeUninit;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::ask_for_huge_pages;

/// What a thread takes at a time: a huge page, so that two seldom wait for the same fault.
const PIECE_BYTES: usize = 2 << 20;
/// Starting a thread takes about a tenth of the time that it needs for this much.
const BYTES_PER_THREAD: usize = 4 << 20;

/// Copies with up to so many threads, the caller's among them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Copier {
    pub threads: usize,
}

impl Copier {
    /// The two are equally long.
    #[inline]
    pub fn copy<T: Pod + Send + Sync>(self, from: &[T], to: &mut [T]) {
        // SAFETY: the layouts agree, and only initialised values are written.
        self.write(from, unsafe { &mut *(std::ptr::from_mut(to) as *mut [MaybeUninit<T>]) });
    }

    pub fn to_vec<T: Pod + Send + Sync>(self, from: &[T]) -> Result<Vec<T>, TryReserveError> {
        let mut values = Vec::<T>::new();
        values.try_reserve_exact(from.len())?;
        ask_for_huge_pages(values.as_ptr().cast(), size_of_val(from));
        self.write(from, &mut values.spare_capacity_mut()[..from.len()]);
        // SAFETY: so many were just written.
        unsafe { values.set_len(from.len()) };
        Ok(values)
    }

    #[inline]
    fn write<T: Pod + Send + Sync>(self, from: &[T], to: &mut [MaybeUninit<T>]) {
        assert_eq!(from.len(), to.len());
        let threads = self.threads_for(size_of_val(from));
        if threads == 1 {
            to.write_copy_of_slice(from);
        } else {
            let piece = PIECE_BYTES.div_ceil(size_of::<T>());
            share(threads, from.chunks(piece).zip(to.chunks_mut(piece)), |(from, to)| _ = to.write_copy_of_slice(from));
        }
    }

    /// Has several threads fault in the pages of a large stretch, where a driver that pins it would use one.
    ///
    /// # Safety
    /// If the stretch is large enough for that, it is the caller's to overwrite. Its contents are lost.
    pub unsafe fn fault_in(self, start: *mut u8, bytes: usize) {
        const SMALLEST_PAGE: usize = 4096;
        let threads = self.threads_for(bytes);
        if threads > 1 {
            // SAFETY: the caller's promise.
            let pieces = unsafe { std::slice::from_raw_parts_mut(start, bytes) }.chunks_mut(PIECE_BYTES);
            share(threads, pieces, |piece| piece.iter_mut().step_by(SMALLEST_PAGE).for_each(|byte| *byte = 0));
        }
    }

    #[inline]
    fn threads_for(self, bytes: usize) -> usize {
        self.threads.min(bytes / BYTES_PER_THREAD).max(1)
    }
}

fn share<P>(threads: usize, pieces: impl Iterator<Item = P> + Send, work: impl Fn(P) + Sync) {
    let pieces = Mutex::new(pieces);
    let take_part = || std::iter::from_fn(|| pieces.lock().next()).for_each(&work);
    std::thread::scope(|scope| {
        // The share of a thread that cannot be started falls to the others.
        (1..threads).for_each(|_| {
            drop(std::thread::Builder::new().name("weftline-copy".into()).spawn_scoped(scope, take_part))
        });
        take_part();
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_arrives_whatever_the_length_and_the_threads() {
        // Three bytes, so that no piece ends where a page does.
        let all: Vec<[u8; 3]> =
            (0..BYTES_PER_THREAD as u32 + 5).map(|n| [n as u8, (n >> 8) as u8, (n >> 16) as u8]).collect();
        for (threads, len) in [(4, 0), (4, 1), (0, all.len()), (2, all.len() - 1), (64, all.len())] {
            let (copier, from, mut to) = (Copier { threads }, &all[..len], vec![[9; 3]; len + 1]);
            copier.copy(from, &mut to[..len]);
            assert!(to.as_flattened() == [from.as_flattened(), &[9; 3]].concat());
            assert!(copier.to_vec(from).unwrap().as_flattened() == from.as_flattened());
        }
    }
}
