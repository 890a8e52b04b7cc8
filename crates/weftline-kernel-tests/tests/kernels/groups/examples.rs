use weftline::prelude::*;

use super::{matrix, start};
use weftline_examples::matmul::matmul;
use weftline_examples::softmax::softmax;
use weftline_examples::transpose::transpose;

fn product(a: &[f32], b: &[f32], [rows, inner, columns]: [usize; 3]) -> Vec<f32> {
    let element =
        |row: usize, column| (0..inner).fold(0.0, |sum, k| a[row * inner + k].mul_add(b[k * columns + column], sum));
    (0..rows * columns).map(|i| element(i / columns, i % columns)).collect()
}

#[test]
fn a_tiled_product_has_the_bits_of_a_plain_one_at_every_edge() -> Result<()> {
    let (runtime, queue) = start();
    for shape in [[1, 1, 1], [64, 16, 64], [63, 15, 65], [65, 17, 63], [130, 50, 200], [3, 0, 5], [0, 4, 5]] {
        let [rows, inner, columns] = shape;
        let (a, b) = (matrix(&runtime, [rows, inner])?, matrix(&runtime, [inner, columns])?);
        let (_, c) = matrix(&runtime, [rows, columns])?;
        queue.run(matmul(&a.1, &b.1, &c))?;
        assert!(c.to_vec()? == product(&a.0, &b.0, shape), "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_transpose_is_right_at_every_edge() -> Result<()> {
    let (runtime, queue) = start();
    for [rows, columns] in [[1, 1], [64, 64], [63, 65], [1, 300], [300, 1], [200, 129], [0, 7]] {
        let ((values, from), (_, to)) = (matrix(&runtime, [rows, columns])?, matrix(&runtime, [columns, rows])?);
        queue.run(transpose(&from, &to))?;
        let expected: Vec<_> = (0..values.len()).map(|i| values[i % rows * columns + i / rows]).collect();
        assert!(to.to_vec()? == expected, "{rows} by {columns}");
    }
    Ok(())
}

#[test]
fn tiles_of_a_region_leave_the_rest_of_the_array() -> Result<()> {
    let (runtime, queue) = start();
    let (values, array) = matrix(&runtime, [100, 150])?;
    queue.run(transpose(array.region([1..68, 2..72]), array.region([20..90, 80..147])))?;
    let mut expected = values.clone();
    for (row, column) in (0..70).flat_map(|row| (0..67).map(move |column| (row, column))) {
        expected[(20 + row) * 150 + 80 + column] = values[(1 + column) * 150 + 2 + row];
    }
    assert!(array.to_vec()? == expected);
    Ok(())
}

#[test]
fn a_softmax_is_close_to_exact_for_rows_of_any_length() -> Result<()> {
    let (runtime, queue) = start();
    for columns in [0, 1, 255, 256, 257, 3000] {
        let ((values, scores), (_, shares)) = (matrix(&runtime, [5, columns])?, matrix(&runtime, [5, columns])?);
        queue.run(softmax(&scores, &shares))?;
        for (scores, shares) in values.chunks(columns.max(1)).zip(shares.to_vec()?.chunks(columns.max(1))) {
            let total: f64 = scores.iter().map(|score| f64::from(*score).exp()).sum();
            let is_close =
                |(score, share): (&f32, &f32)| (f64::from(*score).exp() / total - f64::from(*share)).abs() < 1e-6;
            assert!(scores.iter().zip(shares).all(is_close), "{columns} columns");
        }
    }
    Ok(())
}

#[test]
fn groups_are_split_streamed_and_recorded_with_the_same_bits() -> Result<()> {
    let shape @ [rows, inner, columns] = [1030, 20, 300];
    let small = Runtime::builder().zero_copy(false).device_memory_limit(1 << 20).build()?;
    let (runtime, queue) = start();
    let both = queue.across(&[runtime.default_device(), runtime.device("host")?])?;
    for (runtime, queue) in [(&runtime, queue), (&runtime, both), (&small, small.default_device().new_queue())] {
        let (a, b) = (matrix(runtime, [rows, inner])?, matrix(runtime, [inner, columns])?);
        let (expected, (_, c)) = (product(&a.0, &b.0, shape), matrix(runtime, [rows, columns])?);
        queue.run(matmul(&a.1, &b.1, &c))?;
        assert!(c.to_vec()? == expected);
        let (_, c) = matrix(runtime, [rows, columns])?;
        queue.record(|queue| queue.run(matmul(&a.1, &b.1, &c)).map(drop))?.replay()?;
        assert!(c.to_vec()? == expected);
    }
    Ok(())
}
