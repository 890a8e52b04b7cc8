//! The trace: records in, from any thread and under any lock; a JSON file out, from a thread of its own.
//!
//! Those who record only append to a list. The writer takes the list whole, pieces operations together from it
//! (`timeline`), and spells them out (`json`) into a file that is complete JSON after every write (`file`). It takes no
//! lock but the list's, so a recorder may wait for it anywhere, and does when the list is full.
#![deny(unsafe_code)]

mod buffers;
mod file;
mod json;
mod record;
mod timeline;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::file::TraceFile;
pub(crate) use self::record::*;
use self::timeline::Timeline;
use crate::error::{Error, ErrorKind, Result};

/// The most that a process which is killed or aborts can lose, unless the disk is behind.
const TICK: Duration = Duration::from_millis(20);
/// So many records wake the writer before its tick.
const WORTH_WAKING: usize = 4096;
/// So many make recorders wait, which keeps memory flat when the disk is slower than the program.
const FULL: usize = 1 << 16;

/// Dropping it completes the file.
pub(crate) struct Tracer {
    inbox: Arc<Inbox>,
    writer: Option<JoinHandle<()>>,
    origin: Instant,
    id: u32,
    pub path: PathBuf,
}

struct Inbox {
    mail: Mutex<Mail>,
    posted: Condvar,
    taken: Condvar,
    /// A forked child has the inbox, but not its writer.
    process: u32,
}

#[derive(Default)]
struct Mail {
    records: Vec<Record>,
    /// How many lists the writer has taken, and how many of those are in the file.
    taken: u64,
    written: u64,
    is_urgent: bool,
    is_closing: bool,
    /// The writer has ended, so records are dropped.
    is_closed: bool,
}

impl Tracer {
    /// `devices` has the selector and the name of each, the host first.
    pub fn start(path: &Path, devices: Vec<(String, String)>) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let (file, path) = TraceFile::create(path, &json::header(&devices))?;
        let (mail, posted, taken) = Default::default();
        let inbox = Arc::new(Inbox { mail, posted, taken, process: std::process::id() });
        let (theirs, shown) = (inbox.clone(), path.clone());
        let writer = std::thread::Builder::new().name("weftline-trace".into()).spawn(move || {
            if let Err(error) = theirs.write_all(Timeline::new(&devices), file) {
                tracing::error!("the trace {} ends early: {error}", shown.display());
            }
        });
        let writer =
            writer.map_err(|error| Error::new(ErrorKind::Driver, format!("cannot start a thread: {error}")))?;
        close_at_exit(&inbox);
        tracing::info!("tracing to {}", path.display());
        Ok(Self { inbox, writer: Some(writer), origin: Instant::now(), id: NEXT.fetch_add(1, Relaxed), path })
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.nanos(Instant::now())
    }

    #[inline]
    pub fn nanos(&self, time: Instant) -> Nanos {
        time.saturating_duration_since(self.origin).as_nanos() as Nanos
    }

    /// The calling thread's number, which has been given a name in this trace.
    pub fn thread(&self) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        thread_local!(static KNOWN: Cell<(u32, u32)> = const { Cell::new((0, 0)) });
        let (mut thread, tracer) = KNOWN.get();
        if tracer != self.id {
            thread = if thread == 0 { NEXT.fetch_add(1, Relaxed) } else { thread };
            KNOWN.set((thread, self.id));
            let name = std::thread::current().name().map_or_else(|| format!("thread {thread}"), String::from);
            self.record([Record::Thread { thread, name }]);
        }
        thread
    }

    #[inline]
    pub fn record(&self, records: impl IntoIterator<Item = Record>) {
        let mut mail = self.inbox.mail.lock();
        while mail.records.len() >= FULL && !mail.is_closed {
            self.inbox.taken.wait(&mut mail);
        }
        if !mail.is_closed {
            mail.records.extend(records);
        }
        if mail.records.len() >= WORTH_WAKING {
            self.inbox.posted.notify_one();
        }
    }

    /// Notes that all submitted work is over, and returns once the file says so.
    pub fn settle(&self) {
        self.inbox.deliver(Record::Settled);
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let mut mail = self.inbox.mail.lock();
        mail.records.push(Record::Closed);
        (mail.is_closing, mail.is_urgent) = (true, true);
        drop(mail);
        self.inbox.posted.notify_one();
        if self.writer.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the thread that writes the trace panicked");
        }
    }
}

impl Inbox {
    /// Returns once the record, and all before it, are in the file.
    fn deliver(&self, record: Record) {
        let mut mail = self.mail.lock();
        mail.records.push(record);
        mail.is_urgent = true;
        let list = mail.taken + 1;
        self.posted.notify_one();
        self.taken.wait_while(&mut mail, |mail| mail.written < list && !mail.is_closed);
    }

    fn write_all(&self, mut timeline: Timeline, mut file: TraceFile) -> std::io::Result<()> {
        /// However the writer ends, nobody may go on waiting for it.
        struct Leaving<'a>(&'a Inbox);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.mail.lock().is_closed = true;
                self.0.taken.notify_all();
            }
        }

        let _leaving = Leaving(self);
        let (mut records, mut mail) = (Vec::new(), self.mail.lock());
        loop {
            if !mail.is_urgent && mail.records.len() < WORTH_WAKING {
                self.posted.wait_for(&mut mail, TICK);
            }
            std::mem::swap(&mut records, &mut mail.records);
            let is_last = mail.is_closing;
            (mail.taken, mail.is_urgent) = (mail.taken + 1, false);
            self.taken.notify_all();
            MutexGuard::unlocked(&mut mail, || {
                for record in records.drain(..) {
                    timeline.take(record);
                    file.append_if_plenty(timeline.text())?;
                }
                file.append(timeline.text())
            })?;
            mail.written = mail.taken;
            self.taken.notify_all();
            if is_last {
                return Ok(());
            }
        }
    }
}

/// For runtimes that are never dropped: those in statics, and all of them at `process::exit`. Exit handlers run newest
/// first, so this one follows the executor's, which lets the devices finish.
fn close_at_exit(inbox: &Arc<Inbox>) {
    static OPEN: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());
    fn close_all() {
        let open: Vec<_> = OPEN.lock().iter().filter_map(Weak::upgrade).collect();
        open.iter().filter(|inbox| inbox.process == std::process::id()).for_each(|inbox| inbox.deliver(Record::Closed));
    }

    let mut open = OPEN.lock();
    open.retain(|other| other.strong_count() > 0);
    open.push(Arc::downgrade(inbox));
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| crate::sys::at_exit(close_all));
}
