//! A run of recorded commands, planned once as a single large task.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::range_map::RangeMap;
use super::{BufferId, Mode, Part, Span};

/// How many earlier commands the search for implied edges looks at, per command. An edge that it misses is harmless.
const SEARCH_LIMIT: usize = 512;

/// What the commands need of the world, and of each other. It holds no block, so it survives eviction.
#[derive(Debug)]
pub(crate) struct RecordedPlan {
    /// One for each buffer, from the first byte used to the last.
    pub spans: Vec<Span>,
    pub parts: Vec<Part>,
    /// For each command, the earlier ones that it must follow.
    pub edges: Vec<Vec<u32>>,
    /// For each span of each command that is not empty, the plan's span that it lies in.
    pub span_of: Vec<Vec<Option<usize>>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct History {
    writer: Option<u32>,
    readers: SmallVec<[u32; 4]>,
    /// The sum of the uses so far, as the outside sees it.
    mode: Option<Mode>,
}

impl RecordedPlan {
    /// All spans are in one memory.
    pub fn new<'a>(commands: impl Iterator<Item = &'a [Span]>) -> Self {
        let mut plan = Self { spans: Vec::new(), parts: Vec::new(), edges: Vec::new(), span_of: Vec::new() };
        let (mut indices, mut histories) = (FxHashMap::<BufferId, usize>::default(), Vec::new());
        for (command, spans) in (0..).zip(commands) {
            let (mut edges, mut span_of) = (Vec::new(), Vec::new());
            for span in spans {
                let index = *indices.entry(span.buffer).or_insert_with(|| {
                    plan.spans.push(Span { range: 0..0, mode: Mode::Read, shape: None, ..span.clone() });
                    histories.push(RangeMap::new(0..usize::MAX, History::default()));
                    histories.len() - 1
                });
                span_of.push((!span.range.is_empty()).then_some(index));
                if !span.range.is_empty() {
                    widen(&mut plan.spans[index], span);
                    for row in span.bytes().rows() {
                        histories[index].update(row, |_, history| history.add(command, span.mode, &mut edges));
                    }
                }
            }
            edges.retain(|&earlier| earlier != command);
            plan.edges.push(without_implied(edges, &plan.edges));
            plan.span_of.push(span_of);
        }
        for (span, history) in histories.iter().enumerate() {
            history.visit(0..usize::MAX, |run, history| plan.add_part(span, run, history.mode));
        }
        plan
    }

    fn add_part(&mut self, span: usize, range: Range<usize>, mode: Option<Mode>) {
        match (self.parts.last_mut(), mode) {
            (Some(last), Some(mode)) if (last.span, last.range.end, last.mode) == (span, range.start, mode) => {
                last.range.end = range.end;
            }
            (_, Some(mode)) => self.parts.push(Part { span, range, mode }),
            (_, None) => {}
        }
    }
}

fn widen(hull: &mut Span, span: &Span) {
    hull.range = match hull.range.is_empty() {
        true => span.range.clone(),
        false => hull.range.start.min(span.range.start)..hull.range.end.max(span.range.end),
    };
    if span.mode.writes() {
        hull.mode = Mode::ReadWrite;
    }
}

impl History {
    fn add(&mut self, command: u32, mode: Mode, edges: &mut Vec<u32>) {
        edges.extend(self.writer);
        if mode.writes() {
            edges.extend(self.readers.drain(..));
            self.writer = Some(command);
        } else {
            self.readers.push(command);
        }
        self.mode = match self.mode {
            None => Some(mode),
            Some(Mode::Read) if mode.writes() => Some(Mode::ReadWrite),
            unchanged => unchanged,
        };
    }
}

/// Drops the edges that follow from the others, since a driver pays for each one.
fn without_implied(mut edges: Vec<u32>, earlier: &[Vec<u32>]) -> Vec<u32> {
    edges.sort_unstable();
    edges.dedup();
    let oldest = edges.first().copied().unwrap_or(0);
    let (mut reached, mut frontier) =
        (rustc_hash::FxHashSet::default(), std::collections::VecDeque::from(edges.clone()));
    while let Some(command) = frontier.pop_front().filter(|_| reached.len() < SEARCH_LIMIT) {
        frontier.extend(earlier[command as usize].iter().filter(|&&before| before >= oldest && reached.insert(before)));
    }
    edges.retain(|edge| !reached.contains(edge));
    edges
}
