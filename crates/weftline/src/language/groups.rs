//! Work-groups. On the host a group is one thread, and each of its phases a loop.

#![allow(private_interfaces, reason = "only generated code names the markers")]

use std::marker::PhantomData;
use std::ops::Deref;

use weftline_ir::Kind;

use super::call::Argument;
use super::host_loop::{Line, Parameters};
use super::parameters::{declared, signature};
use super::probes::{BuiltIn, Typed, built_in};
use super::{Data, Number};
use crate::dispatch::{Arguments, Given, Operand, Signature};

/// A work-group of `N` items, as a kernel's parameter `&mut Group<N>`. `N` is a power of two, up to 1,024.
///
/// The body of such a kernel is what one *group* does. Its items work side by side only in *phases*: the closures given
/// to [`each`](Self::each), [`sum`](Self::sum) and their like. A phase can change only the elements that it is handed,
/// and all items finish it before anything else happens. So no two items can race, and none can miss a barrier.
///
/// ```
/// use weftline::prelude::*;
///
/// #[kernel]
/// fn normalise(group: &mut Group<64>, at: At<1>, from: Table<f32, 2>, to: &mut Row<f32>) {
///     let from = from.row(at[0]);
///     let total = group.sum(from.len(), |i| from[i]);
///     group.each(to, |i, to| *to = from[i] / total);
/// }
/// # let runtime = Runtime::new()?;
/// let from = runtime.buffer_from(&[1.0, 3.0, 2.0, 2.0])?.shaped([2, 2])?;
/// let to = runtime.zeros(4)?.shaped([2, 2])?;
/// runtime.default_device().new_queue().run(normalise(&from, &to))?;
/// assert_eq!(to.to_vec()?, [0.25, 0.75, 0.5, 0.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Group<const N: usize>(());

/// `M` elements of a group's memory. A phase can read all of them, as an array, unless it is one that writes them.
#[derive(Debug)]
pub struct Shared<T, const M: usize>([T; M]);

impl<T, const M: usize> Deref for Shared<T, M> {
    type Target = [T; M];

    #[inline(always)]
    fn deref(&self) -> &[T; M] {
        &self.0
    }
}

/// `M` elements that stay in the registers of a group's items. Only [`Group::each`] reaches them.
#[derive(Debug)]
pub struct Private<T, const M: usize>([T; M]);

/// A group's own `R` rows and `C` columns of an array of two dimensions, as the parameter `&mut Tile<T, R, C>`.
///
/// The grid has a group for each tile. [`Group::each`] numbers a tile's elements `row * C + column`, and leaves out those
/// beyond the array's edge.
#[derive(Debug)]
pub struct Tile<T, const R: usize, const C: usize> {
    first: *mut T,
    shape: [usize; 2],
    pitch: usize,
}

/// A group's own row of an array of two dimensions, as the parameter `&mut Row<T>`. The grid has a group for each row.
#[derive(Debug)]
pub struct Row<T> {
    first: *mut T,
    len: usize,
}

#[expect(clippy::len_without_is_empty, reason = "a kernel does not run for empty rows")]
impl<T> Row<T> {
    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn len_as_device_fn(&self) -> BuiltIn<usize> {
        built_in(self.len)
    }
}

/// What a phase can write: a `&mut` to a [`Shared`], [`Private`], [`Tile`] or [`Row`], or a tuple of up to four that
/// have the same length. Sealed.
#[diagnostic::on_unimplemented(
    message = "a phase cannot write `{Self}`",
    note = "pass `&mut` to a `Shared`, `Private`, `Tile` or `Row`, or a tuple of those"
)]
pub trait Targets {
    /// One element of each.
    type Own<'a>;

    #[doc(hidden)]
    fn count(&self, _: Seal) -> usize;
    #[doc(hidden)]
    /// The element outlives neither `self` nor the next call.
    unsafe fn own<'a>(&mut self, index: usize) -> Option<Self::Own<'a>>;
}

/// Unnameable outside the crate, which seals [`Targets`].
pub struct Seal;

