//! Messages between two ranks.
//!
//! MPI matches messages in the order in which they are posted, but tasks become ready in any order. So the matching is
//! done here: each message waits, probed but not received, until the receive with its key is ready, and its length is
//! checked before a byte moves. Only where a [`Stream`] vouches for the next message is a receive posted before it comes.
//!
//! An envelope gives the key of a message that does not go bare, or carries a failure instead.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use weftline::{ErrorKind, Result};

use crate::cause::{Causes, Fault};
use crate::inbox::{Key, Promised, Task};
use crate::stream::{STEADY_BYTES, Stream};
use crate::wire::{Bytes, Probed, Requests, Wire};

/// MPI's tags. The data of the last `ANNOUNCE` from the same rank:
const DATA: c_int = 0;
/// The envelope of a message.
const ANNOUNCE: c_int = 1;
/// An envelope and a cause, instead of a message.
const FAILURE: c_int = 2;
/// The envelope of a long message, returned when the receiver starts to take it.
const PULLING: c_int = 3;
/// The rank is closed, and has announced its last message to this one.
const GOODBYE: c_int = 4;
/// Bare messages, by their own tags, as far as every MPI library has room for them.
const BARE: RangeInclusive<c_int> = 5..=32_767;

/// A longer message may need the sender's attention for longer than it spins anyway.
const LONG_BYTES: usize = *STEADY_BYTES.end();
/// No further receive is posted before its message while so many are.
const MOST_POSTED: usize = 16;
/// No further message is set aside once so many bytes are.
const ASIDE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Envelope {
    tag: u64,
    number: u64,
}

/// A message whose receive is not ready.
enum Arrival {
    Probed(Probed),
    /// It is being copied aside.
    Copying,
    Aside(Vec<u8>),
    Failed(Fault),
}

/// What a request is for.
enum Transfer {
    Envelope { _bytes: Vec<u8> },
    Send { key: Key, task: Task, is_pulled: bool },
    Receive(Task),
    Aside(Key, Vec<u8>),
    Discard { _bytes: Vec<u8> },
}

#[derive(Clone, Default)]
struct Peer {
    announced: Option<Key>,
    /// By tag.
    streams_to: FxHashMap<u16, Stream>,
    streams_from: FxHashMap<u16, Stream>,
    has_left: bool,
    was_told_goodbye: bool,
}

pub(crate) struct Messages {
    /// Receives that are ready. No key is both here and in `arrivals`, except while its message is `Copying`.
    receives: FxHashMap<Key, (Task, Bytes)>,
    arrivals: FxHashMap<Key, Arrival>,
    /// The probed arrivals, oldest first, among keys that are no longer that.
    probed: VecDeque<Key>,
    aside_bytes: usize,
    /// Apart, so that many sends which wait do not slow the receives.
    incoming: Requests<Transfer>,
    outgoing: Requests<Transfer>,
    /// Receives that were posted before their messages came, at most one for each stream. Each may get a break instead.
    posted: Requests<(Key, Task, Bytes)>,
    peers: Vec<Peer>,
    ended: Vec<Transfer>,
    scratch: Vec<u8>,
}

impl Messages {
    pub fn new(ranks: usize) -> Self {
        let (receives, arrivals, probed, incoming, outgoing, posted, ended, scratch) = Default::default();
        Self {
            receives,
            arrivals,
            probed,
            aside_bytes: 0,
            incoming,
            outgoing,
            posted,
            peers: vec![Peer::default(); ranks],
            ended,
            scratch,
        }
    }

    /// `data` belongs to `task`.
    pub fn send(&mut self, wire: &Wire, causes: &Causes, key: Key, task: Task, data: Result<Bytes>) {
        match data {
            Ok(data) => {
                let kind = self.prepare_send(wire, key, data.len);
                // SAFETY: the task is kept with the request.
                let request = unsafe { wire.send(data, key.peer, kind) };
                self.outgoing.push(request, Transfer::Send { key, task, is_pulled: false });
            }
            Err(poison) => {
                self.interrupt(wire, key.peer, key.tag);
                self.post_envelope(wire, FAILURE, key, &causes.encode(&poison));
                task.skip(poison);
            }
        }
    }

