//! Functions, types and kernels from elsewhere, and generic ones.

use weftline::prelude::*;
use weftline_kernel_tests::{Complex, scale, weighted as renamed};

use crate::support::{map, start};

#[test]
fn functions_and_types_come_from_another_crate() {
    #[kernel]
    fn mix<T: Float>(start: Complex<T>, input: &u32, out: &mut [T; 4]) {
        let mut number = Complex::new(input.cast::<T>(), start.parts()[1]);
        number.square();
        let [real, imaginary] = number.parts();
        *out = [real, imaginary, renamed(*input, 1).cast(), weftline_kernel_tests::weighted(*input, 2).cast()];
    }
    assert_eq!(map(&[3], |from, to| mix(Complex::new(0.0f32, 2.0), from, to)), [[5.0, 12.0, 30.0, 300.0]]);
    assert_eq!(map(&[1], |from, to| mix(Complex::new(0.0f64, 0.5), from, to)), [[0.75, 1.0, 10.0, 100.0]]);
}

#[test]
fn each_instance_of_a_kernel_has_its_own_types_and_constants() -> Result<()> {
    #[kernel]
    fn powers<const N: usize>(input: &u32, out: &mut u32) {
        *out = 0;
        for (power, base) in [*input; N].iter().enumerate() {
            *out += base.pow(power as u32);
        }
    }
    assert_eq!(
        [map(&[10], |from, to| powers::<2>(from, to)), map(&[10], |from, to| powers::<4>(from, to))],
        [[11], [1111]]
    );

    let (runtime, queue) = start();
    let (bytes, reals) = (runtime.buffer_from(&[100u8])?, runtime.buffer_from(&[100.0f32])?);
    queue.run(scale(3, &bytes))?;
    queue.run(scale(3.0, &reals))?;
    assert_eq!((bytes.to_vec()?, reals.to_vec()?), (vec![44], vec![300.0]));
    Ok(())
}
