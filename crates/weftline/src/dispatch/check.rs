//! The checks that make a call safe to launch. Whatever passes them stays within its arguments and has no race.

use weftline_ir::{Kind, Parameter};

use super::{Arguments, Boundary, Call, Given, Instance, Signature, Window, refusal};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::exec::Label;

/// No grid has more items, nor more groups than the second, so that the groups of a launch can be counted in 31 bits.
const MOST_ITEMS: u128 = 1 << 37;
const MOST_GROUPS: u128 = (1 << 31) - 1;

type Shape = (usize, [usize; 3]);

fn shown((rank, shape): &Shape) -> &[usize] {
    &shape[3 - rank..]
}

/// Lends the checked call to `then`, since moving one costs a tenth of a launch. `over` is the grid that the caller has
/// asked for.
#[inline(always)]
pub(crate) fn check<R>(
    engine: &Engine,
    instance: &'static Instance,
    arguments: Arguments,
    over: Option<Shape>,
    device: usize,
    label: Label,
    then: impl FnOnce(&Call) -> Result<R>,
) -> Result<R> {
    let kernel = instance.kernel.as_ref().map_err(|rejection| refusal(label, ErrorKind::Unsupported, &rejection.0))?;
    let mut call = Call { instance, kernel, arguments, rank: 1, grid: [0; 3], origin: 0, device, label };
    (call.rank, call.grid) = check_shapes(engine, &call, over)?;
    check_overlaps(&call)?;
    then(&call)
}

/// Gives the call's grid.
#[inline]
fn check_shapes(engine: &Engine, call: &Call, over: Option<Shape>) -> Result<Shape> {
    let &Call { instance, kernel, ref arguments, label, .. } = call;
    if let Some((rank, _)) = over.filter(|(rank, _)| !(1..=3).contains(rank)) {
        return Err(refusal(
            label,
            ErrorKind::InvalidArgument,
            format_args!("a grid has 1 to 3 dimensions, not {rank}"),
        ));
    }
    let mut grid = over.map(|shape| ("over", shape));
    for ((parameter, signature), given) in kernel.parameters.iter().zip(&instance.signature).zip(arguments) {
        let own = check_argument(engine, parameter, signature, given)
            .map_err(|(kind, why)| refusal(label, kind, format_args!("`{}` {why}", parameter.name)))?;
        let Some(own) = own else { continue };
        let (first, shape) = grid.get_or_insert((parameter.name, own));
        if *shape != own {
            let (name, shape, own) = (parameter.name, shown(shape), shown(&own));
            let message = format_args!("`{first}` makes a grid of {shape:?}, but `{name}` one of {own:?}");
            return Err(refusal(label, ErrorKind::LengthMismatch, message));
        }
    }
    let Some((_, shape @ (rank, grid))) = grid else {
        let advice = "no argument has an element for each item, so give the call a grid with `.over([n])`";
        return Err(refusal(label, ErrorKind::InvalidArgument, advice));
    };
    if let Some(at) = kernel.parameters.iter().find(|it| matches!(it.kind, Kind::At { rank: wanted } if wanted != rank))
    {
        let message = format_args!(
            "the grid is {:?}, but `{}` has another number of dimensions; give the data a shape with `shaped`",
            shown(&shape),
            at.name
        );
        return Err(refusal(label, ErrorKind::LengthMismatch, message));
    }
    let limit = if kernel.group_items().is_some() { MOST_GROUPS } else { MOST_ITEMS };
    if grid.iter().fold(1u128, |items, len| items.saturating_mul(*len as u128)) > limit {
        let message = format_args!("the grid is {:?}, but the limit is {limit} in all", shown(&shape));
        return Err(refusal(label, ErrorKind::InvalidArgument, message));
    }
    Ok(shape)
}

