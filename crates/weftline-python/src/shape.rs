//! Shapes, and the indices that pick a contiguous part of one.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PySlice, PyTuple};
use smallvec::SmallVec;
use weftline::ErrorKind;

use crate::call::{invalid, refuse, type_name};

/// NumPy's own limit.
const MOST_AXES: usize = 64;

pub type Shape = SmallVec<[usize; 4]>;

/// An integer or a sequence of them. `what` names it in an error.
fn integers(value: &Bound<'_, PyAny>, what: &str) -> PyResult<SmallVec<[isize; 4]>> {
    let list = match value.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter_borrowed().map(|size| size.extract()).collect(),
        Err(_) => value
            .extract()
            .map(|size| SmallVec::from_elem(size, 1))
            .or_else(|_| value.extract().map(SmallVec::from_vec)),
    };
    list.map_err(|_| {
        invalid(
            value.py(),
            format_args!("{what} must be an integer of at most 63 bits or a tuple of them, not {value:?}"),
        )
    })
}

/// As `integers`, with none negative.
pub fn sizes(value: &Bound<'_, PyAny>, what: &str) -> PyResult<Shape> {
    let sizes: Option<Shape> = integers(value, what)?.into_iter().map(|size| size.try_into().ok()).collect();
    sizes.ok_or_else(|| invalid(value.py(), format_args!("{what} cannot be negative, but is {value:?}")))
}

/// The number of elements, if NumPy could make an array of this shape.
pub fn count(py: Python<'_>, shape: &[usize], element_size: usize) -> PyResult<usize> {
    if shape.len() > MOST_AXES {
        return Err(invalid(py, format_args!("{} axes are more than the limit of {MOST_AXES}", shape.len())));
    }
    match shape.iter().try_fold(element_size, |bytes, size| bytes.checked_mul(*size.max(&1))) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(shape.iter().product()),
        _ => Err(invalid(py, format_args!("the shape {shape:?} has more than the limit of {} bytes", isize::MAX))),
    }
}

/// A shape of `len` elements, in which one size may be -1.
pub fn reshaped(value: &Bound<'_, PyAny>, len: usize) -> PyResult<Shape> {
    let given = integers(value, "a shape")?;
    let known = given
        .iter()
        .filter(|size| **size != -1)
        .try_fold(1usize, |product, size| product.checked_mul((*size).try_into().ok()?));
    let inferred = known.and_then(|known| match given.iter().filter(|size| **size == -1).count() {
        0 => (known == len).then_some(0),
        1 => len.checked_div(known).filter(|size| size * known == len),
        _ => None,
    });
    let misfit = || {
        refuse(value.py(), ErrorKind::LengthMismatch, format_args!("{len} elements cannot have the shape {value:?}"))
    };
    let inferred = inferred.ok_or_else(misfit)?;
    Ok(given.into_iter().map(|size| size.try_into().unwrap_or(inferred)).collect())
}

/// The first element and the shape of the part that `key` picks, by NumPy's rules for integers, slices and `...`.
pub fn select(shape: &[usize], key: &Bound<'_, PyAny>) -> PyResult<(usize, Shape)> {
    let py = key.py();
    let mut keys: SmallVec<[_; 4]> =
        key.cast::<PyTuple>().map_or_else(|_| [key.clone()].into_iter().collect(), |keys| keys.iter().collect());
    let ellipsis = keys.iter().position(|key| key.is(py.Ellipsis()));
    ellipsis.inspect(|position| drop(keys.remove(*position)));
    let Some(whole_axes) = shape.len().checked_sub(keys.len()) else {
        let message = format_args!("{} indices are too many for the shape {shape:?}", keys.len());
        return Err(refuse(py, ErrorKind::OutOfBounds, message));
    };
    let first_whole = ellipsis.unwrap_or(keys.len());

    let (mut keys, mut start, mut picked) = (keys.into_iter(), 0, Shape::new());
    // Once an axis has several entries, the later ones must be whole.
    let (mut has_several, mut has_gaps) = (false, false);
    for (axis, &size) in shape.iter().enumerate() {
        let key = (!(first_whole..first_whole + whole_axes).contains(&axis)).then(|| keys.next()).flatten();
        let (first, len) = match key.as_ref().map(|key| (key, key.cast::<PySlice>())) {
            None => (0, Some(size)),
            Some((_, Ok(slice))) => {
                let slice = slice.indices(size as isize)?;
                has_gaps |= slice.slicelength > 1 && slice.step != 1;
                (slice.start.max(0) as usize, Some(slice.slicelength))
            }
            Some((key, Err(_))) => (position(key, axis, size)?, None),
        };
        has_gaps |= has_several && len.unwrap_or(1) != size;
        has_several |= len.unwrap_or(1) > 1;
        start = start * size + first.min(size.saturating_sub(1));
        picked.extend(len);
    }
    match picked.contains(&0) {
        true => Ok((0, picked)),
        false if has_gaps => {
            let advice = "a part of a buffer must be contiguous; gather others with `Queue.copy_pitched`";
            Err(invalid(py, format_args!("the index {key:?} leaves gaps in the shape {shape:?}, but {advice}")))
        }
        false => Ok((start, picked)),
    }
}

fn position(key: &Bound<'_, PyAny>, axis: usize, size: usize) -> PyResult<usize> {
    let Some(index) = key.extract::<i128>().ok().filter(|_| !key.is_instance_of::<PyBool>()) else {
        return Err(invalid(
            key.py(),
            format_args!("an index is an integer, a slice or one `...`, not {}", type_name(key)),
        ));
    };
    let from_start = if index < 0 { index + size as i128 } else { index };
    usize::try_from(from_start).ok().filter(|index| *index < size).ok_or_else(|| {
        refuse(
            key.py(),
            ErrorKind::OutOfBounds,
            format_args!("the index {index} is outside axis {axis}, of size {size}"),
        )
    })
}
