//! Sums and extremes, in the kernel language.

use super::format::{Count, Format};
use crate::api::composite::{Call, Operand};
use crate::arrays::Region;
use crate::kernels::{DataArg, KernelCall, Number};
use crate::{Event, Queue, Result};

mod kernels {
    use crate::kernels::*;

    #[kernel]
    pub fn sum<T: Number>(from: &T, to: &mut Sum<T>) {
        to.add(*from);
    }

    #[kernel]
    pub fn minimum<T: Number>(from: &T, to: &mut Min<T>) {
        to.offer(*from);
    }

    #[kernel]
    pub fn maximum<T: Number>(from: &T, to: &mut Max<T>) {
        to.offer(*from);
    }

    #[kernel]
    pub fn find<T: Number, C: Number>(at: At<1>, from: &T, wanted: T, position: &mut Min<C>) {
        if *from == wanted {
            position.offer(at[0].cast::<C>());
        }
    }
}

/// Writes the sum of `from` to the one element of `to`. It is a kernel's [`Sum`](crate::kernels::Sum): integers wrap, and
/// floats are added in a tree that depends only on the shape.
///
/// # Errors
/// As for [`Queue::run`].
#[track_caller]
pub fn sum<T: Number>(queue: &Queue, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
    queue.run(kernels::sum(from, to))
}

/// Writes the least of `from` to the one element of `to`. NaNs are passed over. If there is no other value, it is
/// infinity, or an integer's `MAX`.
///
/// # Errors
/// As for [`Queue::run`].
#[track_caller]
pub fn minimum<T: Number>(queue: &Queue, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
    queue.run(kernels::minimum(from, to))
}

/// As [`minimum`], for the greatest.
///
/// # Errors
/// The same.
#[track_caller]
pub fn maximum<T: Number>(queue: &Queue, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
    queue.run(kernels::maximum(from, to))
}

/// As [`minimum`], and writes to the one element of `position` the first place that has that value, counted row by row.
/// If there is none, that is `C::MAX`.
///
/// # Errors
/// The same, and `InvalidArgument` if `C` could not hold the length of `from`.
#[track_caller]
pub fn minimum_with_position<T: Number, C: Count>(
    queue: &Queue,
    from: impl DataArg<T>,
    to: impl DataArg<T>,
    position: impl DataArg<C>,
) -> Result<Event> {
    with_position(queue, "minimum_with_position", kernels::minimum, from, to, position)
}

/// As [`minimum_with_position`], for the greatest.
///
/// # Errors
/// The same.
#[track_caller]
pub fn maximum_with_position<T: Number, C: Count>(
    queue: &Queue,
    from: impl DataArg<T>,
    to: impl DataArg<T>,
    position: impl DataArg<C>,
) -> Result<Event> {
    with_position(queue, "maximum_with_position", kernels::maximum, from, to, position)
}

#[track_caller]
fn with_position<T: Number, C: Count>(
    queue: &Queue,
    name: &'static str,
    extreme: fn(Region<T, 1>, Region<T, 1>) -> KernelCall,
    from: impl DataArg<T>,
    to: impl DataArg<T>,
    position: impl DataArg<C>,
) -> Result<Event> {
    let operands = [Operand::read(from), Operand::overwritten(to), Operand::overwritten(position)];
    Call::submit(queue, name, operands, |call, [from, to, position]| {
        call.check_single(("to", to))?;
        call.check_single(("position", position))?;
        Format::of::<C>().check_holds(call, from.len())?;
        call.queue.run(extreme(from.region(), to.region()))?;
        call.queue.run(kernels::find::<T, C>(from.region::<T>(), to.region::<T>(), position.region::<C>())).map(drop)
    })
}
