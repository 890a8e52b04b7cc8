//! A kernel with its arguments, as `#[kernel]` functions return it.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::OnceLock;

use weftline_ir::syntax::Probe;

use super::host_loop::{self, Parameters};
use super::probes::Describe;
use crate::dispatch::{Arguments, Given, Instance};

/// A kernel and its arguments, for [`Queue::run`](crate::Queue::run). Nothing is checked or run until then.
#[must_use = "a call does nothing until it is given to `Queue::run`"]
#[derive(Clone)]
pub struct KernelCall {
    pub(crate) instance: &'static Instance,
    pub(crate) arguments: Arguments,
    /// The rank, and the last three lengths.
    pub(crate) over: Option<(usize, [usize; 3])>,
}

impl KernelCall {
    /// Gives the call a grid of this shape. A kernel needs that if none of its arguments has an element for each item.
    pub fn over<const N: usize>(self, shape: [usize; N]) -> Self {
        Self { over: Some((N, crate::dispatch::aligned(shape, 1))), ..self }
    }
}

impl fmt::Debug for KernelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelCall({})", self.instance.name)
    }
}

/// What a caller has passed for a parameter of `T`s. If it is data, `T` is its buffer's element.
pub struct Argument<T>(pub(crate) Given, pub(crate) PhantomData<fn(T) -> T>);

/// The instances of one kernel, which has several if it is generic. Each is compiled when it is first called.
pub struct Instances {
    names: &'static [&'static str],
    first: OnceLock<&'static Link>,
}

/// The list only grows, so that a call finds its instance with no lock.
struct Link {
    /// Of the parameters and the body together.
    id: TypeId,
    instance: Instance,
    next: OnceLock<&'static Link>,
}

impl Instances {
    /// `names` are those of the parameters.
    pub const fn new(names: &'static [&'static str]) -> Self {
        Self { names, first: OnceLock::new() }
    }

    /// `body` runs one item, and is what its description describes.
    #[inline]
    pub fn call<P: Parameters, D: Describe, F>(&self, body: F, given: P::Given) -> KernelCall
    where
        F: Fn(P::Item<'_>) -> (D, ()) + Copy + Send + Sync + 'static,
    {
        let mut arguments = Arguments::new();
        P::give(given, &mut arguments);
        KernelCall { instance: self.get::<P, D, F>(body), arguments, over: None }
    }

    #[inline]
    pub(super) fn get<P: Parameters, D: Describe, F>(&self, _: F) -> &'static Instance
    where
        F: Fn(P::Item<'_>) -> (D, ()) + Copy + Send + Sync + 'static,
    {
        self.find(TypeId::of::<(P, F)>(), |names| {
            let (mut signature, mut probes) = (Vec::new(), Vec::new());
            P::declare(&mut signature);
            D::describe(&mut probes);
            let Some(Probe::Callee(describe)) = probes.pop() else { panic!("a kernel's body describes a function") };
            Instance::new(describe(), names, signature, host_loop::run::<P, D, F>)
        })
    }

    #[inline]
    fn find(&self, id: TypeId, make: fn(&'static [&'static str]) -> Instance) -> &'static Instance {
        let mut next = &self.first;
        loop {
            let link = next
                .get_or_init(|| Box::leak(Box::new(Link { id, instance: make(self.names), next: OnceLock::new() })));
            if link.id == id {
                return &link.instance;
            }
            next = &link.next;
        }
    }
}
