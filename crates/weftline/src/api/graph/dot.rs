//! A graph in the DOT language.

use std::fmt;

use crate::engine::{Action, Engine, Program, Task};
use crate::ids::MemoryId;
use crate::plan::{BufferId, Mode, RecordedPlan, Span};

/// Characters in a line of a box. Graphviz refuses very long strings.
const LONGEST_LINE: usize = 200;

pub(super) struct Drawing<'a> {
    pub program: &'a Program,
    pub engine: &'a Engine,
}

impl fmt::Display for Drawing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.program.tasks();
        writeln!(f, "digraph weftline {{\n  node [shape=box, style=rounded, fontname=\"sans-serif\", fontsize=10];")?;
        for (index, task) in tasks.iter().enumerate() {
            let lines: Vec<_> = self.lines(index, task).map(|line| quoted(&line)).collect();
            writeln!(f, "  n{index} [label={}];", lines.join(" + "))?;
        }

        let spans: Vec<_> = tasks.iter().map(ordering_spans).collect();
        let edges = RecordedPlan::edges(spans.iter().map(Vec::as_slice));
        for (index, (task, edges)) in tasks.iter().zip(&edges).enumerate() {
            for earlier in edges.iter().map(|earlier| *earlier as usize).chain(prefetched_from(task, &spans[..index])) {
                writeln!(f, "  n{earlier} -> n{index};")?;
            }
        }
        writeln!(f, "}}")
    }
}

impl Drawing<'_> {
    fn lines<'a>(&'a self, index: usize, task: &'a Task) -> impl Iterator<Item = String> {
        let (name, caller) = (task.label.name, task.label.caller);
        let title = match task.action {
            Action::Barrier(_) => name.into(),
            _ => format!("{name} on {}", self.engine.devices[task.device].selector),
        };
        let uses = task.spans.iter().zip(self.program.buffers_of(task)).map(|(span, buffer)| {
            let verb = match span.mode {
                Mode::Read => "reads",
                Mode::ReadWrite => "updates",
                Mode::Discard => "overwrites",
                Mode::Reserve => "makes room for",
            };
            let (start, end) = (span.range.start / buffer.element_size, span.range.end / buffer.element_size);
            format!("{verb} {start}..{end} of {buffer}")
        });
        let fused = Some(self.program.fused_into(index))
            .filter(|calls| *calls > 0)
            .map(|calls| format!("{calls} launches in one"));
        [title, format!("{}:{}", caller.file(), caller.line())].into_iter().chain(fused).chain(uses)
    }
}

/// What orders the task. A barrier acts as the writer of a buffer that every other task reads.
fn ordering_spans(task: &Task) -> Vec<Span> {
    let mode = if matches!(task.action, Action::Barrier(_)) { Mode::ReadWrite } else { Mode::Read };
    let mut spans = vec![Span::new(BufferId(u32::MAX), MemoryId::HOST, 0..1, mode)];
    if task.action == Action::Run {
        spans.extend_from_slice(&task.spans);
    }
    spans
}

/// The last writer of what a prefetch brings. No task follows a prefetch for its data, so the plan does not know of it.
fn prefetched_from(task: &Task, earlier: &[Vec<Span>]) -> Option<usize> {
    let wanted = task.spans.first().filter(|span| task.action == Action::Bring && span.mode.reads())?;
    let writes_it = |span: &Span| span.mode.writes() && span.overlaps(wanted);
    earlier.iter().rposition(|spans| spans.iter().any(writes_it))
}

/// One left-aligned line. Graphviz gives a meaning to backslashes and to HTML's entities, even in plain strings.
fn quoted(line: &str) -> String {
    let mut shown = String::new();
    for character in line.chars().take(LONGEST_LINE) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    format!("\"{}\\l\"", shown.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}
