//! Reading a trace, one event at a time, and refusing one that makes no sense.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{Error as _, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::link::{Loose, link};
use super::model::{Call, Device, Fate, Kind, Mode, Name, Op, Reason, Trace, Use, Wait, nanos};
use super::text::printable;

const FORMAT: u64 = 1;
/// Longer names and messages are cut.
const LONGEST_TEXT: usize = 300;

#[derive(Deserialize)]
#[serde(expecting = "an event")]
struct Event {
    ph: String,
    name: String,
    pid: u32,
    tid: Option<u32>,
    ts: Option<f64>,
    dur: Option<f64>,
    cat: Option<String>,
    #[serde(default)]
    args: Args,
}

#[derive(Deserialize, Default)]
#[serde(default, expecting = "an event's arguments")]
struct Args {
    format: Option<u64>,
    name: Option<String>,
    device: Option<String>,
    file: Option<String>,
    line: u32,
    id: Option<u64>,
    thread: Option<u32>,
    submitted: Option<f64>,
    queue: u64,
    implicit: bool,
    batch: u32,
    untimed: bool,
    bytes: u64,
    unfinished: bool,
    failed: Option<String>,
    skipped: Option<String>,
    after: Vec<u64>,
    uses: Vec<UseArgs>,
    r#for: Option<Reason>,
    operation: u64,
    access: u64,
}

#[derive(Deserialize)]
#[serde(expecting = "a range of a buffer")]
struct UseArgs {
    buffer: String,
    id: u64,
    element: std::num::NonZeroU64,
    mode: Mode,
    memory: String,
    bytes: [u64; 2],
}

#[derive(Default)]
struct Reader {
    trace: Trace,
    loose: Loose,
    has_header: bool,
    /// Why the file is refused, where the parser is not the one to say.
    refusal: Option<String>,
    names: HashMap<String, Name>,
    places: HashMap<(Name, u32), Name>,
    files: HashSet<Name>,
}

pub fn read(path: &Path, partial: bool) -> Result<Trace> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(File::open(path)?));
    let mut reader = Reader::default();
    if let Err(error) = json.deserialize_seq(&mut reader).and_then(|()| json.end()) {
        // The parser quotes what it could not understand.
        let detail = printable(&error.to_string(), LONGEST_TEXT);
        match reader.refusal {
            Some(refusal) => bail!(refusal),
            None if error.is_io() => bail!(detail),
            None if !reader.has_header => bail!("it is not a weftline trace: {detail}"),
            None if !error.is_eof() => bail!("it is damaged: {detail}"),
            None if partial => reader.trace.is_cut = true,
            None => bail!("it is cut short at line {}; --partial explains it up to there", error.line()),
        }
    }
    ensure!(reader.has_header, "it is not a weftline trace: it has no events");
    reader.shorten_places();
    link(&mut reader.trace, reader.loose).context("it is damaged")?;
    Ok(reader.trace)
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        for number in 1.. {
            let Some(event) = events.next_element()? else { break };
            self.take(event).map_err(|error| {
                // The parser's position is past the event by now.
                let damage = format!("it is damaged: event {number}: {}", printable(&error.to_string(), LONGEST_TEXT));
                self.refusal = self.refusal.take().or(self.has_header.then_some(damage));
                A::Error::custom(error)
            })?;
        }
        Ok(())
    }
}

fn required<T>(value: Option<T>, field: &str) -> Result<T> {
    value.ok_or_else(|| anyhow!("missing field `{field}`"))
}

impl Reader {
    fn name(&mut self, text: String) -> Name {
        self.names.entry(text).or_insert_with_key(|text| printable(text, LONGEST_TEXT).into()).clone()
    }

