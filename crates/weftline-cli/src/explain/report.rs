//! The printed report.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{Result, Write};

use super::model::{Fate, Nanos, Reason, Trace, Wait, length};
use super::path::{self, Step};
use super::text::{Bytes, Time, count, moment, percent};
use super::{cause, usage, waste};

pub fn print(trace: &Trace, critical: &[Step], top: usize, out: &mut impl Write) -> Result<()> {
    summary(trace, out)?;
    if trace.window.is_empty() {
        return Ok(());
    }
    critical_path(trace, critical, top, out)?;
    devices(trace, out)?;
    waits(trace, top, out)?;
    list("Waste", &waste::find(trace), top, out)?;

    let failure = |fate: &Fate| if let Fate::Failed(message) = fate { Some(message.to_string()) } else { None };
    let failures: Vec<_> = trace.shown().filter_map(|(_, op)| failure(&op.fate)).collect();
    if failures.is_empty() { Ok(()) } else { list("Failures", &failures, top, out) }
}

fn summary(trace: &Trace, out: &mut impl Write) -> Result<()> {
    let window = &trace.window;
    let work = || trace.shown().map(|(_, op)| op).filter(|op| op.kind.takes_time());
    let transfers = work().filter(|op| op.kind.is_transfer()).count();
    let (commands, transfers) = (count(work().count() - transfers, "command"), count(transfers, "transfer"));
    let (span, start, end) = (Time(length(window)), moment(window.start), moment(window.end));
    writeln!(out, "{commands} and {transfers} in {span}, from {start} to {end}")?;

    if trace.is_cut {
        writeln!(out, "The file is cut short, so the rest of the run is missing.")?;
    } else if !trace.has_ended {
        writeln!(out, "The program is still running, or was killed. Work and waits that had not ended are missing.")?;
    }
    let notes = [
        (work().filter(|op| op.fate == Fate::Skipped).count(), "Skipped after a failure"),
        (work().filter(|op| op.fate == Fate::Unfinished).count(), "Unfinished when the program ended"),
        (work().filter(|op| op.is_estimated).count(), "With estimated times, such as a share of a batch's"),
    ];
    notes.iter().filter(|(number, _)| *number > 0).try_for_each(|(number, note)| writeln!(out, "{note}: {number}"))
}

fn critical_path(trace: &Trace, steps: &[Step], top: usize, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\nCritical path")?;
    let mut shares = path::shares(trace, steps);
    let whole = shares.iter().map(|share| share.time).sum();
    let rest: Nanos = shares.drain(top.min(shares.len())..).map(|share| share.time).sum();
    shares.sort_by_key(|share| share.start);
    writeln!(out, "  {:>12} {:>9}", "first at", "time")?;
    for share in &shares {
        let (start, phrase) = (moment(share.start), cause::of_share(trace, steps, share));
        writeln!(out, "  {start:>12} {:>9} {:>4}  {phrase}", Time(share.time), percent(share.time, whole))?;
    }
    if rest > 0 {
        writeln!(out, "  {:>12} {:>9} {:>4}  smaller steps", "", Time(rest), percent(rest, whole))?;
    }
    Ok(())
}

fn devices(trace: &Trace, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\nDevices")?;
    for (process, device) in &trace.devices {
        let (usage, selector) = (usage::of_device(trace, *process), &device.selector);
        let (share, commands) = (percent(usage.busy, length(&trace.window)), count(usage.commands, "command"));
        match usage.commands {
            0 => writeln!(out, "  {selector:<10}idle")?,
            _ => writeln!(out, "  {selector:<10}busy {share}: {} for {commands}", Time(usage.busy))?,
        }
        if usage.moving > 0 {
            let ways = [(usage.up, "up"), (usage.down, "down"), (usage.from_peers, "from peers")];
            let moved =
                ways.iter().filter(|(bytes, _)| *bytes > 0).map(|(bytes, way)| format!("{} {way}", Bytes(*bytes)));
            let (moved, hidden) = (moved.collect::<Vec<_>>().join(", "), percent(usage.hidden, usage.moving));
            writeln!(out, "  {:<10}transfers: {moved} in {}, {hidden} hidden behind its work", "", Time(usage.moving))?;
        }
    }
    Ok(())
}

/// The waits of one call count together, and the longest of them is explained.
fn waits(trace: &Trace, top: usize, out: &mut impl Write) -> Result<()> {
    let mut calls = HashMap::<_, Vec<(Nanos, usize)>>::new();
    // The runtime's own threads call drivers too, but the program does not wait with them.
    let submitters: HashSet<_> = trace.ops.iter().map(|op| op.thread).collect();
    let is_programs = |wait: &Wait| wait.reason != Reason::Driver || submitters.contains(&wait.thread);
    for (index, wait) in trace.waits.iter().enumerate().filter(|(_, wait)| is_programs(wait)) {
        if let Some(times) = trace.clip(&wait.times) {
            calls.entry((&wait.call, wait.reason)).or_default().push((length(&times), index));
        }
    }
    let sum_up = |waits: Vec<(Nanos, usize)>| {
        let total = waits.iter().fold(0, |sum: Nanos, (time, _)| sum.saturating_add(*time));
        Some((Reverse(total), waits.iter().max()?.1, waits.len()))
    };
    let mut calls: Vec<_> = calls.into_values().filter_map(sum_up).collect();
    calls.sort_unstable();

    writeln!(out, "\nLongest host waits")?;
    for &(Reverse(total), longest, number) in calls.iter().take(top) {
        let (sentence, behind) = cause::of_wait(trace, longest);
        writeln!(out, "  {sentence}")?;
        behind.into_iter().try_for_each(|behind| writeln!(out, "      {behind}"))?;
        if number > 1 {
            writeln!(out, "      the longest of {number} such waits, which took {} in all", Time(total))?;
        }
    }
    ending(calls.len(), top, out)
}

fn list(title: &str, entries: &[String], top: usize, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\n{title}")?;
    entries.iter().take(top).try_for_each(|entry| writeln!(out, "  {entry}"))?;
    ending(entries.len(), top, out)
}

fn ending(entries: usize, top: usize, out: &mut impl Write) -> Result<()> {
    match entries {
        0 => writeln!(out, "  none"),
        _ if entries > top => writeln!(out, "  and {} more, which --top shows", entries - top),
        _ => Ok(()),
    }
}
