//! `Grid`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::invalid;
use crate::shape::{self, Shape};

/// Work-items in one to three dimensions, counted as OpenCL counts them, on every back end.
///
/// `group` is the work-items of one group (a CUDA block), which the runtime chooses if it is `None`. It must divide
/// `items`, unless `round_up` lets the runtime add items up to a whole number of groups; the kernel then checks its own
/// bounds. `offset` is the index of the first work-item, on OpenCL only. `cooperative` has all groups run at once, on CUDA
/// only. Where none of these is needed, an integer or a tuple serves as a grid.
#[pyclass(module = "weftline", frozen)]
pub struct Grid {
    pub grid: weftline::Grid,
    pub items: Shape,
    group: Option<Shape>,
    /// Whether items may be added.
    #[pyo3(get)]
    round_up: bool,
}

/// Evaluates `$body` with one to three sizes as the array `$array`.
macro_rules! with_array {
    ($sizes:expr, $array:ident => $body:expr) => {
        match $sizes[..] {
            [x] => Some([x]).map(|$array| $body),
            [x, y] => Some([x, y]).map(|$array| $body),
            [x, y, z] => Some([x, y, z]).map(|$array| $body),
            _ => None,
        }
    };
}

#[pymethods]
impl Grid {
    #[new]
    #[pyo3(signature = (items, group = None, *, round_up = false, offset = None, cooperative = false))]
    pub fn new(
        items: &Bound<'_, PyAny>,
        group: Option<&Bound<'_, PyAny>>,
        round_up: bool,
        offset: Option<&Bound<'_, PyAny>>,
        cooperative: bool,
    ) -> PyResult<Self> {
        let py = items.py();
        let misfit = |what: &str, sizes: &[usize]| {
            invalid(py, format_args!("{what} has 1 to 3 dimensions, not {}", sizes.len()))
        };
        let (items, group) =
            (shape::sizes(items, "a grid")?, group.map(|group| shape::sizes(group, "a group")).transpose()?);
        let mut grid =
            with_array!(items, items => weftline::Grid::new(items)).ok_or_else(|| misfit("a grid", &items))?;
        if let Some(group) = &group {
            grid = with_array!(group, group => grid.group(group)).ok_or_else(|| misfit("a group", group))?;
        }
        if let Some(offset) = offset.map(|offset| shape::sizes(offset, "an offset")).transpose()? {
            grid = with_array!(offset, offset => grid.offset(offset)).ok_or_else(|| misfit("an offset", &offset))?;
        }
        if cooperative {
            grid = grid.cooperative();
        }
        Ok(Self { grid: if round_up { grid.round_up() } else { grid }, items, group, round_up })
    }

    /// The work-items in each dimension.
    #[getter]
    pub fn items<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.items)
    }

    /// Those of one group, if they were given.
    #[getter]
    fn group<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.group.as_ref().map(|group| PyTuple::new(py, group)).transpose()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (group, round_up) = (self.group(py)?.into_pyobject(py)?, self.round_up.into_pyobject(py)?);
        Ok(format!("Grid({}, {group}, round_up={})", self.items(py)?, *round_up))
    }
}