macro_rules! targets {
    ($([$($generics:tt)*] $target:ty: |$this:ident, $index:ident| $count:expr, $own:expr;)*) => {$(
        impl<T: Data, $($generics)*> Targets for &mut $target {
            type Own<'a> = &'a mut T;

            #[inline(always)]
            fn count(&$this, _: Seal) -> usize {
                $count
            }

            #[inline(always)]
            unsafe fn own<'a>(&mut $this, $index: usize) -> Option<&'a mut T> {
                let element: Option<*mut T> = $own;
                // SAFETY: it is one of the target's elements, and the caller lends it out alone.
                element.map(|element| unsafe { &mut *element })
            }
        }
    )*};
}

targets! {
    [const M: usize] Shared<T, M>: |self, index| M, self.0.get_mut(index).map(std::ptr::from_mut);
    [const M: usize] Private<T, M>: |self, index| M, self.0.get_mut(index).map(std::ptr::from_mut);
    [const R: usize, const C: usize] Tile<T, R, C>: |self, index| R * C, {
        let (row, column) = (index / C, index % C);
        (row < self.shape[0] && column < self.shape[1]).then(|| self.first.wrapping_add(row * self.pitch + column))
    };
    [] Row<T>: |self, index| self.len, (index < self.len).then(|| self.first.wrapping_add(index));
}

macro_rules! tuples {
    ($(($($target:ident $index:tt)*))*) => {$(
        impl<$($target: Targets),*> Targets for ($($target,)*) {
            type Own<'a> = ($($target::Own<'a>,)*);

            #[inline(always)]
            fn count(&self, seal: Seal) -> usize {
                self.0.count(seal)
            }

            #[inline(always)]
            unsafe fn own<'a>(&mut self, index: usize) -> Option<Self::Own<'a>> {
                // SAFETY: the caller's promise.
                Some(unsafe { ($(self.$index.own(index)?,)*) })
            }
        }
    )*};
}
tuples!((A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3));

impl<const N: usize> Group<N> {
    /// New memory that the group's items share, with `value` in each element. A group has just under 32 KiB in all.
    #[inline(always)]
    pub fn shared<T: Data, const M: usize>(&mut self, value: T) -> Shared<T, M> {
        Shared([value; M])
    }

    /// New elements for the items' registers, each of them `value`. A group has 256 KiB in all.
    #[inline(always)]
    pub fn private<T: Data, const M: usize>(&mut self, value: T) -> Private<T, M> {
        Private([value; M])
    }

