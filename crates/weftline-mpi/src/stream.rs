//! The messages with one tag from one rank to another, as both ends count them.
//!
//! A message that directly follows the last goes *bare*, since the receiver can work out its number. Any other is
//! *announced* by an envelope.
//!
//! A bare message as long as the one before makes the stream *steady*. The receiver may then post a receive for the next
//! before it comes, which spares MPI a copy. That receive must never get any other message, so a sender ends a steady stream
//! with a *break*, an empty bare message, and announces whatever it sends next.

use std::ops::RangeInclusive;

/// A shorter message gains little from a posted receive. A longer one needs the receiver to see it start.
pub(crate) const STEADY_BYTES: RangeInclusive<usize> = 4 << 10..=256 << 10;

#[derive(Debug, Clone, Default)]
pub(crate) struct Stream {
    /// The number that a bare message would have.
    next: u64,
    last_len: usize,
    is_steady: bool,
    /// Only the sender knows this. It lasts until a message is announced.
    is_broken: bool,
}

impl Stream {
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Whether the stream is steady, and this message would keep it so.
    pub fn expects(&self, number: u64, len: usize) -> bool {
        self.is_steady && (number, len) == (self.next, self.last_len)
    }

    /// For a message that the stream `expects`, or after `interrupt`.
    pub fn may_go_bare(&self, number: u64, len: usize) -> bool {
        number == self.next && len > 0 && !self.is_broken
    }

    pub fn note_bare(&mut self, len: usize) {
        self.is_steady = len == self.last_len && STEADY_BYTES.contains(&len);
        (self.next, self.last_len) = (self.next + 1, len);
    }

    pub fn note_announced(&mut self, number: u64, len: usize) {
        *self = Self { next: number + 1, last_len: len, is_steady: false, is_broken: false };
    }

    /// Ends a steady stream, and says whether it was one. If so, a sender has to send a break.
    pub fn interrupt(&mut self) -> bool {
        self.is_broken |= self.is_steady;
        std::mem::take(&mut self.is_steady)
    }
}