    /// Sends what has to go before a message, and gives MPI's tag for it.
    fn prepare_send(&mut self, wire: &Wire, key: Key, len: usize) -> c_int {
        if !self.peers[key.peer].streams_to.entry(key.tag).or_default().expects(key.number, len) {
            self.interrupt(wire, key.peer, key.tag);
        }
        let stream = self.peers[key.peer].streams_to.entry(key.tag).or_default();
        if stream.may_go_bare(key.number, len) && BARE.contains(&bare(key.tag)) {
            stream.note_bare(len);
            return bare(key.tag);
        }
        stream.note_announced(key.number, len);
        self.post_envelope(wire, ANNOUNCE, key, &[]);
        DATA
    }

    fn interrupt(&mut self, wire: &Wire, peer: usize, tag: u16) {
        if self.peers[peer].streams_to.get_mut(&tag).is_some_and(Stream::interrupt) {
            self.post(wire, peer, bare(tag), Vec::new());
        }
    }

    /// `room` belongs to `task`. It is an error only if there was no memory for it, and the message is then never taken.
    pub fn receive(&mut self, wire: &Wire, key: Key, task: Task, room: Result<Bytes>) {
        let room = match room {
            Ok(room) => room,
            Err(poison) => return task.skip(poison),
        };
        match self.arrivals.remove(&key) {
            Some(arrival) => self.deliver(wire, key, arrival, task, room),
            None if self.peers[key.peer].has_left => task.fail(never_sent(key)),
            None => {
                self.receives.insert(key, (task, room));
                self.post_expected(wire, key.peer, key.tag);
            }
        }
    }

    /// Posts the receive for a stream's next message, if that is ready and the stream vouches for the message.
    fn post_expected(&mut self, wire: &Wire, peer: usize, tag: u16) {
        let Some(stream) = self.peers[peer].streams_from.get_mut(&tag) else { return };
        let (key, posted) = (Key { peer, tag, number: stream.next() }, self.posted.owners());
        let has_room =
            posted.len() < MOST_POSTED && !posted.iter().any(|(other, ..)| (other.peer, other.tag) == (peer, tag));
        if let Entry::Occupied(receive) = self.receives.entry(key)
            && has_room
            && stream.expects(key.number, receive.get().1.len)
            && !self.arrivals.contains_key(&key)
        {
            let (task, room) = receive.remove();
            // If a break comes instead, the envelope after it puts the count right.
            stream.note_bare(room.len);
            // SAFETY: the task is kept with the request, and the stream's next message is as long as `room`, or empty.
            self.posted.push(unsafe { wire.receive(room, peer, bare(tag)) }, (key, task, room));
        }
    }

    /// Says whether any has ended.
    fn test_posted(&mut self, wire: &Wire) -> bool {
        let mut ended = SmallVec::<[_; 2]>::new();
        let any = self.posted.test_receives(|receive, len| ended.push((receive, len)));
        // Each break is noted before anything is posted again.
        for ((key, ..), _) in ended.iter().filter(|(_, len)| *len == 0) {
            self.peers[key.peer].streams_from.entry(key.tag).or_default().interrupt();
        }
        for ((key, task, room), len) in ended {
            if len == 0 {
                self.receive(wire, key, task, Ok(room));
            } else {
                self.post_expected(wire, key.peer, key.tag);
                task.succeed();
            }
        }
        any
    }

    /// Says whether anything happened.
    pub fn poll(&mut self, wire: &Wire, causes: &mut Causes) -> bool {
        // What a receive has made ready is to start before MPI gets to work on anything else.
        if self.test_posted(wire) {
            return true;
        }
        let mut any = self.incoming.test(|transfer| self.ended.push(transfer));
        if !any && let Some(message) = wire.probe() {
            self.accept(wire, causes, message);
            self.incoming.test(|transfer| self.ended.push(transfer));
            any = true;
        }
        if self.ended.is_empty() {
            any |= self.outgoing.test(|transfer| self.ended.push(transfer));
        }
        while let Some(transfer) = self.ended.pop() {
            match transfer {
                Transfer::Send { task, .. } | Transfer::Receive(task) => task.succeed(),
                Transfer::Aside(key, bytes) => self.arrive(wire, key, Arrival::Aside(bytes)),
                Transfer::Envelope { .. } | Transfer::Discard { .. } => {}
            }
        }
        any
    }