/// Gives the grid that the argument implies, if it has an element for each item.
#[inline]
fn check_argument(
    engine: &Engine,
    parameter: &Parameter,
    signature: &Signature,
    given: &Given,
) -> Result<Option<Shape>, (ErrorKind, String)> {
    let (size, kind) = (parameter.ty.size(), parameter.kind);
    let is_in_place = matches!(given, Given::Value(_, Some(_))) || given.window().is_some();
    let has_its_size = match given {
        Given::Nothing => matches!(kind, Kind::At { .. } | Kind::Group { .. }),
        Given::Value(bytes, _) => kind == Kind::Value && bytes.len() == size,
        Given::Bounded(window, boundary) => {
            let is_padded_right = !matches!(&**boundary, Boundary::Padded(bytes) if bytes.len() != size);
            matches!(kind, Kind::Near { .. }) && window.buffer.element_size == size && is_padded_right
        }
        Given::Data(window) | Given::Leaves(window) => window.buffer.element_size == size,
    };
    if !has_its_size || is_in_place && !signature.is_laid_out_as_in_c {
        return Err((
            ErrorKind::Unsupported,
            "has a type that is not laid out as in C; use `#[repr(C)]`, without `packed`".into(),
        ));
    }
    let Some(window) = given.window() else { return Ok(None) };
    check_window(engine, window)?;

    let (extent, mismatch) = (window.extent(), |why| Err((ErrorKind::LengthMismatch, why)));
    let rank = match kind {
        Kind::Table { rank } | Kind::Near { rank, .. } => rank,
        Kind::Tile { .. } | Kind::Row => 2,
        _ => window.rank,
    };
    if rank != window.rank {
        return mismatch(format!("needs data of {rank} dimensions, but {window} has {}", window.rank));
    }
    match kind {
        Kind::Own { .. } | Kind::Near { .. } => Ok(Some((rank, extent))),
        Kind::Tile { rows, columns } => Ok(Some((2, [1, extent[1].div_ceil(rows), extent[2].div_ceil(columns)]))),
        Kind::Row => Ok(Some((1, [1, 1, extent[1]]))),
        Kind::Value | Kind::Reduce(_) if window.len() != 1 => {
            mismatch(format!("needs one element, but {window} has {}", window.len()))
        }
        Kind::Slice | Kind::Atomics if window.rank > 1 && !window.bytes().simplified().is_contiguous() => Err((
            ErrorKind::InvalidArgument,
            format!("is a slice, but {window} has gaps; take a `Table`, or whole rows"),
        )),
        _ => Ok(None),
    }
}

/// The reason follows the name of what the window was passed for.
#[inline]
pub(crate) fn check_window(engine: &Engine, window: &Window) -> Result<(), (ErrorKind, String)> {
    if !std::ptr::eq(&*window.buffer.engine, engine) {
        return Err((ErrorKind::InvalidArgument, format!("is {}, which belongs to another runtime", window.buffer)));
    }
    if !window.is_in_bounds() {
        return Err((
            ErrorKind::OutOfBounds,
            format!("is {window}, whose shape is {:?}", &window.shape[3 - window.rank..]),
        ));
    }
    Ok(())
}

#[inline]
fn check_overlaps(call: &Call) -> Result<()> {
    for (written, target) in call.parameters().filter(|(parameter, _)| parameter.kind.writes()) {
        let Some(target) = target.window().filter(|target| target.len() > 0) else { continue };
        let shares_buffer = |(other, given): (&Parameter, &Given)| {
            !std::ptr::eq(other, written) && given.window().is_some_and(|window| window.buffer.id == target.buffer.id)
        };
        if !call.parameters().any(shares_buffer) {
            continue;
        }
        let (bytes, mut clash) = (target.bytes().simplified(), None);
        call.for_each_use(|other, window| {
            let is_other = !std::ptr::eq(other, written) && window.buffer.id == target.buffer.id && window.len() > 0;
            if is_other && window.bytes().simplified().overlaps(&bytes) {
                clash = Some((other, window.clone()));
            }
        });
        if let Some((other, window)) = clash {
            let with = if matches!(other.kind, Kind::Near { .. }) { " with its neighbours" } else { "" };
            let message =
                format_args!("`{}` writes {target}, which overlaps `{}`{with}, {window}", written.name, other.name);
            return Err(refusal(call.label, ErrorKind::Aliased, message));
        }
    }
    Ok(())
}
