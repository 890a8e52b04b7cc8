//! `weftline.algorithms`: each function finds the Rust types of its dtypes.

use numpy::PyArrayDescrMethods;
use pyo3::prelude::*;
use weftline::kernels::{DataArg, Number};
use weftline::{Element, algorithms};

use crate::argument::{Command, Range};
use crate::array;
use crate::buffer::Buffer;
use crate::call::invalid;
use crate::element::{with_number, with_unit};
use crate::event::Event;
use crate::queue::Queue;
use crate::storage::Mode;
use crate::value::converted;

/// The dtypes that an operand may have.
#[derive(Clone, Copy)]
enum Class {
    Number,
    Flag,
    Count,
    /// Anything that is stored as one unit.
    Value,
}

type Data<'py> = Bound<'py, PyAny>;

fn operand<'py>(
    command: &mut Command<'_, 'py>,
    name: &str,
    data: &Data<'py>,
    mode: Mode,
    class: Class,
) -> PyResult<(Bound<'py, Buffer>, Range)> {
    let (buffer, range) = command.operand(data, mode, name)?;
    let (dtype, layout) = (buffer.get().element.dtype.bind(data.py()), range.layout);
    let (fits, wanted) = match class {
        Class::Number => (layout.is_number, "integers, float32 or float64"),
        Class::Flag => (layout.is_number || dtype.kind() == b'b', "booleans, integers, float32 or float64"),
        Class::Count => (layout.is_number && dtype.kind() != b'f' && layout.size >= 4, "integers of 32 or 64 bits"),
        Class::Value => (layout.units == 1, "elements of 1 or 2 bytes, or of a multiple of 4 up to 32"),
    };
    if !fits {
        return Err(invalid(data.py(), format_args!("`{name}` must hold {wanted}, but has the dtype {dtype}")));
    }
    Ok((buffer, range))
}

/// A source and a target of one dtype.
fn source_and_target<'py>(
    command: &mut Command<'_, 'py>,
    source: &Data<'py>,
    (target, mode): (&Data<'py>, Mode),
    class: Class,
) -> PyResult<(Range, Range)> {
    let (source, from) = operand(command, "source", source, Mode::Read, class)?;
    let (target, to) = operand(command, "target", target, mode, class)?;
    target.get().element.require_same(source.get().element.dtype.bind(source.py()), "`source`", "`target`")?;
    Ok((from, to))
}

impl Range {
    fn data<T: Element>(&self) -> impl DataArg<T> {
        self.storage.typed::<T>().slice(self.units.clone())
    }
}

/// Evaluates `$body` with `$T` as the type of a range of `Class::Number` or `Class::Flag`.
macro_rules! number {
    ($range:ident, $T:ident => $body:expr) => {
        with_number!($range.layout.unit, $T => $body, _ => unreachable!("the operand has been checked"))
    };
}

/// The same for `Class::Count`.
macro_rules! count {
    ($range:ident, $T:ident => $body:expr) => {
        with_number!(@arms $range.layout.unit, $T, $body, _, unreachable!("the operand has been checked"); I32 i32, I64 i64, U32 u32, U64 u64)
    };
}

/// Defines functions that take numbers from `source` to a `target` of the same dtype.
macro_rules! source_to_target {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        pub fn $name<'py>(queue: &Queue, source: &Data<'py>, target: &Data<'py>) -> PyResult<Event> {
            let mut command = queue.command(source.py());
            let (from, to) = source_and_target(&mut command, source, (target, Mode::DiscardWrite), Class::Number)?;
            command.submit(|| number!(from, T => algorithms::$name(&queue.queue, from.data::<T>(), to.data::<T>())))
        }
    )*};
}

source_to_target! {
    /// Writes to each element of `target` the sum of `source` up to and including that position.
    ///
    /// Integers wrap. A sum of floats has the same bits on every device.
    inclusive_scan,
    /// As `inclusive_scan`, with the sum of the elements before each position. The first is zero.
    exclusive_scan,
    /// Writes the sum of `source` to the one element of `target`. Integers wrap.
    sum,
    /// Writes the least of `source` to the one element of `target`.
    ///
    /// NaNs are passed over. If there is no other value, it is infinity, or the greatest integer.
    minimum,
    /// As `minimum`, for the greatest.
    maximum,
}

/// Defines functions that also give a position.
macro_rules! with_position {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        pub fn $name<'py>(queue: &Queue, source: &Data<'py>, target: &Data<'py>, position: &Data<'py>) -> PyResult<Event> {
            let mut command = queue.command(source.py());
            let (from, to) = source_and_target(&mut command, source, (target, Mode::DiscardWrite), Class::Number)?;
            let (_, position) = operand(&mut command, "position", position, Mode::DiscardWrite, Class::Count)?;
            command.submit(|| number!(from, T => count!(position, C => {
                algorithms::$name(&queue.queue, from.data::<T>(), to.data::<T>(), position.data::<C>())
            })))
        }
    )*};
}

