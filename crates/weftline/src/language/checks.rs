//! Operators and indexing, which wrap and fault on the host as they do on a device.

use std::ops::{
    Index, IndexMut, Neg, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};
use std::panic::Location;

use weftline_ir::{Check, Site};

use super::{Integer, Number};

/// Ends the item. Outside a kernel, where a `#[device]` function is plain Rust, it panics.
#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn fault(check: Check, values: [u64; 2]) -> ! {
    let caller = Location::caller();
    crate::dispatch::raise(Site { file: caller.file(), line: caller.line(), check }, values)
}

/// `assert!`, `panic!` and their like.
#[inline(always)]
#[track_caller]
pub fn fail(message: &'static str) -> ! {
    fault(Check::Message(message), [0; 2])
}

/// A number, or a reference to one.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot combine `{Self}` with `{T}`",
    label = "both operands must be numbers of one type",
    note = "convert one with `as`, or in generic code with `cast` or `T::from_f64`; dereference a `&mut` with `*`",
    note = "a `Sum` takes its terms with `add`; for a struct of your own, write a `#[device]` method"
)]
pub trait Operand<T> {
    /// The number.
    fn get(self) -> T;
}

impl<T: Number> Operand<T> for T {
    #[inline(always)]
    fn get(self) -> T {
        self
    }
}

impl<T: Number> Operand<T> for &T {
    #[inline(always)]
    fn get(self) -> T {
        *self
    }
}

macro_rules! operators {
    ($($name:ident $function:ident)*) => {$(
        #[doc = concat!("The operator `", stringify!($name), "`.")]
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: Number>(a: impl Operand<T>, b: impl Operand<T>) -> T {
            T::$function(a.get(), b.get())
        }
    )*};
}
operators!(add plus sub minus mul times div quotient rem remainder);

/// `-a`
#[inline(always)]
pub fn neg<T: Number + Neg>(a: impl Operand<T>) -> T {
    T::negative(a.get())
}

/// `a << b`
#[inline(always)]
pub fn shl<T: Integer, S: Integer>(a: impl Operand<T>, b: impl Operand<S>) -> T {
    T::shifted_left(a.get(), b.get().cast())
}

/// `a >> b`
#[inline(always)]
pub fn shr<T: Integer, S: Integer>(a: impl Operand<T>, b: impl Operand<S>) -> T {
    T::shifted_right(a.get(), b.get().cast())
}

/// A type whose comparisons a device can make.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use this operator on `{Self}`",
    note = "apply it to the fields, or write a `#[device]` method"
)]
pub trait Comparable {
    /// What a device sees of it. The host compares this too, since an enum's own operators may mean something else.
    type Compared: PartialOrd;
    #[doc(hidden)]
    fn compared(value: &Self) -> Self::Compared;
}

/// For a type that has only Rust's own comparisons.
macro_rules! compared_as_itself {
    ($scalar:ty) => {
        impl Comparable for $scalar {
            type Compared = Self;

            #[inline(always)]
            fn compared(value: &Self) -> Self {
                *value
            }
        }
    };
}
pub(super) use compared_as_itself;

compared_as_itself!(bool);

impl<T: Comparable> Comparable for &T {
    type Compared = T::Compared;

    #[inline(always)]
    fn compared(value: &Self) -> T::Compared {
        T::compared(value)
    }
}

impl<T: Comparable, const N: usize> Comparable for [T; N] {
    type Compared = [T::Compared; N];

    #[inline(always)]
    fn compared(value: &Self) -> Self::Compared {
        std::array::from_fn(|index| T::compared(&value[index]))
    }
}

macro_rules! comparisons {
    ($($name:ident $operator:tt $bound:ident)*) => {$(
        #[doc = concat!("`a ", stringify!($operator), " b`")]
        #[inline(always)]
        pub fn $name<T: Comparable + $bound>(a: T, b: T) -> bool {
            T::compared(&a) $operator T::compared(&b)
        }
    )*};
}
comparisons!(eq == PartialEq ne != PartialEq lt < PartialOrd le <= PartialOrd gt > PartialOrd ge >= PartialOrd);

/// `range.contains(value)`
#[inline(always)]
pub fn contains<T: Comparable + PartialOrd>(range: impl RangeBounds<T>, value: &T) -> bool {
    (range.start_bound().map(T::compared), range.end_bound().map(T::compared)).contains(&T::compared(value))
}

