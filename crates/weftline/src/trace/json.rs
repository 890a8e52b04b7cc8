//! The events as text, in the Trace Event Format. `docs/tracing.md` lists the fields; a change of meaning needs a new
//! [`VERSION`].

use std::ops::Range;

use super::record::{Added, Fate, HostRow, Kind, Lane, Nanos, Reason, Wait};
use super::timeline::Operation;
use crate::error::Caller;

const VERSION: u32 = 1;

/// The process that holds the program's own threads. The host and the other devices follow it.
const PROGRAM: u32 = 1;

/// A row of the timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) enum Track {
    Thread(u32),
    /// Futures wait side by side, so they get as many rows as that takes.
    Futures(u32),
    Host(HostRow),
    /// For what does no work.
    #[default]
    Order,
    Lane(u16, Lane),
}

impl Track {
    /// Perfetto wants thread ids that are unique over all processes.
    fn ids(self) -> (u32, u32) {
        let of_device = |device: u16| PROGRAM + 1 + u32::from(device);
        match self {
            Self::Lane(device, lane) => {
                let row = match lane {
                    Lane::Upload => 1,
                    Lane::Compute(index) => 2 + u32::from(index),
                    Lane::Download => 99,
                };
                (of_device(device), of_device(device) * 100 + row)
            }
            Self::Host(HostRow::Worker(index)) => (of_device(0), 100_000 + index),
            Self::Host(HostRow::External(index)) => (of_device(0), 300_000 + index),
            Self::Order => (PROGRAM, 199_999),
            Self::Futures(index) => (PROGRAM, 200_000 + index),
            Self::Thread(index) => (PROGRAM, 1_000_000 + index),
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Lane(_, Lane::Upload) => "uploads".into(),
            Self::Lane(_, Lane::Download) => "downloads".into(),
            Self::Lane(_, Lane::Compute(index)) => format!("compute {index}"),
            Self::Host(HostRow::Worker(index)) => format!("worker {index}"),
            Self::Host(HostRow::External(index)) => format!("external {index}"),
            Self::Order => "barriers and joins".into(),
            Self::Futures(index) => format!("futures {index}"),
            Self::Thread(index) => format!("thread {index}"),
        }
    }
}

/// The opening of the array, up to the last event that is known at the start.
pub(super) fn header(devices: &[(String, String)]) -> Vec<u8> {
    let mut text = Text::default();
    text.raw("[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"weftline\",\"args\":{\"format\":").number(VERSION);
    text.raw(",\"library\":").string(env!("CARGO_PKG_VERSION")).raw("}}");
    text.raw(",\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"program\"}}");
    for (pid, (selector, name)) in (PROGRAM + 1..).zip(devices) {
        let title = if name.starts_with(selector) { name.clone() } else { format!("{selector}, {name}") };
        text.raw(",\n{\"ph\":\"M\",\"pid\":").number(pid).raw(",\"name\":\"process_name\",\"args\":{\"name\":");
        text.string(&title).raw(",\"device\":").string(selector).raw("}}");
    }
    text.0
}

/// JSON under construction. Every event starts with the comma that parts it from the last.
#[derive(Default)]
pub(super) struct Text(pub Vec<u8>);

