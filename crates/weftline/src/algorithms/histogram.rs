//! Histograms.

use std::ops::{Bound, RangeBounds};

use super::binning::{self, MOST_BINS};
use super::format::{Count, Format, bits_of};
use super::host;
use super::sources::{Files, GROUP_ITEMS, HostKernel, Program, RESIDENT_GROUPS, groups, runs_c};
use crate::api::composite::{Call, Operand};
use crate::kernels::{DataArg, Number};
use crate::{AnyArg, AnyView, ErrorKind, Event, Kernel, Queue, Reads, Result, Writes};

/// A group's own counters. They fill the 32 KiB of group memory that OpenCL promises.
const SLOTS: usize = 8192;
/// What a group reads in one round of its loop.
const ROUND_BYTES: usize = 64 * GROUP_ITEMS;

/// Cuts `range` into as many equal parts as `bins` has elements, and overwrites each with the number of values in its
/// part. Values outside the range, and NaNs, are not counted.
///
/// For integers the parts are exact, and the range may be open: `..` with 256 bins counts each value of a byte. For
/// floats, bin `i` starts at `start + i * ((end - start) / bins)`, and `start..=end` counts `end` in the last.
///
/// # Errors
/// `InvalidArgument` for no bins or over 2³¹, for a range that is empty, for one of floats that is not finite or is too
/// narrow to tell the bins apart, and if `C` could not hold the number of values; `Aliased` if the two overlap;
/// `Unsupported` for `f64` on a device without it; and as for [`Queue::fill`].
#[track_caller]
pub fn histogram<T: Number, C: Count>(
    queue: &Queue,
    from: impl DataArg<T>,
    range: impl RangeBounds<T>,
    bins: impl DataArg<C>,
) -> Result<Event> {
    let bounds = [range.start_bound(), range.end_bound()];
    let range = Range { bits: bounds.map(|bound| bound.cloned().map(bits_of)), text: &|| describe(bounds) };
    submit::<T>(queue, [Operand::read(from), Operand::overwritten(bins)], range, Format::of::<C>())
}

struct Range<'a> {
    bits: [Bound<u64>; 2],
    text: &'a dyn Fn() -> String,
}

fn describe<T: Number>(bounds: [Bound<&T>; 2]) -> String {
    let [start, end] = bounds.map(|bound| match bound {
        Bound::Included(value) | Bound::Excluded(value) => format!("{value:?}"),
        Bound::Unbounded => String::new(),
    });
    let after = if matches!(bounds[0], Bound::Excluded(_)) { " (excluded)" } else { "" };
    format!("{start}{after}{}{end}", if matches!(bounds[1], Bound::Included(_)) { "..=" } else { ".." })
}

#[track_caller]
fn submit<T: Number>(queue: &Queue, data: [Operand; 2], range: Range<'_>, counter: Format) -> Result<Event> {
    let format = Format::of::<T>();
    Call::submit(queue, "histogram", data, |call, [from, counts]| {
        let bins = counts.len();
        if !(1..=MOST_BINS).contains(&bins) {
            let message = format_args!("there are {bins} bins, but there must be 1 to {MOST_BINS}");
            return Err(call.refusal(ErrorKind::InvalidArgument, message));
        }
        let binning = binning::encode(format, range.bits, bins).map_err(|fault| {
            call.refusal(
                ErrorKind::InvalidArgument,
                format_args!("the range {} for {bins} bins {fault}", (range.text)()),
            )
        })?;
        counter.check_holds(call, from.len())?;
        format.check_arithmetic(call)?;
        call.zero(counts)?;
        if !runs_c(call.device()) {
            type Arguments = (Reads<u8>, AnyArg, Writes<u8>, u32);
            let kernel =
                HostKernel::<Arguments>::new("histogram", format, move |(from, binning, counts, count_bytes)| {
                    let AnyView::Value(binning) = binning else { unreachable!("it was given as a value") };
                    host::histogram::<T>(format, from, binning, counts, count_bytes as usize);
                });
            return kernel
                .launch(call, (from.read(), AnyArg::value(&binning), counts.read_write(), counter.bytes as u32));
        }

        let rows = if format.bytes == 1 { 256 } else { bins };
        let copies = (SLOTS / rows).checked_ilog2().map_or(1, |log| 1 << log.min(5));
        let program = Program::new(Files::Histogram, call.device())
            .with_type("Value", format)
            .with_constant("IS_FLOAT", format.is_float().into())
            .with_constant("HAS_SLOTS", (rows <= SLOTS).into())
            .with_constant("SLOTS", SLOTS);
        type Arguments = (Reads<u8>, u64, AnyArg, u32, Writes<u8>, u64, u32);
        let kernel: Kernel<Arguments> = program.kernel("histogram");
        // Enough groups to fill the device, and so many that none of their counters can wrap.
        let wanted =
            (call.device().compute_units().max(1) as usize * RESIDENT_GROUPS).max(from.len().div_ceil(1 << 31));
        let grid = groups(wanted.min((from.len() * format.bytes).div_ceil(ROUND_BYTES)));
        let (len, binning, words) = (from.len() as u64, AnyArg::value(&binning), counter.bytes as u32 / 4);
        let arguments = (from.read(), len, binning, copies, counts.read_write(), bins as u64, words);
        // SAFETY: it reads the `len` values, and adds atomically. A value's bin is below `bins`: a float's is clamped, and
        // an integer's is exact. `rows * copies` counters fit, wherever they are used.
        unsafe { call.queue.launch(&kernel, grid, arguments) }.map(drop)
    })
}
