//! Timing several sides fairly.

use std::time::Instant;

use anyhow::Result;

use super::Bench;

/// The microseconds until the last submission returned, and until all work was done.
pub type Sample = [f64; 2];

pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn us(&self) -> f64 {
        self.0.elapsed().as_secs_f64() * 1e6
    }

    /// Notes that all is submitted, and waits for it.
    pub fn finish<E: Into<anyhow::Error>>(self, wait: impl FnOnce() -> Result<(), E>) -> Result<Sample> {
        let submitted = self.us();
        wait().map_err(Into::into)?;
        Ok([submitted, self.us()])
    }
}

impl Bench<'_> {
    /// Runs each side once untimed, then all in turns, and gives the median of each figure of each side. The side that
    /// goes first changes from turn to turn, so that neither drift nor a neighbour's leftovers favour one.
    pub(super) fn in_turns<const SIDES: usize, const FIGURES: usize>(
        &self,
        mut run: impl FnMut(usize) -> Result<[f64; FIGURES]>,
    ) -> Result<[[f64; FIGURES]; SIDES]> {
        (0..SIDES).try_for_each(|side| run(side).map(drop))?;
        let mut samples = [const { Vec::new() }; SIDES];
        for turn in 0..self.options.repetitions as usize {
            for side in (turn..turn + SIDES).map(|side| side % SIDES) {
                samples[side].push(run(side)?);
            }
        }
        Ok(samples.map(|runs| std::array::from_fn(|figure| median(runs.iter().map(|run| run[figure]).collect()))))
    }

    /// The same for weftline and its baseline.
    pub(super) fn compare<const FIGURES: usize>(
        &self,
        mut weftline: impl FnMut() -> Result<[f64; FIGURES]>,
        mut raw: impl FnMut() -> Result<[f64; FIGURES]>,
    ) -> Result<[[f64; FIGURES]; 2]> {
        self.in_turns(|side| if side == 0 { weftline() } else { raw() })
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_median_ignores_order_and_outliers() {
        assert_eq!(super::median(vec![900.0, 1.0, 2.0]), 2.0);
        assert_eq!(super::median(vec![4.0, 900.0, 1.0, 2.0]), 3.0);
    }
}
