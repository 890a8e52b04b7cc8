//! Which launches are short, learnt by timing a sample of them.
//!
//! A kernel's duration depends on its grid, its ranges and its scalars, so a launch counts as short only while each of
//! those is of a magnitude that has been seen to be short. Anything unknown counts as long.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::tuning::{LONG_SAMPLE_GAP, MAX_PENALTY, MAX_SAMPLES_IN_FLIGHT, SHORT_SAMPLE_GAP};
use crate::backend::{Argument, Command, Function, Work};
use crate::sweep::Sweep;

/// The bit lengths of a launch's work-items, of its bytes, and of its first scalars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Magnitudes([u8; 8]);

/// What a launch's duration is thought to depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LaunchKey {
    function: usize,
    magnitudes: Magnitudes,
}

/// What is known of one kernel.
#[derive(Debug, Default)]
struct Estimate {
    /// Keeps the function's address, which is the key, from being reused.
    function: Weak<Function>,
    /// The largest magnitudes that have been seen to be short. Twice as much still counts as short.
    short_up_to: Option<Magnitudes>,
    /// Short samples to see before believing them again, after one that was thought short proved long.
    distrust: u8,
    /// What `distrust` was last set to. It grows with each misjudgement, and shrinks with each short sample.
    penalty: u8,
    /// Launches since the last one that was timed.
    since_sample: u8,
    /// Launches between samples, while it is not known to be short.
    gap: u8,
    samples_in_flight: u8,
}

impl Estimate {
    fn is_short(&self, launch: Magnitudes) -> bool {
        self.short_up_to.is_some_and(|known| known.0.iter().zip(launch.0).all(|(known, bits)| bits <= known + 1))
    }
}

/// The estimates of one device, or of the host, by their functions' addresses.
#[derive(Debug, Default)]
pub(super) struct Durations(FxHashMap<usize, Estimate>);

impl Durations {
    /// Whether the launch, which has this key, is expected to be short.
    #[inline]
    pub fn is_short(&mut self, key: LaunchKey, command: &Command) -> bool {
        self.0.get(&key.function).map(|estimate| estimate.is_short(key.magnitudes)).unwrap_or_else(|| {
            self.introduce(key, command);
            false
        })
    }

    #[cold]
    fn introduce(&mut self, key: LaunchKey, command: &Command) {
        let Work::Launch(launch) = &command.work else { return };
        self.0.sweep_if_full(|estimates| estimates.retain(|_, estimate| estimate.function.strong_count() > 0));
        self.0.insert(key.function, Estimate { function: Arc::downgrade(&launch.function), ..Estimate::default() });
    }

    /// Whether to time a launch that goes out alone. If so, `record` must follow.
    pub fn wants_sample(&mut self, key: LaunchKey, short: bool) -> bool {
        let Some(estimate) = self.0.get_mut(&key.function) else { return false };
        let due = estimate.since_sample >= if short { SHORT_SAMPLE_GAP } else { estimate.gap };
        let wanted = due && estimate.samples_in_flight < MAX_SAMPLES_IN_FLIGHT;
        estimate.since_sample = if wanted { 0 } else { estimate.since_sample.saturating_add(1) };
        estimate.samples_in_flight += u8::from(wanted);
        wanted
    }

    /// Whether a short launch can do without a marker of its own, as no sample of it is due.
    pub fn may_go_untimed(&mut self, key: LaunchKey) -> bool {
        let estimate = self.0.get_mut(&key.function).filter(|estimate| estimate.since_sample < SHORT_SAMPLE_GAP);
        estimate.map(|estimate| estimate.since_sample += 1).is_some()
    }

    /// `short` is `None` if the driver gave no time.
    pub fn record(&mut self, key: LaunchKey, short: Option<bool>) {
        let Some(estimate) = self.0.get_mut(&key.function) else { return };
        estimate.samples_in_flight = estimate.samples_in_flight.saturating_sub(1);
        match short {
            Some(true) if estimate.distrust > 0 => (estimate.distrust, estimate.gap) = (estimate.distrust - 1, 0),
            Some(true) => {
                let known = &mut estimate.short_up_to.get_or_insert_default().0;
                known.iter_mut().zip(key.magnitudes.0).for_each(|(known, bits)| *known = bits.max(*known));
                (estimate.gap, estimate.penalty) = (0, estimate.penalty.saturating_sub(1));
            }
            Some(false) if estimate.is_short(key.magnitudes) => self.distrust(key),
            _ => estimate.gap = (estimate.gap * 2 + 1).min(LONG_SAMPLE_GAP),
        }
    }

