//! `Graph`.

use parking_lot::RwLock;
use pyo3::prelude::*;

use crate::buffer::Buffer;
use crate::call::{call, invalid};
use crate::event::Event;
use crate::process::Handle;
use crate::storage::Mode;

/// Commands from `Queue.record`, checked once and replayed at little cost. It keeps its buffers alive.
#[pyclass(module = "weftline", frozen)]
pub struct Graph(pub Handle<RwLock<weftline::Graph>>);

#[pymethods]
impl Graph {
    /// Does what the recorded calls would if they were made again now, with each `Param` as it is now.
    ///
    /// Replays of one graph run in order.
    fn replay(&self, py: Python<'_>) -> PyResult<Event> {
        call(py, || self.0.read_recursive().replay()).map(Event::from)
    }

    /// Makes later replays use `new` wherever the recording used `recorded`. Two calls can swap two buffers.
    ///
    /// Both are whole buffers, of one dtype and size.
    fn rebind(&self, py: Python<'_>, recorded: &Buffer, new: &Buffer) -> PyResult<()> {
        recorded.element.require_same(new.element.dtype.bind(py), "the new buffer", "the recorded one")?;
        let (from, to) = (recorded.storage(py, Mode::Read)?, new.storage(py, Mode::ReadWrite)?);
        if recorded.units().len() != from.len() || new.units().len() != to.len() {
            return Err(invalid(py, "`rebind` takes whole buffers, not parts of them"));
        }
        call(py, || from.rebind(&mut self.0.write(), &*to))
    }

    /// Draws the commands, and the order between them, in Graphviz's DOT language.
    fn to_dot(&self, py: Python<'_>) -> PyResult<String> {
        call(py, || Ok(self.0.read_recursive().to_dot()))
    }
}
