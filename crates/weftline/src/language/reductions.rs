//! Sums, minima and maxima over a grid.

#![allow(private_interfaces, reason = "only generated code names `Reduced`")]

use std::marker::PhantomData;

use weftline_ir::pass::LEAF;
use weftline_ir::{Kind, Reduction};
use weftline_macros::device;

use super::call::{Argument, Instances};
use super::data::packed;
use super::host_loop::{Line, Parameters};
use super::parameters::{ByValue, Own, OwnMut, signature};
use super::probes::{BuiltIn, built_in};
use super::{Data, Number};
use crate::dispatch::{Arguments, Fold, Instance, Operand, Signature};

/// What an item has contributed to a reduction.
pub trait Reducer: Sized + 'static {
    type Number: Number;
    const REDUCTION: Reduction;
    const IDENTITY: Self;

    fn combined(&self, other: &Self) -> Self;
    fn result(&self) -> Self::Number;
    /// The kernel that reduces an array of results.
    fn kernel() -> &'static Instance;
}

macro_rules! reducers {
    ($($(#[$doc:meta])* $name:ident from $identity:expr, $combine:ident;
       $(#[$method_doc:meta])* $method:ident $hidden:ident, $kernel:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<T>(T);

        impl<T: Number> $name<T> {
            $(#[$method_doc])*
            #[inline(always)]
            pub fn $method(&mut self, value: T) {
                self.0 = T::$combine(self.0, value);
            }

            #[doc(hidden)]
            #[inline(always)]
            pub fn $hidden(&mut self, value: T) -> BuiltIn<()> {
                self.$method(value);
                built_in(())
            }
        }

        #[device]
        fn $kernel<T: Number>(part: &T, whole: &mut $name<T>) {
            whole.$method(*part);
        }

        impl<T: Number> Reducer for $name<T> {
            type Number = T;
            const REDUCTION: Reduction = Reduction::$name;
            const IDENTITY: Self = Self($identity);

            #[inline(always)]
            fn combined(&self, other: &Self) -> Self {
                Self(T::$combine(self.0, other.0))
            }

            #[inline(always)]
            fn result(&self) -> T {
                self.0
            }

            fn kernel() -> &'static Instance {
                static INSTANCES: Instances = Instances::new(&["parts", "whole"]);
                INSTANCES.get::<(Own<T>, Reduced<Self>), _, _>(#[inline(always)] |(part, whole)| $kernel::probe(part, whole))
            }
        }
    )*};
}

reducers! {
    /// A sum over the grid, as a kernel's parameter `&mut Sum<T>`. The caller passes data of one element, which is
    /// overwritten.
    ///
    /// The terms are added as a tree whose order depends only on the grid's shape. Integers wrap.
    Sum from T::ZERO, plus;
    /// Adds a term. An item may add any number of them.
    add add_as_device_fn, fold_sums;

    /// The least value that any item offers, as [`Sum`] is their sum. A NaN is ignored. With no offer it is the type's
    /// greatest value, or ∞.
    Min from T::IDENTITIES[0], least;
    /// Offers a value. An item may offer any number of them.
    offer offer_as_device_fn, fold_minima;

    /// The greatest value that any item offers, as [`Min`] is the least.
    Max from T::IDENTITIES[1], greatest;
    /// Offers a value. An item may offer any number of them.
    offer offer_as_device_fn, fold_maxima;
}

#[device]
fn write_identity<T: Data>(identity: T, result: &mut T) {
    *result = identity;
}

fn setter<T: Data>() -> &'static Instance {
    static INSTANCES: Instances = Instances::new(&["identity", "result"]);
    INSTANCES.get::<(ByValue<T>, OwnMut<T>), _, _>(|(identity, result)| write_identity::probe(identity, result))
}

/// `&mut Sum<T>`, `&mut Min<T>` or `&mut Max<T>`
pub struct Reduced<R>(PhantomData<R>);

// SAFETY: it writes one number for each leaf of the grid, which is what its operand has room for.
unsafe impl<R: Reducer> Parameters for Reduced<R> {
    const REDUCES: bool = true;
    type Given = Argument<R::Number>;
    type Item<'a> = &'a mut R;
    type Row<'a> = *mut R::Number;
    type Scratch = [R; LEAF];

    fn declare(into: &mut Vec<Signature>) {
        let fold = Fold { kernel: R::kernel, setter: setter::<R::Number>, identity: packed(R::IDENTITY.result()) };
        into.push(Signature { fold: Some(fold), ..signature::<R::Number>(Kind::Reduce(R::REDUCTION)) });
    }

    #[inline(always)]
    fn give(given: Self::Given, into: &mut Arguments) {
        into.push(given.0);
    }

    #[inline(always)]
    fn scratch() -> [R; LEAF] {
        [R::IDENTITY; LEAF]
    }

    #[inline(always)]
    unsafe fn row<'a>(operands: &'a [Operand<'a>], _: Line<'a>) -> *mut R::Number {
        operands[0].address.cast()
    }

    #[inline(always)]
    unsafe fn item<'a, 'r: 'a>(
        _: *mut R::Number,
        terms: &'a mut [R; LEAF],
        _: usize,
        lane: usize,
        _: bool,
    ) -> &'a mut R {
        // SAFETY: a leaf has no more items.
        let term = unsafe { terms.get_unchecked_mut(lane) };
        *term = R::IDENTITY;
        term
    }

    #[inline(always)]
    unsafe fn finish_leaf(results: *mut R::Number, terms: &mut [R; LEAF], len: usize, leaf: usize) {
        let result = if len == LEAF { fold_whole(terms) } else { fold_part(&mut terms[..len]) };
        // SAFETY: the caller's promise.
        unsafe { results.add(leaf).write(result) }
    }
}

/// By halves. The first three steps are taken together, so that each term is loaded once and no sum is stored.
#[inline(always)]
fn fold_whole<R: Reducer>(terms: &[R; LEAF]) -> R::Number {
    const EIGHTH: usize = LEAF / 8;
    let mut folded = [R::IDENTITY; EIGHTH];
    for lane in 0..EIGHTH {
        macro_rules! pair {
            ($eighth:literal) => {
                terms[$eighth * EIGHTH + lane].combined(&terms[($eighth + 4) * EIGHTH + lane])
            };
        }
        folded[lane] = pair!(0).combined(&pair!(2)).combined(&pair!(1).combined(&pair!(3)));
    }
    halved::<R, 1>(&halved::<R, 2>(&halved::<R, 4>(&halved::<R, 8>(&halved::<R, 16>(&folded)))))[0].result()
}

#[inline(always)]
fn halved<R: Reducer, const HALF: usize>(terms: &[R]) -> [R; HALF] {
    let mut folded = [R::IDENTITY; HALF];
    for lane in 0..HALF {
        folded[lane] = terms[lane].combined(&terms[HALF + lane]);
    }
    folded
}

/// By halves, leaving out the steps whose second operand would be the identity.
#[inline]
fn fold_part<R: Reducer>(mut terms: &mut [R]) -> R::Number {
    while terms.len() > 1 {
        let (lower, upper) = terms.split_at_mut(terms.len().next_power_of_two() / 2);
        lower.iter_mut().zip(upper).for_each(|(lower, upper)| *lower = lower.combined(upper));
        terms = lower;
    }
    terms[0].result()
}
