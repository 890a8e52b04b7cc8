//! `Queue`: the commands.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use parking_lot::RwLock;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use weftline::{ErrorKind, Pitched};

use crate::argument::{Access, Command, range_of};
use crate::buffer::Buffer;
use crate::call::{call, invalid, refuse};
use crate::callback;
use crate::device::Device;
use crate::element::with_unit;
use crate::event::{self, Event};
use crate::graph::Graph;
use crate::grid::Grid;
use crate::kernel::Kernel;
use crate::loan::Loan;
use crate::process::Handle;
use crate::storage::Mode;
use crate::{array, host_task, value, wait};

/// Where tasks run, and the scope of `barrier` and `wait`.
///
/// Only data and barriers order tasks: two on one queue may run at once, and two on different queues never race. A
/// command that is refused changes nothing.
#[pyclass(module = "weftline", frozen)]
pub struct Queue {
    pub queue: Handle<weftline::Queue>,
    pub is_recording: bool,
}

/// What `record` and `group` call with the queue of their body.
type Body<'a> = &'a mut (dyn FnMut(&weftline::Queue) -> weftline::Result<()> + Send);

impl Queue {
    pub fn command<'py>(&self, py: Python<'py>) -> Command<'_, 'py> {
        Command::new(py, &self.queue.instance, self.is_recording)
    }

    /// Runs `collect` on a Python function, and passes on what that raises.
    fn with_body<T: Send>(
        &self,
        function: &Bound<'_, PyAny>,
        collect: impl FnOnce(Body<'_>) -> weftline::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, function, mut raised) = (function.py(), function.as_unbound(), None);
        let mut body = |queue: &weftline::Queue| {
            let queue = Self { queue: self.queue.instance.hold(queue.clone()), is_recording: true };
            raised = Python::try_attach(|py| callback::invoke(function.bind(py), (queue,), None).err()).flatten();
            raised.as_ref().map_or(Ok(()), |_| Err(weftline::Error::custom(ErrorKind::TaskFailed, "its body raised")))
        };
        let result = call(py, || collect(&mut body));
        raised.map_or(result, Err)
    }

    fn copy_variable(
        &self,
        kernel: &Kernel,
        name: &str,
        at: usize,
        (data, mode, role): (&Bound<'_, PyAny>, Mode, &str),
    ) -> PyResult<Event> {
        let mut command = self.command(data.py());
        let (_, range) = command.operand(data, mode, role)?;
        let (queue, kernel, at) = (&*self.queue, &*kernel.kernel, at.saturating_mul(range.layout.units));
        command.submit(|| {
            with_unit!(range.layout.unit, T => match (mode, range.storage.typed::<T>()) {
                (Mode::Read, buffer) => queue.write_variable(kernel, name, at, buffer.read(range.units)),
                (_, buffer) => queue.read_variable(kernel, name, at, buffer.discard_write(range.units)),
            })
        })
    }

    fn copy_as<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        target: &Bound<'py, PyAny>,
        shape: impl FnOnce(usize) -> Option<Pitched>,
    ) -> PyResult<Event> {
        let (py, mut command) = (source.py(), self.command(source.py()));
        let (source, from) = command.operand(source, Mode::Read, "source")?;
        let (target, to) = command.operand(target, Mode::DiscardWrite, "target")?;
        target.get().element.require_same(source.get().element.dtype.bind(py), "the source", "the target")?;
        let shape = shape(from.layout.units);
        command.submit(|| from.storage.copy(&self.queue, from.units, (&*to.storage, to.units), shape))
    }
}

#[pymethods]
impl Queue {
    /// The device that it places its tasks on.
    #[getter]
    fn device(&self) -> Device {
        Device(self.queue.instance.hold(self.queue.device().clone()))
    }

    /// This same queue, or recording, placing its tasks on another device.
    fn on(&self, device: &Device) -> Self {
        Self { queue: self.queue.instance.hold(self.queue.on(&device.0)), is_recording: self.is_recording }
    }

