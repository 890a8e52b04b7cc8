//! A Rust buffer whose element type is known only at run time. Ranges here count its [units](Unit).

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use parking_lot::Mutex;
use weftline::interop::CudaStream;
use weftline::{
    AnyArg, Buffer, Element, ErrorKind, Event, Graph, PendingSnapshot, Pitched, Queue, Result, Runtime, Snapshot,
};

use crate::array;
use crate::element::{Unit, with_unit};
use crate::process::Native;

/// A fill with a value of several units uploads this much of it, and doubles that on the device.
const SEED_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    ReadWrite,
    DiscardWrite,
}

pub type Units = Range<usize>;

/// Where two storages meet, the caller has checked that their dtypes are the same.
pub trait Storage: Any + Send + Sync {
    fn len(&self) -> usize;
    fn resized(&self, len: usize) -> Result<Arc<dyn Storage>>;
    fn declare(&self, units: Units, mode: Mode) -> AnyArg;
    fn download(&self, units: Units) -> Box<dyn Download>;
    fn upload(&self, queue: &Queue, bytes: &[u8], to: Units) -> Result<Event>;
    /// `value` is one element.
    fn fill(&self, queue: &Queue, to: Units, value: &[u8]) -> Result<Event>;
    fn copy(&self, queue: &Queue, from: Units, to: (&dyn Storage, Units), shape: Option<Pitched>) -> Result<Event>;
    fn allocate(&self, queue: &Queue, units: Units) -> Result<Event>;
    fn prefetch(&self, queue: &Queue, units: Units) -> Result<Event>;
    fn rebind(&self, graph: &mut Graph, new: &dyn Storage) -> Result<()>;
}

impl dyn Storage {
    /// `T` is the type of its unit.
    pub fn typed<T: Element>(&self) -> &Buffer<T> {
        (self as &dyn Any).downcast_ref::<Native<Buffer<T>>>().expect("the dtype has been checked")
    }
}

pub fn zeros(runtime: &Runtime, unit: Unit, len: usize, name: Option<&str>) -> Result<Arc<dyn Storage>> {
    with_unit!(unit, T => Ok(erase(runtime.zeros::<T>(len)?, name)))
}

pub fn from_bytes(runtime: &Runtime, unit: Unit, bytes: &[u8], name: Option<&str>) -> Result<Arc<dyn Storage>> {
    with_unit!(unit, T => Ok(erase(runtime.buffer_from::<T>(&units_of(bytes))?, name)))
}

/// # Safety
/// As for [`Queue::import`], of the bytes at `addresses`.
pub unsafe fn import(
    queue: &Queue,
    unit: Unit,
    addresses: Range<usize>,
    after: &[CudaStream],
    owner: impl Send + Sync + 'static,
    name: Option<&str>,
) -> Result<Arc<dyn Storage>> {
    with_unit!(unit, T => {
        let memory = std::ptr::slice_from_raw_parts_mut(addresses.start as *mut T, addresses.len() / size_of::<T>());
        // SAFETY: the caller's promise.
        Ok(erase(unsafe { queue.import(memory, after, owner) }?, name))
    })
}

fn erase<T: Element>(buffer: Buffer<T>, name: Option<&str>) -> Arc<dyn Storage> {
    Arc::new(Native::new(match name {
        Some(name) => buffer.named(name),
        None => buffer,
    }))
}

/// NumPy does not align a packed struct.
fn units_of<T: Element>(bytes: &[u8]) -> Cow<'_, [T]> {
    let realigned = |_| bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect();
    bytemuck::try_cast_slice(bytes).map_or_else(realigned, Cow::Borrowed)
}

impl<T: Element> Storage for Native<Buffer<T>> {
    fn len(&self) -> usize {
        Buffer::len(self)
    }

    fn resized(&self, len: usize) -> Result<Arc<dyn Storage>> {
        Ok(erase(Buffer::resized(self, len)?, None))
    }

    fn declare(&self, units: Units, mode: Mode) -> AnyArg {
        match mode {
            Mode::Read => self.read(units).into(),
            Mode::ReadWrite => self.read_write(units).into(),
            Mode::DiscardWrite => self.discard_write(units).into(),
        }
    }

