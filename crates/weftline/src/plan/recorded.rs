//! A run of recorded commands, planned once as a single large task.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::coalesce::{Pieces, coalesce};
use super::placement::alignment_of;
use super::range_map::RangeMap;
use super::{BufferId, Mode, Part, Request, Span};

/// How many earlier commands the search for implied edges looks at, per command. An edge that it misses is harmless.
const SEARCH_LIMIT: usize = 512;
/// A plan has an edge for each pair of commands that conflict, and no joins. Commands that take more steps than this for
/// each of their spans, on average, are better planned one by one.
const MAX_STEPS_PER_SPAN: usize = 256;

/// What the commands need of the world, and of each other. It holds no block, so it survives eviction.
#[derive(Debug)]
pub(crate) struct RecordedPlan {
    /// One for each buffer, from the first byte used to the last. It starts early enough to keep every range aligned.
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
    /// All spans are in one memory. `None` if so many commands conflict that the plan would grow faster than they do.
    pub fn new<'a>(commands: impl Iterator<Item = &'a [Span]> + Clone) -> Option<Self> {
        Self::of(commands.map(Request::task))
    }

    /// The same for commands that may use only parts of their spans.
    pub fn of<'a>(commands: impl Iterator<Item = Request<'a>> + Clone) -> Option<Self> {
        let uses = commands.clone().map(|command| command.spans.len().max(command.parts.len()));
        let most_steps = MAX_STEPS_PER_SPAN * uses.sum::<usize>();
        Self::within(commands, most_steps)
    }

    /// The edges alone, however many they are.
    pub fn edges<'a>(commands: impl Iterator<Item = &'a [Span]>) -> Vec<Vec<u32>> {
        Self::within(commands.map(Request::task), usize::MAX).expect("the steps are not limited").edges
    }

    fn within<'a>(commands: impl Iterator<Item = Request<'a>>, most_steps: usize) -> Option<Self> {
        let mut plan = Self { spans: Vec::new(), parts: Vec::new(), edges: Vec::new(), span_of: Vec::new() };
        let (mut indices, mut histories) = (FxHashMap::<BufferId, usize>::default(), Vec::new());
        let mut steps = 0;
        for (command, request) in (0..).zip(commands) {
            let (mut edges, mut span_of) = (Vec::new(), Vec::new());
            for span in request.spans {
                let index = *indices.entry(span.buffer).or_insert_with(|| {
                    plan.spans.push(Span::new(span.buffer, span.memory, 0..0, Mode::Read));
                    histories.push((RangeMap::new(0..usize::MAX, History::default()), 1));
                    histories.len() - 1
                });
                span_of.push((!span.range.is_empty()).then_some(index));
                if !span.range.is_empty() {
                    let (_, alignment) = &mut histories[index];
                    *alignment = alignment_of(span.range.start).max(*alignment);
                    widen(&mut plan.spans[index], span, *alignment);
                }
            }
            request.for_each_use(|span, bytes, mode| {
                let (history, _) = &mut histories[span_of[span].expect("what is used is not empty")];
                let (runs_before, mut most_readers) = (history.run_count(), 0);
                history.update(bytes, |_, history| {
                    most_readers = history.readers.len().max(most_readers);
                    history.add(command, mode, &mut edges);
                    steps += 1;
                });
                // Each cut has copied a list of readers.
                steps += most_readers * history.run_count().saturating_sub(runs_before);
            });
            steps += edges.len();
            if steps > most_steps {
                return None;
            }
            edges.retain(|&earlier| earlier != command);
            plan.edges.push(without_implied(edges, &plan.edges));
            plan.span_of.push(span_of);
        }
        for (span, (history, _)) in histories.iter().enumerate().filter(|(span, _)| !plan.spans[*span].range.is_empty())
        {
            let (hull, mut pieces) = (plan.spans[span].bytes(), Pieces::new());
            history.visit(&hull, |piece, history| pieces.extend(history.mode.map(|mode| (mode, piece))));
            plan.parts.extend(coalesce(pieces, &hull).into_iter().map(|(mode, bytes)| Part { span, bytes, mode }));
        }
        Some(plan)
    }
}

fn widen(hull: &mut Span, span: &Span, alignment: usize) {
    hull.range = match hull.range.is_empty() {
        true => span.range.clone(),
        false => hull.range.start.min(span.range.start)..hull.range.end.max(span.range.end),
    };
    hull.range.start -= hull.range.start % alignment;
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
