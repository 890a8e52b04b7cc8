//! The device under test, and data for it.

use std::fmt::Debug;

use weftline::kernels::Number;
use weftline::sim::{Model, Simulator};
use weftline::{Element, ErrorKind, Queue, Result, Runtime, RuntimeBuilder};

pub fn builder() -> RuntimeBuilder {
    if std::env::var("WEFTLINE_DEVICE").is_ok_and(|device| device == "sim") {
        Runtime::builder().simulate(&Simulator::with_devices(0, [Model::default()]))
    } else {
        Runtime::builder()
    }
}

pub fn start() -> (Runtime, Queue) {
    start_from(builder().zero_copy(false))
}

pub fn start_from(builder: RuntimeBuilder) -> (Runtime, Queue) {
    let runtime = builder.build().unwrap();
    let queue = runtime.default_device().new_queue();
    (runtime, queue)
}

/// 0, and each of the borders with its neighbours.
pub fn around(borders: &[usize]) -> impl Iterator<Item = usize> {
    [0].into_iter().chain(borders.iter().flat_map(|border| [border - 1, *border, border + 1]))
}

/// Random bits, so floats have NaNs of both signs, and every magnitude.
pub fn noise<T: Element>(len: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); len];
    fastrand::Rng::with_seed(len as u64).fill(bytemuck::cast_slice_mut(&mut values));
    values
}

/// `len` random choices among `values`.
pub fn drawn_from<T: Copy>(values: &[T], len: usize) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| values[random.usize(..values.len())]).collect()
}

/// Compares bits, and shows only the first difference.
#[track_caller]
pub fn assert_same<T: Element + Debug>(got: &[T], expected: &[T]) {
    let (len, name) = (expected.len(), std::any::type_name::<T>());
    assert_eq!(got.len(), len);
    if bytemuck::cast_slice::<T, u8>(got) != bytemuck::cast_slice::<T, u8>(expected) {
        let at = (0..len).find(|at| bytemuck::bytes_of(&got[*at]) != bytemuck::bytes_of(&expected[*at])).unwrap();
        panic!("element {at} of {len} of {name} is {:?}, not {:?}", got[at], expected[at]);
    }
}

/// Checks the kind of an error, that its message has each of `parts`, and that it names the line of this call.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let (error, caller) = (result.expect_err("the call should have failed"), std::panic::Location::caller());
    assert_eq!(error.kind(), kind, "{error}");
    let (text, place) = (error.to_string(), format!(" (at {}:{})", caller.file(), caller.line()));
    let message = text.strip_suffix(&place).unwrap_or_else(|| panic!("{place} is missing from: {text}"));
    parts.iter().for_each(|part| assert!(message.contains(part), "{part:?} is missing from: {text}"));
}

/// What the standard library does with an integer type.
pub trait Exact: Number + Ord + Debug {
    const RANGE: [Self; 2];
    fn wide(self) -> i128;
    fn wrapped(wide: i128) -> Self;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Exact for $integer {
            const RANGE: [Self; 2] = [Self::MIN, Self::MAX];
            fn wide(self) -> i128 {
                self as i128
            }
            fn wrapped(wide: i128) -> Self {
                wide as Self
            }
        }
    )*};
}
integers!(u8 i8 u16 i16 u32 i32 u64 i64 usize isize);

/// Calls a function that is generic over [`Exact`] for each such type.
macro_rules! for_each_integer {
    ($function:ident $arguments:tt) => {
        for_each_integer!($function $arguments: u8 i8 u16 i16 u32 i32 u64 i64 usize isize)
    };
    ($function:ident $arguments:tt: $($integer:ty)*) => {{
        $($function::<$integer> $arguments?;)*
        Ok(())
    }};
}
pub(crate) use for_each_integer;
