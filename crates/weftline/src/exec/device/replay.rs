//! Consecutive commands of a recording, which go to a device as one operation.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use crate::backend::{Command, GraphView, Lane, Mark, Marker, NativeGraph, Region, Work};
use crate::error::Result;
use crate::exec::graph::Behaviour;

/// A value of one launch that may differ from replay to replay.
#[derive(Debug, Clone)]
pub(crate) struct Patch {
    pub command: usize,
    /// Its place among the launch's values.
    pub bytes: Range<usize>,
}

pub(crate) struct Replayable {
    /// For each region of each command that is not empty: the replay's region that it lies in, and how far in.
    anchors: Vec<Vec<Option<(usize, usize)>>>,
    edges: Vec<Vec<u32>>,
    patches: Vec<Patch>,
    behaviour: Behaviour,
    /// Never contended: replays of one graph go to one device, whose sender has one holder.
    last: Mutex<Last>,
}

/// The commands as they were last sent.
struct Last {
    commands: Vec<Command>,
    regions: Vec<Region>,
    changed: Vec<u32>,
    native: NativeGraph,
}

/// One replay. Its operation's regions are those that the anchors refer to.
pub(crate) struct Replay {
    pub of: Arc<Replayable>,
    /// The values of the patches, end to end.
    pub values: Vec<u8>,
}

impl Replayable {
    /// The commands' regions need only their lengths and modes.
    pub fn new(
        commands: Vec<Command>,
        anchors: Vec<Vec<Option<(usize, usize)>>>,
        edges: Vec<Vec<u32>>,
        patches: Vec<Patch>,
    ) -> Self {
        Self {
            anchors,
            edges,
            patches,
            behaviour: Behaviour {
                can_fault: commands.iter().any(|command| command.work.can_fault()),
                tolerates_poison: commands.iter().all(|command| command.work.tolerates_poison()),
                may_stall: false,
            },
            last: Mutex::new(Last { commands, regions: Vec::new(), changed: Vec::new(), native: None }),
        }
    }
}

impl Replay {
    pub(in crate::exec) fn behaviour(&self) -> Behaviour {
        self.of.behaviour
    }

    pub(in crate::exec) fn commands(&self) -> usize {
        self.of.anchors.len()
    }

    /// # Safety
    /// As for [`Lane::enqueue`] of a command on `regions`.
    pub(super) unsafe fn enqueue(&self, lane: &mut dyn Lane, regions: &[Region], mark: Mark) -> Result<Marker> {
        let mut last = self.of.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.changed.clear();
        if last.regions != regions {
            last.move_to(regions, &self.of.anchors);
        }
        last.patch(&self.of.patches, &self.values);
        last.changed.sort_unstable();
        last.changed.dedup();

        let Last { commands, changed, native, .. } = &mut *last;
        // SAFETY: every command's regions lie inside `regions`, and the edges order those that conflict.
        let sent = unsafe { lane.enqueue_graph(GraphView { commands, edges: &self.of.edges, changed }, native, mark) };
        // After a failure, which of the changes the driver took is unknown.
        sent.inspect_err(|_| *native = None)
    }
}

impl Last {
    fn move_to(&mut self, regions: &[Region], anchors: &[Vec<Option<(usize, usize)>>]) {
        for ((index, command), anchors) in (0..).zip(&mut self.commands).zip(anchors) {
            for (region, anchor) in command.regions.iter_mut().zip(anchors) {
                let Some((outer, offset)) = *anchor else { continue };
                let moved =
                    Region { allocation: regions[outer].allocation, offset: regions[outer].offset + offset, ..*region };
                if std::mem::replace(region, moved) != moved {
                    self.changed.push(index);
                }
            }
        }
        regions.clone_into(&mut self.regions);
    }

    fn patch(&mut self, patches: &[Patch], mut values: &[u8]) {
        for patch in patches {
            let (value, rest) = values.split_at(patch.bytes.len());
            values = rest;
            if let Work::Launch(launch) = &mut self.commands[patch.command].work
                && launch.arguments.values[patch.bytes.clone()] != *value
            {
                launch.arguments.values[patch.bytes.clone()].copy_from_slice(value);
                self.changed.push(patch.command as u32);
            }
        }
    }
}
