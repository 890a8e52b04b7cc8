//! Results, as a table and as JSON.

use std::fmt;
use std::io::{self, Write};

use serde_json::{Value, json};
use weftline::Device;

use super::timing::Sample;

/// One result. Its times are microseconds for each `unit`.
pub struct Row {
    pub workload: String,
    pub unit: &'static str,
    /// How many units one run has.
    pub count: usize,
    pub weftline_us: f64,
    /// The part of `weftline_us` that passed before the last submission returned.
    pub submit_us: Option<f64>,
    pub raw_us: Option<f64>,
    pub details: Vec<(&'static str, f64)>,
}

impl Row {
    /// A result with no baseline, from the time of a whole run.
    pub fn alone(workload: &str, unit: &'static str, count: usize, run_us: f64) -> Self {
        let weftline_us = run_us / count as f64;
        Self { workload: workload.into(), unit, count, weftline_us, submit_us: None, raw_us: None, details: Vec::new() }
    }

    pub fn compared(workload: &str, unit: &'static str, count: usize, [weftline, raw]: [Sample; 2]) -> Self {
        let ([submit, total], [_, raw]) = (weftline, raw);
        let each = |run_us: f64| Some(run_us / count as f64);
        Self { submit_us: each(submit), raw_us: each(raw), ..Self::alone(workload, unit, count, total) }
    }

    pub fn with(mut self, name: &'static str, value: f64) -> Self {
        self.details.push((name, value));
        self
    }

    fn ratio(&self) -> Option<f64> {
        self.raw_us.map(|raw| self.weftline_us / raw)
    }

    pub fn to_json(&self) -> Value {
        let mut object = json!({
            "workload": self.workload,
            "weftline_us": self.weftline_us,
            "raw_us": self.raw_us,
            "ratio": self.ratio(),
            "submit_us": self.submit_us,
            "unit": self.unit,
            "count": self.count,
        });
        self.details.iter().for_each(|&(name, value)| object[name] = value.into());
        object
    }
}

pub fn write_heading(out: &mut impl Write, device: &Device, repetitions: u32) -> io::Result<()> {
    writeln!(out, "{} ({}): µs to completion, medians of {repetitions}", device.selector(), device.name())?;
    writeln!(
        out,
        "{:<20}{:>8} {:<10}{:>10}{:>10}{:>8}{:>10}",
        "workload", "", "per", "weftline", "raw", "ratio", "submit"
    )
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [weftline, raw, ratio, submit] = [Some(self.weftline_us), self.raw_us, self.ratio(), self.submit_us]
            .map(|value| value.map_or("-".into(), rounded));
        let Self { workload, count, unit, .. } = self;
        write!(f, "{workload:<20}{count:>8} {unit:<10}{weftline:>10}{raw:>10}{ratio:>8}{submit:>10}")?;
        self.details.iter().try_for_each(|&(name, value)| write!(f, "  {name}={}", rounded(value)))
    }
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 1000.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