    /// A phase that calls `body` once for each element of the targets, with its index. Item `i` takes the elements
    /// `i`, `i + N` and so on.
    #[inline(always)]
    pub fn each<S: Targets>(&mut self, mut targets: S, body: impl Fn(usize, S::Own<'_>)) {
        for index in 0..targets.count(Seal) {
            // SAFETY: `body` takes it for any lifetime, and so cannot keep it.
            if let Some(own) = unsafe { targets.own(index) } {
                body(index, own);
            }
        }
    }

    /// A phase that adds `term(0)` to `term(count - 1)`. Their order depends only on `N` and `count`.
    #[inline(always)]
    pub fn sum<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> T {
        Self::reduce(T::ZERO, T::plus, count, term)
    }

    /// As [`sum`](Self::sum), for the least term.
    #[inline(always)]
    pub fn min<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> T {
        Self::reduce(T::IDENTITIES[0], T::least, count, term)
    }

    /// As [`sum`](Self::sum), for the greatest term.
    #[inline(always)]
    pub fn max<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> T {
        Self::reduce(T::IDENTITIES[1], T::greatest, count, term)
    }

    /// Makes each element the sum of itself and those before it. The order of the additions depends only on `M`.
    #[inline(always)]
    pub fn inclusive_scan<T: Number, const M: usize>(&mut self, values: &mut Shared<T, M>) {
        for half in (0..M.next_power_of_two().ilog2()).map(|level| 1 << level) {
            for (lower, upper) in values.0.chunks_mut(2 * half).filter_map(|block| block.split_at_mut_checked(half)) {
                upper.iter_mut().for_each(|value| *value = T::plus(lower[half - 1], *value));
            }
        }
    }

    #[inline(always)]
    fn reduce<T: Number>(identity: T, combine: impl Fn(T, T) -> T, count: usize, term: impl Fn(usize) -> T) -> T {
        let mut items = [identity; N];
        for first in (0..count).step_by(N) {
            items.iter_mut().zip(first..count).for_each(|(item, index)| *item = combine(*item, term(index)));
        }
        for half in (0..N.ilog2()).rev().map(|level| 1 << level) {
            (0..half).for_each(|item| items[item] = combine(items[item], items[item + half]));
        }
        items[0]
    }
}

#[doc(hidden)]
#[allow(clippy::unit_arg, reason = "each is a method's result")]
impl<const N: usize> Group<N> {
    super::numbers::always_inlined! {
        pub fn shared_as_device_fn<T: Data, const M: usize>(&mut self, value: T) -> (Typed<[T; M]>, Shared<T, M>) { (Typed::NEW, self.shared(value)) }
        pub fn private_as_device_fn<T: Data, const M: usize>(&mut self, value: T) -> (Typed<[T; M]>, Private<T, M>) { (Typed::NEW, self.private(value)) }
        pub fn each_as_device_fn<S: Targets>(&mut self, targets: S, body: impl Fn(usize, S::Own<'_>)) -> BuiltIn<()> { built_in(self.each(targets, body)) }
        pub fn sum_as_device_fn<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> (Typed<T>, T) { (Typed::NEW, self.sum(count, term)) }
        pub fn min_as_device_fn<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> (Typed<T>, T) { (Typed::NEW, self.min(count, term)) }
        pub fn max_as_device_fn<T: Number>(&mut self, count: usize, term: impl Fn(usize) -> T) -> (Typed<T>, T) { (Typed::NEW, self.max(count, term)) }
        pub fn inclusive_scan_as_device_fn<T: Number, const M: usize>(&mut self, values: &mut Shared<T, M>) -> BuiltIn<()> { built_in(self.inclusive_scan(values)) }
    }
}

/// `&mut Group<N>`
pub struct GroupOf<const N: usize>;
/// `&mut Tile<T, R, C>`
pub struct TileOf<T, const R: usize, const C: usize>(PhantomData<T>);
/// `&mut Row<T>`
pub struct RowOf<T>(PhantomData<T>);

/// For a parameter that a group borrows mutably. `$make` makes it from the operand and the group's row and column.
macro_rules! borrowed {
    ($([$($generics:tt)*] $marker:ty => $item:ty, ($($declared:tt)*), |$operand:tt, $row:tt, $column:tt| $make:expr;)*) => {$(
        // SAFETY: a group's tile or row is part of the operand's view, and of no other group's.
        unsafe impl<$($generics)*> Parameters for $marker {
            declared!($($declared)*);
            type Item<'a> = &'a mut $item;
            type Row<'a> = (&'a Operand<'a>, usize);
            type Scratch = Option<$item>;

            #[inline(always)]
            fn scratch() -> Self::Scratch {
                None
            }

            #[inline(always)]
            unsafe fn row<'a>(operands: &'a [Operand<'a>], line: Line<'a>) -> Self::Row<'a> {
                (&operands[0], line.row)
            }

            #[inline(always)]
            unsafe fn item<'a, 'r: 'a>(($operand, $row): Self::Row<'r>, scratch: &'a mut Self::Scratch, $column: usize, _: usize, _: bool) -> &'a mut $item {
                scratch.insert($make)
            }
        }
    )*};
}

borrowed! {
    [const N: usize] GroupOf<N> => Group<N>, (Kind::Group { items: N }), |_, _, _| Group(());
    [T: Data] RowOf<T> => Row<T>, (T, Kind::Row), |operand, _, row| Row { first: operand.row(0, row), len: operand.shape[2] };
    [T: Data, const R: usize, const C: usize] TileOf<T, R, C> => Tile<T, R, C>, (T, Kind::Tile { rows: R, columns: C }),
    |operand, row, column| Tile {
        first: operand.row::<T>(0, row * R).wrapping_add(column * C),
        shape: [R.min(operand.shape[1] - row * R), C.min(operand.shape[2] - column * C)],
        pitch: operand.pitch[1],
    };
}
