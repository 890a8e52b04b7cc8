//! What a program must give: its commands done one by one, cell by cell, with the rules of the manual.
//!
//! Beside each value it keeps the gates that its users may wait for, and the memories that hold it.

use crate::program::*;

/// A set of gates, of causes of failure, or of memories.
pub type Set = u32;

/// The memory of the host, and of each device that works in it.
pub const HOST: Set = 1;

#[derive(Debug, Clone, Copy, Default)]
pub struct Cell {
    /// `None` where it is unspecified.
    pub value: Option<u32>,
    /// The failures that poison it.
    pub causes: Set,
    /// The gates that its last writer may wait for.
    pub writer: Set,
    /// The submission that wrote it last, unless the host did.
    pub written_by: Option<usize>,
    /// The gates that its readers since, and the users of values that the host discarded, may wait for.
    readers: Set,
    /// The gate of its last writer, if that stalls.
    stalled: Set,
    valid: Set,
    /// Whether some other memory has asked for this value already.
    has_left_its_device: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Expected {
    /// The gates that may hold it.
    pub may_wait: Set,
    /// Gates that surely hold it: through a barrier, an input or the replay before it.
    pub must_wait: Set,
    pub causes: Set,
    /// Whether it has a command that may or may not pass poison on.
    pub is_vague: bool,
}

#[derive(Default, Clone, Copy)]
struct QueueState {
    earlier: Expected,
    barrier: Expected,
}

/// What is around a list of commands when it is submitted.
pub struct Context<'a> {
    pub queue: usize,
    /// The memory of each device, and the queue's device.
    pub memories: &'a [Set],
    pub device: usize,
    pub binding: &'a dyn Fn(usize) -> usize,
    /// More gates that the commands may, and must, wait for.
    pub after: Expected,
}

#[derive(Default)]
pub struct Model {
    pub buffers: Vec<Vec<Cell>>,
    pub params: [u32; PARAMS],
    pub submissions: Vec<Expected>,
    /// The queue and cause of each failure that no wait has returned.
    pub unreported: Vec<(usize, u32)>,
    pub has_failed: bool,
    pub launches: u64,
    /// The most cells that may move to devices, and to the host.
    pub cells_in: u64,
    pub cells_out: u64,
    queues: [QueueState; QUEUES],
}

impl Model {
    pub fn new_buffer(&mut self, len: usize, first: Option<u32>) {
        let cell = |index: u32| match first {
            Some(first) => Cell { value: Some(first + index), valid: HOST, ..Cell::default() },
            None => Cell { value: Some(0), valid: Set::MAX, ..Cell::default() },
        };
        self.buffers.push((0..len as u32).map(cell).collect());
    }

    pub fn cells(&self, span: Span) -> &[Cell] {
        &self.buffers[span.buffer][span.cells()]
    }

    pub fn causes(&self, span: Span) -> Set {
        self.cells(span).iter().fold(0, |all, cell| all | cell.causes)
    }

    /// The gates that an access may wait for.
    pub fn conflicts(&self, span: Span, mode: Mode) -> Set {
        self.cells(span)
            .iter()
            .fold(0, |all, cell| all | cell.writer | if mode == Mode::Read { 0 } else { cell.readers })
    }

    pub fn queue_may_wait(&self, queue: usize) -> Set {
        self.queues[queue].earlier.may_wait
    }

    /// Brings values to a memory.
    pub fn fetch(&mut self, span: Span, memory: Set) {
        for cell in self.buffers[span.buffer][span.cells()].iter_mut().filter(|cell| cell.valid & memory == 0) {
            self.cells_in += u64::from(memory != HOST);
            // On its way to another device it may pass through the host, but only once.
            self.cells_out += u64::from(cell.valid & HOST == 0 && !cell.has_left_its_device);
            cell.has_left_its_device = true;
            cell.valid |= memory;
        }
    }

    /// A host write is over when it returns, so nothing that reads it has anyone to wait for. A later write may still
    /// follow the `old_users`.
    pub fn write_on_host(&mut self, span: Span, values: &[Option<u32>], old_users: Set) {
        for (cell, &value) in self.buffers[span.buffer][span.cells()].iter_mut().zip(values) {
            *cell = Cell { value, readers: old_users, valid: HOST, ..Cell::default() };
        }
    }

    fn write(&mut self, span: Span, values: &[Option<u32>], memory: Set, may_wait: Set, causes: Set) {
        let written_by = Some(self.submissions.len());
        for (cell, &value) in self.buffers[span.buffer][span.cells()].iter_mut().zip(values) {
            *cell = Cell { value, causes, writer: may_wait, written_by, valid: memory, ..Cell::default() };
        }
    }

