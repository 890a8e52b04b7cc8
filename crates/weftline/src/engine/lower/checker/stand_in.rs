//! What stands in for one range of a checked launch, and the writes that it shows.

use std::fmt;
use std::ops::Range;

use crate::engine::lower::host_task::View;
use crate::plan::Mode;
use crate::wording::Count;

/// The bytes of noise at each end of a stand-in. A multiple of every element's alignment.
pub(crate) const MARGIN: usize = 4096;
/// A written element can equal the noise by chance. For elements smaller than these that is likely enough to need a second
/// run, on noise that differs in every bit. A discard needs more, since any one of its elements could raise a false alarm.
const SURE_BYTES: usize = 4;
const SURE_BYTES_OF_DISCARD: usize = 8;

/// One of the launch's ranges.
#[derive(Clone)]
pub(super) struct Watched {
    pub span: usize,
    pub argument: usize,
    pub mode: Mode,
    pub element_size: usize,
    pub len: usize,
    pub buffer: String,
}

impl Watched {
    /// An empty range would be given no address, so it gets an element that counts as margin.
    pub fn stand_in_len(&self) -> usize {
        self.len.max(self.element_size) + 2 * MARGIN
    }

    /// Where the range itself lies in its stand-in.
    pub fn inside(&self) -> Range<usize> {
        MARGIN..MARGIN + self.len
    }

    pub fn needs_two_runs(&self) -> bool {
        self.element_size < if self.mode == Mode::Discard { SURE_BYTES_OF_DISCARD } else { SURE_BYTES }
    }

    /// Each argument has its own, or a kernel that copies from one margin to another would change nothing.
    pub fn noise(&self, is_flipped: bool) -> Vec<u8> {
        let mut noise = vec![0; self.stand_in_len()];
        fastrand::Rng::with_seed((noise.len() as u64) << 16 | self.argument as u64).fill(&mut noise);
        noise.iter_mut().for_each(|byte| *byte ^= if is_flipped { 0xff } else { 0 });
        noise
    }

    /// The stand-in before a run, with the noise flipped or not in its margins and inside.
    pub fn filled(&self, original: &View<'_>, [flips_margins, flips_inside]: [bool; 2]) -> Vec<u8> {
        let mut bytes = self.noise(flips_margins);
        let inside = &mut bytes[self.inside()];
        match original {
            View::Read(original) => inside.copy_from_slice(original),
            View::Write(original) if self.mode.reads() => inside.copy_from_slice(original),
            _ if flips_inside != flips_margins => inside.iter_mut().for_each(|byte| *byte = !*byte),
            _ => {}
        }
        bytes
    }

    /// Finds a write that was not declared, or one that was and did not happen. `results` are the stand-in after each run.
    pub fn inspect(&self, original: &View<'_>, results: &[&[u8]]) -> Result<(), String> {
        let Self { element_size: size, len, .. } = self;
        let noises: Vec<_> = (0..results.len()).map(|run| self.noise(run > 0)).collect();
        let changed = |byte: &usize| results.iter().zip(&noises).any(|(result, noise)| result[*byte] != noise[*byte]);
        let index = |byte: usize| (byte as isize - MARGIN as isize).div_euclid(*size as isize);

        if let Some(byte) = (0..MARGIN).chain(MARGIN + len..results[0].len()).find(changed) {
            return Err(format!(
                "it wrote index {} of {self}, outside the {} that {} declared",
                index(byte),
                Count(len / size, "element"),
                if len == size { "was" } else { "were" }
            ));
        }
        if let View::Read(original) = original
            && let Some(byte) =
                (0..*len).find(|byte| results.iter().any(|result| result[MARGIN + byte] != original[*byte]))
        {
            return Err(format!("it wrote index {} of {self}, which was declared `read`", byte / size));
        }
        let can_tell = self.mode == Mode::Discard && (results.len() > 1 || *size >= SURE_BYTES);
        let unwritten = |start: &usize| !(*start..start + size).any(|byte| changed(&byte));
        match self.inside().step_by(*size).filter(|_| can_tell).find(unwritten) {
            Some(byte) => {
                Err(format!("it left index {} of {self} unwritten, which was declared `discard_write`", index(byte)))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "argument {} ({})", self.argument, self.buffer)
    }
}