    fn download(&self, units: Units) -> Box<dyn Download> {
        Box::new(Reading {
            progress: Mutex::new(Progress::Pending(self.host_read_async(units))),
            wakers: Arc::default(),
        })
    }

    fn upload(&self, queue: &Queue, bytes: &[u8], to: Units) -> Result<Event> {
        queue.upload(&units_of(bytes), self.discard_write(to))
    }

    fn fill(&self, queue: &Queue, to: Units, value: &[u8]) -> Result<Event> {
        if value.chunks(size_of::<T>()).all(|unit| *unit == value[..size_of::<T>()]) {
            return queue.fill(self.discard_write(to), bytemuck::pod_read_unaligned(&value[..size_of::<T>()]));
        }
        let seed = value.repeat(SEED_BYTES.min(to.len() * size_of::<T>()).div_ceil(value.len()));
        queue.group(|queue| {
            let mut done = seed.len() / size_of::<T>();
            self.upload(queue, &seed, to.start..to.start + done)?;
            while done < to.len() {
                let (len, next) = (done.min(to.len() - done), to.start + done);
                queue.copy(self.read(to.start..to.start + len), self.discard_write(next..next + len))?;
                done += len;
            }
            Ok(())
        })
    }

    fn copy(&self, queue: &Queue, from: Units, to: (&dyn Storage, Units), shape: Option<Pitched>) -> Result<Event> {
        let (from, to) = (self.read(from), to.0.typed::<T>().discard_write(to.1));
        match shape {
            Some(shape) => queue.copy_pitched(from, to, shape),
            None => queue.copy(from, to),
        }
    }

    fn allocate(&self, queue: &Queue, units: Units) -> Result<Event> {
        queue.allocate(self, units)
    }

    fn prefetch(&self, queue: &Queue, units: Units) -> Result<Event> {
        queue.prefetch(self, units)
    }

    fn rebind(&self, graph: &mut Graph, new: &dyn Storage) -> Result<()> {
        graph.rebind(self, new.typed())
    }
}

/// A read of a range, on its way to the host or there. Any number of threads may wait for it.
pub trait Download: Send + Sync {
    fn is_done(&self) -> bool;
    fn poll(&self, context: &mut Context<'_>) -> Poll<Result<()>>;
    /// `poll` has given `Ok`, and `to` is as long as the range.
    fn copy_to(&self, to: &mut [u8]);
}

struct Reading<T> {
    progress: Mutex<Progress<T>>,
    wakers: Arc<Wakers>,
}

/// A future keeps only the waker of its last poll, so that one stands for all that are waiting.
#[derive(Default)]
struct Wakers(Mutex<Vec<Waker>>);

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

enum Progress<T> {
    Pending(PendingSnapshot<T>),
    Done(Snapshot<T>),
    Failed(weftline::Error),
}

impl<T: Element> Download for Reading<T> {
    fn is_done(&self) -> bool {
        !matches!(&*self.progress.lock(), Progress::Pending(pending) if !pending.is_done())
    }

    fn poll(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut progress = self.progress.lock();
        if let Progress::Pending(pending) = &mut *progress {
            let mut wakers = self.wakers.0.lock();
            if !wakers.iter().any(|known| known.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
            drop(wakers);
            let for_all = Waker::from(self.wakers.clone());
            *progress = match ready!(Pin::new(pending).poll(&mut Context::from_waker(&for_all))) {
                // This thread may not wait now, but another may.
                Err(error) if matches!(error.kind(), ErrorKind::WaitInsideTask | ErrorKind::InvalidArgument) => {
                    return Poll::Ready(Err(error));
                }
                result => result.map_or_else(Progress::Failed, Progress::Done),
            };
            // The future is gone, perhaps before it has woken anything.
            for_all.wake();
        }
        Poll::Ready(if let Progress::Failed(error) = &*progress { Err(error.clone()) } else { Ok(()) })
    }

    fn copy_to(&self, to: &mut [u8]) {
        if let Progress::Done(snapshot) = &*self.progress.lock() {
            array::copy(bytemuck::cast_slice(snapshot), to);
        }
    }
}
