//! Finds the loops in a list of steps.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use weftline_ir::pass::Repeated;

/// The longest round that is looked for.
const LONGEST_ROUND: usize = 64;

pub(super) fn rolled<T: Clone + Eq + Hash>(steps: &[T]) -> Vec<Repeated<T>> {
    let mut known = FxHashMap::default();
    let numbers: Vec<_> = steps.iter().enumerate().map(|(index, step)| *known.entry(step).or_insert(index)).collect();
    roll(&numbers, steps)
}

/// Takes, again and again, the round whose repetitions reach furthest, and the shortest of equals.
fn roll<T: Clone>(mut rest: &[usize], steps: &[T]) -> Vec<Repeated<T>> {
    let mut rolled = Vec::new();
    while let Some(first) = rest.first() {
        let times = |len: usize| rest.chunks_exact(len).take_while(|round| *round == &rest[..len]).count();
        let rounds =
            (1..=LONGEST_ROUND.min(rest.len() / 2)).map(|len| (len, times(len))).filter(|(_, times)| *times > 1);
        let (len, times) = rounds.rev().max_by_key(|(len, times)| len * times).unwrap_or((1, 1));
        rolled.push(if times > 1 {
            Repeated::Times(times, roll(&rest[..len], steps))
        } else {
            Repeated::Once(steps[*first].clone())
        });
        rest = &rest[len * times..];
    }
    rolled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(steps: &str) -> usize {
        let (rolled, mut unrolled) = (rolled(steps.as_bytes()), Vec::new());
        Repeated::for_each(&rolled, &mut |step| unrolled.push(*step));
        assert_eq!(unrolled, steps.as_bytes());
        Repeated::written(&rolled).len()
    }

    #[test]
    fn rounds_are_written_once_however_often_they_repeat() {
        assert_eq!(["", "a", "abc", "aaaa", "ababa"].map(written), [0, 1, 3, 1, 3]);
        assert_eq!(written(&format!("x{}y", "aaabc".repeat(1000))), 5);
    }
}