with_position! {
    /// As `minimum`, and writes to the one element of `position` the first flat index that has that value.
    ///
    /// If there is none, that is the greatest integer of its dtype.
    minimum_with_position,
    /// As `minimum_with_position`, for the greatest.
    maximum_with_position,
}

/// Sorts `keys` in place, from the least. Floats are in IEEE 754's total order: -0 precedes 0, and NaNs go by their sign.
#[pyfunction]
pub fn sort(queue: &Queue, keys: &Data<'_>) -> PyResult<Event> {
    let mut command = queue.command(keys.py());
    let (_, keys) = operand(&mut command, "keys", keys, Mode::ReadWrite, Class::Number)?;
    command.submit(|| number!(keys, K => algorithms::sort(&queue.queue, keys.data::<K>())))
}

/// Sorts `keys` as `sort` does, and moves each of `values` with its key. Equal keys keep their order.
#[pyfunction]
pub fn sort_by_key<'py>(queue: &Queue, keys: &Data<'py>, values: &Data<'py>) -> PyResult<Event> {
    fn by<K: Number>(queue: &Queue, keys: impl DataArg<K>, values: &Range) -> weftline::Result<weftline::Event> {
        with_unit!(values.layout.unit, V => algorithms::sort_by_key(&queue.queue, keys, values.data::<V>()))
    }

    let mut command = queue.command(keys.py());
    let (_, keys) = operand(&mut command, "keys", keys, Mode::ReadWrite, Class::Number)?;
    let (_, values) = operand(&mut command, "values", values, Mode::ReadWrite, Class::Value)?;
    command.submit(|| number!(keys, K => by(queue, keys.data::<K>(), &values)))
}

/// Cuts `range` into as many equal parts as `bins` has elements, and overwrites each with the number of values in it.
///
/// `range` is a start and an end. For floats it includes the end, as NumPy's does. For integers it does not, as Python's
/// does not, and by default it is their whole dtype. Values outside it, and NaNs, are not counted.
#[pyfunction]
#[pyo3(signature = (queue, source, bins, range = None))]
pub fn histogram<'py>(
    queue: &Queue,
    source: &Data<'py>,
    bins: &Data<'py>,
    range: Option<(Data<'py>, Data<'py>)>,
) -> PyResult<Event> {
    fn of<T: Number>(
        queue: &Queue,
        from: impl DataArg<T>,
        ends: Option<&[u8]>,
        bins: &Range,
    ) -> weftline::Result<weftline::Event> {
        let end = |index: usize| match ends {
            Some(ends) => std::ops::Bound::Included(bytemuck::pod_read_unaligned::<[T; 2]>(ends)[index]),
            None => std::ops::Bound::Unbounded,
        };
        count!(bins, C => algorithms::histogram(&queue.queue, from, (end(0), end(1)), bins.data::<C>()))
    }

    let mut command = queue.command(source.py());
    let (source, from) = operand(&mut command, "source", source, Mode::Read, Class::Number)?;
    let (_, bins) = operand(&mut command, "bins", bins, Mode::DiscardWrite, Class::Count)?;
    let dtype = source.get().element.dtype.bind(source.py());
    // An end that is left out may lie beyond the dtype, so the last value stands for it.
    let first_and_last = |(start, end): (Data<'py>, Data<'py>)| match dtype.kind() {
        b'f' => (start, end).into_pyobject(dtype.py()),
        _ => (start.extract::<i128>()?, end.extract::<i128>()?.saturating_sub(1)).into_pyobject(dtype.py()),
    };
    let ends = range.map(|range| converted(first_and_last(range)?.as_any(), dtype, &[2])).transpose()?;
    let ends = ends.as_ref().map(array::bytes);
    command.submit(|| number!(from, T => of(queue, from.data::<T>(), ends, &bins)))
}

/// Copies the elements of `source` whose flag is not zero to the start of `target`, in order.
///
/// Their number goes to the one element of `count`. The rest of `target` keeps its values.
#[pyfunction]
pub fn compact<'py>(
    queue: &Queue,
    source: &Data<'py>,
    flags: &Data<'py>,
    target: &Data<'py>,
    count: &Data<'py>,
) -> PyResult<Event> {
    fn of<T: Element>(queue: &Queue, [from, flags, to, count]: [&Range; 4]) -> weftline::Result<weftline::Event> {
        let (from, to) = (from.data::<T>(), to.data::<T>());
        number!(flags, F => count!(count, C => algorithms::compact(&queue.queue, from, flags.data::<F>(), to, count.data::<C>())))
    }

    let mut command = queue.command(source.py());
    let (from, to) = source_and_target(&mut command, source, (target, Mode::ReadWrite), Class::Value)?;
    let (_, flags) = operand(&mut command, "flags", flags, Mode::Read, Class::Flag)?;
    let (_, count) = operand(&mut command, "count", count, Mode::DiscardWrite, Class::Count)?;
    command.submit(|| with_unit!(from.layout.unit, T => of::<T>(queue, [&from, &flags, &to, &count])))
}
