//! The loop that runs a kernel's items on the host. It is compiled for each kernel, so that its body is inlined and
//! vectorised, and on x86-64 once more for AVX2 and FMA.

use std::ops::Range;

use weftline_ir::pass::LEAF;

use super::probes::conjure;
use crate::dispatch::{Arguments, Chunk, Operand, Signature};

/// Where in the grid a row lies.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub(super) plane: usize,
    pub(super) row: usize,
    pub(super) chunk: &'a Chunk,
}

/// A kernel's parameter, or a pair of one and the rest. Each takes one of the operands that it is given, in order.
///
/// # Safety
/// It touches only what its `Signature` declares, as the types that its `Given` guarantees.
#[allow(missing_docs, private_interfaces, reason = "only generated code names it")]
pub unsafe trait Parameters: 'static {
    const COUNT: usize = 1;
    const REDUCES: bool = false;
    const HAS_EDGES: bool = false;

    type Given;
    type Item<'a>;
    /// What the items of a row share. It stays in registers.
    type Row<'a>: Copy;
    /// What an item borrows mutably.
    type Scratch;

    fn declare(into: &mut Vec<Signature>);
    fn give(given: Self::Given, into: &mut Arguments);
    fn scratch() -> Self::Scratch;

    /// # Safety
    /// The operands are those of a checked call, and the line is in its grid.
    unsafe fn row<'a>(operands: &'a [Operand<'a>], line: Line<'a>) -> Self::Row<'a>;

    /// Narrows a range to the columns that need no care at an edge.
    #[inline(always)]
    fn keep_inside(_: Self::Row<'_>, _: &mut Range<usize>) {}

    /// # Safety
    /// The column is in the grid, no other thread runs this item, and `is_inside` is true only if `keep_inside` says so.
    unsafe fn item<'a, 'r: 'a>(
        row: Self::Row<'r>,
        scratch: &'a mut Self::Scratch,
        column: usize,
        lane: usize,
        is_inside: bool,
    ) -> Self::Item<'a>;

    /// # Safety
    /// The leaf is in the grid, and no other thread runs it.
    #[inline(always)]
    unsafe fn finish_leaf(_: Self::Row<'_>, _: &mut Self::Scratch, _len: usize, _leaf: usize) {}
}

// SAFETY: it touches nothing.
#[allow(private_interfaces)]
unsafe impl Parameters for () {
    const COUNT: usize = 0;
    type Given = ();
    type Item<'a> = ();
    type Row<'a> = ();
    type Scratch = ();

    super::numbers::always_inlined! {
        fn declare(_: &mut Vec<Signature>) {}
        fn give((): (), _: &mut Arguments) {}
        fn scratch() {}
        unsafe fn row<'a>(_: &'a [Operand<'a>], _: Line<'a>) {}
        unsafe fn item<'a, 'r: 'a>((): (), (): &'a mut (), _: usize, _: usize, _: bool) {}
    }
}

// SAFETY: each half gets its own operands.
#[allow(private_interfaces)]
unsafe impl<A: Parameters, B: Parameters> Parameters for (A, B) {
    const COUNT: usize = A::COUNT + B::COUNT;
    const REDUCES: bool = A::REDUCES || B::REDUCES;
    const HAS_EDGES: bool = A::HAS_EDGES || B::HAS_EDGES;
    type Given = (A::Given, B::Given);
    type Item<'a> = (A::Item<'a>, B::Item<'a>);
    type Row<'a> = (A::Row<'a>, B::Row<'a>);
    type Scratch = (A::Scratch, B::Scratch);

    fn declare(into: &mut Vec<Signature>) {
        A::declare(into);
        B::declare(into);
    }

    #[inline(always)]
    fn give(given: Self::Given, into: &mut Arguments) {
        A::give(given.0, into);
        B::give(given.1, into);
    }

    #[inline(always)]
    fn scratch() -> Self::Scratch {
        (A::scratch(), B::scratch())
    }

    #[inline(always)]
    unsafe fn row<'a>(operands: &'a [Operand<'a>], line: Line<'a>) -> Self::Row<'a> {
        // SAFETY: the caller's promise.
        unsafe { (A::row(operands, line), B::row(&operands[A::COUNT..], line)) }
    }

    #[inline(always)]
    fn keep_inside(row: Self::Row<'_>, columns: &mut Range<usize>) {
        A::keep_inside(row.0, columns);
        B::keep_inside(row.1, columns);
    }

    #[inline(always)]
    unsafe fn item<'a, 'r: 'a>(
        row: Self::Row<'r>,
        scratch: &'a mut Self::Scratch,
        column: usize,
        lane: usize,
        is_inside: bool,
    ) -> Self::Item<'a> {
        // SAFETY: the caller's promise.
        unsafe {
            (
                A::item(row.0, &mut scratch.0, column, lane, is_inside),
                B::item(row.1, &mut scratch.1, column, lane, is_inside),
            )
        }
    }

    #[inline(always)]
    unsafe fn finish_leaf(row: Self::Row<'_>, scratch: &mut Self::Scratch, len: usize, leaf: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            A::finish_leaf(row.0, &mut scratch.0, len, leaf);
            B::finish_leaf(row.1, &mut scratch.1, len, leaf);
        }
    }
}

/// A [`HostLoop`](crate::dispatch::HostLoop) for the closure `F`.
pub(super) unsafe fn run<P: Parameters, D, F: Fn(P::Item<'_>) -> (D, ()) + Copy>(
    operands: &[Operand<'_>],
    chunk: &Chunk,
) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        unsafe fn wide<P: Parameters, D, F: Fn(P::Item<'_>) -> (D, ()) + Copy>(
            operands: &[Operand<'_>],
            chunk: &Chunk,
        ) {
            // SAFETY: the caller's promise.
            unsafe { items::<P, D, F>(operands, chunk) }
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the caller's promise, and the processor has those features.
            return unsafe { wide::<P, D, F>(operands, chunk) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { items::<P, D, F>(operands, chunk) }
}

#[inline(always)]
unsafe fn items<P: Parameters, D, F: Fn(P::Item<'_>) -> (D, ()) + Copy>(operands: &[Operand<'_>], chunk: &Chunk) {
    let (body, mut scratch, [_, rows, columns]) = (conjure::<F>(), P::scratch(), chunk.shape);
    // An empty grid may have no rows.
    let mut place = Line { plane: chunk.lines.start / rows.max(1), row: chunk.lines.start % rows.max(1), chunk };
    for line in chunk.lines.clone() {
        // SAFETY: the chunk lies in the grid of a checked call, and no other thread runs its items or its leaves.
        unsafe {
            let row = P::row(operands, place);
            let mut start = chunk.columns.start;
            while start < chunk.columns.end {
                let end = if P::REDUCES { chunk.columns.end.min(start + LEAF) } else { chunk.columns.end };
                let mut inside = start..end;
                if P::HAS_EDGES {
                    P::keep_inside(row, &mut inside);
                    inside = if inside.is_empty() { end..end } else { inside };
                }
                for column in inside.clone() {
                    body(P::item(row, &mut scratch, column, column - start, true));
                }
                if P::HAS_EDGES {
                    // Last, when the row's far end is in the cache.
                    for column in (start..inside.start).chain(inside.end..end) {
                        body(P::item(row, &mut scratch, column, column - start, false));
                    }
                }
                P::finish_leaf(row, &mut scratch, end - start, line * columns.div_ceil(LEAF) + start / LEAF);
                start = end;
            }
        }
        (place.plane, place.row) =
            if place.row + 1 == rows { (place.plane + 1, 0) } else { (place.plane, place.row + 1) };
    }
}