    /// Does one submission. Its commands may go as one task, so each may wait for what any of them does.
    pub fn submit(&mut self, commands: &[Command], context: &Context<'_>) -> Expected {
        let bind = |span: Span| Span { buffer: (context.binding)(span.buffer), ..span };
        let QueueState { earlier, mut barrier } = self.queues[context.queue];
        let mut all = Expected { may_wait: barrier.may_wait | context.after.may_wait, ..Expected::default() };
        let mut has_barrier = false;
        for Command { action, .. } in commands {
            for (span, mode) in action.accesses() {
                all.may_wait |= self.conflicts(bind(span), mode);
            }
            match action {
                Action::Stall(.., gate) => all.may_wait |= 1 << gate,
                Action::Barrier(events) => {
                    has_barrier = true;
                    for other in events.iter().map(|&event| self.submissions[event]).chain([earlier]) {
                        all.may_wait |= other.may_wait;
                        barrier.must_wait |= other.must_wait;
                    }
                }
                _ => {}
            }
        }
        let mut held = context.after.must_wait;
        for command in commands {
            if let Action::Launch(..) | Action::HostTask(..) = command.action {
                let inputs = command.action.accesses().into_iter().filter(|(_, mode)| *mode != Mode::Discard);
                held = inputs.flat_map(|(span, _)| self.cells(bind(span))).fold(held, |all, cell| all | cell.stalled);
            }
            let causes = self.run(command, context, all.may_wait);
            match command.action {
                Action::Allocate(_) | Action::Prefetch(_) => all.is_vague |= causes != 0,
                Action::Launch(_, ref spans, _) if spans[0].len == 0 => {}
                Action::Stall(.., gate) if causes == 0 => all.must_wait = barrier.must_wait | 1 << gate,
                Action::Launch(..) | Action::HostTask(..) | Action::Barrier(_) if causes == 0 && !has_barrier => {
                    all.must_wait = barrier.must_wait;
                }
                Action::Barrier(_) => all.must_wait = barrier.must_wait,
                _ => all.causes |= causes,
            }
        }
        all.must_wait |= held;
        let queue = &mut self.queues[context.queue];
        queue.earlier.may_wait |= all.may_wait;
        queue.earlier.must_wait |= all.must_wait;
        if has_barrier {
            queue.barrier = Expected { may_wait: all.may_wait, ..barrier };
        }
        all
    }

    /// Does one command, and gives the causes for which it fails or is skipped.
    fn run(&mut self, command: &Command, context: &Context<'_>, may_wait: Set) -> Set {
        let action = &command.action;
        if matches!(action, Action::Allocate(_)) {
            return 0;
        }
        let memory =
            if action.runs_on_host() { HOST } else { context.memories[command.device.unwrap_or(context.device)] };
        let mut accesses = action.accesses();
        accesses.iter_mut().for_each(|(span, _)| span.buffer = (context.binding)(span.buffer));

        // Rows may cross in a packed copy, which leaves their buffer where it was.
        let is_stale = |&(span, mode): &(Span, Mode)| {
            mode == Mode::Read && self.cells(span).iter().any(|cell| cell.valid & memory == 0)
        };
        let is_packed = matches!(action, Action::CopyPitched(..)) && accesses.iter().any(is_stale);
        let mut causes = 0;
        for &(span, _) in accesses.iter().filter(|(_, mode)| *mode != Mode::Discard) {
            causes |= self.causes(span);
            if !is_packed {
                self.fetch(span, memory);
            } else {
                self.cells_in += if memory == HOST { 0 } else { span.len as u64 };
                self.cells_out += span.len as u64;
            }
            self.buffers[span.buffer][span.cells()].iter_mut().for_each(|cell| cell.readers |= may_wait);
        }
        match *action {
            Action::Fail(.., cause) if causes == 0 => {
                causes = 1 << cause;
                self.has_failed = true;
                self.unreported.push((context.queue, cause));
            }
            Action::Launch(..) => self.launches += u64::from(accesses[0].0.len > 0),
            Action::Upload(span, _) if memory != HOST => self.cells_in += span.len as u64,
            _ => {}
        }
        let mut values: Vec<Vec<_>> =
            accesses.iter().map(|&(span, _)| self.cells(span).iter().map(|cell| cell.value).collect()).collect();
        self.compute(action, &mut values);
        for (&(span, _), values) in accesses.iter().zip(&values).filter(|((_, mode), _)| *mode != Mode::Read) {
            self.write(span, values, memory, may_wait, causes);
            if let (Action::Stall(.., gate), 0) = (action, causes) {
                self.buffers[span.buffer][span.cells()].iter_mut().for_each(|cell| cell.stalled = 1 << gate);
            }
        }
        causes
    }

    fn compute(&self, action: &Action, values: &mut [Vec<Option<u32>>]) {
        match *action {
            Action::Launch(function, _, Scalar::Param(param)) => apply(function, values, self.params[param]),
            Action::Launch(function, _, Scalar::Fixed(n)) | Action::HostTask(function, _, n) => {
                apply(function, values, n);
            }
            Action::Copy(..) | Action::CopyPitched(..) => {
                let (from, to) = values.split_at_mut(values.len() / 2);
                to.clone_from_slice(from);
            }
            Action::Fill(_, value) => values[0].fill(Some(value)),
            Action::Upload(span, first) => values[0] = (first..).take(span.len).map(Some).collect(),
            _ => {}
        }
    }

    /// The failure that a wait on this queue, or on all, returns.
    pub fn report(&mut self, queue: Option<usize>) -> Set {
        let mut in_scope = self.unreported.extract_if(.., |(own, _)| queue.is_none_or(|queue| queue == *own));
        let earliest = in_scope.next();
        in_scope.for_each(drop);
        earliest.map_or(0, |(_, cause)| 1 << cause)
    }
}

fn apply(function: Function, v: &mut [Vec<Option<u32>>], n: u32) {
    let len = v[0].len();
    let sum = |terms: &[(u32, Option<u32>)], n: u32| {
        terms.iter().try_fold(n, |sum, &(factor, value)| Some(sum.wrapping_add(factor.wrapping_mul(value?))))
    };
    for i in 0..len {
        match function {
            Function::Bump => v[0][i] = sum(&[(3, v[0][i])], n),
            Function::Reverse => v[1][i] = sum(&[(1, v[0][len - 1 - i])], n),
            Function::Mix => v[2][i] = sum(&[(5, v[2][i]), (1, v[0][i].zip(v[1][i]).map(|(a, b)| a ^ b))], n),
            Function::Split => (v[1][i], v[2][i]) = (sum(&[(1, v[0][i]), (1, v[2][i])], n), sum(&[(7, v[2][i])], 1)),
        }
    }
}
