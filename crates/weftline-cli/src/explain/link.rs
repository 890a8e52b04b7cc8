//! Turns the ids by which events name each other into indices, and adds the order that queues and tracks imply.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::model::{Kind, Op, Reason, Trace, Wait};

/// Events as they were read.
#[derive(Default)]
pub struct Loose {
    /// With what each follows.
    pub ops: Vec<(Op, Vec<u64>)>,
    /// With the operation, the access and the queue that each names, or 0.
    pub waits: Vec<(Wait, [u64; 3])>,
}

/// For each queue, and under 0 for them all: at each of its operations' ids, the one that ends last of those so far.
type Latest = HashMap<u64, Vec<(u64, usize)>>;

pub fn link(trace: &mut Trace, Loose { mut ops, mut waits }: Loose) -> Result<()> {
    ops.sort_unstable_by_key(|(op, _)| op.id);
    if let Some(pair) = ops.windows(2).find(|pair| pair[0].0.id == pair[1].0.id) {
        bail!("two operations have the id {}", pair[0].0.id);
    }
    let mut latest = Latest::new();
    for (op, after) in ops {
        ensure!(after.iter().all(|earlier| *earlier < op.id), "operation {} follows a later one", op.id);
        add(&mut trace.ops, op, &after, &mut latest);
    }

    let ops = &mut trace.ops;
    let mut by_end: Vec<_> = (0..ops.len()).filter(|index| ops[*index].kind.takes_time()).collect();
    by_end.sort_by_key(|index| ops[*index].times.end);
    let mut last_on_track = HashMap::new();
    by_end.iter().for_each(|&index| ops[index].behind = last_on_track.insert(ops[index].track, index));

    waits.sort_by_key(|(wait, _)| wait.times.end);
    for (mut wait, [operation, access, queue]) in waits {
        wait.access = index_of(ops, access);
        wait.last = match wait.reason {
            Reason::Operation => index_of(ops, operation),
            Reason::Queue | Reason::Runtime => latest.get(&queue).and_then(|latest| {
                latest[..latest.partition_point(|(id, _)| *id <= operation)].last().map(|(_, index)| *index)
            }),
            Reason::BackPressure => {
                by_end[..by_end.partition_point(|index| ops[*index].times.end <= wait.times.end)].last().copied()
            }
            Reason::Allocation | Reason::Build | Reason::Driver => None,
        };
        if let Some(stalled) = index_of(ops, operation).filter(|_| wait.reason == Reason::Driver) {
            ops[stalled].stalls.push(trace.waits.len());
        }
        trace.waits.push(wait);
    }

    let starts = ops.iter().map(|op| op.submitted.min(op.times.start));
    let ends = ops.iter().map(|op| op.times.end).chain(trace.waits.iter().map(|wait| wait.times.end));
    let start = starts.chain(trace.waits.iter().map(|wait| wait.times.start)).min();
    trace.window = start.unwrap_or(0)..ends.max().unwrap_or(0);
    Ok(())
}

/// An id may be missing from the trace of a program that was killed.
fn index_of(ops: &[Op], id: u64) -> Option<usize> {
    ops.binary_search_by_key(&id, |op| op.id).ok()
}

fn add(ops: &mut Vec<Op>, mut op: Op, after: &[u64], latest: &mut Latest) {
    op.after = after.iter().filter_map(|id| index_of(ops, *id)).collect();
    if op.kind == Kind::Barrier {
        op.after.extend(latest.get(&op.queue).and_then(|latest| latest.last()).map(|(_, index)| *index));
    }
    op.after.sort_unstable();
    op.after.dedup();
    if op.kind.is_join() {
        let ready = op.after.iter().map(|earlier| ops[*earlier].times.end).fold(op.submitted, u64::max);
        op.times = ready..ready;
    }

    let (index, queues) = (ops.len(), [Some(0), Some(op.queue).filter(|queue| *queue != 0)]);
    for queue in queues.into_iter().flatten().filter(|_| !op.kind.is_access()) {
        let latest = latest.entry(queue).or_default();
        let earlier = latest.last().map(|(_, earlier)| *earlier);
        latest.push((op.id, earlier.filter(|earlier| ops[*earlier].times.end >= op.times.end).unwrap_or(index)));
    }
    ops.push(op);
}
