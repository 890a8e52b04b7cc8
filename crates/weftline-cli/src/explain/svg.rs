//! The timeline as a picture. Slices too narrow to tell apart are merged, so its size does not grow with the trace's.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use html_escape::encode_text;

use super::cause;
use super::model::{Fate, Kind, Nanos, Op, Reason, Trace, Track, length};
use super::path::{self, Step};
use super::text::{Time, moment};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 130.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 30.0;
const ROW: f64 = 26.0;
const BAR: f64 = 20.0;
/// A generous width for one character of a label.
const CHARACTER: f64 = 6.6;
/// Slices narrower than this are merged with their neighbours.
const NARROW: f64 = 1.5;

pub const CRITICAL: &str = "#b3261e";
const UPLOAD: &str = "#8ec1ee";
const KERNEL: &str = "#93d3a2";
const DOWNLOAD: &str = "#f7c277";
const HOST_TASK: &str = "#c9b2ea";
const OTHER: &str = "#b8dedb";
const FAILED: &str = "#f2a09a";
const WAIT: &str = "#dcdcdc";
const LEGEND: [(&str, &str); 7] = [
    (UPLOAD, "upload"),
    (KERNEL, "kernel"),
    (DOWNLOAD, "download"),
    (HOST_TASK, "host task"),
    (OTHER, "fill or copy"),
    (FAILED, "failed"),
    (WAIT, "host wait"),
];

pub fn colour(op: &Op) -> &'static str {
    match op.kind {
        _ if op.fate != Fate::Done => FAILED,
        Kind::Upload => UPLOAD,
        Kind::Kernel | Kind::Replay | Kind::Native => KERNEL,
        Kind::Download => DOWNLOAD,
        Kind::HostTask | Kind::External => HOST_TASK,
        Kind::Fill | Kind::Copy | Kind::Peer | Kind::Allocate => OTHER,
        Kind::Join | Kind::Barrier | Kind::HostRead | Kind::HostWrite => WAIT,
    }
}

#[derive(Clone, Copy)]
enum Subject {
    Op(usize),
    Wait(usize),
}

struct Bar {
    x: Range<f64>,
    subject: Subject,
    count: usize,
    colour: &'static str,
    is_critical: bool,
}

struct Picture<'a> {
    trace: &'a Trace,
    elements: Vec<String>,
}

pub fn draw(trace: &Trace, critical: &[Step]) -> String {
    let mut picture = Picture { trace, elements: Vec::new() };
    let rows = picture.rows(&path::operations(critical).collect());
    let mut processes: Vec<_> = rows.keys().map(|(process, _)| *process).collect();
    processes.dedup();
    let bottom = TOP + ROW * (rows.len() + processes.len()) as f64;
    picture.axis(bottom);

    let mut y = TOP;
    for process in processes {
        let title = trace.devices.get(&process).map_or("program", |device| &device.title);
        picture.text(8.0, y + 17.0, "font-weight=\"bold\"", title, WIDTH - 16.0);
        for (track, bars) in rows.range((process, 0)..=(process, u32::MAX)) {
            y += ROW;
            picture.text(18.0, y + 14.0, "", &trace.tracks[track], LEFT - 22.0);
            bars.iter().for_each(|bar| picture.bar(bar, y));
        }
        y += ROW;
    }
    picture.legend(rows.values().flatten().map(|bar| bar.colour).collect(), bottom + 12.0);

    let height = bottom + 36.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"Helvetica, Arial, sans-serif\" font-size=\"11\" fill=\"#1f2328\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#ffffff\"/>\n{}\n</svg>\n",
        picture.elements.join("\n")
    )
}

