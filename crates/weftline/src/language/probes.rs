//! How a function learns its own types. Every literal, constant and call in its body yields a pair: a description, which
//! has no size, and the value. A [`Slot`] keeps the description's type, and lets the value pass.

use std::marker::PhantomData;

use weftline_ir::syntax::{Function, Instance, Probe};

use super::data::{Data, packed};

/// A type that stands for some probes.
pub trait Describe: Copy {
    /// Adds them, in order.
    fn describe(probes: &mut Vec<Probe>);
}

macro_rules! markers {
    ($($(#[$doc:meta])* $name:ident<$($parameter:ident),*>;)*) => {$(
        $(#[$doc])*
        pub struct $name<$($parameter),*>(PhantomData<fn($($parameter),*) -> ($($parameter,)*)>);

        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            #[inline(always)]
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),*> Copy for $name<$($parameter),*> {}
    )*};
}

markers! {
    /// Takes on the type of a description.
    Slot<D>;
    /// Describes the type of a value, or of a built-in function's result.
    Typed<T>;
    /// Describes the value that a closure gives.
    Constant<F>;
    /// Describes the function whose syntax a closure gives, with its probes.
    Callee<F, P>;
}

impl<D> Slot<D> {
    /// One whose type is still to be inferred.
    #[inline(always)]
    #[allow(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// Gives the value.
    #[inline(always)]
    pub fn take<T>(self, described: (D, T)) -> T {
        described.1
    }
}

impl<T> Typed<T> {
    pub(super) const NEW: Self = Self(PhantomData);
}

/// Makes a closure again from its type.
#[inline(always)]
pub(super) fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "a kernel's constant cannot depend on a variable") };
    // SAFETY: it has no bytes. Each `F` that comes here is the type of a closure that was written out in a call, and
    // that captures nothing with a size, so no more is made here than evaluating that expression again would.
    unsafe { std::mem::zeroed() }
}

/// A value with its type.
#[inline(always)]
pub fn typed<T: Data>(value: T) -> (impl Describe + use<T>, T) {
    (Typed::<T>::NEW, value)
}

/// A constant with its value.
#[inline(always)]
pub fn constant<T: Data, F: Fn() -> T + Copy>(value: F) -> (impl Describe + use<T, F>, T) {
    (Constant::<F>(PhantomData), value())
}

/// The same, by reference.
#[inline(always)]
pub fn constant_place<T: Data, F: Fn() -> T + Copy>(_: F, place: &T) -> (impl Describe + use<T, F>, &T) {
    (Constant::<F>(PhantomData), place)
}

/// A function's own description.
#[inline(always)]
pub fn function<F: Fn() -> &'static Function + Copy, P: Describe>(_: F, _: P) -> Callee<F, P> {
    Callee(PhantomData)
}

/// Stands where a compile error has been reported.
pub fn never<T>() -> T {
    unreachable!("a program with this call does not compile")
}

/// Nothing implements it: a call needs it if its function is not marked.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot call this function, since it is not marked `#[device]`",
    label = "add `#[device]` to the function",
    note = "of the standard library, a kernel can call the methods of numbers, `mem::swap`, `cmp::min` and `cmp::max`"
)]
pub trait DeviceFunction {}

impl Describe for () {
    fn describe(_: &mut Vec<Probe>) {}
}

impl<A: Describe, B: Describe> Describe for (A, B) {
    fn describe(probes: &mut Vec<Probe>) {
        A::describe(probes);
        B::describe(probes);
    }
}

impl<D: Describe> Describe for Slot<D> {
    fn describe(probes: &mut Vec<Probe>) {
        D::describe(probes);
    }
}

impl<T: Data> Describe for Typed<T> {
    fn describe(probes: &mut Vec<Probe>) {
        probes.push(Probe::Type(T::ty()));
    }
}

impl<T: Data, F: Fn() -> T + Copy> Describe for Constant<F> {
    fn describe(probes: &mut Vec<Probe>) {
        probes.push(Probe::Constant(T::ty(), packed(conjure::<F>()()).to_vec()));
    }
}

impl<F: Fn() -> &'static Function + Copy, P: Describe> Describe for Callee<F, P> {
    fn describe(probes: &mut Vec<Probe>) {
        probes.push(Probe::Callee(|| {
            let mut probes = Vec::new();
            P::describe(&mut probes);
            Instance { function: conjure::<F>()(), probes }
        }));
    }
}

/// What a built-in method gives, if its result's type does not matter to the compiler.
pub(super) type BuiltIn<T> = (Typed<bool>, T);

#[inline(always)]
pub(super) fn built_in<T>(result: T) -> BuiltIn<T> {
    (Typed::NEW, result)
}
