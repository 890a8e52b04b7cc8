//! Runs a pass on the host's threads, by way of each kernel's compiled Rust.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use smallvec::SmallVec;
use weftline_ir::pass::{self, Argument, Edge, LEAF, Pass, Repeated, Stage, Word};
use weftline_ir::{Parameter, Site};

use super::Instance;
use crate::backend::host::{HostFunction, LiveRegions};
use crate::backend::{Launch, Region};
use crate::error::{Error, ErrorKind, Result};

/// Work of fewer operations is not worth handing to another thread.
const LEAST_SHARED_WORK: u64 = 1 << 17;
/// A thread gets about so many chunks, so that threads which run at different speeds still finish together.
const CHUNKS_A_THREAD: u64 = 16;
/// Fused calls take turns on so many items, whose elements then stay in the first cache.
const CACHED_ITEMS: usize = 2048;
/// What an empty view points to. No element is aligned to more.
const NOWHERE: usize = 128;

/// Runs a chunk of a kernel's items. The operands are those of a checked call of that kernel, the chunk lies in its
/// grid, starts at a leaf if the kernel reduces, and is no other thread's.
pub(crate) type HostLoop = unsafe fn(&[Operand<'_>], &Chunk);

pub(crate) struct Chunk {
    /// Counting the rows of all planes.
    pub lines: Range<usize>,
    pub columns: Range<usize>,
    /// Of the grid.
    pub shape: [usize; 3],
    pub origin: usize,
}

/// An argument, with its addresses known.
#[derive(Default)]
pub struct Operand<'a> {
    /// Of the first element, or of a reduction's first leaf. It is null for a value.
    pub address: *mut u8,
    /// Of a view, or of the array around a `Near`.
    pub shape: [usize; 3],
    pub pitch: [usize; 2],
    /// A value, or a `Near`'s padding.
    pub value: &'a [u8],
    around: Option<Box<Around>>,
}

// SAFETY: threads use an operand's memory only as a checked call allows: what one writes, no other touches.
unsafe impl Sync for Operand<'_> {}

/// As in [`Neighbourhood`](pass::Neighbourhood).
pub struct Around {
    pub start: [usize; 3],
    pub edge: Edge,
    pub apart: [bool; 3],
    pieces: SmallVec<[(*const u8, usize); 2]>,
}

impl Operand<'_> {
    #[inline(always)]
    pub fn row<T>(&self, plane: usize, row: usize) -> *mut T {
        self.address.cast::<T>().wrapping_add(plane * self.pitch[0] + row * self.pitch[1])
    }

    #[inline(always)]
    pub fn around(&self) -> &Around {
        self.around.as_ref().expect("it is a `Near`")
    }

    /// The address of the array's element at `position`, which lies in that piece.
    #[inline(always)]
    pub fn neighbour<T>(&self, piece: usize, [plane, row, column]: [usize; 3]) -> *const T {
        let (memory, offset) = self.around().pieces[piece];
        memory.cast::<T>().wrapping_add(offset.wrapping_add((plane * self.shape[1] + row) * self.shape[2] + column))
    }
}

struct Fault(Site, [u64; 2]);

thread_local!(static IS_IN_KERNEL: Cell<bool> = const { Cell::new(false) });

/// Unwinds to the kernel's task, without the message that a panic prints. Outside a kernel, it is a panic.
#[track_caller]
pub(crate) fn raise(site: Site, values: [u64; 2]) -> ! {
    if IS_IN_KERNEL.get() { resume_unwind(Box::new(Fault(site, values))) } else { panic!("{}", site.explain(values)) }
}

pub(super) fn explain(kernel: &str, site: &Site, values: [u64; 2]) -> String {
    format!("`{kernel}` faulted at {}", site.explain(values))
}

/// `instances` has that of each of the pass's kernels.
pub(super) fn function(pass: Pass, instances: Vec<&'static Instance>) -> HostFunction {
    let mut starts = vec![0];
    pass.values.iter().for_each(|ty| starts.push(starts[starts.len() - 1] + ty.size()));
    Arc::new(move |launch: &Launch, regions: &LiveRegions| {
        let running = Running { regions, values: &launch.arguments.values, starts: &starts, instances: &instances };
        let mut outcome = Ok(());
        Repeated::for_each(&pass.stages, &mut |stage| {
            if outcome.is_ok() {
                outcome = running.stage(stage);
            }
        });
        outcome
    })
}

struct Running<'a> {
    regions: &'a [Region],
    values: &'a [u8],
    /// Where each value starts, and last where the words do.
    starts: &'a [usize],
    instances: &'a [&'static Instance],
}