/// A type whose `&`, `|`, `^` and `!` are Rust's own.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use this operator on `{Self}`",
    label = "not an integer or a `bool`",
    note = "convert it with `as` or `to_bits`, or write a `#[device]` method"
)]
pub trait Bitwise {}

impl Bitwise for bool {}
impl<T: Bitwise> Bitwise for &T {}

/// An operand of such an operator.
#[inline(always)]
pub fn bitwise<T: Bitwise>(value: T) -> T {
    value
}

/// What `println!` is given.
#[inline(always)]
pub fn printed<T: Number>(value: impl Operand<T>) -> T {
    value.get()
}

/// What `for` can walk through.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot loop over `{Self}`",
    note = "it can loop over a range, an array or a slice"
)]
pub trait Elements {}

impl<T, const N: usize> Elements for [T; N] {}
impl<T, const N: usize> Elements for &[T; N] {}
impl<T, const N: usize> Elements for &mut [T; N] {}
impl<T> Elements for &[T] {}
impl<T> Elements for &mut [T] {}

/// What follows `for .. in`.
#[inline(always)]
pub fn elements<T: Elements>(source: T) -> T {
    source
}

/// The argument of `step_by`.
#[inline(always)]
#[track_caller]
pub fn step(step: usize) -> usize {
    if step == 0 { fail("`step_by` needs a step above zero") } else { step }
}

/// An index or a range that faults if it is out of bounds.
pub struct Checked<I>(pub(super) I);

/// What can stand between brackets.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index with `{Self}`",
    note = "an index is a `usize`, so convert it with `as usize`; a `Table` takes `[[row, column]]`"
)]
pub trait Position {
    /// The type itself. If it is no index, rustc finds none, and so reports nothing more.
    type Index;
    /// The same value.
    fn same(self) -> Self::Index;
}

macro_rules! positions {
    ($([$($generics:tt)*] $index:ty,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Position for $index {
            type Index = Self;

            #[inline(always)]
            fn same(self) -> Self {
                self
            }
        }
    )*};
}

positions! {
    [] usize, [T, const N: usize] [T; N], [] RangeFull, [] Range<usize>, [] RangeFrom<usize>, [] RangeTo<usize>,
    [] RangeInclusive<usize>, [] RangeToInclusive<usize>,
}

/// An index or a range, as the user wrote it.
#[inline(always)]
pub fn checked<I: Position<Index = J>, J>(index: I) -> Checked<J> {
    Checked(index.same())
}

#[inline(always)]
#[track_caller]
pub(super) fn below(index: usize, len: usize) -> usize {
    if index < len { index } else { fault(Check::Index, [index as u64, len as u64]) }
}

#[inline(always)]
#[track_caller]
fn between(start: usize, end: usize, len: usize) -> Range<usize> {
    if end > len {
        fault(Check::RangeEnd, [end as u64, len as u64]);
    }
    if start > end {
        fault(Check::RangeOrder, [start as u64, end as u64]);
    }
    start..end
}

macro_rules! indices {
    ($($index:ty => $output:ty: |$given:pat, $len:ident| $checked:expr;)*) => {$(
        impl<T> Index<Checked<$index>> for [T] {
            type Output = $output;

            #[inline(always)]
            fn index(&self, Checked($given): Checked<$index>) -> &$output {
                let $len = self.len();
                &self[$checked]
            }
        }

        impl<T> IndexMut<Checked<$index>> for [T] {
            #[inline(always)]
            fn index_mut(&mut self, Checked($given): Checked<$index>) -> &mut $output {
                let $len = self.len();
                &mut self[$checked]
            }
        }
    )*};
}

indices! {
    usize => T: |index, len| below(index, len);
    Range<usize> => [T]: |range, len| between(range.start, range.end, len);
    RangeFrom<usize> => [T]: |range, len| between(range.start, len, len);
    RangeTo<usize> => [T]: |range, len| between(0, range.end, len);
    RangeFull => [T]: |_, len| ..len;
    RangeInclusive<usize> => [T]: |range, len| between(*range.start(), below(*range.end(), len) + 1, len);
    RangeToInclusive<usize> => [T]: |range, len| ..=below(range.end, len);
}
