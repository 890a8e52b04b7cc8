//! Sorting.

use super::format::{Format, Words};
use super::sources::{Files, GROUP_ITEMS, HostKernel, Program, groups, runs_c, runs_cuda};
use super::{host, scan};
use crate::api::composite::{Call, Operand, Span};
use crate::kernels::{DataArg, Number};
use crate::{AnyArg, Element, Event, Kernel, Queue, Reads, Result, Writes};

/// The values of a byte.
const DIGITS: usize = 256;
/// Enough groups to fill a large GPU several times, and few enough that scanning their counts takes no time to speak of.
const MOST_CHUNKS: usize = 4096;

/// Sorts `keys` in place, the smallest first. Floats are in the order of [`f32::total_cmp`].
///
/// # Errors
/// As for [`Queue::fill`]. On CUDA and OpenCL, a second copy of the keys must fit beside them.
#[track_caller]
pub fn sort<K: Number>(queue: &Queue, keys: impl DataArg<K>) -> Result<Event> {
    sort_keys::<K>(queue, Operand::updated(keys))
}

/// Sorts `keys` as [`sort`] does, and moves each of `values` with its key. Equal keys keep their order.
///
/// # Errors
/// `LengthMismatch`; `Aliased` if the two overlap; and as for [`sort`], with a second copy of the values too.
#[track_caller]
pub fn sort_by_key<K: Number, V: Element>(
    queue: &Queue,
    keys: impl DataArg<K>,
    values: impl DataArg<V>,
) -> Result<Event> {
    sort_pairs::<K>(queue, [Operand::updated(keys), Operand::updated(values)], Words::of::<V>())
}

#[track_caller]
fn sort_keys<K: Number>(queue: &Queue, keys: Operand) -> Result<Event> {
    let key = Format::of::<K>();
    Call::submit(queue, "sort", [keys], |call, [keys]| {
        if runs_c(call.device()) {
            return radix_sort(call, &[keys], key, Words::NONE);
        }
        HostKernel::<Writes<u8>>::new("sort", key, move |keys| host::sort::<K>(key, keys))
            .launch(call, keys.read_write())
    })
}

#[track_caller]
fn sort_pairs<K: Number>(queue: &Queue, data: [Operand; 2], value: Words) -> Result<Event> {
    let key = Format::of::<K>();
    Call::submit(queue, "sort_by_key", data, |call, [keys, values]| {
        call.check_same_length(("keys", keys), ("values", values))?;
        if runs_c(call.device()) {
            return radix_sort(call, &[keys, values], key, value);
        }
        type Arguments = (Writes<u8>, Writes<u8>, Writes<u8>, Writes<u8>);
        let kernel = HostKernel::<Arguments>::new("sort_by_key", key, move |(keys, values, pairs, spare)| {
            host::sort_by_key::<K>(key, keys, values, pairs, spare);
        });
        let (pairs, spare) = (call.scratch::<host::Pair>(keys.len())?, call.scratch_like(values)?);
        kernel.launch(call, (keys.read_write(), values.read_write(), pairs.discard(), spare.discard()))
    })
}

/// The keys that one item takes. Longer runs make longer stretches of output for each digit, until group memory
/// (48 KiB on CUDA, and the 32 KiB that OpenCL promises) or registers run out.
fn run_of(is_cuda: bool, staged_bytes: usize, has_values: bool) -> usize {
    match (is_cuda, staged_bytes) {
        (true, ..=4) if !has_values => 32,
        (true, ..=4) => 24,
        (true, _) => 16,
        (_, ..=4) => 12,
        _ => 6,
    }
}