/// A call that is ready to run.
struct Bound<'a> {
    instance: &'static Instance,
    operands: SmallVec<[Operand<'a>; 4]>,
}

/// A reduction whose leaves are still to be folded into `result`.
struct Unfolded {
    fold: &'static Instance,
    /// The bytes of one result.
    size: usize,
    leaves: Vec<u64>,
    result: *mut u8,
}

/// Room for numbers of `size` bytes, in words, which are aligned for any. Zeroing it would be work for one thread, while
/// all the others wait.
fn room(count: usize, size: usize) -> Vec<u64> {
    Vec::with_capacity((count * size).div_ceil(size_of::<u64>()))
}

impl<'a> Running<'a> {
    fn word(&self, word: Word) -> usize {
        match word {
            Word::Literal(value) => value as usize,
            Word::Given(index) => {
                let start = self.starts[self.starts.len() - 1] + 8 * index as usize;
                bytemuck::pod_read_unaligned::<u64>(&self.values[start..start + 8]) as usize
            }
        }
    }

    fn value(&self, index: usize) -> &'a [u8] {
        &self.values[self.starts[index]..self.starts[index + 1]]
    }

    fn memory(&self, index: u32) -> *mut u8 {
        let region = &self.regions[index as usize];
        (if region.len == 0 { NOWHERE } else { region.address() }) as *mut u8
    }

    fn operand(&self, parameter: &Parameter, argument: &Argument) -> Operand<'a> {
        match argument {
            Argument::Nothing => Operand::default(),
            Argument::Value(index) => Operand { value: self.value(*index), ..Operand::default() },
            Argument::Data(view) | Argument::Leaves(view) => Operand {
                address: self.memory(view.memory).wrapping_add(self.word(view.offset) * parameter.ty.size()),
                shape: view.shape.map(|word| self.word(word)),
                pitch: view.pitch.map(|word| self.word(word)),
                ..Operand::default()
            },
            Argument::Near(near) => {
                let pieces =
                    near.pieces.iter().map(|(memory, offset)| (self.memory(*memory).cast_const(), self.word(*offset)));
                let (start, edge, apart) = (near.start.map(|word| self.word(word)), near.edge, near.apart);
                Operand {
                    shape: near.shape.map(|word| self.word(word)),
                    value: if let Edge::Padded(index) = edge { self.value(index) } else { &[] },
                    around: Some(Box::new(Around { start, edge, apart, pieces: pieces.collect() })),
                    ..Operand::default()
                }
            }
        }
    }

    fn bind(&self, call: &pass::Call, leaves: usize, unfolded: &mut Vec<Unfolded>) -> Bound<'a> {
        let is_its =
            |instance: &&&Instance| instance.kernel.as_ref().is_ok_and(|kernel| std::ptr::eq(kernel, call.kernel));
        let instance = *self.instances.iter().find(is_its).expect("each kernel has its instance");
        let mut operands = SmallVec::new();
        for ((parameter, signature), argument) in
            call.kernel.parameters.iter().zip(&instance.signature).zip(&call.arguments)
        {
            let mut operand = self.operand(parameter, argument);
            if let (Some(fold), Argument::Data(_), 2..) = (&signature.fold, argument, leaves) {
                let size = parameter.ty.size();
                let mut leaves = room(leaves, size);
                let result = std::mem::replace(&mut operand.address, leaves.as_mut_ptr().cast());
                unfolded.push(Unfolded { fold: (fold.kernel)(), size, leaves, result });
            }
            operands.push(operand);
        }
        Bound { instance, operands }
    }

    fn bind_all(
        &self,
        calls: &[Repeated<pass::Call>],
        leaves: usize,
        unfolded: &mut Vec<Unfolded>,
    ) -> Vec<Repeated<Bound<'a>>> {
        let bind = |call: &Repeated<pass::Call>| match call {
            Repeated::Once(call) => Repeated::Once(self.bind(call, leaves, unfolded)),
            Repeated::Times(count, calls) => Repeated::Times(*count, self.bind_all(calls, leaves, unfolded)),
        };
        calls.iter().map(bind).collect()
    }

    fn stage(&self, stage: &Stage) -> Result<()> {
        let (shape, mut unfolded) = (stage.grid.shape.map(|word| self.word(word)), Vec::new());
        let leaves = shape[0] * shape[1] * shape[2].div_ceil(LEAF);
        run(&self.bind_all(&stage.calls, leaves, &mut unfolded), shape, self.word(stage.grid.origin))?;
        unfolded.into_iter().try_for_each(|reduction| reduction.finish(leaves))
    }
}