    fn take(&mut self, event: Event) -> Result<()> {
        if !self.has_header {
            ensure!(event.ph == "M" && event.name == "weftline", "its first event is not the header");
            let format = required(event.args.format, "format")?;
            if format != FORMAT {
                let refusal = format!("it has format {format}, and this version of weftline reads format {FORMAT}");
                bail!(self.refusal.insert(refusal).clone());
            }
            self.has_header = true;
            return Ok(());
        }
        match (&*event.ph, &*event.name) {
            ("X", _) if event.cat.as_deref() != Some("wake") => self.slice(event)?,
            ("M", "weftline_end") => self.trace.has_ended = true,
            ("M", "thread_name") => {
                let name = self.name(required(event.args.name, "name")?);
                self.trace.tracks.insert((event.pid, required(event.tid, "tid")?), name);
            }
            ("M", "process_name") => {
                if let Some(selector) = event.args.device {
                    let (selector, title) = (self.name(selector), self.name(required(event.args.name, "name")?));
                    self.trace.devices.insert(event.pid, Device { selector, title });
                }
            }
            // The arrows, and the slices that they end on, say nothing that the rest does not.
            _ => {}
        }
        Ok(())
    }

    fn slice(&mut self, Event { name, pid, tid, ts, dur, cat, args, .. }: Event) -> Result<()> {
        let (track, start) = ((pid, required(tid, "tid")?), nanos(required(ts, "ts")?)?);
        let times = start..start + nanos(required(dur, "dur")?)?.max(1);
        ensure!(self.trace.tracks.contains_key(&track), "a slice is on track {}, which was not named", track.1);
        let (category, thread) = (required(cat, "cat")?, required(args.thread, "thread")?);
        let file = self.name(required(args.file, "file")?);
        let place = self.places.entry((file.clone(), args.line)).or_insert_with(|| {
            self.files.insert(file.clone());
            format!("{file}:{}", args.line).into()
        });
        let call = Call { place: place.clone(), name: self.name(name) };

        if category == "wait" {
            let (reason, device) = (required(args.r#for, "for")?, self.name(args.device.unwrap_or_default()));
            let wait = Wait { call, track, thread, times, reason, last: None, access: None, device, bytes: args.bytes };
            self.loose.waits.push((wait, [args.operation, args.access, args.queue]));
            return Ok(());
        }
        let fate = match (args.failed, args.skipped, args.unfinished) {
            (Some(message), ..) => Fate::Failed(self.name(message)),
            (_, Some(_), _) => Fate::Skipped,
            (.., true) => Fate::Unfinished,
            _ => Fate::Done,
        };
        let kind: Result<_, serde::de::value::Error> = Kind::deserialize(category.into_deserializer());
        let op = Op {
            id: required(args.id, "id")?,
            kind: kind?,
            call,
            track,
            times,
            submitted: nanos(required(args.submitted, "submitted")?)?,
            thread,
            queue: args.queue,
            is_implicit: args.implicit,
            is_estimated: args.untimed || args.batch > 1,
            fate,
            after: Vec::new(),
            behind: None,
            stalls: Vec::new(),
            uses: args.uses.into_iter().map(|used| self.range(used)).collect::<Result<_>>()?,
        };
        self.loose.ops.push((op, args.after));
        Ok(())
    }

    fn range(&mut self, UseArgs { buffer, id, element, mode, memory, bytes: [start, end] }: UseArgs) -> Result<Use> {
        ensure!(start < end, "the range {start}..{end} is reversed or empty");
        let name = self.name(buffer);
        self.trace.buffers.insert(id, name);
        Ok(Use { buffer: id, element: element.get(), mode, memory: self.name(memory), bytes: start..end })
    }

    /// Drops the folders of each file whose name is the only such in the trace.
    fn shorten_places(&mut self) {
        let base = |file: &str| file.rsplit('/').next().unwrap_or_default().to_owned();
        let mut namesakes = HashMap::<String, usize>::new();
        self.files.iter().for_each(|file| *namesakes.entry(base(file)).or_default() += 1);
        let unique = self.places.iter().filter(|((file, _), _)| namesakes[&base(file)] == 1);
        let short: HashMap<&Name, Name> = unique.map(|(_, place)| (place, base(place).into())).collect();

        let ops = self.loose.ops.iter_mut().map(|(op, _)| &mut op.call);
        for call in ops.chain(self.loose.waits.iter_mut().map(|(wait, _)| &mut wait.call)) {
            call.place = short.get(&call.place).unwrap_or(&call.place).clone();
        }
    }
}
