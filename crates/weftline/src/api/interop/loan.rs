//! Ranges that other code uses for a while.

use std::ffi::c_void;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use parking_lot::Mutex;

use super::stream::{CudaStream, StreamPoint, cuda_driver, following, on_lane};
use crate::api::args::Packer;
use crate::api::event::Source;
use crate::api::{AnyArg, Device, Event, Queue, check_may_wait, label, refusal};
use crate::backend::{Interop, Work};
use crate::engine::{Action, LentBytes, Task};
use crate::error::{ErrorKind, Result};
use crate::plan::{Lent, Mode};

impl Queue {
    /// Lends a range, in the memory of this queue's device, to other code. The loan takes its place in the order now, as
    /// a task would, and lasts until it is ended or dropped. Until then its memory stays where it is, outside the
    /// device's budget, and any use that conflicts with it is refused with `OnLoan`: nothing waits for a loan.
    ///
    /// ```
    /// # use weftline::*;
    /// # let runtime = Runtime::new()?;
    /// let x = runtime.buffer_from(&[1, 2, 3])?;
    /// let loan = runtime.device("host")?.new_queue().lend(x.read_write(1..))?;
    /// // SAFETY: the loan is of two elements in host memory, for writing.
    /// unsafe { loan.wait()?.cast::<i32>().write(7) };
    /// assert_eq!(x.to_vec().unwrap_err().kind(), ErrorKind::OnLoan);
    /// drop(loan);
    /// assert_eq!(x.to_vec()?, [1, 7, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// `Unsupported` on an OpenCL device with memory of its own, and inside `record` or `group`; `InvalidArgument` if
    /// the argument is not a range; `OnLoan`; and as for [`fill`](Self::fill).
    #[track_caller]
    pub fn lend(&self, range: impl Into<AnyArg>) -> Result<Loan> {
        let (mut task, device) = (self.task(label("lend"))?, self.device().clone());
        let label = task.label;
        if self.is_recording() {
            return Err(refusal(label, ErrorKind::Unsupported, "it cannot be part of a `record` or `group`"));
        }
        if device.info().description.interop == Interop::None && !device.shares_host_memory() {
            let message = format_args!("the memory of {} cannot be lent; lend on the host", device.selector());
            return Err(refusal(label, ErrorKind::Unsupported, message));
        }
        task.device = device.info().memory.index();
        let mut packer = Packer::new(self.engine(), &mut task);
        packer.pack::<AnyArg>(range.into())?;
        packer.check_only_ranges()?;
        drop(packer);
        let sent = Arc::<Sent>::default();
        if task.spans[0].range.is_empty() {
            task.action = Action::Bring;
            return Ok(Loan { ready: self.submit(&mut task)?, sent, open: None, device });
        }

        if let Ok(driver) = cuda_driver(&device, label).cloned() {
            let sent = sent.clone();
            task.work = on_lane(move |lane| StreamPoint::now(&driver, lane).map(|point| sent.announce(point)));
        }
        let (ticket, lent, bytes) = self.engine().lend(self.scope(), &task)?;
        // The last use of the range must keep what the borrower wrote, and any failure before it.
        task.spans[0].mode = if lent.writes { Mode::ReadWrite } else { Mode::Read };
        let open = Some(Box::new(Open { task, lent, bytes, last: Work::Nothing }));
        Ok(Loan { ready: Event(Source::Submitted(self.engine().clone(), ticket)), sent, open, device })
    }
}

/// A range that other code may use, in the mode that was declared, from [`Queue::lend`].
///
/// Dropping it ends the loan at once, so the other code must be done by then. Where its work may still be running on a
/// CUDA stream, use [`end_after`](Self::end_after).
#[must_use = "dropping it ends the loan"]
pub struct Loan {
    ready: Event,
    sent: Arc<Sent>,
    /// `None` for an empty range.
    open: Option<Box<Open>>,
    device: Device,
}

struct Open {
    task: Task,
    lent: Lent,
    bytes: LentBytes,
    /// What later users of the range are to follow.
    last: Work,
}

/// The point in a CUDA lane at which the range is ready, once all before it has been sent.
#[derive(Default)]
struct Sent {
    point: OnceLock<StreamPoint>,
    wakers: Mutex<Vec<Waker>>,
}

