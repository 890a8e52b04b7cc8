//! Atomics, with every item at the same few places.

use weftline::prelude::*;

use crate::support::start;

const ITEMS: usize = 1000;

#[kernel]
fn combine<T: AtomicNumber>(value: &T, cells: &[Atomic<T>], ticket: &mut T) {
    *ticket = cells[0].fetch_add(T::ONE);
    cells[1].fetch_sub(*value);
    cells[2].fetch_min(*value);
    cells[3].fetch_max(*value);
    cells[4].store(cells[5].load());
    cells[7].fetch_add(cells[6].swap(T::ONE));
}

fn combines<T: AtomicNumber + Element>() -> Result<()> {
    let (runtime, queue) = start();
    // For an unsigned integer, the negative ones are the greatest.
    let values: Vec<T> = (0..ITEMS as i64).map(|item| (item - 300).cast()).collect();
    let cells = runtime.buffer_from(&[0, 0, 5, 5, 0, 77, 3, 0].map(|cell| cell.cast::<T>()))?;
    let tickets = runtime.zeros(ITEMS)?;
    queue.run(combine(&runtime.buffer_from(&values)?, &cells, &tickets))?;

    let extreme =
        |wins: fn(&T, &T) -> bool| values.iter().copied().reduce(|a, b| if wins(&a, &b) { a } else { b }).unwrap();
    let mut expected = [1000, -199_500, 0, 0, 77, 77, 1, 1002i64].map(Number::cast);
    (expected[2], expected[3]) = (extreme(T::lt), extreme(T::gt));
    assert_eq!(cells.to_vec()?, expected);
    let mut tickets: Vec<usize> = tickets.to_vec()?.into_iter().map(Number::cast).collect();
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(0..ITEMS));
    Ok(())
}

#[test]
fn numbers_are_added_and_compared() -> Result<()> {
    [combines::<u32>, combines::<i32>, combines::<u64>, combines::<isize>, combines::<f32>, combines::<f64>]
        .iter()
        .try_for_each(|test| test())
}

#[kernel]
fn change_bits<T: AtomicNumber + Integer>(at: At<1>, cells: &[Atomic<T>], winners: &mut Sum<u32>) {
    let bit = T::ONE << (2 * at[0]);
    cells[0].fetch_or(bit);
    cells[1].fetch_and(!bit);
    cells[2].fetch_xor(at[0].cast::<T>() + T::ONE);
    winners.add((cells[3].compare_and_swap(T::MIN, T::MAX) == T::MIN) as u32);
}

fn changes_bits<T: AtomicNumber + Integer + Element>() -> Result<()> {
    let (runtime, queue) = start();
    let (cells, winners) = (runtime.buffer_from(&[T::ZERO, !T::ZERO, T::ZERO, T::MIN])?, runtime.zeros(1)?);
    queue.run(change_bits(&cells, &winners).over([ITEMS]))?;
    let even: T = 0x5555_5555_5555_5555u64.cast();
    assert_eq!((cells.to_vec()?, winners.to_vec()?), (vec![even, !even, ITEMS.cast(), T::MAX], vec![1]));
    Ok(())
}

#[test]
fn bits_are_changed_and_one_item_wins_an_exchange() -> Result<()> {
    changes_bits::<i32>().and_then(|()| changes_bits::<u64>())
}

#[test]
fn a_sum_of_denormals_is_not_flushed() -> Result<()> {
    #[kernel]
    fn add(term: f32, sum: &[Atomic<f32>]) {
        sum[0].fetch_add(term);
    }
    let (runtime, queue) = start();
    let sum = runtime.zeros(1)?;
    queue.run(add(f32::from_bits(3), &sum).over([ITEMS]))?;
    assert_eq!(sum.to_vec()?[0].to_bits(), 3000);
    Ok(())
}
