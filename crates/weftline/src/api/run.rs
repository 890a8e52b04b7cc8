//! Calls of Rust kernels: what may be passed to one, and running it on one device or several.

use std::marker::PhantomData;
use std::sync::Arc;

use weftline_ir::Dialect;

use super::arrays::{Array, Bounded, Region};
use super::{Buffer, Device, Element, Event, Param, Queue, label, refusal};
use crate::dispatch::{self, Call, Given, Share, Window};
use crate::engine::Task;
use crate::error::{ErrorKind, Result};
use crate::language::{Argument, Data, KernelCall, packed};

/// If a driver has less memory than it says, a call is cut again for this part of it, and then for the next.
const SQUEEZES: [usize; 4] = [1, 2, 4, 16];

/// Data of `T`s: a reference to a [`Buffer`] or an [`Array`], or a [`Region`]. Sealed.
#[diagnostic::on_unimplemented(
    message = "this parameter needs data of `{T}`, not `{Self}`",
    note = "pass `&buffer`, `&array`, `buffer.slice(..)` or `array.region(..)`"
)]
pub trait DataArg<T>: Sized {
    #[doc(hidden)]
    fn into_argument(self) -> Argument<T>;
}

/// What a by-value parameter takes: a `T`, a `&`[`Param`], or data of one element, which is read on the device. Sealed.
#[diagnostic::on_unimplemented(
    message = "this parameter needs a `{T}`, not `{Self}`",
    note = "pass a value, a `&Param`, or data of one element"
)]
pub trait ValueArg<T>: Sized {
    #[doc(hidden)]
    fn into_argument(self) -> Argument<T>;
}

/// What a [`Near`](crate::arrays::Near) parameter takes: data, `data.wrapping()` or `data.padded(value)`. Sealed.
#[diagnostic::on_unimplemented(
    message = "this parameter needs data of `{T}`, not `{Self}`",
    note = "pass `&array` or `array.region(..)`, perhaps with `.wrapping()` or `.padded(value)`"
)]
pub trait NearArg<T>: Sized {
    #[doc(hidden)]
    fn into_argument(self) -> Argument<T>;
}

/// The elements that data stands for.
pub(crate) fn window_of<T>(data: impl DataArg<T>) -> Window {
    let Given::Data(window) = data.into_argument().0 else { unreachable!("all data is a window") };
    window
}

macro_rules! data {
    ($([$($generics:tt)*] $data:ty: |$this:ident| $window:expr;)*) => {$(
        data!(@for DataArg [$($generics)*] $data: |$this| $window);
        data!(@for ValueArg [$($generics)*] $data: |$this| $window);
        data!(@for NearArg [$($generics)*] $data: |$this| $window);
    )*};
    (@for $name:ident [$($generics:tt)*] $data:ty: |$this:ident| $window:expr) => {
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> $name<T> for $data {
            #[inline]
            fn into_argument($this) -> Argument<T> {
                Argument(Given::Data($window), PhantomData)
            }
        }
    };
}

data! {
    [] &Buffer<T>: |self| Window::flat(&self.core);
    [] &&Buffer<T>: |self| Window::flat(&self.core);
    [] &mut Buffer<T>: |self| Window::flat(&self.core);
    [] &Arc<Buffer<T>>: |self| Window::flat(&self.core);
    [const N: usize] &Array<T, N>: |self| self.window();
    [const N: usize] &&Array<T, N>: |self| self.window();
    [const N: usize] &mut Array<T, N>: |self| self.window();
    [const N: usize] &Arc<Array<T, N>>: |self| self.window();
    [const N: usize] Region<T, N>: |self| self.window;
    [const N: usize] &Region<T, N>: |self| self.window.clone();
}

