//! Numbers and names, as people read them.

use std::fmt;

use super::model::Nanos;

/// To three figures.
pub struct Time(pub Nanos);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, 1000.0, &["ns", "µs", "ms", "s"]))
    }
}

/// To three figures.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]))
    }
}

fn scaled(value: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (value as f64, 0);
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = [99.95, 9.995].into_iter().filter(|limit| value < *limit && value.fract() != 0.0).count();
    format!("{value:.decimals$} {}", units[unit])
}

/// A moment, in the unit that `--from` and `--to` take.
pub fn moment(time: Nanos) -> String {
    format!("{:.3} ms", time as f64 / 1e6)
}

pub fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text from the file, on one line, with nothing in it that a terminal would obey or that XML forbids.
pub fn printable(text: &str, limit: usize) -> String {
    let (mut shown, mut characters) = (String::new(), text.chars());
    for character in characters.by_ref().take(limit) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown.extend(characters.next().map(|_| '…'));
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_figures() {
        let times =
            [0, 999, 1234, 12_345, 999_499, 999_999, 12_000_000, 7_200_000_000_000].map(|t| Time(t).to_string());
        assert_eq!(times, ["0 ns", "999 ns", "1.23 µs", "12.3 µs", "999 µs", "1.00 ms", "12 ms", "7200 s"]);
        assert_eq!([4, 1023, 1536, 32 << 20].map(|b| Bytes(b).to_string()), ["4 B", "1023 B", "1.50 KiB", "32 MiB"]);
    }
}
