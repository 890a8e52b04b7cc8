//! Makes a valid program from a seed.

use fastrand::Rng;

use crate::program::*;
use crate::stage::Setting;

const MAX_GATES: u32 = 6;
const MAX_CAUSES: u32 = 16;

struct Generator<'a> {
    rng: Rng,
    setting: &'a Setting,
    steps: Vec<Step>,
    lengths: Vec<usize>,
    live_buffers: Vec<usize>,
    /// The buffers that each graph recorded.
    graphs: Vec<Vec<usize>>,
    submissions: usize,
    reads: usize,
    gates: u32,
    causes: u32,
    // Each program leaves some features out, so that the others meet more often.
    may_fail: bool,
    may_stall: bool,
    whole_percent: u32,
    launch_percent: u32,
    elsewhere_percent: u32,
}

pub fn generate(seed: u64, setting: &Setting) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let mut generator = Generator {
        may_fail: rng.u8(..4) == 0,
        may_stall: rng.bool() && setting.allows_gates(),
        whole_percent: [10, 40, 90][rng.usize(..3)],
        launch_percent: [30, 50, 95][rng.usize(..3)],
        elsewhere_percent: [0, 10, 40][rng.usize(..3)],
        rng,
        setting,
        steps: Vec::new(),
        lengths: Vec::new(),
        live_buffers: Vec::new(),
        graphs: Vec::new(),
        submissions: 0,
        reads: 0,
        gates: 0,
        causes: 0,
    };
    (0..generator.rng.u8(1..6)).for_each(|_| generator.new_buffer());
    (0..generator.rng.u8(4..40)).for_each(|_| generator.step());
    generator.steps
}

