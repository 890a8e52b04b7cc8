//! The record of what simulated devices were sent.

use std::sync::Arc;

use crate::backend::{Command, Route, Work};

/// One command that a simulated device was sent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The device's index.
    pub device: usize,
    /// The in-order queue of that device that took it.
    pub lane: usize,
    /// What it does.
    pub operation: Operation,
    /// The kernel's name, for a launch.
    pub kernel: Option<Arc<str>>,
    /// The bytes that it copies or fills.
    pub bytes: usize,
    /// How many launches its batch had, if it came in one.
    pub batch: Option<usize>,
    /// Whether it came in a native graph.
    pub in_graph: bool,
}

/// What a [`Sent`] command does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// It only marks a place in its lane.
    Marker,
    /// It runs a kernel.
    Launch,
    /// It repeats a value over a range.
    Fill,
    /// It copies from the host to the device.
    Upload,
    /// It copies from the device to the host.
    Download,
    /// It copies within the device.
    Copy,
    /// It copies from another device.
    PeerCopy,
    /// It makes the user's own driver calls.
    Native,
}

/// What a command does, and to how many bytes.
pub(super) fn summary(command: &Command) -> (Operation, usize) {
    let bytes = match &command.work {
        Work::CopyPitched(_, shape) | Work::FillPitched(_, shape) => shape.extent.iter().product(),
        _ => command.regions.first().map_or(0, |region| region.len),
    };
    match &command.work {
        Work::Nothing => (Operation::Marker, 0),
        Work::Launch(_) => (Operation::Launch, 0),
        Work::Fill(_) | Work::FillPitched(..) => (Operation::Fill, bytes),
        Work::Copy(route) | Work::CopyPitched(route, _) => match route {
            Route::Up => (Operation::Upload, bytes),
            Route::Down => (Operation::Download, bytes),
            Route::Within => (Operation::Copy, bytes),
            Route::Peer => (Operation::PeerCopy, bytes),
        },
        Work::Native(_) => (Operation::Native, 0),
    }
}