    fn accept(&mut self, wire: &Wire, causes: &mut Causes, message: Probed) {
        let (peer, kind) = (message.from, message.tag);
        if kind == DATA || BARE.contains(&kind) {
            return self.accept_data(wire, message);
        }
        message.receive_now(&mut self.scratch);
        let (envelope, cause) = self.scratch.split_at(size_of::<Envelope>());
        let Envelope { tag, number } = bytemuck::pod_read_unaligned(envelope);
        let key = Key { peer, tag: tag as u16, number };
        match kind {
            ANNOUNCE => self.peers[peer].announced = Some(key),
            FAILURE => self.arrive(wire, key, Arrival::Failed(causes.decode(cause))),
            PULLING => {
                for transfer in self.outgoing.owners() {
                    if let Transfer::Send { key: sent, is_pulled, .. } = transfer {
                        *is_pulled |= *sent == key;
                    }
                }
            }
            GOODBYE => {
                self.peers[peer].has_left = true;
                let orphans = self.receives.extract_if(|key, _| key.peer == peer && !self.arrivals.contains_key(key));
                orphans.for_each(|(key, (task, _))| task.fail(never_sent(key)));
            }
            _ => unreachable!("nobody else has this communicator"),
        }
    }

    fn accept_data(&mut self, wire: &Wire, message: Probed) {
        let (peer, sender) = (message.from, &mut self.peers[message.from]);
        let announced = sender.announced.take();
        let tag = announced.map_or((message.tag - BARE.start()) as u16, |key| key.tag);
        let stream = sender.streams_from.entry(tag).or_default();
        let key = announced.unwrap_or(Key { peer, tag, number: stream.next() });
        match (announced, message.len) {
            (Some(_), len) => stream.note_announced(key.number, len),
            (None, 0) => {
                stream.interrupt();
                return message.receive_now(&mut self.scratch);
            }
            (None, len) => stream.note_bare(len),
        }
        self.arrive(wire, key, Arrival::Probed(message));
        self.post_expected(wire, peer, tag);
    }

    fn arrive(&mut self, wire: &Wire, key: Key, arrival: Arrival) {
        if let Some((task, room)) = self.receives.remove(&key) {
            if matches!(arrival, Arrival::Aside(_)) {
                self.arrivals.remove(&key);
            }
            return self.deliver(wire, key, arrival, task, room);
        }
        if matches!(arrival, Arrival::Probed(_)) {
            if self.probed.len() > 2 * self.arrivals.len() {
                self.probed.retain(|key| matches!(self.arrivals.get(key), Some(Arrival::Probed(_))));
            }
            self.probed.push_back(key);
        }
        self.arrivals.insert(key, arrival);
    }

    fn deliver(&mut self, wire: &Wire, key: Key, arrival: Arrival, task: Task, room: Bytes) {
        match arrival {
            Arrival::Probed(message) if message.len == room.len => {
                self.note_pull(wire, key, message.len);
                // SAFETY: the task is kept with the request.
                self.incoming.push(unsafe { message.receive(room) }, Transfer::Receive(task));
            }
            Arrival::Probed(message) => {
                task.fail(wrong_length(key, message.len, room.len));
                self.copy_out(wire, key, message, |bytes| Transfer::Discard { _bytes: bytes });
            }
            Arrival::Copying => {
                self.arrivals.insert(key, Arrival::Copying);
                self.receives.insert(key, (task, room));
            }
            Arrival::Aside(bytes) => {
                self.aside_bytes -= bytes.len();
                if bytes.len() != room.len {
                    return task.fail(wrong_length(key, bytes.len(), room.len));
                }
                // SAFETY: `room` is the task's own, and as long as `bytes`.
                unsafe { room.start.copy_from_nonoverlapping(bytes.as_ptr(), room.len) };
                task.succeed();
            }
            Arrival::Failed(fault) => task.fail(fault),
        }
    }

