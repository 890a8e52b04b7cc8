//! Finding reads of bytes that a kernel has no right to: its margins, and what its discarded ranges held before.
//!
//! Those bytes are noise, and differ in every bit between a launch's two runs, so such a read shows as a result that
//! differs too. So does the work of a correct kernel whose atomics land in another order. A difference is therefore only
//! a suspicion. It is confirmed by more runs, in which one byte of the result must follow the noise every time.

use super::stand_in::{MARGIN, Watched};
use crate::backend::alone::{Alone, Part};
use crate::backend::{Driver, Launch};
use crate::engine::lower::host_task::View;
use crate::error::Result;
use crate::plan::Mode;
use crate::wording::Count;

/// A byte that is one of two values by chance follows the noise through all of these once in 2^40 times.
const RUNS: usize = 40;

/// A launch whose two runs have given different results.
pub(super) struct Suspect<'a> {
    pub driver: Option<&'a dyn Driver>,
    pub launch: &'a Launch,
    /// Its ranges, as parts of the stand-ins.
    pub parts: &'a [Part],
    pub watched: &'a [Watched],
    pub originals: &'a [View<'a>],
}

/// A byte of the result: the index of its stand-in, and its place there.
type Byte = (usize, usize);

/// The bytes of written ranges that differ between the stand-ins of a run on each filling of noise.
pub(super) fn differences<'a, S: AsRef<[u8]>>(
    watched: &'a [Watched],
    runs: [&'a [S]; 2],
) -> impl Iterator<Item = Byte> {
    watched.iter().enumerate().filter(|(_, range)| range.mode.writes()).flat_map(move |(index, range)| {
        let [first, second] = runs.map(|run| run[index].as_ref());
        let noise = (range.mode == Mode::Discard && first[range.inside()] != second[range.inside()])
            .then(|| range.noise(false));
        // An element's padding may be left as it was.
        let is_left =
            move |at: usize| noise.as_ref().is_some_and(|noise| (first[at], second[at]) == (noise[at], !noise[at]));
        range.inside().filter(move |at| first[*at] != second[*at] && !is_left(*at)).map(move |at| (index, at))
    })
}

impl Suspect<'_> {
    /// The fault in words, if it is one.
    pub fn confirm(&self) -> Result<Option<String>> {
        let mut alone = Alone::new(self.driver, self.watched.iter().map(Watched::stand_in_len))?;
        // Gives the stand-ins after a run. `flips` says for each whether its margins, and its inside, have the other noise.
        let mut run = |flips: &dyn Fn(usize) -> [bool; 2]| -> Result<Vec<Vec<u8>>> {
            let stand_ins = self.watched.iter().zip(self.originals).enumerate();
            let mut contents: Vec<_> =
                stand_ins.map(|(index, (range, original))| range.filled(original, flips(index))).collect();
            // SAFETY: the user vouched for this launch, which has just run on these very contents and kept within them.
            unsafe { alone.run(self.launch, self.parts, &mut contents) }.map(|()| contents)
        };

        let expected = [run(&|_| [false; 2])?, run(&|_| [true; 2])?];
        let mut suspects: Vec<Byte> = differences(self.watched, [&expected[0], &expected[1]]).collect();
        // In no regular order, which something else might follow too.
        let mut order = fastrand::Rng::with_seed(0);
        for _ in 0..RUNS {
            if suspects.is_empty() {
                break;
            }
            let is_flipped = order.bool();
            let (result, expected) = (run(&|_| [is_flipped; 2])?, &expected[usize::from(is_flipped)]);
            suspects.retain(|&(index, at)| result[index][at] == expected[index][at]);
        }
        let Some(&(index, at)) = suspects.first() else { return Ok(None) };

        let mut cause = "bytes outside its ranges, or those that a `discard_write` held before".to_owned();
        'search: for (read, range) in self.watched.iter().enumerate() {
            let outside = format!("bytes outside the {} of {range}", Count(range.len / range.element_size, "element"));
            let inside = format!("what {range} held before, though that was declared `discard_write`");
            let inside = Some(([false, true], inside)).filter(|_| range.mode == Mode::Discard);
            for (flips, words) in [([true, false], outside)].into_iter().chain(inside) {
                if run(&|other| flips.map(|flip| flip && other == read))?[index][at] != expected[0][index][at] {
                    cause = words;
                    break 'search;
                }
            }
        }
        let written = &self.watched[index];
        Ok(Some(format!("index {} of {written} depends on {cause}", (at - MARGIN) / written.element_size)))
    }
}
