//! What a test can do to a simulated device: fail its calls and hold its work.

use std::sync::Arc;
use std::thread::ThreadId;

use crate::error::ErrorKind;

/// Something that a simulated device does, and that can be made to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// Allocating device memory.
    Allocate,
    /// Allocating or pinning host memory.
    HostMemory,
    /// Building a kernel.
    Build,
    /// Making a lane, which is an in-order queue.
    NewLane,
    /// Taking a command, a batch or a graph.
    Enqueue,
    /// Making one lane wait for another.
    WaitFor,
    /// Starting what a lane was sent.
    Flush,
    /// Running a command. Any failure here loses the device.
    Run,
}

#[derive(Default)]
pub(crate) struct Faults {
    counts: [u64; Call::Run as usize + 1],
    /// The kind of call, the count at which it fails, and how.
    planned: Vec<(Call, u64, ErrorKind)>,
}

impl Faults {
    pub fn plan(&mut self, call: Call, after: u64, kind: ErrorKind) {
        self.planned.push((call, self.count(call).saturating_add(after), kind));
    }

    pub fn cancel(&mut self) -> usize {
        std::mem::take(&mut self.planned).len()
    }

    pub fn count(&self, call: Call) -> u64 {
        self.counts[call as usize]
    }

    /// Counts a call, and tells how it is to fail.
    pub(super) fn note(&mut self, call: Call) -> Option<ErrorKind> {
        let now = (call, self.count(call));
        self.counts[call as usize] += 1;
        let index = self.planned.iter().position(|&(call, at, _)| (call, at) == now)?;
        Some(self.planned.swap_remove(index).2)
    }
}

#[derive(PartialEq)]
pub(crate) enum Hold {
    Kernel(Arc<str>),
    Enqueues { except: ThreadId },
}

struct Closed {
    id: u64,
    hold: Hold,
    has_arrival: bool,
}

#[derive(Default)]
pub(crate) struct Gates {
    closed: Vec<Closed>,
    made: u64,
}

impl Gates {
    pub fn close(&mut self, hold: Hold) -> u64 {
        self.made += 1;
        self.closed.push(Closed { id: self.made, hold, has_arrival: false });
        self.made
    }

    pub fn open(&mut self, id: u64) {
        self.closed.retain(|gate| gate.id != id);
    }

    pub fn has_arrival(&self, id: u64) -> bool {
        self.closed.iter().any(|gate| gate.id == id && gate.has_arrival)
    }

    pub(super) fn holds_kernel(&self, name: &str) -> bool {
        self.closed.iter().any(|gate| matches!(&gate.hold, Hold::Kernel(held) if **held == *name))
    }

    /// Notes an arrival at the gates that hold this kernel, and tells whether there are any.
    pub(super) fn kernel_arrives(&mut self, name: &str) -> bool {
        self.arrive(|hold| matches!(hold, Hold::Kernel(held) if **held == *name))
    }

    /// The same for the gates that stall this thread.
    pub(super) fn thread_arrives(&mut self) -> bool {
        self.arrive(|hold| matches!(hold, Hold::Enqueues { except } if *except != std::thread::current().id()))
    }

    fn arrive(&mut self, stops: impl Fn(&Hold) -> bool) -> bool {
        let stopping = self.closed.iter_mut().filter(|gate| stops(&gate.hold));
        stopping.map(|gate| gate.has_arrival = true).count() > 0
    }
}
