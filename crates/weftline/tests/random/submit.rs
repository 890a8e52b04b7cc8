//! Turns a command into calls of the library.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use weftline::{Buffer, Event, Grid, Param, Pitched, Queue, Reads, Result, Writes};

use crate::kernels;
use crate::model::Set;
use crate::program::*;
use crate::stage::Stage;

/// A gate that stays closed for this long has held something that the program was waiting for.
const STALL_LIMIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Gates {
    open: Mutex<Set>,
    opened: Condvar,
    pub has_timed_out: AtomicBool,
}

impl Gates {
    pub fn open(&self, gates: Set) {
        *self.open.lock().unwrap() |= gates;
        self.opened.notify_all();
    }

    fn pass(&self, gate: u32) {
        let is_closed = |open: &mut Set| *open & 1 << gate == 0;
        if self.opened.wait_timeout_while(self.open.lock().unwrap(), STALL_LIMIT, is_closed).unwrap().1.timed_out() {
            self.has_timed_out.store(true, Ordering::SeqCst);
        }
    }
}

/// The library's side of a program's state.
pub struct Objects<'a> {
    pub stage: &'a Stage,
    pub buffers: Vec<Option<Buffer<u32>>>,
    pub params: [Param<u32>; PARAMS],
    pub events: Vec<Option<Event>>,
    pub gates: Arc<Gates>,
}

impl Objects<'_> {
    pub fn buffer(&self, index: usize) -> &Buffer<u32> {
        self.buffers[index].as_ref().expect("programs use only live buffers")
    }

    pub fn range(&self, span: Span) -> std::ops::Range<usize> {
        span.start * self.stage.setting.scale..span.cells().end * self.stage.setting.scale
    }

    /// The elements of cells that count up from `first`.
    pub fn counting(&self, first: u32, len: usize) -> Vec<u32> {
        let mut elements = vec![0; len * self.stage.setting.scale];
        elements.chunks_mut(self.stage.setting.scale).zip(first..).for_each(|(cell, value)| cell.fill(value));
        elements
    }

    fn read(&self, span: Span) -> Reads<u32> {
        self.buffer(span.buffer).read(self.range(span))
    }

    fn update(&self, span: Span) -> Writes<u32> {
        self.buffer(span.buffer).read_write(self.range(span))
    }

    fn discard(&self, span: Span) -> Writes<u32> {
        self.buffer(span.buffer).discard_write(self.range(span))
    }

    pub fn submit(&self, queue: &Queue, command: &Command) -> Result<Event> {
        let elsewhere = command.device.map(|device| queue.on(&self.stage.devices[device]));
        let q = elsewhere.as_ref().unwrap_or(queue);
        match command.action {
            Action::Launch(function, ref spans, Scalar::Fixed(n)) => self.launch(q, function, spans, n),
            Action::Launch(function, ref spans, Scalar::Param(p)) => self.launch(q, function, spans, &self.params[p]),
            Action::HostTask(function, ref spans, n) => self.host_task(q, function, spans, n),
            Action::Copy(from, to) => q.copy(self.read(from), self.discard(to)),
            Action::CopyPitched(from, to, shape) => self.copy_pitched(q, from, to, shape),
            Action::Fill(to, value) => q.fill(self.discard(to), value),
            Action::Upload(to, first) => q.upload(&self.counting(first, to.len), self.discard(to)),
            Action::Allocate(span) => q.allocate(self.buffer(span.buffer), self.range(span)),
            Action::Prefetch(span) => q.prefetch(self.buffer(span.buffer), self.range(span)),
            Action::Barrier(ref events) => {
                q.barrier(&events.iter().filter_map(|&event| self.events[event].as_ref()).collect::<Vec<_>>())
            }
            Action::Fail(from, to, cause) => q.host_task((self.read(from), self.discard(to)), move |(_, to)| {
                to.fill(0xBAD);
                Err(format!("<cause {cause}>"))
            }),
            Action::Stall(span, mode, gate) => {
                let gates = self.gates.clone();
                match mode {
                    Mode::Read => q.host_task(self.read(span), move |_| gates.pass(gate)),
                    _ => q.host_task(self.update(span), move |_| gates.pass(gate)),
                }
            }
        }
    }

    fn masks(&self, spans: &[Span]) -> u32 {
        kernels::alignment_masks(spans.iter().map(|span| self.range(*span).start * size_of::<u32>()))
    }

    fn launch(&self, q: &Queue, function: Function, s: &[Span], n: impl weftline::IntoArgs<u32>) -> Result<Event> {
        let (k, len, m) = (&self.stage.kernels, self.range(s[0]).len(), self.masks(s));
        // PoCL compiles a kernel anew for each size of group.
        let grid = Grid::new([len]).group([if len.is_multiple_of(16) { 16 } else { 1 }]);
        // SAFETY: each kernel touches one element of each range per item, in the declared mode.
        unsafe {
            match function {
                Function::Bump => q.launch(&k.bump, grid, (self.update(s[0]), n, m)),
                Function::Reverse => {
                    q.launch(&k.reverse, grid, (self.read(s[0]), self.discard(s[1]), n, len as u32, m))
                }
                Function::Mix => q.launch(&k.mix, grid, (self.read(s[0]), self.read(s[1]), self.update(s[2]), n, m)),
                Function::Split => {
                    q.launch(&k.split, grid, (self.read(s[0]), self.discard(s[1]), self.update(s[2]), n, m))
                }
            }
        }
    }

    fn host_task(&self, q: &Queue, function: Function, s: &[Span], n: u32) -> Result<Event> {
        let m = self.masks(s);
        match function {
            Function::Bump => q.host_task(self.update(s[0]), move |a| kernels::bump(a, n, m)),
            Function::Reverse => {
                q.host_task((self.read(s[0]), self.discard(s[1])), move |(a, b)| kernels::reverse(a, b, n, m))
            }
            Function::Mix => q.host_task((vec![self.read(s[0]), self.read(s[1])], self.update(s[2])), move |(r, c)| {
                kernels::mix(r[0], r[1], c, n, m);
            }),
            Function::Split => {
                q.host_task((self.read(s[0]), self.discard(s[1]), self.update(s[2])), move |(a, b, c)| {
                    kernels::split(a, b, c, n, m);
                })
            }
        }
    }

    fn copy_pitched(&self, q: &Queue, from: Span, to: Span, shape: Shape) -> Result<Event> {
        let ([width, rows, slices], scale) = (shape.extent, self.stage.setting.scale);
        let [from_pitch, to_pitch] = [shape.from, shape.to].map(|pitch| pitch.map(|cells| cells * scale));
        let rows = Pitched::rows(width * scale, rows, from_pitch[0], to_pitch[0]);
        q.copy_pitched(self.read(from), self.discard(to), rows.slices(slices, from_pitch[1], to_pitch[1]))
    }
}
