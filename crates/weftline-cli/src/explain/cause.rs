//! Putting into words what a stretch of time went to, and why a wait lasted.

use super::model::{Fate, Kind, Op, Reason, Trace, Wait, length};
use super::path::{self, Share, Spent, Step};
use super::text::{Bytes, Time};

/// A phrase for the steps of a share.
pub fn of_share(trace: &Trace, steps: &[Step], share: &Share) -> String {
    let phrase = match steps[share.longest].spent {
        Spent::Running(op) => {
            let op = &trace.ops[op];
            match share.count {
                1 => format!("{} on {}", trace.describe(op), trace.device_of(op)),
                count if op.is_implicit => {
                    return format!("{count} of the runtime's `{}`s for {}", op.call.name, op.call.place);
                }
                count => return format!("{count} runs of {} on {}", op.call, trace.device_of(op)),
            }
        }
        Spent::Starting(op) if share.count > 1 => format!("the delay in starting {}", trace.ops[op].call),
        Spent::Starting(op) => format!("the delay in starting {}", trace.describe(&trace.ops[op])),
        Spent::Waking(wait) => format!("the delay in waking {}", trace.waits[wait].call),
        Spent::Stalled(wait) => {
            format!("{} waiting {}", trace.waits[wait].call, purpose(&trace.waits[wait], share.count))
        }
        Spent::Program(thread) => {
            let name = trace.tracks.iter().find(|((_, id), _)| *id == thread).map_or("?", |(_, name)| name);
            return format!("the program's own code and its submitting, on thread `{name}`");
        }
    };
    if share.count > 1 { format!("{phrase}, {} times", share.count) } else { phrase }
}

/// What a wait is for, as far as it says so itself. It stands for `count` like it.
fn purpose(wait: &Wait, count: usize) -> String {
    let device = &wait.device;
    match wait.reason {
        Reason::Operation => "for work that is not in the trace".into(),
        Reason::Queue => "for its queue".into(),
        Reason::Runtime => "for all work".into(),
        Reason::BackPressure => "for unfinished work to fall below the runtime's limits".into(),
        Reason::Allocation if count > 1 => format!("for memory to be allocated on {device}"),
        Reason::Allocation => format!("for {} to be allocated on {device}", Bytes(wait.bytes)),
        Reason::Build => format!("for the kernel to be compiled for {device}"),
        Reason::Driver => format!("for the driver of {device} to take it"),
    }
}

/// The call that waited, with the range that it was for.
pub fn subject(trace: &Trace, wait: &Wait) -> String {
    match wait.access.and_then(|access| trace.ops[access].uses.first()) {
        Some(used) => format!("`{}` of `{}` at {}", wait.call.name, trace.range(used), wait.call.place),
        None => wait.call.to_string(),
    }
}

/// A sentence on the wait, and perhaps another on what lay behind that.
pub fn of_wait(trace: &Trace, index: usize) -> (String, Option<String>) {
    let wait = &trace.waits[index];
    let times = trace.clip(&wait.times).unwrap_or_default();
    let accessed = wait.access.and_then(|access| trace.ops[access].uses.first());
    let opening = format!("{} waited {}", subject(trace, wait), Time(length(&times)));
    let Some(last) = wait.last else { return (format!("{opening} {}", purpose(wait, 1)), None) };

    if trace.ops[last].times.end <= wait.times.start {
        return (format!("{opening}, though the work had ended"), None);
    }

    let steps = path::of_wait(trace, index, times.clone());
    let named = awaited(trace, last, wait.times.start);
    let op = &trace.ops[named];
    let touched = accessed.into_iter().flat_map(|accessed| op.uses.iter().filter(|used| used.overlaps(accessed)));
    let role = match (touched.map(|used| used.writes()).max(), wait.reason) {
        (Some(true), _) if !op.is_implicit => ", which writes it",
        (Some(false), _) if !op.is_implicit => ", which reads it",
        (_, Reason::Queue) => ", the last of its queue's work to end",
        (_, Reason::Runtime) => ", the last work to end",
        _ => "",
    };
    let sentence = match wait.reason {
        Reason::BackPressure => format!("{opening} {}", purpose(wait, 1)),
        _ => format!("{opening} for {}{role}{}", trace.describe(op), fate(op)),
    };

    let is_named = !matches!(wait.reason, Reason::BackPressure);
    let largest = path::shares(trace, &steps).into_iter().next();
    let said = |share: &Share| is_named && share.count == 1 && steps[share.longest].spent == Spent::Running(named);
    let behind = largest.filter(|share| !said(share)).map(|share| {
        let tie = tie(trace, &steps[..=share.latest])
            .map(|tie| format!(", {}which {tie}", if share.count > 1 { "the last of " } else { "" }));
        format!("{} of that went to {}{}", Time(share.time), of_share(trace, &steps, &share), tie.unwrap_or_default())
    });
    (sentence, behind)
}

fn fate(op: &Op) -> &'static str {
    match op.fate {
        Fate::Done => "",
        Fate::Failed(_) => "; it failed",
        Fate::Skipped => "; it was skipped",
        Fate::Unfinished => "; it never ended",
    }
}

/// The program's own command behind `last`, unless that had ended by `start`. Then it is the runtime's operation.
fn awaited(trace: &Trace, last: usize, start: u64) -> usize {
    let is_between = |op: &Op| op.is_implicit || op.kind == Kind::Join;
    let latest_cause = |index: &usize| {
        let causes = trace.ops[*index].after.iter().copied().filter(|_| is_between(&trace.ops[*index]));
        causes.max_by_key(|cause| trace.ops[*cause].times.end).filter(|cause| trace.ops[*cause].times.end > start)
    };
    let chain: Vec<_> = std::iter::successors(Some(last), latest_cause).collect();
    chain.into_iter().rfind(|index| trace.ops[*index].kind != Kind::Join).unwrap_or(last)
}

/// Why the operation of the last step held up the program's next command on the path, as it follows "which".
fn tie(trace: &Trace, steps: &[Step]) -> Option<String> {
    let Spent::Running(first) = steps.last()?.spent else { return None };
    let path: Vec<_> = path::operations(steps).collect();
    let (culprit, mut earlier, mut barrier) = (&trace.ops[first], first, None);
    for &index in path.iter().rev().skip(1) {
        let op = &trace.ops[index];
        if !op.after.contains(&earlier) {
            let track = &trace.tracks[&op.track];
            return Some(format!("was ahead of {} on `{track}`", trace.describe(op)));
        } else if op.kind == Kind::Barrier {
            barrier = barrier.or(Some(&op.call.place));
        } else if op.kind == Kind::Allocate {
            return Some(format!("held memory that was needed for {}", op.call.place));
        } else if !op.is_implicit && op.kind != Kind::Join {
            return Some(match barrier {
                Some(barrier) => format!("{} follows because of the barrier at {barrier}", op.call),
                None => conflict(trace, culprit, op),
            });
        }
        earlier = index;
    }
    None
}

fn conflict(trace: &Trace, earlier: &Op, later: &Op) -> String {
    let pairs = || earlier.uses.iter().flat_map(|a| later.uses.iter().filter(|b| a.overlaps(b)).map(move |b| (a, b)));
    if earlier.is_implicit {
        format!("{} needs", later.call)
    } else if let Some((written, _)) = pairs().find(|(a, _)| a.writes()) {
        format!("writes `{}` before {} uses it", trace.range(written), later.call)
    } else if let Some((read, _)) = pairs().find(|(_, b)| b.writes()) {
        format!("reads `{}` before {} may write it", trace.range(read), later.call)
    } else {
        format!("{} follows", later.call)
    }
}
