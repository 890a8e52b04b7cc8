//! Compaction: count each chunk's flags, cut the output to match, and fill the pieces side by side.

use rayon::prelude::*;

use super::{Bits, GRAIN, copy_element, for_size, typed};

/// There is at least one flag. One is set if it has any of the bits in `mask`.
pub fn compact<F>(from: &[u8], flags: &[u8], mask: u64, mut to: &mut [u8], count: &mut [u8]) {
    let flag_bytes = size_of::<F>();
    let (size, pack) = (from.len() / (flags.len() / flag_bytes), for_size!(F, pack));
    let chunks: Vec<Vec<u64>> = flags.par_chunks(GRAIN * flag_bytes).map(|flags| pack(flags, mask)).collect();
    let counts = chunks.iter().map(|words| words.iter().map(|word| word.count_ones() as usize).sum::<usize>());
    let pieces: Vec<&mut [u8]> =
        counts.map(|count| to.split_off_mut(..count * size).expect("`to` is as long as `from`")).collect();
    let total = (from.len() - to.len()) / size;
    match count.len() {
        4 => count.copy_from_slice(&(total as u32).to_ne_bytes()),
        _ => count.copy_from_slice(&(total as u64).to_ne_bytes()),
    }
    pieces.into_par_iter().zip(chunks).zip(from.par_chunks(GRAIN * size)).for_each(|((piece, words), from)| {
        let mut places = piece.chunks_exact_mut(size);
        for (mut word, from) in words.into_iter().zip(from.chunks(64 * size)) {
            for place in places.by_ref().take(word.count_ones() as usize) {
                copy_element(&from[word.trailing_zeros() as usize * size..], place);
                word &= word - 1;
            }
        }
    });
}

/// One bit for each flag, so that copying has no branch that depends on one.
fn pack<F: Bits>(flags: &[u8], mask: u64) -> Vec<u64> {
    let word_of = |flags: &[F]| flags.iter().rfold(0, |word, flag| word << 1 | u64::from((*flag).into() & mask != 0));
    typed::<F>(flags).chunks(64).map(word_of).collect()
}
