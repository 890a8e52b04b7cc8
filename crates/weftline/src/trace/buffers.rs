//! What the trace knows of each buffer: its name, and who last wrote each of its bytes.
//!
//! The executor tells only of predecessors that were unfinished. With these writers as well, the arrows of a program's
//! data do not depend on how fast it happened to run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::json::Text;
use super::record::Use;
use crate::error::Caller;

/// A buffer that is written in more pieces than this forgets them, which costs arrows and nothing else.
const MAX_RUNS: usize = 4096;

/// The JSON that names a buffer. Operations share it, since they can outlast its slot.
pub(super) type Identity = Rc<RefCell<Vec<u8>>>;

#[derive(Default)]
struct Buffer {
    number: u64,
    element_size: usize,
    identity: Identity,
    /// From a memory and a run's start, to its end and its writer.
    writers: BTreeMap<(u16, usize), (usize, u64)>,
}

#[derive(Default)]
pub(super) struct Buffers {
    slots: Vec<Buffer>,
    made: u64,
}

impl Buffers {
    pub fn add(&mut self, slot: u32, element_size: usize, made_at: Caller) {
        self.made += 1;
        self.slots.resize_with(self.slots.len().max(slot as usize + 1), Buffer::default);
        self.slots[slot as usize] = Buffer { number: self.made, element_size, ..Buffer::default() };
        let file = made_at.file().rsplit('/').next().unwrap_or_default();
        self.name(slot, &format!("buffer@{file}:{}", made_at.line()));
    }

    pub fn name(&mut self, slot: u32, name: &str) {
        let (buffer, mut text) = (&self.slots[slot as usize], Text::default());
        text.raw("{\"buffer\":").string(name).raw(",\"id\":").number(buffer.number);
        text.raw(",\"element\":").number(buffer.element_size);
        buffer.identity.replace(text.0);
    }

    /// Notes the use by operation `id`, and visits the writers of what it reads.
    pub fn note(&mut self, id: u64, used: &Use, mut follow: impl FnMut(u64)) -> Identity {
        let Buffer { identity, writers, .. } = &mut self.slots[used.slot as usize];
        if used.has_gaps {
            // Its hull would tie it to the tiles beside it.
            return identity.clone();
        }
        let (memory, Range { start, end }) = (used.memory.0, used.bytes.clone());
        if let Some((_, writer)) = writers.get_mut(&(memory, start)).filter(|(run_end, _)| *run_end == end) {
            if used.reads {
                follow(*writer);
            }
            if used.writes {
                *writer = id;
            }
            return identity.clone();
        }

        let mut below = end;
        while let Some((&(_, run_start), &(run_end, writer))) =
            writers.range((memory, 0)..(memory, below)).next_back().filter(|(_, (run_end, _))| *run_end > start)
        {
            below = run_start;
            if used.reads {
                follow(writer);
            }
            if used.writes {
                writers.remove(&(memory, run_start));
                let rests = [(run_start, start), (end, run_end)].into_iter().filter(|(from, to)| from < to);
                writers.extend(rests.map(|(from, to)| ((memory, from), (to, writer))));
            }
        }
        if used.writes {
            if writers.len() >= MAX_RUNS {
                writers.clear();
            }
            writers.insert((memory, start), (end, id));
        }
        identity.clone()
    }
}
