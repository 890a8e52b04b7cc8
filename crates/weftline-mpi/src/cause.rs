//! A failure on its way from one rank to another.

use std::collections::VecDeque;

use weftline::{Error, ErrorKind};

/// A longer text is cut.
const MAX_TEXT: usize = 2048;
/// So many causes that came from other ranks are recognised when they leave again.
const REMEMBERED: usize = 16;

/// The kinds that a task can fail with, by their number on the wire. Any other travels as the first.
const KINDS: [ErrorKind; 7] = [
    ErrorKind::TaskFailed,
    ErrorKind::DeviceLost,
    ErrorKind::OutOfMemory,
    ErrorKind::LengthMismatch,
    ErrorKind::InvalidArgument,
    ErrorKind::Unsupported,
    ErrorKind::Driver,
];

/// Turns errors into bytes and back. Poison that goes from rank to rank, as in a halo exchange, would gain a layer of
/// text at every step until the first cause was cut off. So a cause that came from elsewhere is passed on as it came.
pub(crate) struct Causes {
    rank: usize,
    foreign: VecDeque<String>,
}

impl Causes {
    pub fn new(rank: usize) -> Self {
        Self { rank, foreign: VecDeque::new() }
    }

    /// Never empty.
    pub fn encode(&self, error: &Error) -> Vec<u8> {
        let shown = error.to_string();
        let foreign = self.foreign.iter().filter(|text| shown.contains(*text)).max_by_key(|text| text.len());
        let text = foreign.cloned().unwrap_or_else(|| format!("on rank {}, {shown}", self.rank));
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8;
        [&[kind], &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)]].concat()
    }

    pub fn decode(&mut self, bytes: &[u8]) -> Fault {
        let text = String::from_utf8_lossy(&bytes[1..]).into_owned();
        self.foreign.retain(|known| *known != text);
        self.foreign.push_front(text.clone());
        self.foreign.truncate(REMEMBERED);
        Fault(KINDS[usize::from(bytes[0])], text)
    }
}

/// An error that is yet to be given the place of the call that it fails.
#[derive(Debug)]
pub(crate) struct Fault(pub ErrorKind, pub String);
