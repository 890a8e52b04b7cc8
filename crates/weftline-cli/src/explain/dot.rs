//! The task graph, in Graphviz's DOT language.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::model::{Fate, Kind, Mode, Op, Trace, length};
use super::path::{self, Step};
use super::svg::{CRITICAL, colour};
use super::text::Time;

/// Graphviz takes minutes over more, and nobody could read the picture.
const MAX_NODES: usize = 5000;
/// A replay can use thousands.
const MAX_RANGES: usize = 8;

pub fn draw(trace: &Trace, critical: &[Step]) -> Result<String> {
    let followed: HashSet<_> = trace.shown().flat_map(|(_, op)| &op.after).collect();
    let nodes: Vec<_> = trace.shown().filter(|(index, op)| op.kind != Kind::Join || followed.contains(index)).collect();
    let number = nodes.len();
    ensure!(number <= MAX_NODES, "--dot draws at most {MAX_NODES} operations, not {number}; use --from and --to");

    let path: Vec<_> = path::operations(critical).collect();
    let (on_path, path_edges): (HashSet<_>, HashSet<_>) = (path.iter().collect(), path.windows(2).collect());
    let (drawn, bold) =
        (HashSet::<_>::from_iter(nodes.iter().map(|(index, _)| index)), format!("color=\"{CRITICAL}\", penwidth=2"));
    let mut lines = vec![
        "digraph weftline {".into(),
        "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=10];".into(),
    ];
    for (index, op) in &nodes {
        let label: Vec<_> = label(trace, op).iter().map(|line| quoted(line)).collect();
        let outline = if on_path.contains(index) { &bold } else { "color=\"#888888\"" };
        lines.push(format!("  n{index} [label={}, fillcolor=\"{}\", {outline}];", label.join(" + "), colour(op)));
        for earlier in op.after.iter().filter(|earlier| drawn.contains(earlier)) {
            let style = if path_edges.contains(&[*index, *earlier][..]) { &bold } else { "" };
            lines.push(format!("  n{earlier} -> n{index} [{style}];"));
        }
    }
    Ok(lines.join("\n") + "\n}\n")
}

fn label(trace: &Trace, op: &Op) -> Vec<String> {
    let title = match op.fate {
        Fate::Done if op.kind.takes_time() => {
            format!("{} on {}, {}", op.call.name, trace.device_of(op), Time(length(&op.times)))
        }
        Fate::Done => op.call.name.to_string(),
        Fate::Failed(_) => format!("{}, failed", op.call.name),
        Fate::Skipped => format!("{}, skipped", op.call.name),
        Fate::Unfinished => format!("{}, unfinished", op.call.name),
    };
    let mut lines = vec![title, op.call.place.to_string()];
    lines.extend(op.uses.iter().filter(|used| used.writes() || !op.is_implicit).take(MAX_RANGES).map(|used| {
        let verb = match used.mode {
            _ if op.is_implicit => "of",
            Mode::Read => "reads",
            Mode::ReadWrite => "updates",
            Mode::DiscardWrite => "overwrites",
        };
        format!("{verb} {}", trace.range(used))
    }));
    lines.extend((op.uses.len() > MAX_RANGES).then(|| format!("and {} more", op.uses.len() - MAX_RANGES)));
    lines
}

/// One left-aligned line. Graphviz gives a meaning to backslashes and to HTML's entities, even in plain strings.
fn quoted(line: &str) -> String {
    format!("\"{}\\l\"", line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}