impl Sent {
    fn announce(&self, point: StreamPoint) {
        self.point.get_or_init(|| point);
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether it has been announced. If not, `waker` is woken when it is.
    fn watch(&self, waker: &Waker) -> bool {
        let mut wakers = self.wakers.lock();
        if self.point.get().is_none() && !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        self.point.get().is_some()
    }
}

impl Loan {
    /// Ends when the values are in place, and the earlier tasks that conflict with the loan have finished.
    pub fn ready(&self) -> &Event {
        &self.ready
    }

    /// Waits until the loan is [ready](Self::ready), and gives the address of its first element, on its device. That of an
    /// empty range is null.
    ///
    /// # Errors
    /// As for [`Event::wait`].
    #[track_caller]
    pub fn wait(&self) -> Result<*mut c_void> {
        self.ready.wait().map(|()| self.address())
    }

    /// As [`wait`](Self::wait), for work that is sent to `stream` from now on. The stream does the waiting; this thread
    /// waits only until the work that the loan follows has been [sent](Self::sent) to the device.
    ///
    /// # Errors
    /// The same, and `Unsupported` off CUDA.
    #[track_caller]
    pub fn wait_on(&self, stream: CudaStream) -> Result<*mut c_void> {
        let label = label("Loan::wait_on");
        check_may_wait(label)?;
        cuda_driver(&self.device, label)?;
        block_on(self.sent())?;
        let held = self.sent.point.get().map_or(Ok(()), |point| point.hold(stream));
        held.map(|()| self.address()).map_err(|error| refusal(label, error.kind(), error))
    }

    /// Whether the work that the loan follows has been sent to its CUDA device.
    #[doc(hidden)]
    pub fn is_sent(&self) -> bool {
        self.sent.point.get().is_some()
    }

    /// Resolves once [`wait_on`](Self::wait_on) would not block, or with the failure that it would give.
    #[track_caller]
    pub fn sent(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (sent, mut ready) = (self.sent.clone(), self.ready.clone().into_future());
        poll_fn(move |context| match sent.watch(context.waker()) {
            true => Poll::Ready(Ok(())),
            false => Pin::new(&mut ready).poll(context),
        })
    }

    /// Keeps the lent memory allocated for as long as the result lives, so that an array which outlives the loan does not
    /// dangle. It holds nothing back. After the loan the memory may or may not still be the buffer's, so its values are
    /// unspecified, and using it races with the buffer's tasks.
    pub fn keep_allocated(&self) -> Box<dyn Send + Sync> {
        Box::new(self.open.as_ref().map(|open| open.bytes.clone()))
    }

    /// Ends the loan, and makes later tasks on the range follow the work that has been sent to `streams` so far. It does
    /// not wait.
    ///
    /// # Errors
    /// `Unsupported` for streams off CUDA; `Driver` or `DeviceLost` if a stream is refused. The loan has ended even so.
    #[track_caller]
    pub fn end_after(mut self, streams: &[CudaStream]) -> Result<()> {
        let last = following(streams, &self.device, label("Loan::end_after"))?;
        if let Some(open) = &mut self.open {
            open.last = last;
        }
        Ok(())
    }

    /// Waits for all work in the CUDA device's primary context, and then ends the loan. It is for a borrower whose stream
    /// is unknown, or may have been destroyed.
    ///
    /// # Errors
    /// `Unsupported` off CUDA, `WaitInsideTask` or `DeviceLost`. The loan has ended even so.
    #[track_caller]
    pub fn end_when_idle(self) -> Result<()> {
        let label = label("Loan::end_when_idle");
        check_may_wait(label)?;
        cuda_driver(&self.device, label)?.wait_for_all_streams().map_err(|error| refusal(label, error.kind(), error))
    }

    fn address(&self) -> *mut c_void {
        self.open.as_ref().and_then(|open| open.bytes.start()).map_or(std::ptr::null_mut(), <*mut u8>::cast)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            self.device.engine().end_loan(&open.task, &open.lent, &open.last);
        }
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("device", &self.device).field("ready", &self.ready).finish_non_exhaustive()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}