    /// Takes the messages whose receives are not ready into memory of their own, so that their sends end. Otherwise two
    /// ranks that each send a range and then receive into it would wait for each other.
    pub fn set_aside(&mut self, wire: &Wire) {
        while self.aside_bytes < ASIDE_BYTES {
            let Some(key) = self.probed.pop_front() else { return };
            if let Some(arrival @ Arrival::Probed(_)) = self.arrivals.get_mut(&key)
                && let Arrival::Probed(message) = std::mem::replace(arrival, Arrival::Copying)
            {
                self.aside_bytes += message.len;
                self.copy_out(wire, key, message, |bytes| Transfer::Aside(key, bytes));
            }
        }
    }

    /// Winds a closed communicator up as far as `promised`, which is all that is still to come, allows.
    pub fn close(&mut self, wire: &Wire, promised: &Promised) {
        for peer in 0..self.peers.len() {
            if promised.sends[peer] == 0 && !std::mem::replace(&mut self.peers[peer].was_told_goodbye, true) {
                let tags: Vec<u16> = self.peers[peer].streams_to.keys().copied().collect();
                tags.into_iter().for_each(|tag| self.interrupt(wire, peer, tag));
                self.post_envelope(wire, GOODBYE, Key { peer, tag: 0, number: 0 }, &[]);
            }
        }
        if promised.all == 0 {
            let unwanted = self.arrivals.extract_if(|_, arrival| !matches!(arrival, Arrival::Copying));
            for (key, arrival) in unwanted.collect::<Vec<_>>() {
                if let Arrival::Probed(message) = arrival {
                    self.copy_out(wire, key, message, |bytes| Transfer::Discard { _bytes: bytes });
                }
            }
        }
    }

    fn copy_out(&mut self, wire: &Wire, key: Key, message: Probed, purpose: impl FnOnce(Vec<u8>) -> Transfer) {
        self.note_pull(wire, key, message.len);
        let mut bytes = vec![0; message.len];
        // SAFETY: the bytes are kept with the request.
        let request = unsafe { message.receive(Bytes::of_mut(&mut bytes)) };
        self.incoming.push(request, purpose(bytes));
    }

    /// A message may move only while both ranks poll, and a sender cannot tell from MPI when that time has come. Nothing
    /// may follow a goodbye, as the peer need not stay to receive it.
    fn note_pull(&mut self, wire: &Wire, key: Key, len: usize) {
        if len > LONG_BYTES && !self.peers[key.peer].was_told_goodbye {
            self.post_envelope(wire, PULLING, key, &[]);
        }
    }

    fn post_envelope(&mut self, wire: &Wire, kind: c_int, key: Key, cause: &[u8]) {
        let bytes = [bytemuck::bytes_of(&Envelope { tag: key.tag.into(), number: key.number }), cause].concat();
        self.post(wire, key.peer, kind, bytes);
    }

    fn post(&mut self, wire: &Wire, peer: usize, kind: c_int, bytes: Vec<u8>) {
        // SAFETY: the bytes are kept with the request.
        let request = unsafe { wire.send(Bytes::of(&bytes), peer, kind) };
        self.outgoing.push(request, Transfer::Envelope { _bytes: bytes });
    }

    /// Whether data is known to be on its way, as against waiting for another rank's program.
    pub fn is_moving_data(&mut self) -> bool {
        // A rank that has said goodbye no longer tells when it pulls.
        let moves = |transfer: &Transfer| matches!(transfer, Transfer::Send { key, is_pulled, .. } if *is_pulled || self.peers[key.peer].has_left);
        !self.incoming.is_empty() || self.outgoing.owners().iter().any(moves)
    }

    pub fn is_idle(&self) -> bool {
        self.incoming.is_empty() && self.outgoing.is_empty() && self.posted.is_empty() && self.receives.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.is_idle()
            && self.arrivals.is_empty()
            && self.peers.iter().all(|peer| peer.has_left && peer.was_told_goodbye)
    }
}

fn bare(tag: u16) -> c_int {
    BARE.start() + c_int::from(tag)
}

fn wrong_length(Key { peer, tag, .. }: Key, sent: usize, room: usize) -> Fault {
    let message = format!("rank {peer} sent {sent} bytes with tag {tag}, but the range has {room}");
    Fault(ErrorKind::LengthMismatch, message)
}

fn never_sent(Key { peer, tag, .. }: Key) -> Fault {
    let message = format!("rank {peer} closed its communicator without sending this message, with tag {tag}");
    Fault(ErrorKind::TaskFailed, message)
}