impl Generator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    /// Favours the latest, whose state is the most likely to be in flux.
    fn recent(&mut self, count: usize) -> usize {
        self.rng.usize(..count).max(self.rng.usize(..count))
    }

    fn push(&mut self, step: Step) {
        self.submissions += usize::from(matches!(step, Step::Submit { .. } | Step::Group { .. } | Step::Replay(_)));
        self.steps.push(step);
    }

    fn new_buffer(&mut self) {
        let len = [0, 1, 5, 8, 8, 8, 13, LONGEST_BUFFER, LONGEST_BUFFER, LONGEST_BUFFER][self.rng.usize(..10)];
        self.new_buffer_of(len);
    }

    fn new_buffer_of(&mut self, len: usize) {
        self.live_buffers.push(self.lengths.len());
        self.lengths.push(len);
        let first = self.rng.bool().then(|| self.rng.u32(1..1000));
        self.push(Step::NewBuffer { len, first });
    }

    fn buffer(&mut self) -> usize {
        self.live_buffers[self.rng.usize(..self.live_buffers.len())]
    }

    fn span(&mut self) -> Span {
        let buffer = self.buffer();
        let whole = self.lengths[buffer];
        let len = match () {
            () if self.chance(self.whole_percent) || whole == 0 => whole,
            () if self.chance(3) => 0,
            () => self.rng.usize(1..=whole).min(self.rng.usize(1..=whole)),
        };
        Span { buffer, start: self.rng.usize(..=whole - len), len }
    }

    /// Equally long spans, of which the written ones overlap no other.
    fn spans(&mut self, modes: &[Mode]) -> Vec<Span> {
        let mut len = self.span().len;
        loop {
            for _ in 0..4 {
                let spans: Vec<_> = modes.iter().map_while(|_| self.span_of(len)).collect();
                let is_clash = |a: usize, b: usize| a != b && modes[a] != Mode::Read && spans[a].overlaps(&spans[b]);
                if spans.len() == modes.len() && !(0..spans.len()).any(|a| (0..spans.len()).any(|b| is_clash(a, b))) {
                    return spans;
                }
            }
            len /= 2;
        }
    }

    fn span_of(&mut self, len: usize) -> Option<Span> {
        let buffer = self.buffer();
        Some(Span { buffer, start: self.rng.usize(..=self.lengths[buffer].checked_sub(len)?), len })
    }

    fn function(&mut self) -> (Function, Vec<Span>) {
        let function = [Function::Bump, Function::Reverse, Function::Mix, Function::Split][self.rng.usize(..4)];
        (function, self.spans(function.modes()))
    }

    fn launch(&mut self) -> Action {
        let (function, spans) = self.function();
        let scalar =
            if self.chance(30) { Scalar::Param(self.rng.usize(..PARAMS)) } else { Scalar::Fixed(self.rng.u32(..100)) };
        Action::Launch(function, spans, scalar)
    }

    fn copy_pitched(&mut self) -> Option<Action> {
        let extent @ [width, rows, slices] = [self.rng.usize(1..4), self.rng.usize(1..7), self.rng.usize(1..3)];
        let mut side = || {
            let row = width + self.rng.usize(..3);
            let slice = row * rows + self.rng.usize(..3);
            Some((self.span_of((slices - 1) * slice + (rows - 1) * row + width)?, [row, slice]))
        };
        let ((source, from), (target, to)) = (side()?, side()?);
        Some(Action::CopyPitched(source, target, Shape { extent, from, to }))
    }

    fn action(&mut self, is_direct: bool) -> Action {
        if self.chance(self.launch_percent) {
            return self.launch();
        }
        match self.rng.u8(..24) {
            0..4 => {
                let (function, spans) = self.function();
                Action::HostTask(function, spans, self.rng.u32(..100))
            }
            4..8 => {
                let spans = self.spans(&[Mode::Read; 2]);
                Action::Copy(spans[0], spans[1])
            }
            8..10 => self.copy_pitched().unwrap_or_else(|| self.launch()),
            10..13 => Action::Fill(self.span(), [0, 0x0707_0707, self.rng.u32(..)][self.rng.usize(..3)]),
            13..15 => Action::Upload(self.span(), self.rng.u32(..1000)),
            15 => Action::Allocate(self.span()),
            16..18 => Action::Prefetch(self.span()),
            18..20 => {
                let count = if is_direct { self.rng.usize(..3).min(self.submissions) } else { 0 };
                Action::Barrier((0..count).map(|_| self.recent(self.submissions)).collect())
            }
            _ if self.may_fail && self.causes < MAX_CAUSES => {
                self.causes += 1;
                let spans = self.spans(&[Mode::Read, Mode::Discard]);
                Action::Fail(spans[0], spans[1], self.causes - 1)
            }
            _ => self.launch(),
        }
    }

    fn command(&mut self, is_direct: bool) -> Command {
        let device = self.chance(self.elsewhere_percent).then(|| self.rng.usize(..self.setting.device_count));
        Command { device, action: self.action(is_direct) }
    }

    fn commands(&mut self) -> Vec<Command> {
        (0..self.rng.u8(..7)).map(|_| self.command(false)).collect()
    }

    fn record(&mut self, queue: usize) {
        let commands = self.commands();
        let accesses = commands.iter().flat_map(|command| command.action.accesses());
        self.graphs.push(accesses.map(|(span, _)| span.buffer).collect());
        self.push(Step::Record { queue, commands });
    }

    fn rebind(&mut self, graph: usize) {
        let (recorded, new) = (self.buffer(), self.buffer());
        if self.graphs[graph].contains(&recorded) && self.lengths[recorded] == self.lengths[new] {
            self.push(Step::Rebind { graph, recorded, new });
            if self.graphs[graph].contains(&new) && self.chance(90) {
                self.push(Step::Rebind { graph, recorded: new, new: recorded });
            }
        }
    }

    fn use_graph(&mut self) {
        let graph = self.recent(self.graphs.len());
        for _ in 0..self.rng.u8(1..4) {
            match self.rng.u8(..30) {
                0..6 => (0..3).for_each(|_| self.rebind(graph)),
                6..12 => {
                    let step = Step::SetParam(self.rng.usize(..PARAMS), self.rng.u32(..100));
                    self.push(step);
                }
                12 => self.push(Step::DropGraph(graph)),
                _ => {}
            }
            self.push(Step::Replay(graph));
        }
    }

    fn submit(&mut self, queue: usize, device: Option<usize>, action: Action) {
        self.push(Step::Submit { queue, command: Command { device, action } });
    }

    fn has_gate(&self) -> bool {
        self.may_stall && self.gates < MAX_GATES
    }

    fn stall(&mut self, queue: usize) {
        let mode = if self.rng.bool() { Mode::Read } else { Mode::ReadWrite };
        let span = self.span();
        let span = if self.rng.bool() { span } else { Span { len: span.len.min(2), ..span } };
        self.stall_on(queue, span, mode);
    }

    fn stall_on(&mut self, queue: usize, span: Span, mode: Mode) {
        self.submit(queue, None, Action::Stall(span, mode, self.gates));
        self.gates += 1;
    }

    fn other_queue(&mut self, queue: usize) -> usize {
        (queue + self.rng.usize(1..QUEUES)) % QUEUES
    }

    /// Holds a command behind a barrier, and has another queue ask for its inputs in the same place.
    fn share_with_held_queue(&mut self, held: usize) {
        let device = Some(self.rng.usize(..self.setting.device_count));
        let (free, action) = (self.other_queue(held), self.action(true));
        self.stall(held);
        self.submit(held, None, Action::Barrier(Vec::new()));
        self.submit(held, device, action.clone());
        for (span, _) in action.accesses().into_iter().filter(|(_, mode)| *mode == Mode::Read) {
            self.submit(free, device, Action::Prefetch(span));
            self.push(Step::Probe(self.submissions - 1));
        }
    }

    /// Writes round one snapshot after another, so that a buffer's values lie in enough host blocks to be gathered.
    fn crowd(&mut self, queue: usize) {
        let (buffer, other) = (self.buffer(), self.other_queue(queue));
        if self.has_gate() {
            self.stall_on(other, Span { buffer, start: 0, len: self.lengths[buffer].min(1) }, Mode::ReadWrite);
        }
        for start in (1..self.lengths[buffer]).take(8) {
            let span = Span { buffer, start, len: self.lengths[buffer] - start };
            self.reads += 1;
            self.push(Step::Read { span, is_async: true });
            // The second finds the buffer crowded.
            (1..=2).for_each(|n| self.submit(queue, None, Action::HostTask(Function::Bump, vec![span], n)));
        }
        self.push(Step::WaitQueue(queue));
    }

    /// Changes what a stalled task reads, on the host or on a device, and then reads it in every way.
    fn read_past_stalled_reader(&mut self, queue: usize) {
        let (span, other) = (self.span(), self.other_queue(queue));
        self.stall_on(other, span, Mode::Read);
        for _ in 0..self.rng.u8(1..4) {
            let start = self.rng.usize(span.start..=span.cells().end);
            let part = Span { start, len: self.rng.usize(..=span.cells().end - start), ..span };
            if self.rng.bool() {
                self.push(Step::HostWrite { span: part, mode: Mode::Discard, value: 1 + start as u32 });
            } else {
                self.submit(queue, None, Action::Fill(part, start as u32));
            }
            let device = Some(self.rng.usize(..self.setting.device_count));
            self.submit(queue, device, Action::Prefetch(span));
            self.push(Step::Probe(self.submissions - 1));
            self.reads += 1;
            self.push(Step::Read { span, is_async: false });
        }
    }

    /// Holds one replay by its input, and gives the next another buffer, so that only the order of replays holds it.
    fn replay_behind_held_replay(&mut self, queue: usize) {
        let (span, graph, new) = (self.span(), self.graphs.len(), self.lengths.len());
        let action = Action::Launch(Function::Bump, vec![span], Scalar::Fixed(1));
        self.graphs.push(vec![span.buffer]);
        self.push(Step::Record { queue, commands: vec![Command { device: None, action }] });
        self.stall_on(queue, span, Mode::ReadWrite);
        self.push(Step::Replay(graph));
        self.new_buffer_of(self.lengths[span.buffer]);
        self.push(Step::Rebind { graph, recorded: span.buffer, new });
        self.push(Step::Replay(graph));
    }

    fn step(&mut self) {
        let queue = self.rng.usize(..QUEUES).min(self.rng.usize(..QUEUES));
        let step = match self.rng.u8(..100) {
            0..3 => return self.new_buffer(),
            3..5 if self.live_buffers.len() > 1 => {
                Step::DropBuffer(self.live_buffers.swap_remove(self.rng.usize(..self.live_buffers.len())))
            }
            5..9 => Step::Group { queue, commands: self.commands(), is_abandoned: self.chance(10) },
            9..13 => return self.record(queue),
            13..23 if !self.graphs.is_empty() => return self.use_graph(),
            23..32 => {
                self.reads += 1;
                Step::Read { span: self.span(), is_async: self.rng.bool() }
            }
            32..35 if self.reads > 0 => Step::EndRead(self.rng.usize(..self.reads)),
            35..41 => {
                let mode = if self.rng.bool() { Mode::ReadWrite } else { Mode::Discard };
                Step::HostWrite { span: self.span(), mode, value: self.rng.u32(1..1000) }
            }
            41 if self.chance(30) => Step::Forget(self.span()),
            42..48 if self.has_gate() => return self.stall(queue),
            48..50 if self.has_gate() => return self.share_with_held_queue(queue),
            50..52 if self.gates > 0 => Step::OpenGate(self.rng.u32(..self.gates)),
            52..58 if self.submissions > 0 => Step::Probe(self.recent(self.submissions)),
            58 => Step::WaitQueue(queue),
            59 => Step::WaitAll,
            60 => {
                // A burst, so that batches form and lanes fill.
                for _ in 0..self.rng.u8(20..80) {
                    let action = self.launch();
                    self.submit(queue, None, action);
                }
                return;
            }
            61 => return self.crowd(queue),
            62 if self.has_gate() => return self.replay_behind_held_replay(queue),
            63..65 if self.has_gate() => return self.read_past_stalled_reader(queue),
            _ => Step::Submit { queue, command: self.command(true) },
        };
        self.push(step);
    }
}
