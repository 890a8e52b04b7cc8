//! Copies to and from the arrays of the `ndarray` crate.

use ndarray::{ArrayRef, Dim, Dimension, IntoDimension};

use super::super::{Element, Runtime};
use super::{Array, Region};
use crate::error::Result;

impl Runtime {
    /// An array with a copy of these values, in whatever order they lie. It needs the `ndarray` feature.
    ///
    /// ```
    /// # use weftline::prelude::*;
    /// # let runtime = Runtime::new()?;
    /// let values = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let array = runtime.array_from_ndarray(&values.t())?;
    /// assert_eq!(array.to_vec()?, [1, 4, 2, 5, 3, 6]);
    /// assert_eq!(array.to_ndarray()?, values.t());
    /// assert_eq!(array.region([1..3, 1..2]).to_ndarray()?, ndarray::array![[5], [6]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros) and [`Buffer::shaped`](crate::Buffer::shaped).
    #[track_caller]
    pub fn array_from_ndarray<T: Element, const N: usize>(
        &self,
        values: &ArrayRef<T, Dim<[usize; N]>>,
    ) -> Result<Array<T, N>>
    where
        Dim<[usize; N]>: Dimension,
    {
        let shape = std::array::from_fn(|axis| values.shape()[axis]);
        if let Some(values) = values.as_slice() {
            return self.buffer_from(values)?.shaped(shape);
        }
        let mut array = self.zeros(values.len())?.shaped(shape)?;
        array.host_discard_write(..)?.iter_mut().zip(values.iter()).for_each(|(to, from)| *to = *from);
        Ok(array)
    }
}

macro_rules! to_ndarray {
    ($($data:ident)*) => {$(
        impl<T: Element, const N: usize> $data<T, N>
        where
            [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
            Dim<[usize; N]>: Dimension,
        {
            /// A copy of its values, in its shape. It needs the `ndarray` feature.
            ///
            /// # Errors
            /// As for [`Buffer::to_vec`](crate::Buffer::to_vec).
            #[track_caller]
            pub fn to_ndarray(&self) -> Result<ndarray::Array<T, Dim<[usize; N]>>> {
                Ok(ndarray::Array::from_shape_vec(self.shape(), self.to_vec()?).expect("the shape has these elements"))
            }
        }
    )*};
}
to_ndarray!(Array Region);
