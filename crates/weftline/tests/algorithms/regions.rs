//! Data that is part of a buffer: at any offset, and with gaps.

use weftline::algorithms::*;
use weftline::prelude::*;

use crate::support::*;

#[test]
fn slices_may_start_and_end_anywhere() -> Result<()> {
    let (runtime, queue) = start();
    let mut bytes = noise::<u8>(20_000);
    let (buffer, bins) = (runtime.buffer_from(&bytes)?, runtime.zeros::<u32>(3)?);
    for range in (0..17).flat_map(|start| [start..start + 3, start..9000 + 2 * start]) {
        histogram(&queue, buffer.slice(range.clone()), .., bins.slice(1..))?;
        let low = bytes[range.clone()].iter().filter(|byte| **byte < 128).count();
        assert_eq!(bins.to_vec()?, [0, low as u32, (range.len() - low) as u32]);
    }
    sort(&queue, buffer.slice(3..9001))?;
    inclusive_scan(&queue, buffer.slice(1..9998), buffer.slice(9999..19_996))?;
    bytes[3..9001].sort_unstable();
    (0..9997).fold(0u8, |sum, at| {
        bytes[9999 + at] = sum.wrapping_add(bytes[1 + at]);
        bytes[9999 + at]
    });
    assert_same(&buffer.to_vec()?, &bytes);
    Ok(())
}

#[test]
fn regions_are_taken_row_by_row_and_their_gaps_are_kept() -> Result<()> {
    let (runtime, queue) = start();
    let table = runtime.buffer_from(&[5, 1, 0, 9, 2, 2, 1, 9, 7, 3, 1, 9])?.shaped([3, 4])?;
    let (column, numbers) = (|at: usize| table.region([0..3, at..at + 1]), runtime.zeros::<i32>(4)?);
    sort_by_key(&queue, column(0), column(1))?;
    assert_eq!(table.to_vec()?, [2, 2, 0, 9, 5, 1, 1, 9, 7, 3, 1, 9]);
    compact(&queue, column(0), column(2), column(3), numbers.slice(..1))?;
    exclusive_scan(&queue, column(1), column(2))?;
    assert_eq!(table.to_vec()?, [2, 2, 0, 5, 5, 1, 2, 7, 7, 3, 3, 9]);
    minimum_with_position(&queue, table.region([1..3, 0..2]), numbers.slice(1..2), numbers.slice(2..3))?;
    sum(&queue, table.region([1..3, 0..2]), numbers.slice(3..))?;
    assert_eq!(numbers.to_vec()?, [2, 1, 1, 16]);

    let cube = runtime.buffer_from(&(0..27).rev().collect::<Vec<i32>>())?.shaped([3, 3, 3])?;
    let corner = cube.region([1..3, 0..2, 1..3]);
    let graph = queue.record(|queue| sort(queue, &corner).map(drop))?;
    graph.replay()?;
    assert_eq!(corner.to_vec()?, [3, 4, 6, 7, 12, 13, 15, 16]);
    assert_eq!(cube.region([0..3, 2..3, 0..1]).to_vec()?, [20, 11, 2]);
    Ok(())
}

#[test]
fn bad_regions_are_refused() -> Result<()> {
    let (runtime, q) = start();
    let table = runtime.zeros::<u32>(12)?.shaped([3, 4])?.named("table");
    let (left, middle) = (table.region([0..3, 0..2]), table.region([0..3, 1..3]));
    refused(sort(&q, table.region([0..3, 2..5])), ErrorKind::OutOfBounds, &["`sort`", "2..5", "`table`"]);
    refused(sort(&q, table.slice(5..13)), ErrorKind::OutOfBounds, &["5..13"]);
    refused(inclusive_scan(&q, &left, &middle), ErrorKind::Aliased, &["0..2", "1..3"]);
    refused(sum(&q, &left, &table), ErrorKind::LengthMismatch, &["`sum`", "`to`"]);
    let (one, none) = (runtime.zeros(1)?, table.slice(..0));
    refused(maximum_with_position(&q, &left, &one, &none), ErrorKind::LengthMismatch, &["`position` has 0"]);
    Ok(())
}