impl Unfolded {
    fn finish(mut self, mut count: usize) -> Result<()> {
        while count > 1 {
            let fewer = count.div_ceil(LEAF);
            let mut folded = room(fewer, self.size);
            let to = if fewer == 1 { self.result } else { folded.as_mut_ptr().cast() };
            let operands =
                [self.leaves.as_mut_ptr().cast(), to].map(|address| Operand { address, ..Operand::default() });
            run(
                &[Repeated::Once(Bound { instance: self.fold, operands: operands.into_iter().collect() })],
                [1, 1, count],
                0,
            )?;
            (count, self.leaves) = (fewer, folded);
        }
        Ok(())
    }
}

fn run(calls: &[Repeated<Bound<'_>>], shape: [usize; 3], origin: usize) -> Result<()> {
    let (mut cost, mut count, mut granule) = (0u64, 0, 1);
    Repeated::for_each(calls, &mut |call| {
        let Ok(kernel) = &call.instance.kernel else { return };
        cost = cost.saturating_add(kernel.cost.saturating_mul(kernel.group_items().unwrap_or(1) as u64));
        count += 1;
        if call.instance.signature.iter().any(|parameter| parameter.fold.is_some()) {
            granule = LEAF;
        }
    });
    let items = shape.iter().product::<usize>() as u64;
    let shared = match items.saturating_mul(cost) {
        ..=LEAST_SHARED_WORK => items,
        _ => (LEAST_SHARED_WORK / cost).max(items / (CHUNKS_A_THREAD * rayon_core::current_num_threads() as u64)),
    };
    let sharing =
        Sharing { calls, granule, shared: shared as usize, cached: if count > 1 { CACHED_ITEMS } else { usize::MAX } };
    sharing.run(Chunk { lines: 0..shape[0] * shape[1], columns: 0..shape[2], shape, origin })
}

struct Sharing<'a, 'b> {
    calls: &'a [Repeated<Bound<'b>>],
    /// A row is cut at multiples of this.
    granule: usize,
    /// A chunk of more items is shared between threads.
    shared: usize,
    /// A chunk of more items is done in halves.
    cached: usize,
}

impl Sharing<'_, '_> {
    fn halves(&self, Chunk { lines, columns, shape, origin }: &Chunk) -> Option<[Chunk; 2]> {
        let chunk = |lines, columns| Chunk { lines, columns, shape: *shape, origin: *origin };
        if lines.len() > 1 {
            let middle = lines.start + lines.len() / 2;
            return Some([lines.start..middle, middle..lines.end].map(|lines| chunk(lines, columns.clone())));
        }
        // Whole leaves also keep two threads from writing one cache line.
        let granule = if columns.len() >= 4 * LEAF { LEAF } else { self.granule };
        let middle = columns.start + (columns.len() / 2).next_multiple_of(granule);
        (columns.start < middle && middle < columns.end)
            .then(|| [columns.start..middle, middle..columns.end].map(|columns| chunk(lines.clone(), columns)))
    }

    fn run(&self, chunk: Chunk) -> Result<()> {
        let items = chunk.lines.len() * chunk.columns.len();
        match (items > self.shared.min(self.cached)).then(|| self.halves(&chunk)).flatten() {
            Some([first, second]) if items > self.shared => {
                let (first, second) = rayon_core::join(|| self.run(first), || self.run(second));
                first.and(second)
            }
            Some([first, second]) => self.run(first).and_then(|()| self.run(second)),
            None => self.run_in_turn(&chunk),
        }
    }

    fn run_in_turn(&self, chunk: &Chunk) -> Result<()> {
        let (mut kernel, was_in_kernel) = ("", IS_IN_KERNEL.replace(true));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            Repeated::for_each(self.calls, &mut |call| {
                kernel = call.instance.name;
                // SAFETY: the call was checked, its task's regions are live, and no two chunks share an item or a leaf.
                unsafe { (call.instance.host_loop)(&call.operands, chunk) }
            });
        }));
        IS_IN_KERNEL.set(was_in_kernel);
        outcome.map_err(|payload| {
            let message = match payload.downcast_ref() {
                Some(Fault(site, values)) => explain(kernel, site, *values),
                None => format!("`{kernel}` panicked"),
            };
            crate::exec::drop_panic(payload);
            Error::new(ErrorKind::TaskFailed, message)
        })
    }
}