#[diagnostic::do_not_recommend]
impl<T: Data> ValueArg<T> for T {
    #[inline]
    fn into_argument(self) -> Argument<T> {
        Argument(Given::Value(packed(self), None), PhantomData)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element> ValueArg<T> for &Param<T> {
    #[inline]
    fn into_argument(self) -> Argument<T> {
        Argument(Given::Value(self.0.lock().clone(), Some(self.0.clone())), PhantomData)
    }
}

impl<T: Element> NearArg<T> for Bounded<T> {
    fn into_argument(self) -> Argument<T> {
        Argument(Given::Bounded(self.window, Box::new(self.boundary)), PhantomData)
    }
}

impl Queue {
    /// Runs a call of a [`#[kernel]`](crate::kernels::kernel) function on this queue's device, or on all of them if it
    /// comes from [`across`](Self::across). A call that does not fit in a device's memory is streamed through it. A
    /// fault in the kernel fails its task with `TaskFailed`.
    ///
    /// # Errors
    /// `LengthMismatch` if the arguments' shapes differ; `Aliased` if written data overlaps another argument;
    /// `OutOfBounds` for a bad region; `InvalidArgument`, also for a call with no grid; `Unsupported` if the kernel is
    /// past a limit, or needs a type that the device lacks; `OutOfMemory`, `HostWriteAlive` or `DeviceLost`.
    #[track_caller]
    #[inline]
    pub fn run(&self, call: KernelCall) -> Result<Event> {
        self.check(call, |call| {
            if self.shares().is_empty() && !self.is_recording() && dispatch::is_one_launch(self.engine(), call) {
                let mut task = Task::new(self.device().index, call.label());
                match dispatch::task(self.engine(), call, &mut task).and_then(|()| self.submit(&mut task)) {
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                    outcome => return outcome,
                }
            }
            self.run_in_parts(call)
        })
    }

    #[track_caller]
    #[inline(always)]
    fn check<R>(&self, call: KernelCall, then: impl FnOnce(&Call) -> Result<R>) -> Result<R> {
        let (label, device) = (self.admit(label(call.instance.name))?, self.device().index);
        dispatch::check(self.engine(), call.instance, call.arguments, call.over, device, label, then)
    }

    fn run_in_parts(&self, call: &Call) -> Result<Event> {
        let (engine, mut refused) = (self.engine(), None);
        for squeeze in SQUEEZES {
            let mut tasks = Vec::new();
            for launch in dispatch::cut(engine, call, self.shares(), squeeze)? {
                let mut task = Task::new(launch.device(), launch.label());
                dispatch::task(engine, &launch, &mut task)?;
                task.call = self.may_be_replayed().then(|| Arc::new(launch) as _);
                tasks.push(task);
            }
            match self.submit_all(tasks, call.label()) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => refused = refused.or(Some(error)),
                outcome => return outcome,
            }
        }
        Err(refused.expect("there was an attempt"))
    }

    /// This same queue, whose [`run`](Self::run) gives each of `devices` an equal part of a grid's first dimension. The
    /// results are the same as on one device, [as far as devices agree](crate::kernels). Other commands, and kernels with
    /// atomics, use the first device.
    ///
    /// ```
    /// use weftline::prelude::*;
    ///
    /// #[kernel]
    /// fn count(at: At<1>, out: &mut u32) {
    ///     *out = at[0] as u32;
    /// }
    /// # let runtime = Runtime::new()?;
    /// let both = runtime.default_device().new_queue().across(&[runtime.default_device(), runtime.device("host")?])?;
    /// let out = runtime.zeros(4)?;
    /// both.run(count(&out))?;
    /// assert_eq!(out.to_vec()?, [0, 1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no device, or one is of another runtime.
    #[track_caller]
    pub fn across(&self, devices: &[Device]) -> Result<Queue> {
        self.across_weighted(&devices.iter().map(|device| (device.clone(), 1.0)).collect::<Vec<_>>())
    }

    /// As [`across`](Self::across), with parts in proportion to the weights.
    ///
    /// # Errors
    /// The same, and if a weight is not a positive, finite number.
    #[track_caller]
    pub fn across_weighted(&self, devices: &[(Device, f64)]) -> Result<Queue> {
        let (label, heaviest) = (label("across"), devices.iter().map(|(_, weight)| *weight).fold(0.0, f64::max));
        let refuse = |why: String| Err(refusal(label, ErrorKind::InvalidArgument, why));
        let share = |(device, weight): &(Device, f64)| match *weight {
            _ if !Arc::ptr_eq(device.engine(), self.engine()) => {
                refuse(format!("{} belongs to another runtime", device.selector()))
            }
            weight if weight > 0.0 && weight.is_finite() => {
                Ok(Share { device: device.index, weight: weight / heaviest })
            }
            weight => {
                refuse(format!("{} has the weight {weight}, which is not positive and finite", device.selector()))
            }
        };
        match devices.first() {
            Some((first, _)) => Ok(self.on(first).sharing(devices.iter().map(share).collect::<Result<_>>()?)),
            None => Err(refusal(label, ErrorKind::InvalidArgument, "it needs at least one device")),
        }
    }

    /// The CUDA C that a call becomes, whatever this queue's device. It depends on the call's shapes, so the call is
    /// checked; nothing runs. The text is for reading, and may change in any release.
    ///
    /// # Errors
    /// Those of [`run`](Self::run) that concern the call itself.
    #[track_caller]
    pub fn cuda_source(&self, call: KernelCall) -> Result<String> {
        self.check(call, |call| dispatch::source(self.engine(), call, Dialect::Cuda))
    }

    /// As [`cuda_source`](Self::cuda_source), in OpenCL C.
    ///
    /// # Errors
    /// The same.
    #[track_caller]
    pub fn opencl_source(&self, call: KernelCall) -> Result<String> {
        self.check(call, |call| dispatch::source(self.engine(), call, Dialect::OpenCl))
    }
}
