//! Messages between two ranks.
//!
//! MPI matches messages in the order in which they are posted, but tasks become ready in any order. So the matching is
//! done here: each message waits, probed but not received, until the receive with its key is ready. A receive therefore
//! has no MPI request before its data is there, and its length is checked before a byte moves.
//!
//! A message that directly follows the last one with its tag goes bare, since the receiver can work out its key. Any other
//! follows an envelope that gives the key. An envelope may carry a failure instead.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use weftline::{ErrorKind, Result};

use crate::cause::{Causes, Fault};
use crate::inbox::{Key, Promised, Task};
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
const LONG_BYTES: usize = 256 << 10;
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
    /// By tag, the number after that of the last message to it, and from it.
    next_to: FxHashMap<u16, u64>,
    next_from: FxHashMap<u16, u64>,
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
    peers: Vec<Peer>,
    ended: Vec<Transfer>,
    scratch: Vec<u8>,
}

impl Messages {
    pub fn new(ranks: usize) -> Self {
        let (receives, arrivals, probed, incoming, outgoing, ended, scratch) = Default::default();
        Self {
            receives,
            arrivals,
            probed,
            aside_bytes: 0,
            incoming,
            outgoing,
            peers: vec![Peer::default(); ranks],
            ended,
            scratch,
        }
    }

    /// `data` belongs to `task`.
    pub fn send(&mut self, wire: &Wire, causes: &Causes, key: Key, task: Task, data: Result<Bytes>) {
        match data {
            Ok(data) => {
                let expected = self.peers[key.peer].next_to.insert(key.tag, key.number + 1).unwrap_or(0);
                let mut kind = BARE.start() + c_int::from(key.tag);
                if key.number != expected || !BARE.contains(&kind) {
                    self.post_envelope(wire, ANNOUNCE, key, &[]);
                    kind = DATA;
                }
                // SAFETY: the task is kept with the request.
                let request = unsafe { wire.send(data, key.peer, kind) };
                self.outgoing.push(request, Transfer::Send { key, task, is_pulled: false });
            }
            Err(poison) => {
                self.post_envelope(wire, FAILURE, key, &causes.encode(&poison));
                task.skip(poison);
            }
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
            None => _ = self.receives.insert(key, (task, room)),
        }
    }

    /// Says whether anything happened.
    pub fn poll(&mut self, wire: &Wire, causes: &mut Causes) -> bool {
        let mut any = self.incoming.test(|transfer| self.ended.push(transfer));
        if !any && let Some(message) = wire.probe() {
            self.accept(wire, causes, message);
            self.incoming.test(|transfer| self.ended.push(transfer));
            any = true;
        }
        // What a receive has made ready is to start before MPI gets to work on anything else.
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
            let sender = &mut self.peers[peer];
            let key = sender.announced.take().unwrap_or_else(|| {
                let tag = (kind - BARE.start()) as u16;
                Key { peer, tag, number: sender.next_from.get(&tag).copied().unwrap_or(0) }
            });
            sender.next_from.insert(key.tag, key.number + 1);
            return self.arrive(wire, key, Arrival::Probed(message));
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
        // SAFETY: the bytes are kept with the request.
        let request = unsafe { wire.send(Bytes::of(&bytes), key.peer, kind) };
        self.outgoing.push(request, Transfer::Envelope { _bytes: bytes });
    }

    /// Whether data is known to be on its way, as against waiting for another rank's program.
    pub fn is_moving_data(&mut self) -> bool {
        // A rank that has said goodbye no longer tells when it pulls.
        let moves = |transfer: &Transfer| matches!(transfer, Transfer::Send { key, is_pulled, .. } if *is_pulled || self.peers[key.peer].has_left);
        !self.incoming.is_empty() || self.outgoing.owners().iter().any(moves)
    }

    pub fn is_idle(&self) -> bool {
        self.incoming.is_empty() && self.outgoing.is_empty() && self.receives.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.is_idle()
            && self.arrivals.is_empty()
            && self.peers.iter().all(|peer| peer.has_left && peer.was_told_goodbye)
    }
}

fn wrong_length(Key { peer, tag, .. }: Key, sent: usize, room: usize) -> Fault {
    let message = format!("rank {peer} sent {sent} bytes with tag {tag}, but the range has {room}");
    Fault(ErrorKind::LengthMismatch, message)
}

fn never_sent(Key { peer, tag, .. }: Key) -> Fault {
    let message = format!("rank {peer} closed its communicator without sending this message, with tag {tag}");
    Fault(ErrorKind::TaskFailed, message)
}