    /// The launch, or the batch that it was in, was thought short and was not.
    pub fn distrust(&mut self, key: LaunchKey) {
        if let Some(estimate) = self.0.get_mut(&key.function).filter(|estimate| estimate.short_up_to.is_some()) {
            estimate.penalty = (estimate.penalty * 2 + 2).min(MAX_PENALTY);
            (estimate.short_up_to, estimate.distrust, estimate.gap) = (None, estimate.penalty, 0);
        }
    }
}

impl LaunchKey {
    /// `None` for anything but a launch.
    #[inline]
    pub fn of(command: &Command) -> Option<Self> {
        let Work::Launch(launch) = &command.work else { return None };
        let bits = |value: u64| (u64::BITS - value.leading_zeros()) as u8;
        let mut magnitudes = [0; 8];
        magnitudes[0] = launch.geometry.items.iter().map(|items| bits(*items as u64) - 1).sum();
        magnitudes[1] = bits(command.regions.iter().fold(0, |all, region| all | region.len as u64));
        let (mut values, mut slots) = (&launch.arguments.values[..], magnitudes[2..].iter_mut());
        for argument in &launch.arguments.list {
            if let (Argument::Value(len), true) = (argument, slots.len() > 0) {
                let (value, rest) = values.split_at(*len as usize);
                let word = value.iter().take(8).rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
                slots.next().into_iter().for_each(|slot| *slot = bits(word));
                values = rest;
            }
        }

        Some(Self { function: Arc::as_ptr(&launch.function).addr(), magnitudes: Magnitudes(magnitudes) })
    }

    pub fn same_kernel(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Arguments, Geometry, Launch, host};

    /// Launches of one kernel, each with so many items and one scalar.
    fn launches<const N: usize>(sizes: [(usize, u32); N]) -> [(LaunchKey, Command); N] {
        let function = Arc::new(host::function(Arc::new(|_, _| Ok(()))));
        sizes.map(|(items, scalar)| {
            let arguments =
                Arguments { list: [Argument::Value(4)][..].into(), values: scalar.to_le_bytes()[..].into() };
            let launch =
                Launch { function: function.clone(), geometry: Geometry::new([items, 1, 1], None, 1), arguments };
            let command = Command { work: Work::Launch(launch), ..Command::default() };
            (LaunchKey::of(&command).unwrap(), command)
        })
    }

    #[test]
    fn a_short_sample_vouches_only_for_launches_of_about_its_size_or_less() {
        let (mut durations, launches) =
            (Durations::default(), launches([(64, 8), (1, 0), (128, 16), (256, 8), (64, 32)]));
        assert!(!durations.is_short(launches[0].0, &launches[0].1));
        durations.record(launches[0].0, Some(true));
        assert_eq!(launches.map(|(key, command)| durations.is_short(key, &command)), [true, true, true, false, false]);
    }

    #[test]
    fn each_misjudgement_takes_more_samples_to_live_down_up_to_a_limit() {
        let (mut durations, [(key, command)]) = (Durations::default(), launches([(1, 0)]));
        let samples_until_short = |_| {
            let mut samples = 0;
            while !durations.is_short(key, &command) {
                durations.record(key, Some(true));
                samples += 1;
            }
            durations.record(key, Some(false));
            samples
        };
        assert_eq!([(); 7].map(samples_until_short), [1, 3, 5, 9, 17, 17, 17]);
    }

    #[test]
    fn a_short_kernel_is_timed_now_and_then_and_few_samples_are_in_flight() {
        let (mut durations, [(key, command)]) = (Durations::default(), launches([(1, 0)]));
        durations.is_short(key, &command);
        assert_eq!([(); 5].map(|()| durations.wants_sample(key, false)), [true, true, true, false, false]);
        (0..3).for_each(|_| durations.record(key, Some(true)));
        assert_eq!((0..2 * usize::from(SHORT_SAMPLE_GAP)).filter(|_| durations.wants_sample(key, true)).count(), 2);
    }
}
