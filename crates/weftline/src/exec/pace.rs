//! Which launches are short, learnt by timing a sample of them.
//!
//! A kernel's length depends on its grid, its ranges and its scalars, so a launch counts as short only while each of
//! those is of a magnitude that has been seen to be short. Anything unknown counts as long.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::backend::{Argument, Command, Function, Work};
use crate::sweep::Sweep;

/// A short kernel is timed this rarely, in case its data has made it long.
const SHORT_SAMPLE_GAP: u8 = 128;
const LONG_SAMPLE_GAP: u8 = 32;
const MAX_PENALTY: u8 = 16;

/// The bit lengths of a launch's work-items, of its bytes, and of its first scalars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Magnitudes([u8; 8]);

/// One launch, as far as its length goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    function: usize,
    magnitudes: Magnitudes,
}

#[derive(Debug, Default)]
struct Pace {
    /// Keeps the function's address, which is the key, from being reused.
    function: Weak<Function>,
    short_up_to: Option<Magnitudes>,
    /// Short samples to see before believing them again, after one that was thought short proved long.
    distrust: u8,
    penalty: u8,
    since_sample: u8,
    /// Launches between samples, while it is not known to be short.
    gap: u8,
    samples_out: u8,
}

impl Pace {
    fn is_short(&self, launch: Magnitudes) -> bool {
        self.short_up_to.is_some_and(|known| known.0.iter().zip(launch.0).all(|(known, bits)| bits <= known + 1))
    }
}

#[derive(Debug, Default)]
pub(super) struct Paces(FxHashMap<usize, Pace>);

impl Paces {
    /// Whether the launch, which has this shape, is expected to be short.
    #[inline]
    pub fn is_short(&mut self, shape: Shape, command: &Command) -> bool {
        self.0.get(&shape.function).map(|pace| pace.is_short(shape.magnitudes)).unwrap_or_else(|| {
            self.introduce(shape, command);
            false
        })
    }

    #[cold]
    fn introduce(&mut self, shape: Shape, command: &Command) {
        let Work::Launch(launch) = &command.work else { return };
        self.0.sweep_if_full(|paces| paces.retain(|_, pace| pace.function.strong_count() > 0));
        self.0.insert(shape.function, Pace { function: Arc::downgrade(&launch.function), ..Pace::default() });
    }

    /// Whether to time a launch that goes out alone. If so, `record` must follow.
    pub fn wants_sample(&mut self, shape: Shape, short: bool) -> bool {
        let Some(pace) = self.0.get_mut(&shape.function) else { return false };
        let due = pace.since_sample >= if short { SHORT_SAMPLE_GAP } else { pace.gap };
        let wanted = due && pace.samples_out < 3;
        pace.since_sample = if wanted { 0 } else { pace.since_sample.saturating_add(1) };
        pace.samples_out += u8::from(wanted);
        wanted
    }

    /// Whether a short launch can do without a marker of its own, as no sample of it is due.
    pub fn may_go_untimed(&mut self, shape: Shape) -> bool {
        let pace = self.0.get_mut(&shape.function).filter(|pace| pace.since_sample < SHORT_SAMPLE_GAP);
        pace.map(|pace| pace.since_sample += 1).is_some()
    }

    /// `short` is `None` if the driver gave no time.
    pub fn record(&mut self, shape: Shape, short: Option<bool>) {
        let Some(pace) = self.0.get_mut(&shape.function) else { return };
        pace.samples_out = pace.samples_out.saturating_sub(1);
        match short {
            Some(true) if pace.distrust > 0 => (pace.distrust, pace.gap) = (pace.distrust - 1, 0),
            Some(true) => {
                let known = &mut pace.short_up_to.get_or_insert_default().0;
                known.iter_mut().zip(shape.magnitudes.0).for_each(|(known, bits)| *known = bits.max(*known));
                (pace.gap, pace.penalty) = (0, pace.penalty.saturating_sub(1));
            }
            Some(false) if pace.is_short(shape.magnitudes) => self.distrust(shape),
            _ => pace.gap = (pace.gap * 2 + 1).min(LONG_SAMPLE_GAP),
        }
    }

    /// The launch, or the batch that it was in, was thought short and was not.
    pub fn distrust(&mut self, shape: Shape) {
        if let Some(pace) = self.0.get_mut(&shape.function).filter(|pace| pace.short_up_to.is_some()) {
            pace.penalty = (pace.penalty * 2 + 2).min(MAX_PENALTY);
            (pace.short_up_to, pace.distrust, pace.gap) = (None, pace.penalty, 0);
        }
    }
}

impl Shape {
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
