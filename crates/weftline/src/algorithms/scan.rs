//! Prefix sums.

use super::format::Format;
use super::sources::{Files, GROUP_ITEMS, HostKernel, Program, groups, runs_c};
use super::{host, tree};
use crate::api::composite::{Call, Operand, Span};
use crate::kernels::{DataArg, Number};
use crate::{Event, Kernel, Queue, Reads, Result, Writes};

/// Writes to each element of `to` the sum of `from` up to and including that position.
///
/// Integers wrap. Floats are added in a tree that depends only on the position, so a sum has the same bits on every
/// device, whatever follows it.
///
/// # Errors
/// `LengthMismatch`; `Aliased` if the two overlap; `Unsupported` for `f64` on a device without it; and as for
/// [`Queue::copy`].
#[track_caller]
pub fn inclusive_scan<T: Number>(queue: &Queue, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
    scan::<T>(queue, "inclusive_scan", [Operand::read(from), Operand::overwritten(to)], true)
}

/// As [`inclusive_scan`], with the sum of the elements before each position. The first is zero.
///
/// # Errors
/// The same.
#[track_caller]
pub fn exclusive_scan<T: Number>(queue: &Queue, from: impl DataArg<T>, to: impl DataArg<T>) -> Result<Event> {
    scan::<T>(queue, "exclusive_scan", [Operand::read(from), Operand::overwritten(to)], false)
}

#[track_caller]
fn scan<T: Number>(queue: &Queue, name: &'static str, data: [Operand; 2], is_inclusive: bool) -> Result<Event> {
    let format = Format::of::<T>();
    Call::submit(queue, name, data, |call, [from, to]| {
        call.check_same_length(("from", from), ("to", to))?;
        format.check_arithmetic(call)?;
        if runs_c(call.device()) {
            return on_device(call, format, from, to, is_inclusive);
        }
        let kernel = HostKernel::<(Reads<u8>, Writes<u8>)>::new(name, format, move |(from, to)| {
            host::scan::<T>(run_of(format), from, to, is_inclusive);
        });
        kernel.launch(call, (from.read(), to.discard()))
    })
}

/// The neighbouring elements that one item adds. It is part of the order of additions, so it is the same on every device:
/// an odd number whose tile leaves room to spare in the 32 KiB of group memory that OpenCL promises.
fn run_of(format: Format) -> usize {
    if format.bytes <= 4 { 27 } else { 13 }
}

/// `from` and `to` are equally long, and hold numbers of this format.
pub(super) fn on_device(call: &Call, format: Format, from: &Span, to: &Span, is_inclusive: bool) -> Result<()> {
    let (len, tiles) = (from.len() as u64, from.len().div_ceil(GROUP_ITEMS * run_of(format)));
    if tiles == 0 {
        return Ok(());
    }
    let sum = Format { bytes: format.bytes.max(4), ..format };
    let program = Program::new(Files::Scan, call.device())
        .with_type("Value", format)
        .with_type("Sum", sum)
        .with_constant("RUN", run_of(format));
    let tree = tree::prepare(call, sum, tiles, |totals| {
        let kernel: Kernel<(Reads<u8>, u64, Writes<u8>)> = program.kernel("scan_totals");
        // SAFETY: a group reads its tile's part of the `len` elements, and writes its own total.
        unsafe { call.queue.launch(&kernel, groups(tiles), (from.read(), len, totals)) }.map(drop)
    })?;
    type Arguments = (Reads<u8>, Writes<u8>, u64, u32, Writes<u8>);
    let kernel: Kernel<Arguments> = program.kernel("scan_tiles");
    let arguments = (from.read(), to.discard(), len, u32::from(is_inclusive), tree);
    // SAFETY: each group gets a tile of its own, the tree was made for this many, and no address depends on a value.
    unsafe { call.queue.launch(&kernel, groups(tiles), arguments) }.map(drop)
}
