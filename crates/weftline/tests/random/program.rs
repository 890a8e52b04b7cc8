//! A program as plain data. Lengths and offsets count cells; a cell is `Setting::scale` equal elements.

#[derive(Clone, Copy)]
pub struct Span {
    pub buffer: usize,
    pub start: usize,
    pub len: usize,
}

impl std::fmt::Debug for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "b{}[{:?}]", self.buffer, self.cells())
    }
}

impl Span {
    pub fn cells(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.len
    }

    pub fn overlaps(&self, other: &Span) -> bool {
        self.buffer == other.buffer && self.start.max(other.start) < self.cells().end.min(other.cells().end)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Read,
    ReadWrite,
    Discard,
}

/// The kernels. Each gives another result if two of its calls change places.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    /// `a = 3a + n`
    Bump,
    /// `b = reversed a + n`
    Reverse,
    /// `c = 5c + (a ^ b) + n`
    Mix,
    /// `b = a + c + n; c = 7c + 1`
    Split,
}

impl Function {
    pub fn modes(self) -> &'static [Mode] {
        match self {
            Self::Bump => &[Mode::ReadWrite],
            Self::Reverse => &[Mode::Read, Mode::Discard],
            Self::Mix => &[Mode::Read, Mode::Read, Mode::ReadWrite],
            Self::Split => &[Mode::Read, Mode::Discard, Mode::ReadWrite],
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Scalar {
    Fixed(u32),
    Param(usize),
}

/// Rows of `extent[0]` cells; the pitches are from row to row and from slice to slice.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub extent: [usize; 3],
    pub from: [usize; 2],
    pub to: [usize; 2],
}

impl Shape {
    fn rows(&self, hull: Span, pitch: [usize; 2], mode: Mode) -> impl Iterator<Item = (Span, Mode)> + use<> {
        let [len, rows, slices] = self.extent;
        let start = move |row: usize| hull.start + row % rows * pitch[0] + row / rows * pitch[1];
        (0..rows * slices).map(move |row| (Span { start: start(row), len, ..hull }, mode))
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    Launch(Function, Vec<Span>, Scalar),
    HostTask(Function, Vec<Span>, u32),
    Copy(Span, Span),
    CopyPitched(Span, Span, Shape),
    Fill(Span, u32),
    /// Cells that count up from this value.
    Upload(Span, u32),
    Allocate(Span),
    Prefetch(Span),
    /// With the events of these submissions.
    Barrier(Vec<usize>),
    /// A host task that reads one span, scribbles on the other and fails as cause number so-and-so.
    Fail(Span, Span, u32),
    /// A host task that changes nothing, and lasts until the gate of this number opens.
    Stall(Span, Mode, u32),
}

#[derive(Debug, Clone)]
pub struct Command {
    /// In place of the queue's own.
    pub device: Option<usize>,
    pub action: Action,
}

impl Action {
    pub fn accesses(&self) -> Vec<(Span, Mode)> {
        match *self {
            Self::Launch(function, ref spans, _) | Self::HostTask(function, ref spans, _) => {
                spans.iter().copied().zip(function.modes().iter().copied()).collect()
            }
            Self::Copy(from, to) | Self::Fail(from, to, _) => vec![(from, Mode::Read), (to, Mode::Discard)],
            Self::CopyPitched(from, to, shape) => {
                shape.rows(from, shape.from, Mode::Read).chain(shape.rows(to, shape.to, Mode::Discard)).collect()
            }
            Self::Fill(to, _) | Self::Upload(to, _) => vec![(to, Mode::Discard)],
            Self::Allocate(span) | Self::Prefetch(span) => vec![(span, Mode::Read)],
            Self::Stall(span, mode, _) => vec![(span, mode)],
            Self::Barrier(_) => Vec::new(),
        }
    }

    /// The most cells that it needs in one memory at once.
    pub fn footprint(&self) -> usize {
        match self {
            Self::CopyPitched(from, to, _) => from.len + to.len,
            _ => self.accesses().iter().map(|(span, _)| span.len).sum(),
        }
    }

    pub fn runs_on_host(&self) -> bool {
        matches!(self, Self::HostTask(..) | Self::Fail(..) | Self::Stall(..))
    }
}

/// `Submit`, `Group` and `Replay` are the submissions, numbered in order. So are buffers, graphs and reads.
#[derive(Debug, Clone)]
pub enum Step {
    /// Zeros, or cells that count up from this value.
    NewBuffer {
        len: usize,
        first: Option<u32>,
    },
    DropBuffer(usize),
    Submit {
        queue: usize,
        command: Command,
    },
    Group {
        queue: usize,
        commands: Vec<Command>,
        is_abandoned: bool,
    },
    Record {
        queue: usize,
        commands: Vec<Command>,
    },
    Replay(usize),
    Rebind {
        graph: usize,
        recorded: usize,
        new: usize,
    },
    DropGraph(usize),
    SetParam(usize, u32),
    /// Its snapshot is kept until `EndRead`.
    Read {
        span: Span,
        is_async: bool,
    },
    EndRead(usize),
    /// Adds `value`, or with `Mode::Discard` counts up from it.
    HostWrite {
        span: Span,
        mode: Mode,
        value: u32,
    },
    /// A discarding host write that writes nothing.
    Forget(Span),
    OpenGate(u32),
    /// Waits for a submission, unless a closed gate may hold it.
    Probe(usize),
    WaitQueue(usize),
    WaitAll,
}

pub const QUEUES: usize = 3;
pub const PARAMS: usize = 2;
pub const LONGEST_BUFFER: usize = 24;
