//! A trace in memory. Every name in it is printable, and every index is valid.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::text::Bytes;

/// Since the runtime started.
pub type Nanos = u64;
pub type Name = Rc<str>;

/// Three years, which leaves room for sums.
const LATEST_MICROSECOND: f64 = 1e14;

pub fn nanos(microseconds: f64) -> Result<Nanos> {
    ensure!((0.0..=LATEST_MICROSECOND).contains(&microseconds), "a time is negative or absurdly large");
    Ok((microseconds * 1000.0).round() as Nanos)
}

#[derive(Default)]
pub struct Trace {
    /// In the order of submission.
    pub ops: Vec<Op>,
    /// By their ends.
    pub waits: Vec<Wait>,
    /// By process id. The program's own process is not among them.
    pub devices: BTreeMap<u32, Device>,
    /// By process id and thread id.
    pub tracks: BTreeMap<Track, Name>,
    /// The last name of each.
    pub buffers: HashMap<u64, Name>,
    /// The stretch that is to be explained.
    pub window: Range<Nanos>,
    /// The program dropped its runtime, or exited.
    pub has_ended: bool,
    pub is_cut: bool,
}

pub type Track = (u32, u32);

pub struct Device {
    pub selector: Name,
    pub title: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Kernel,
    HostTask,
    External,
    Native,
    Replay,
    Fill,
    Copy,
    Upload,
    Download,
    Peer,
    Allocate,
    Join,
    Barrier,
    HostRead,
    HostWrite,
}

impl Kind {
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Upload | Self::Download | Self::Peer)
    }

    pub fn is_access(self) -> bool {
        matches!(self, Self::HostRead | Self::HostWrite)
    }

    /// Whether it only orders others.
    pub fn is_join(self) -> bool {
        matches!(self, Self::Join | Self::Barrier)
    }

    pub fn takes_time(self) -> bool {
        !self.is_access() && !self.is_join()
    }
}

/// A call in the program.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    pub name: Name,
    /// Its file and line.
    pub place: Name,
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` at {}", self.name, self.place)
    }
}

pub struct Op {
    pub id: u64,
    pub kind: Kind,
    pub call: Call,
    pub track: Track,
    /// A join's is the moment when it could have ended, not when the runtime noticed.
    pub times: Range<Nanos>,
    pub submitted: Nanos,
    pub thread: u32,
    pub queue: u64,
    pub is_implicit: bool,
    /// Its times are a share of a batch's, or the driver gave none.
    pub is_estimated: bool,
    pub fate: Fate,
    /// Earlier operations.
    pub after: Vec<usize>,
    /// The one before it on its track.
    pub behind: Option<usize>,
    /// The driver's stalls over it, among the waits.
    pub stalls: Vec<usize>,
    pub uses: Vec<Use>,
}

#[derive(PartialEq)]
pub enum Fate {
    Done,
    Failed(Name),
    Skipped,
    Unfinished,
}

#[derive(Clone)]
pub struct Use {
    pub buffer: u64,
    pub element: u64,
    pub mode: Mode,
    pub memory: Name,
    pub bytes: Range<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Read,
    ReadWrite,
    DiscardWrite,
}

impl Use {
    pub fn reads(&self) -> bool {
        self.mode != Mode::DiscardWrite
    }

    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

pub struct Wait {
    pub call: Call,
    pub track: Track,
    pub thread: u32,
    pub times: Range<Nanos>,
    pub reason: Reason,
    /// The operation whose end let it go.
    pub last: Option<usize>,
    /// The host read or write that it was for.
    pub access: Option<usize>,
    pub device: Name,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Operation,
    Queue,
    Runtime,
    BackPressure,
    Allocation,
    Build,
    Driver,
}

impl Op {
    pub fn has_run(&self) -> bool {
        matches!(self.fate, Fate::Done | Fate::Failed(_))
    }

    pub fn written(&self) -> Option<&Use> {
        self.uses.iter().find(|used| used.writes())
    }

    pub fn bytes_written(&self) -> u64 {
        let written = self.uses.iter().filter(|used| used.writes());
        written.fold(0, |sum, used| sum.saturating_add(used.bytes.end - used.bytes.start))
    }
}

impl Trace {
    /// The part of `times` that is to be explained, if there is any.
    pub fn clip(&self, times: &Range<Nanos>) -> Option<Range<Nanos>> {
        Some(times.start.max(self.window.start)..times.end.min(self.window.end)).filter(|times| !times.is_empty())
    }

    /// The operations in the window, with their indices.
    pub fn shown(&self) -> impl Iterator<Item = (usize, &Op)> {
        let is_shown = |op: &Op| op.times.end >= self.window.start && op.times.start <= self.window.end;
        self.ops.iter().enumerate().filter(move |(_, op)| is_shown(op))
    }

    /// As `y[0..4096]`, in elements.
    pub fn range(&self, used: &Use) -> String {
        let (start, end) = (used.bytes.start / used.element, used.bytes.end.div_ceil(used.element));
        format!("{}[{start}..{end}]", self.buffers[&used.buffer])
    }

    /// A phrase that names one operation.
    pub fn describe(&self, op: &Op) -> String {
        match op.written().filter(|_| op.is_implicit) {
            Some(written) => {
                let (name, size) = (&op.call.name, Bytes(op.bytes_written()));
                let verb = if &**name == "zero" { "zeroing" } else { name };
                format!("the {verb} of `{}` ({size}) for {}", self.range(written), op.call.place)
            }
            None => op.call.to_string(),
        }
    }

    pub fn device_of(&self, op: &Op) -> &str {
        self.devices.get(&op.track.0).map_or("host", |device| &device.selector)
    }
}

pub fn length(times: &Range<Nanos>) -> Nanos {
    times.end.saturating_sub(times.start)
}
