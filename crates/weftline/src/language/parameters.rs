//! The types that stand for kinds of parameter, and what each gives an item on the host.

#![allow(private_interfaces, reason = "only generated code names these")]

use std::marker::PhantomData;
use std::ops::Range;

use weftline_ir::Kind;

use super::call::Argument;
use super::data::Unpacker;
use super::host_loop::{Line, Parameters};
use super::{At, Atomic, AtomicNumber, Data, Near, Table};
use crate::dispatch::{Arguments, Given, Operand, Signature};

pub(super) fn signature<T: Data>(kind: Kind) -> Signature {
    Signature { kind, ty: T::ty(), is_laid_out_as_in_c: T::LAYOUT.is_shared, fold: None }
}

/// The items that most implementations of `Parameters` share.
macro_rules! declared {
    ($element:ty, $kind:expr) => {
        type Given = Argument<$element>;

        fn declare(into: &mut Vec<Signature>) {
            into.push(signature::<$element>($kind));
        }

        #[inline(always)]
        fn give(given: Self::Given, into: &mut Arguments) {
            into.push(given.0);
        }
    };
    ($kind:expr) => {
        type Given = ();

        fn declare(into: &mut Vec<Signature>) {
            into.push(signature::<u64>($kind));
        }

        #[inline(always)]
        fn give((): (), into: &mut Arguments) {
            into.push(Given::Nothing);
        }
    };
}
pub(super) use declared;

/// For a parameter whose items borrow nothing. `$row` makes what a row shares, and `$item` an item's part of it.
macro_rules! parameter {
    ($(#[$doc:meta])* $name:ident[$($generics:tt)*][$($arguments:tt)*]($($declared:tt)*) -> $item_type:ty;
     $(const $flag:ident;)?
     row($operand:pat, $line:pat) -> $row_type:ty $row:block
     item($shared:pat, $column:pat, $is_inside:pat) $item:block
     $($more:item)*) => {
        // SAFETY: each reads its operand as its element's type, within the view that its kind declares.
        unsafe impl<$($generics)*> Parameters for $name<$($arguments)*> {
            declared!($($declared)*);
            $(const $flag: bool = true;)?
            type Item<'a> = $item_type;
            type Row<'a> = $row_type;
            type Scratch = ();

            #[inline(always)]
            fn scratch() {}

            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn row<'a>(operands: &'a [Operand<'a>], $line: Line<'a>) -> Self::Row<'a> {
                let $operand = &operands[0];
                // SAFETY: the operand holds this parameter's data, as the caller promises.
                unsafe { $row }
            }

            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn item<'a, 'r: 'a>($shared: Self::Row<'r>, (): &'a mut (), $column: usize, _: usize, $is_inside: bool) -> Self::Item<'a> {
                // SAFETY: the item's element is in the view, and is its own if it is written.
                unsafe { $item }
            }

            $($more)*
        }
    };
}

/// `T`
pub struct ByValue<T>(PhantomData<T>);
/// `&T`
pub struct Own<T>(PhantomData<T>);
/// `&mut T`
pub struct OwnMut<T>(PhantomData<T>);
/// `&[T]`
pub struct Slice<T>(PhantomData<T>);
/// `&[Atomic<T>]`
pub struct Atomics<T>(PhantomData<T>);
/// `Table<T, N>`
pub struct TableOf<T, const N: usize>(PhantomData<T>);
/// `Near<T, N, R>`
pub struct NearOf<T, const N: usize, const R: usize = 1>(PhantomData<T>);
/// `At<N>`
pub struct AtOf<const N: usize>;

parameter! {
    ByValue[T: Data][T](T, Kind::Value) -> T;
    row(operand, _) -> T {
        if operand.address.is_null() { T::unpack(&mut Unpacker::new(operand.value)) } else { operand.address.cast::<T>().read() }
    }
    item(value, _, _) { value }
}

parameter! {
    Own[T: Data][T](T, Kind::Own { writes: false }) -> &'a T;
    row(operand, line) -> *const T { operand.row::<T>(line.plane, line.row) }
    item(row, column, _) { &*row.add(column) }
}

parameter! {
    OwnMut[T: Data][T](T, Kind::Own { writes: true }) -> &'a mut T;
    row(operand, line) -> *mut T { operand.row(line.plane, line.row) }
    item(row, column, _) { &mut *row.add(column) }
}

parameter! {
    Slice[T: Data][T](T, Kind::Slice) -> &'a [T];
    row(operand, _) -> &'a [T] { std::slice::from_raw_parts(operand.address.cast(), operand.shape[2]) }
    item(slice, _, _) { slice }
}

parameter! {
    Atomics[T: AtomicNumber][T](T, Kind::Atomics) -> &'a [Atomic<T>];
    row(operand, _) -> &'a [Atomic<T>] { std::slice::from_raw_parts(operand.address.cast(), operand.shape[2]) }
    item(slice, _, _) { slice }
}

parameter! {
    TableOf[T: Data, const N: usize][T, N](T, Kind::Table { rank: N }) -> Table<'a, T, N>;
    row(operand, _) -> Table<'a, T, N> { Table::new(operand) }
    item(table, _, _) { table }
}

parameter! {
    NearOf[T: Data, const N: usize, const R: usize][T, N, R](T, Kind::Near { rank: N, radius: R }) -> Near<'a, T, N, R>;
    const HAS_EDGES;
    row(operand, line) -> Near<'a, T, N, R> { Near::new(operand, line.plane, line.row) }
    item(first, column, is_inside) { first.moved(column, is_inside) }

    #[inline(always)]
    fn keep_inside(first: Self::Row<'_>, columns: &mut Range<usize>) {
        first.keep_inside(columns);
    }
}

parameter! {
    AtOf[const N: usize][N](Kind::At { rank: N }) -> At<N>;
    row(_, line) -> [usize; N] {
        let mut position: [usize; N] = std::array::from_fn(|axis| [line.plane, line.row, 0][(axis + 3).saturating_sub(N)]);
        position[0] += line.chunk.origin;
        position
    }
    item(mut position, column, _) {
        position[N - 1] += column;
        At::new(position)
    }
}