impl Picture<'_> {
    fn x(&self, time: Nanos) -> f64 {
        let window = &self.trace.window;
        LEFT + (WIDTH - LEFT - RIGHT) * (time - window.start) as f64 / length(window).max(1) as f64
    }

    fn rows(&self, critical: &HashSet<usize>) -> BTreeMap<Track, Vec<Bar>> {
        let trace = self.trace;
        let ops = trace.ops.iter().enumerate().filter(|(_, op)| op.kind.takes_time() && op.has_run());
        let ops =
            ops.map(|(index, op)| (op.track, &op.times, Subject::Op(index), colour(op), critical.contains(&index)));
        let waits =
            (0..).zip(&trace.waits).map(|(index, wait)| (wait.track, &wait.times, Subject::Wait(index), WAIT, false));

        let mut rows = BTreeMap::<_, Vec<Bar>>::new();
        for (track, times, subject, colour, is_critical) in ops.chain(waits) {
            if let Some(times) = trace.clip(times) {
                let x = self.x(times.start)..self.x(times.end);
                rows.entry(track).or_default().push(Bar { x, subject, count: 1, colour, is_critical });
            }
        }
        for bars in rows.values_mut() {
            bars.sort_by(|a, b| a.x.start.total_cmp(&b.x.start));
            bars.dedup_by(|next, bar| bar.absorb(next));
        }
        rows
    }

    /// Cuts `text` to fit `room`, or leaves it out.
    fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str, room: f64) {
        let fitting = (room / CHARACTER) as usize;
        let shown = match text.chars().count() {
            length if length <= fitting => text.into(),
            _ if fitting < 5 => return,
            _ => text.chars().take(fitting - 1).chain(['…']).collect::<String>(),
        };
        self.elements.push(format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>", encode_text(&shown)));
    }

    /// Counts from the window's start, at steps of 1, 2 or 5 times a power of ten.
    fn axis(&mut self, bottom: f64) {
        let window = self.trace.window.clone();
        let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.find(|step| length(&window) / step < 12).unwrap_or(Nanos::MAX);
        for time in (0..=length(&window)).step_by(step as usize) {
            let (x, top) = (self.x(window.start + time), TOP + ROW - 4.0);
            self.elements.push(format!("<path d=\"M{x:.1} {top}V{bottom}\" stroke=\"#e8e8e8\"/>"));
            let label = if time == 0 { "0".into() } else { Time(time).to_string() };
            self.text(x, TOP - 8.0, "text-anchor=\"middle\" fill=\"#59636e\"", &label, WIDTH);
        }
    }

    fn bar(&mut self, bar: &Bar, y: f64) {
        let (trace, Bar { x, colour, .. }) = (self.trace, bar);
        let (label, tip, times) = match bar.subject {
            Subject::Op(index) => {
                let op = &trace.ops[index];
                let moved = op.written().filter(|_| op.is_implicit || op.kind.is_transfer());
                (
                    moved.map_or(&op.call.name, |used| &trace.buffers[&used.buffer]).to_string(),
                    trace.describe(op),
                    &op.times,
                )
            }
            Subject::Wait(index) => {
                let wait = &trace.waits[index];
                let label = match (wait.reason, wait.access.and_then(|access| trace.ops[access].uses.first())) {
                    (Reason::Build, _) => format!("compiling {}", wait.call.name),
                    (Reason::Allocation, _) => "allocating".into(),
                    (Reason::Driver, _) => "in the driver".into(),
                    (Reason::BackPressure, _) => "back-pressure".into(),
                    (_, Some(used)) => format!("for {}", trace.buffers[&used.buffer]),
                    (_, None) => wait.call.name.to_string(),
                };
                (label, cause::subject(trace, wait), &wait.times)
            }
        };
        let tip = match bar.count {
            1 => format!("{tip}: {} from {}", Time(length(times)), moment(times.start)),
            count => format!("{tip} and {} more, from {}", count - 1, moment(times.start)),
        };
        let width = (x.end - x.start).max(1.0);
        let edge = if width > 4.0 { "stroke=\"#ffffff\"" } else { "" };
        self.elements.push(format!(
            "<rect x=\"{:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{BAR}\" fill=\"{colour}\" {edge}><title>{}</title></rect>",
            x.start,
            encode_text(&tip)
        ));
        if bar.is_critical {
            self.underline(x.start, y + BAR, width);
        }
        let label = if bar.count > 1 { format!("{label} and {} more", bar.count - 1) } else { label };
        self.text(x.start + width / 2.0, y + 14.0, "text-anchor=\"middle\"", &label, width - 4.0);
    }

    fn underline(&mut self, x: f64, y: f64, width: f64) {
        self.elements.push(format!("<path d=\"M{x:.1} {y}h{width:.1}\" stroke=\"{CRITICAL}\" stroke-width=\"2\"/>"));
    }

    fn legend(&mut self, used: HashSet<&str>, y: f64) {
        let mut x = LEFT;
        for (colour, name) in LEGEND.into_iter().filter(|(colour, _)| used.contains(colour)) {
            self.elements.push(format!("<rect x=\"{x:.1}\" y=\"{y}\" width=\"12\" height=\"12\" fill=\"{colour}\"/>"));
            self.text(x + 17.0, y + 10.0, "", name, WIDTH);
            x += 34.0 + CHARACTER * name.len() as f64;
        }
        self.underline(x, y + 6.0, 12.0);
        self.text(x + 17.0, y + 10.0, "", "critical path", WIDTH);
    }
}

impl Bar {
    /// Takes `next` in, if both are narrow and they touch.
    fn absorb(&mut self, next: &Self) -> bool {
        let is_narrow = |bar: &Self| bar.count > 1 || bar.x.end - bar.x.start < NARROW;
        let merges = is_narrow(self) && is_narrow(next) && next.x.start < self.x.end.max(self.x.start + 1.0) + 0.5;
        if merges {
            (self.x.end, self.count) = (self.x.end.max(next.x.end), self.count + 1);
            self.is_critical |= next.is_critical;
        }
        merges
    }
}