/// A pass for each byte of the keys, the least significant first, back and forth between the columns and copies of them.
/// `columns` has the keys, and then the values if there are any.
fn radix_sort(call: &Call, columns: &[&Span], key: Format, value: Words) -> Result<()> {
    let staged = Format::unsigned(key.bytes.max(value.word.bytes));
    let run = run_of(runs_cuda(call.device()), staged.bytes, value.count > 0);
    let (len, tiles) = (columns[0].len() as u64, columns[0].len().div_ceil(GROUP_ITEMS * run));
    if tiles == 0 {
        return Ok(());
    }
    // A status has two bits beside its count.
    let status = Format::unsigned(if len < 1 << 30 { 4 } else { 8 });
    let program = Program::new(Files::Sort, call.device())
        .with_resident_groups(if value.count > 0 { 3 } else { 4 })
        .with_type("Key", Format::unsigned(key.bytes))
        .with_type("Word", value.word)
        .with_type("Staged", staged)
        .with_type("Status", status)
        .with_type("Sum", Format::unsigned(4))
        .with_constant("IS_FLOAT", key.is_float().into())
        .with_constant("WORDS", value.count)
        .with_constant("RUN", run);
    let places = Places::new(call, &program, columns[0], key, tiles, status)?;
    type Arguments = (u64, u32, u32, Vec<AnyArg>, Vec<(Reads<u8>, Writes<u8>)>);
    let scatter: Kernel<Arguments> = program.kernel("sort_scatter");

    let copies = columns.iter().map(|column| call.scratch_like(column)).collect::<Result<Vec<_>>>()?;
    let mut routes: Vec<(&Span, &Span)> = columns.iter().copied().zip(&copies).collect();
    // An odd number of passes must start from the copies, to end in the columns.
    if key.bytes % 2 == 1 {
        for (from, to) in &mut routes {
            call.copy(from, to)?;
            std::mem::swap(from, to);
        }
    }
    for pass in 0..key.bytes as u32 {
        let books = places.of_pass(routes[0].0, pass)?;
        let moves = routes.iter().map(|(from, to)| (from.read(), to.discard())).collect::<Vec<_>>();
        // SAFETY: the places were counted from these same keys, since no task comes between a call's steps. So whatever
        // the keys are, they map the `len` positions one to one onto themselves.
        unsafe { call.queue.launch(&scatter, groups(tiles), (len, pass, flip_of(key, pass), books, moves)) }?;
        routes.iter_mut().for_each(|(from, to)| std::mem::swap(from, to));
    }
    Ok(())
}

/// The key's sign bit, if it is in this pass's digit.
fn flip_of(key: Format, pass: u32) -> u32 {
    u32::from((key.sign_bit() >> (8 * pass)) as u8)
}

/// What tells a scatter where each tile's keys go. `device/places.h` explains both ways.
struct Places<'a> {
    call: &'a Call,
    program: &'a Program,
    key: Format,
    chunk_tiles: u32,
    chunks: usize,
    /// The counts of each digit, and their exclusive scan: on CUDA for each pass, and on OpenCL for each chunk.
    counts: Span,
    starts: Span,
    /// For each tile and digit: on CUDA a status, and on OpenCL the count over the chunk's earlier tiles.
    by_tile: Span,
}

impl<'a> Places<'a> {
    fn new(
        call: &'a Call,
        program: &'a Program,
        keys: &Span,
        key: Format,
        tiles: usize,
        status: Format,
    ) -> Result<Self> {
        let (chunk_tiles, is_cuda) = (tiles.div_ceil(MOST_CHUNKS), runs_cuda(call.device()));
        let chunks = tiles.div_ceil(chunk_tiles);
        let (rows, words) = if is_cuda { (key.bytes, (1 + tiles) * status.bytes / 4) } else { (chunks, tiles) };
        let (counts, starts) = (call.scratch::<u64>(rows * DIGITS)?, call.scratch::<u64>(rows * DIGITS)?);
        let (by_tile, chunk_tiles) = (call.scratch::<u32>(words * DIGITS)?, chunk_tiles as u32);
        if is_cuda {
            type Arguments = (Reads<u8>, u64, u32, u32, Writes<u8>);
            let (kernel, flip): (Kernel<Arguments>, _) =
                (program.kernel("sort_totals"), flip_of(key, key.bytes as u32 - 1));
            call.zero(&counts)?;
            let arguments = (keys.read(), keys.len() as u64, flip, chunk_tiles, counts.read_write());
            // SAFETY: a group reads its chunk's part of the keys, and adds atomically to a row of counts for each pass.
            unsafe { call.queue.launch(&kernel, groups(chunks), arguments) }?;
            scan::on_device(call, Format::unsigned(8), &counts, &starts, false)?;
        }
        Ok(Self { call, program, key, chunk_tiles, chunks, counts, starts, by_tile })
    }

    /// Submits what a pass over `keys` needs first, and gives the scatter's `BOOKS`.
    fn of_pass(&self, keys: &Span, pass: u32) -> Result<Vec<AnyArg>> {
        let Self { call, chunk_tiles, counts, starts, by_tile, .. } = self;
        if runs_cuda(call.device()) {
            call.zero(by_tile)?;
            return Ok(vec![starts.read().into(), by_tile.read_write().into()]);
        }
        type Arguments = (Reads<u8>, u64, u32, u32, u32, Writes<u8>, Writes<u8>);
        let (kernel, flip): (Kernel<Arguments>, _) = (self.program.kernel("sort_count"), flip_of(self.key, pass));
        let arguments = (keys.read(), keys.len() as u64, pass, flip, *chunk_tiles, by_tile.discard(), counts.discard());
        // SAFETY: a group reads its chunk's part of the keys, and writes its own counts, for which there is room.
        unsafe { call.queue.launch(&kernel, groups(self.chunks), arguments) }?;
        scan::on_device(call, Format::unsigned(8), counts, starts, false)?;
        Ok(vec![AnyArg::value(&chunk_tiles.to_ne_bytes()), by_tile.read().into(), starts.read().into()])
    }
}
