//! Compaction.

use super::format::{Count, Format, Words};
use super::sources::{Files, GROUP_ITEMS, HostKernel, Program, groups, runs_c};
use super::{host, tree};
use crate::api::composite::{Call, Operand};
use crate::kernels::{DataArg, Number};
use crate::{Element, Event, Kernel, Queue, Reads, Result, Writes};

/// The flags that one item takes: odd, and no more than the bits of a `u32`.
const RUN: usize = 27;

/// Copies the elements of `from` whose flag is not zero to the start of `to`, in order, and writes their number to the
/// one element of `count`. The rest of `to` keeps its values.
///
/// The count stays on the device, where a kernel can take it as a value.
///
/// # Errors
/// `LengthMismatch` unless `flags` and `to` are as long as `from`, and `count` has one element; `InvalidArgument` if `C`
/// could not hold the count; `Aliased` if written data overlaps other data; and as for [`Queue::copy`].
#[track_caller]
pub fn compact<T: Element, F: Number, C: Count>(
    queue: &Queue,
    from: impl DataArg<T>,
    flags: impl DataArg<F>,
    to: impl DataArg<T>,
    count: impl DataArg<C>,
) -> Result<Event> {
    let data = [Operand::read(from), Operand::read(flags), Operand::updated(to), Operand::overwritten(count)];
    submit::<F>(queue, data, Words::of::<T>(), Format::of::<C>())
}

#[track_caller]
fn submit<F: Number>(queue: &Queue, data: [Operand; 4], element: Words, counter: Format) -> Result<Event> {
    let flag = Format::of::<F>();
    Call::submit(queue, "compact", data, |call, [from, flags, to, count]| {
        call.check_same_length(("from", from), ("flags", flags))?;
        call.check_same_length(("from", from), ("to", to))?;
        call.check_single(("count", count))?;
        counter.check_holds(call, from.len())?;
        let (len, tiles) = (from.len() as u64, from.len().div_ceil(GROUP_ITEMS * RUN));
        if tiles == 0 {
            return call.zero(count);
        }
        // Negative zero is zero too.
        let mask = if flag.is_float() { flag.largest() } else { flag.all_bits() };
        if !runs_c(call.device()) {
            type Arguments = (Reads<u8>, Reads<u8>, Writes<u8>, Writes<u8>);
            let kernel = HostKernel::<Arguments>::new("compact", flag, move |(from, flags, to, count)| {
                host::compact::<F>(from, flags, mask, to, count);
            });
            return kernel.launch(call, (from.read(), flags.read(), to.read_write(), count.discard()));
        }

        let sum = Format::unsigned(counter.bytes);
        let program = Program::new(Files::Compact, call.device())
            .with_type("Word", element.word)
            .with_type("Flag", Format::unsigned(flag.bytes))
            .with_type("Sum", sum)
            .with_constant("WORDS", element.count)
            .with_constant("RUN", RUN);
        let tree = tree::prepare(call, sum, tiles, |totals| {
            let kernel: Kernel<(Reads<u8>, u64, u64, Writes<u8>)> = program.kernel("compact_totals");
            // SAFETY: a group reads its tile's part of the `len` flags, and writes its own total.
            unsafe { call.queue.launch(&kernel, groups(tiles), (flags.read(), mask, len, totals)) }.map(drop)
        })?;
        type Arguments = (Reads<u8>, Reads<u8>, Writes<u8>, Writes<u8>, u64, u64, Writes<u8>);
        let kernel: Kernel<Arguments> = program.kernel("compact_tiles");
        let arguments = (from.read(), flags.read(), to.read_write(), count.discard(), mask, len, tree);
        // SAFETY: a tile writes as many elements as it has flags set, behind those of the earlier tiles. Those sums cannot
        // wrap, since `len` fits their type, and they are of these same flags, since no task comes between a call's steps.
        unsafe { call.queue.launch(&kernel, groups(tiles), arguments) }.map(drop)
    })
}