impl Text {
    #[inline(always)]
    pub fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        let mut rest = text.as_bytes();
        self.raw("\"");
        while let Some(at) = rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            self.raw(&rest[..at]).raw(format!("\\u{:04x}", rest[at]));
            rest = &rest[at + 1..];
        }
        self.raw(rest).raw("\"")
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// In microseconds.
    fn time(&mut self, time: Nanos) -> &mut Self {
        let digit = |unit: Nanos| b'0' + (time / unit % 10) as u8;
        self.number(time / 1000).raw([b'.', digit(100), digit(10), digit(1)])
    }

    #[inline]
    fn event(&mut self, opening: &str, track: Track) -> &mut Self {
        let (pid, tid) = track.ids();
        self.raw(opening).raw(",\"pid\":").number(pid).raw(",\"tid\":").number(tid)
    }

    /// Leaves its `args` open.
    fn slice(&mut self, track: Track, times: &Range<Nanos>, category: &str, name: &str, caller: Caller) -> &mut Self {
        self.event(",\n{\"ph\":\"X\"", track).raw(",\"ts\":").time(times.start);
        self.raw(",\"dur\":").time(times.end - times.start).raw(",\"cat\":\"").raw(category);
        self.raw("\",\"name\":").string(name);
        self.raw(",\"args\":{\"file\":").string(caller.file()).raw(",\"line\":").number(caller.line())
    }

    pub fn track_name(&mut self, track: Track, name: &str) {
        self.event(",\n{\"ph\":\"M\"", track).raw(",\"name\":\"thread_name\",\"args\":{\"name\":");
        self.string(name).raw("}}");
    }

    /// `memories` has each one's name as a JSON string.
    pub fn operation(&mut self, op: &Operation, track: Track, times: &Range<Nanos>, memories: &[Vec<u8>]) {
        let Added { id, kind, name, caller, queue, thread, at, is_implicit, commands, .. } = op.added;
        self.slice(track, times, category(kind), name, caller).raw(",\"id\":").number(id);
        self.raw(",\"thread\":").number(Track::Thread(thread).ids().1).raw(",\"submitted\":").time(at);
        if queue != 0 {
            self.raw(",\"queue\":").number(queue);
        }
        if let Some((_, at)) = op.sent {
            self.raw(",\"sent\":").time(at);
        }
        if is_implicit {
            self.raw(",\"implicit\":true");
        }
        if kind == Kind::Replay {
            self.raw(",\"commands\":").number(commands);
        }
        if op.batch > 1 {
            self.raw(",\"batch\":").number(op.batch);
        }
        if op.is_untimed {
            self.raw(",\"untimed\":true");
        }
        if matches!(kind, Kind::Fill | Kind::Copy | Kind::Upload | Kind::Download | Kind::Peer) {
            let written = op.uses.iter().filter(|(_, used)| used.writes);
            self.raw(",\"bytes\":").number(written.map(|(_, used)| used.bytes.len()).sum::<usize>());
        }
        match &op.fate {
            Fate::Done => &mut *self,
            Fate::Unfinished => self.raw(",\"unfinished\":true"),
            Fate::Failed(error) => self.raw(",\"failed\":").string(&error.to_string()),
            Fate::Skipped(error) => self.raw(",\"skipped\":").string(&error.to_string()),
        };
        self.list(",\"after\":[", &op.after, |text, earlier| _ = text.number(*earlier));
        self.list(",\"uses\":[", &op.uses, |text, (buffer, used)| {
            text.raw(&*buffer.borrow()).raw(match (used.reads, used.writes) {
                (true, true) => ",\"mode\":\"read_write\",\"memory\":",
                (true, false) => ",\"mode\":\"read\",\"memory\":",
                (false, _) => ",\"mode\":\"discard_write\",\"memory\":",
            });
            text.raw(&memories[used.memory.index()]).raw(",\"bytes\":[").number(used.bytes.start);
            text.raw(",").number(used.bytes.end).raw("]}");
        });
        self.raw("}}");
    }

    /// Nothing, if there are no items.
    fn list<T>(&mut self, opening: &str, items: &[T], item: impl Fn(&mut Self, &T)) {
        if let [first, rest @ ..] = items {
            item(self.raw(opening), first);
            rest.iter().for_each(|next| item(self.raw(","), next));
            self.raw("]");
        }
    }

    pub fn wait(&mut self, wait: &Wait, track: Track, memories: &[Vec<u8>]) {
        self.slice(track, &wait.times, "wait", wait.name, wait.caller);
        self.raw(",\"thread\":").number(Track::Thread(wait.thread).ids().1).raw(",\"for\":");
        match wait.reason {
            Reason::Operation { id, access: None } => self.raw("\"operation\",\"operation\":").number(id),
            Reason::Operation { id, access: Some(access) } => {
                self.raw("\"operation\",\"operation\":").number(id).raw(",\"access\":").number(access)
            }
            Reason::Everything { queue: 0, horizon } => self.raw("\"runtime\",\"operation\":").number(horizon),
            Reason::Everything { queue, horizon } => {
                self.raw("\"queue\",\"operation\":").number(horizon).raw(",\"queue\":").number(queue)
            }
            Reason::BackPressure => self.raw("\"back_pressure\""),
            Reason::Allocation { memory, bytes } => {
                self.raw("\"allocation\",\"device\":").raw(&memories[memory.index()]).raw(",\"bytes\":").number(bytes)
            }
            Reason::Build { device } => self.raw("\"build\",\"device\":").raw(&memories[usize::from(device)]),
            Reason::Driver { device, id } => {
                self.raw("\"driver\",\"device\":").raw(&memories[usize::from(device)]).raw(",\"operation\":").number(id)
            }
        };
        self.raw("}}");
    }

    pub fn wake(&mut self, track: Track, times: Range<Nanos>) {
        self.event(",\n{\"ph\":\"X\"", track).raw(",\"ts\":").time(times.start);
        self.raw(",\"dur\":").time(times.end - times.start).raw(",\"cat\":\"wake\",\"name\":\"woke\"}");
    }

    /// An arrow leaves the slice that encloses `at`.
    pub fn arrow_tail(&mut self, arrow: u64, track: Track, at: Nanos) {
        self.event(",\n{\"ph\":\"s\"", track).arrow(arrow, at);
    }

    pub fn arrow_head(&mut self, arrow: u64, track: Track, at: Nanos) {
        self.event(",\n{\"ph\":\"f\",\"bp\":\"e\"", track).arrow(arrow, at);
    }

    fn arrow(&mut self, arrow: u64, at: Nanos) {
        self.raw(",\"ts\":").time(at).raw(",\"id\":").number(arrow).raw(",\"cat\":\"edge\",\"name\":\"after\"}");
    }

    pub fn end(&mut self) {
        self.raw(",\n{\"ph\":\"M\",\"pid\":1,\"name\":\"weftline_end\",\"args\":{}}");
    }
}

fn category(kind: Kind) -> &'static str {
    match kind {
        Kind::Kernel => "kernel",
        Kind::HostTask => "host_task",
        Kind::External => "external",
        Kind::Native => "native",
        Kind::Replay => "replay",
        Kind::Fill => "fill",
        Kind::Copy => "copy",
        Kind::Upload => "upload",
        Kind::Download => "download",
        Kind::Peer => "peer",
        Kind::Allocate => "allocate",
        Kind::Join => "join",
        Kind::Barrier => "barrier",
        Kind::HostRead => "host_read",
        Kind::HostWrite => "host_write",
    }
}
