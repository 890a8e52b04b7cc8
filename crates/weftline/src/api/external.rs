//! Tasks that something outside the runtime finishes.

use std::fmt;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::args::Packer;
use super::unpack::Unpacker;
use super::{Args, Event, Queue, label, refusal};
use crate::backend::Argument;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Completion;

impl Queue {
    /// A host task that lasts until it is told that it has finished, and holds no thread meanwhile: a message in flight,
    /// or a read from a file. It is ordered like any task, by the ranges in `args`, and is called `name` in errors and
    /// traces.
    ///
    /// `start` is called once the tasks that it follows have ended, *even if one of them failed*. It runs on whichever
    /// thread made the task ready, which may be this one before the call returns. So it must not block; it should only
    /// hand the task on.
    ///
    /// ```
    /// # let runtime = weftline::Runtime::new()?;
    /// # let queue = runtime.default_device().new_queue();
    /// let x = runtime.zeros::<u8>(4)?;
    /// let (sender, tasks) = std::sync::mpsc::channel();
    /// queue.external_task("input", x.discard_write(..), move |task| _ = sender.send(task))?;
    ///
    /// let mut task = tasks.recv().unwrap();
    /// let result = task.with_args(|x| x.copy_from_slice(b"weft"));
    /// task.finish(result);
    /// assert_eq!(x.to_vec()?, b"weft");
    /// # Ok::<(), weftline::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if an argument is not a range; `Unsupported` inside `record` or `group`; and as for
    /// [`host_task`](Self::host_task). `start` is then dropped, and never called.
    #[track_caller]
    pub fn external_task<A: Args>(
        &self,
        name: &'static str,
        args: A,
        start: impl FnOnce(ExternalTask<A>) + Send + 'static,
    ) -> Result<Event> {
        let mut task = self.task(label(name))?;
        let label = task.label;
        if self.is_recording() {
            return Err(refusal(label, ErrorKind::Unsupported, "it cannot be part of a `record` or `group`"));
        }
        task.device = 0;
        let mut packer = Packer::new(self.engine(), &mut task);
        packer.pack(args)?;
        packer.check_only_ranges()?;
        packer.check_fit_for_rust()?;
        let arguments = SmallVec::from_slice(&packer.arguments.list);
        drop(packer);
        let start = move |completion| start(ExternalTask { completion, arguments, view: PhantomData });
        self.submit_external(&task, Box::new(start))
    }
}

/// A task from [`Queue::external_task`] that has started. It may move to any thread. Dropping it fails the task, and
/// leaking it leaves the task unfinished for ever.
#[must_use = "dropping it fails the task"]
pub struct ExternalTask<A> {
    completion: Completion,
    arguments: SmallVec<[Argument; 2]>,
    view: PhantomData<fn() -> A>,
}

impl<A: Args> ExternalTask<A> {
    /// Calls `body` with the task's ranges, in host memory. They do not move, so a pointer into one stays valid until
    /// the next call of this method or the end of the task.
    ///
    /// # Errors
    /// The first cause, if a task whose output this one needs has failed. This task then counts as skipped, however it
    /// is finished.
    pub fn with_args<R>(&mut self, body: impl for<'a> FnOnce(A::View<'a>) -> R) -> Result<R> {
        let regions = self.completion.regions()?;
        // SAFETY: the regions are this task's alone until the completion is dropped, which the borrow of `self` prevents,
        // as it does a second view. Overlapping writes were refused when the task was submitted.
        Ok(body(A::view(&mut unsafe { Unpacker::of_ranges(&self.arguments, regions) })))
    }

    /// Ends the task, and starts those that waited for it. An error poisons the ranges that it writes, and keeps its kind;
    /// it is shown with the line that submitted the task.
    pub fn finish(self, result: Result<()>) {
        self.completion.finish(result.map_err(Error::without_caller));
    }
}

impl<A> fmt::Debug for ExternalTask<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalTask").field("poison", &self.completion.regions().err()).finish_non_exhaustive()
    }
}