    /// Runs `kernel` on this queue's device, over a `Grid`, or an integer or tuple of work-items.
    ///
    /// An argument is a declared buffer such as `x.read()`, another library's array, a number, a `Value`, a `Param` or
    /// `Local` memory. The kernel sees each range as an array of its own, from index 0. A Python number takes the type
    /// of the kernel's parameter where the compiler tells it; a NumPy scalar keeps its own.
    ///
    /// The device code is trusted to keep to the declared ranges and modes; `Runtime(check=True)` tests that it does.
    #[pyo3(signature = (kernel, grid, /, *args))]
    fn launch<'py>(&self, kernel: &Kernel, grid: &Bound<'py, PyAny>, args: &Bound<'py, PyTuple>) -> PyResult<Event> {
        let py = args.py();
        let made;
        let grid = match grid.cast_exact::<Grid>() {
            Ok(grid) => grid.get(),
            Err(_) => {
                made = Grid::new(grid, None, false, None, false)?;
                &made
            }
        };
        match kernel.host.as_ref().filter(|_| kernel.runs_python_on(self.queue.device())) {
            None => kernel.launch(self.command(py), &self.queue, grid.grid, args),
            Some(_) if grid.items.contains(&0) => call(py, || self.queue.group(|_| Ok(()))).map(Event::from),
            Some(host) => {
                let args = std::iter::once(grid.items(py)?.into_any()).chain(args);
                host_task::submit(self.command(py), &self.queue, host.bind(py), args, &kernel.name, false)
            }
        }
    }

    /// Calls `function` on a host thread, whatever this queue's device, once its ranges are ready.
    ///
    /// It gets a NumPy array for each declared buffer, the value of each `Param`, and other arguments as they are. The
    /// arrays are copies, which it may keep; what those that it writes hold when it returns goes into their buffers. It
    /// may block and submit more work, but may not wait for any. If it raises, what it writes is poisoned, and whoever
    /// needs that gets `TaskFailed`, with the exception as its `__cause__`.
    #[pyo3(signature = (function, /, *args, name = None))]
    fn host_task<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        name: Option<String>,
    ) -> PyResult<Event> {
        let name = host_task::name_of(function, name);
        host_task::submit(self.command(function.py()), &self.queue, function, args.iter(), &name, false)
    }

    /// As `host_task`, for a function that only reads: it sees the values as of this call, and no later task waits for it.
    ///
    /// It is the way to save or draw a field while a simulation goes on. It cannot be part of `record` or `group`.
    #[pyo3(signature = (function, /, *args, name = None))]
    fn snapshot_task<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        name: Option<String>,
    ) -> PyResult<Event> {
        let name = host_task::name_of(function, name);
        host_task::submit(self.command(function.py()), &self.queue, function, args.iter(), &name, true)
    }

    /// Sets every element of `target` to `value`, converted to its dtype.
    fn fill<'py>(&self, target: &Bound<'py, PyAny>, value: &Bound<'py, PyAny>) -> PyResult<Event> {
        let (py, mut command) = (target.py(), self.command(target.py()));
        let (target, to) = command.operand(target, Mode::DiscardWrite, "target")?;
        let value = value::converted(value, target.get().element.dtype.bind(py), &[])?;
        let value = array::bytes(&value);
        command.submit(|| to.storage.fill(&self.queue, to.units, value))
    }

    /// Copies between two ranges of one dtype and size, which may overlap.
    fn copy<'py>(&self, source: &Bound<'py, PyAny>, target: &Bound<'py, PyAny>) -> PyResult<Event> {
        self.copy_as(source, target, |_| None)
    }

    /// Copies `rows` rows of `width` elements, from the start of `source` to the start of `target`.
    ///
    /// A pitch is the distance in elements from the start of one row to the next, or from one of `slices` sets of rows
    /// to the next; by default there are no gaps. What lies between the rows is neither changed nor waited for.
    #[pyo3(signature = (
        source, target, width, rows, *, source_pitch = None, target_pitch = None, slices = 1, source_slice_pitch = None,
        target_slice_pitch = None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn copy_pitched<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        target: &Bound<'py, PyAny>,
        width: usize,
        rows: usize,
        source_pitch: Option<usize>,
        target_pitch: Option<usize>,
        slices: usize,
        source_slice_pitch: Option<usize>,
        target_slice_pitch: Option<usize>,
    ) -> PyResult<Event> {
        self.copy_as(source, target, |units| {
            let pitches = |row: Option<usize>, slice: Option<usize>| {
                let row = row.unwrap_or(width);
                [row, slice.unwrap_or(row.saturating_mul(rows))].map(|pitch| pitch.saturating_mul(units))
            };
            let (from, to) = (pitches(source_pitch, source_slice_pitch), pitches(target_pitch, target_slice_pitch));
            Some(Pitched::rows(width.saturating_mul(units), rows, from[0], to[0]).slices(slices, from[1], to[1]))
        })
    }

    /// Sends `data` to `target`, on this queue's device. It takes its own copy before it returns.
    ///
    /// An array must have the target's dtype and size; a list is converted.
    fn upload<'py>(&self, data: &Bound<'py, PyAny>, target: &Bound<'py, PyAny>) -> PyResult<Event> {
        let (py, mut command) = (target.py(), self.command(target.py()));
        let (target, to) = command.operand(target, Mode::DiscardWrite, "target")?;
        let element = &target.get().element;
        if let Ok(array) = data.cast::<PyUntypedArray>() {
            element.require_same(&array.dtype(), "the data", "the target")?;
        }
        let data = array::contiguous(data, Some(element.dtype.bind(py).as_any()))?;
        if data.len() != target.get().size() {
            let message =
                format_args!("the data has {} elements, but the target has {}", data.len(), target.get().size());
            return Err(refuse(py, ErrorKind::LengthMismatch, message));
        }
        let data = array::bytes(&data);
        command.submit(|| to.storage.upload(&self.queue, data, to.units))
    }

    /// Copies `source` into a `__constant__` or `__device__` variable of a kernel's CUDA source, from its element `at`.
    ///
    /// It follows the earlier launches of all that source's kernels on this device, and the later ones follow it.
    #[pyo3(signature = (kernel, name, source, at = 0))]
    fn write_variable(&self, kernel: &Kernel, name: &str, source: &Bound<'_, PyAny>, at: usize) -> PyResult<Event> {
        self.copy_variable(kernel, name, at, (source, Mode::Read, "source"))
    }

    /// Fills `target` from such a variable, from its element `at`.
    #[pyo3(signature = (kernel, name, target, at = 0))]
    fn read_variable(&self, kernel: &Kernel, name: &str, target: &Bound<'_, PyAny>, at: usize) -> PyResult<Event> {
        self.copy_variable(kernel, name, at, (target, Mode::DiscardWrite, "target"))
    }

    /// Makes room for `buffer` on this queue's device, and moves no data. Eviction may undo it.
    fn allocate(&self, buffer: &Bound<'_, Buffer>) -> PyResult<Event> {
        let range = range_of(buffer, Mode::Read)?;
        call(buffer.py(), || range.storage.allocate(&self.queue, range.units)).map(Event::from)
    }

    /// Brings the values of `buffer` to this queue's device. It holds back no later task.
    fn prefetch(&self, buffer: &Bound<'_, Buffer>) -> PyResult<Event> {
        let range = range_of(buffer, Mode::Read)?;
        call(buffer.py(), || range.storage.prefetch(&self.queue, range.units)).map(Event::from)
    }

    /// Lends a declared buffer, in the memory of this queue's device, to PyTorch, CuPy, NumPy or any DLPack consumer.
    ///
    /// The loan takes its place in the order now, and lasts until `end` or the end of a `with` block. Until then a use
    /// that conflicts with it raises `OnLoan`. The device is the host, a CUDA device or one that shares host memory.
    fn lend(&self, access: &Bound<'_, PyAny>) -> PyResult<Loan> {
        let (py, access) = (access.py(), access.cast_exact::<Access>().ok().map(Bound::get));
        match access.and_then(|access| Some((access.target.bind(py).cast_exact::<Buffer>().ok()?, access.mode))) {
            Some((buffer, mode)) => Loan::begin(&self.queue, buffer, mode),
            None => {
                Err(invalid(py, "`lend` takes a declared buffer: `x.read()`, `x.read_write()` or `x.discard_write()`"))
            }
        }
    }

    /// Makes later tasks of this queue wait for its earlier ones and for `events`. It passes on no failure.
    #[pyo3(signature = (*events))]
    fn barrier(&self, py: Python<'_>, events: Vec<Bound<'_, Event>>) -> PyResult<Event> {
        let events: Vec<_> = events.iter().map(|event| &*event.get().0).collect();
        call(py, || self.queue.barrier(&events)).map(Event::from)
    }

    /// Calls `body` with a queue, and submits the commands that it puts there under one event.
    ///
    /// If `body` raises, none of them runs. The rules of `record` hold inside it, and groups may nest.
    fn group(&self, body: &Bound<'_, PyAny>) -> PyResult<Event> {
        self.with_body(body, |body| self.queue.group(body)).map(Event::from)
    }

    /// Calls `body` with a queue, and records the commands that it puts there. Nothing runs until a replay.
    ///
    /// Inside `body`, a wait, a read, a replay or a command on another queue is `InvalidArgument`. It can be used as a
    /// decorator.
    fn record(&self, body: &Bound<'_, PyAny>) -> PyResult<Graph> {
        let graph = self.with_body(body, |body| self.queue.record(body))?;
        Ok(Graph(self.queue.instance.hold(RwLock::new(graph))))
    }

    /// Waits for this queue's work so far, and raises its earliest failure that no `wait` has raised yet.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            let unfinished = self.queue.unfinished().filter(|_| !self.is_recording);
            unfinished.map_or(Ok(()), |event| wait::for_end(&event)).and_then(|()| self.queue.wait())
        })
    }

    /// As `wait`, for asyncio. It also waits for work that is submitted meanwhile.
    fn wait_async<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        event::wait_async(this)
    }

    fn _unfinished(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        call(py, || Ok(self.queue.unfinished().map(Event::from)))
    }

    /// Drops this queue's tasks that have not started, as `Event.cancel` does, and gives their number.
    fn cancel(&self, py: Python<'_>) -> PyResult<usize> {
        call(py, || Ok(self.queue.cancel()))
    }

    fn __repr__(&self) -> String {
        format!("Queue(device={:?})", self.queue.device().selector())
    }
}
