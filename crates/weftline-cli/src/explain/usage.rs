//! How busy a device was, and how much of its transfers its work hid.

use rangemap::RangeSet;

use super::model::{Kind, Nanos, Trace, length};

#[derive(Default)]
pub struct Usage {
    /// With at least one command running, other than transfers.
    pub busy: Nanos,
    pub commands: usize,
    /// With at least one transfer running.
    pub moving: Nanos,
    /// With both.
    pub hidden: Nanos,
    pub up: u64,
    pub down: u64,
    pub from_peers: u64,
}

pub fn of_device(trace: &Trace, process: u32) -> Usage {
    let (mut usage, mut work, mut transfers) = (Usage::default(), RangeSet::new(), RangeSet::new());
    // An external task holds no thread of the host.
    let ops = trace.ops.iter().filter(|op| op.track.0 == process && op.has_run() && op.kind != Kind::External);
    for (op, times) in ops.filter_map(|op| Some((op, trace.clip(&op.times)?))) {
        let bytes = match op.kind {
            Kind::Upload => &mut usage.up,
            Kind::Download => &mut usage.down,
            Kind::Peer => &mut usage.from_peers,
            _ => {
                usage.commands += 1;
                work.insert(times);
                continue;
            }
        };
        *bytes = bytes.saturating_add(op.bytes_written());
        transfers.insert(times);
    }
    usage.busy = work.iter().map(length).sum();
    usage.moving = transfers.iter().map(length).sum();
    usage.hidden =
        usage.moving - transfers.iter().flat_map(|times| work.gaps(times)).map(|gap| length(&gap)).sum::<Nanos>();
    usage
}
