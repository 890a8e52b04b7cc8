//! Each construct means in a kernel what it means in Rust.

#![allow(clippy::all, unused_assignments, reason = "the point is to use every construct, awkward or not")]

use weftline::prelude::*;

use crate::support::map;

/// Makes each body a kernel and a plain function, and compares them for `x` from -12 to 12.
macro_rules! same_as_rust {
    ($(fn $name:ident($x:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            #[kernel]
            fn $name(input: &i32, out: &mut [i32; 6]) {
                let $x = *input;
                *out = $body;
            }
            let (inputs, plain) = (Vec::from_iter(-12..=12), |&$x: &i32| -> [i32; 6] { $body });
            assert_eq!(map(&inputs, |from, to| $name(from, to)), Vec::from_iter(inputs.iter().map(plain)));
        }
    )*};
}

const LIMIT: i32 = 4;
const PRIMES: [[i32; 3]; 2] = [[2, 3, 5], [7, 11, 13]];
const ORIGIN: Body = Body { at: Point(3, -4), mass: 2, is_fixed: true, trail: [(1, 0.5), (2, 1.5)] };
static OFFSETS: [i16; 3] = [-1, 0, 1];
type Wide = i64;

#[derive(Clone, Copy, Data)]
struct Point<T>(T, T);

/// With padding, and an order of fields that Rust is free to change.
#[derive(Clone, Copy, Data)]
struct Body {
    is_fixed: bool,
    at: Point<i64>,
    mass: u8,
    trail: [(u8, f32); 2],
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Data)]
enum Phase {
    Solid = -3,
    Liquid,
    Gas = 100,
}

#[device]
impl Body {
    const HEAVY: u8 = 5;

    fn push(&mut self, by: i64) -> i64 {
        if self.is_fixed {
            return 0;
        }
        self.at.0 += by;
        self.at.0
    }

    fn freed(mut self) -> Self {
        self.is_fixed = false;
        self
    }

    /// The name of a built-in method too.
    fn abs(&self) -> i64 {
        self.at.0.abs() + self.at.1.abs()
    }
}

#[device]
fn total(values: &[i32]) -> i32 {
    let mut sum = 0;
    for value in values {
        sum = 3 * sum + value;
    }
    sum
}

#[device]
fn greatest<const N: usize>(values: &mut [i32; N]) -> &mut i32 {
    let mut best = 0;
    for index in 1..N {
        if values[index] > values[best] {
            best = index;
        }
    }
    &mut values[best]
}

#[device]
fn next(counter: &mut i32) -> i32 {
    *counter += 1;
    *counter
}

same_as_rust! {
    fn patterns_and_shadowing(x) {
        let (a, [b, .., c], Point(d, _)) = (x, [x + 1, 0, 0, x * 2], Point(x - 1, 0));
        let a = a * 3;
        let whole @ (e, _) = (a + b, c);
        let late;
        let r#type = { let a = a + 1; a };
        if x > 0 { late = r#type } else { late = -a }
        let (mut p, mut q);
        (p, q) = (d, e);
        [p, q] = [q, p + whole.1];
        let &(ref_free, _) = &(p, q);
        let r#plain = 1;
        [a, late, p, q, ref_free, plain]
    }

    fn constants_and_aliases(x) {
        const LOCAL: Wide = 5_000_000_000;
        let row = PRIMES[(x & 1) as usize];
        [
            row[x.rem_euclid(3) as usize],
            ((LOCAL + x as Wide) >> 3) as i32,
            (5_000_000_000 as u64 % 1000) as i32 + const { LIMIT * 2 },
            OFFSETS[x.unsigned_abs() as usize % 3] as i32,
            (ORIGIN.trail[(x & 1) as usize].1 * 10.0) as i32 + Body::HEAVY as i32,
            total(&PRIMES[1]) + b'a' as i32 + 0b101 + 0o17 + 0xf_f,
        ]
    }

    fn matches(x) {
        let phase = if x < 0 { Phase::Solid } else if x < 5 { Phase::Liquid } else { Phase::Gas };
        [
            match x { LIMIT => 1, -3 | 7 => 2, i32::MIN..-8 => 3, n @ 0..=2 => n, n if n % 2 == 0 => -n, 9.. => 4, _ => 5 },
            match (x > 0, x & 3) { (true, 0) => 1, (false, 1 | 2) => 2, (_, n) => 10 + n },
            match [x & 1, x & 2] { [0, 0] => 1, [a, b] => a - b },
            match phase { Phase::Solid => 1, Phase::Liquid | Phase::Gas => phase as i32 },
            matches!(x, 1..=3 | 10 if x != 2) as i32 + 2 * (phase > Phase::Solid) as i32,
            match &(x, 1) { (0, b) => *b, (a, b) => a + b },
        ]
    }

    fn loops_and_jumps(x) {
        let (mut a, mut b, mut n) = (0, 0, x);
        while n > 0 { n -= 3; if n == 4 { continue; } a += n; }
        let c = loop { n += 5; if n > 6 { break n * 2; } };
        'rows: for i in 0..5 {
            for j in 0..5 {
                if i * j == x { break 'rows; }
                if j > i { continue 'rows; }
                b = b * 2 % 1000 + j;
            }
        }
        let d = 'early: { if x & 1 == 0 { break 'early 7; } x };
        let (mut e, mut f) = (0, 0);
        for byte in 250..=255u8 { e += byte as i32; }
        for i in (x..=i32::from(x as i8 / 2)).rev() { f = f * 2 + i; }
        [a, b, c, d, e, f]
    }

    fn iterators(x) {
        let (values, skipped, mut out) = ([x, 2, -3, x * x, 5, 8], x.unsigned_abs() as usize % 8, [0; 6]);
        for i in (x..10).step_by(3).rev() { out[0] = out[0] * 2 + i; }
        for (i, (a, &b)) in values.iter().zip(&values[2..]).enumerate().rev() { out[1] = out[1] * 2 + i as i32 * a + b; }
        for value in values.iter().copied().skip(skipped).take(3) { out[2] = out[2] * 2 + value; }
        for value in values.into_iter().rev().step_by(skipped + 1) { out[3] = out[3] * 2 + value; }
        for (slot, i) in out[4..].iter_mut().zip((0..x).rev()) { *slot = i; }
        for slot in &mut out { *slot += 1; }
        for [a, b] in [[1, x], [x, 2]] { out[5] += a - b; }
        out
    }

    fn slices_and_references(x) {
        let (mut values, mut other, at) = ([x, 2, -3, 7, 5], [1; 5], x.unsigned_abs() as usize % 5);
        let mut rest = &values[..];
        let mut sum = 0;
        while !rest.is_empty() { sum = sum * 2 + rest[0]; rest = &rest[rest.len().min(2)..]; }
        let chosen;
        if x > 0 { chosen = &values[..=at] } else { chosen = &values[at..] }
        let (first, inner) = (total(chosen), total(&values[1..][..at]));
        *greatest(&mut values) -= 20;
        values[values.len() - 1] += 1;
        values.swap(0, at);
        other[at..].fill(x);
        let (mut front, mut back) = (&mut values, &mut other);
        for _ in 0..at { back[0] += front[1]; std::mem::swap(&mut front, &mut back); }
        [sum, first, inner, total(&values), total(&other), (values == other) as i32 + ([x, 1] != [3, 1]) as i32]
    }

    fn structs_and_methods(x) {
        let mut body = Body { mass: x as u8, is_fixed: x > 3, ..ORIGIN };
        let (moved, copy) = (body.push(x as i64), body);
        body.trail[1].0 += 3;
        let Body { at: Point(east, _), trail: [_, (tag, _)], .. } = &mut body;
        *east += *tag as i64;
        let pushed = Body::push(&mut copy.freed(), 2);
        [moved as i32, pushed as i32, body.abs() as i32, body.mass as i32, copy.trail[1].0 as i32, body.is_fixed as i32]
    }

    fn order_of_evaluation(x) {
        let (mut n, mut slots) = (x, [0; 4]);
        let a = n + next(&mut n) * n;
        slots[(next(&mut n) & 3) as usize] = next(&mut n);
        slots[(next(&mut n) & 3) as usize] += next(&mut n);
        let b = (x > 0 && next(&mut n) > 9 || next(&mut n) < 0) as i32;
        let Point(c, d) = Point { 1: next(&mut n), 0: n * 2 };
        n += { n = 1; 2 };
        [a, total(&slots), b, c - d, n.min({ n = 0; 9 }), (x != 0 && 12 / x > 2) as i32]
    }

    fn comparisons_and_casts(x) {
        let (real, nan) = (x as f32 * 40.5, f32::NAN);
        [
            ((x & 3, real) < (2, 0.0)) as i32 + 2 * ((nan, 1) <= (nan, 2)) as i32 + 4 * ((x, &1) >= (3, &1)) as i32,
            (real as u8) as i32 + (real as i8) as i32 + nan as i32,
            (x as u16 as f64 / 7.0) as i32 + (x as u64 >> 60) as i32,
            (-2..3).contains(&x) as i32 + 2 * (0.0..=81.0).contains(&real) as i32 + 4 * (..0).contains(&x) as i32,
            std::cmp::max(x, 2) + std::cmp::min(x, -1) + i32::from(x > 2),
            { let wide: i64 = x.into(); (wide << 33 >> 32) as i32 ^ !x },
        ]
    }
}

#[test]
fn a_macros_own_variable_does_not_hide_its_callers() {
    macro_rules! with_offset {
        ($name:ident, $x:ident, $value:expr) => {
            #[kernel]
            fn $name($x: &i32, out: &mut i32) {
                let x = &100;
                *out = $value + *x;
            }
        };
    }
    with_offset!(doubled, x, *x * 2);
    assert_eq!(map(&[1, 2], |from, to| doubled(from, to)), [102, 104]);
}

#[test]
fn an_element_keeps_what_a_kernel_does_not_assign() {
    #[kernel]
    fn partly(which: &u32, early: &mut [u32; 2], skipped: &mut [u32; 3], read: &mut u32, large: &mut [u32; 20]) {
        for index in 0..3 {
            if index == *which as usize {
                continue;
            }
            skipped[index] = 0;
        }
        let old = &*read;
        *read = *old + 1;
        for index in 0..19 {
            large[index] = 0;
        }
        early[0] = 0;
        if *which == 1 {
            return;
        }
        early[1] = 0;
    }
    let (runtime, queue) = crate::support::start();
    let (which, read) = (runtime.buffer_from(&[1, 5]).unwrap(), runtime.buffer_from(&[7; 2]).unwrap());
    let (early, skipped) = (runtime.buffer_from(&[[7; 2]; 2]).unwrap(), runtime.buffer_from(&[[7; 3]; 2]).unwrap());
    let large = runtime.buffer_from(&[[7; 20]; 2]).unwrap();
    queue.run(partly(&which, &early, &skipped, &read, &large)).unwrap();
    assert_eq!((early.to_vec().unwrap(), skipped.to_vec().unwrap()), (vec![[0, 7], [0, 0]], vec![[0, 7, 0], [0; 3]]));
    assert_eq!((read.to_vec().unwrap(), &large.to_vec().unwrap()[1][18..]), (vec![8; 2], &[0, 7][..]));
}

#[test]
fn values_arrive_whatever_their_layout() {
    #[kernel]
    fn open(flag: bool, body: Body, phase: Phase, pair: (u8, f64), input: &i64, out: &mut [i64; 4]) {
        let trail = body.trail[1].0 as f32 * body.trail[1].1;
        *out = [
            flag as i64 + *input,
            body.at.1 + body.mass as i64 + trail as i64,
            phase as i64,
            (pair.0 as f64 * pair.1) as i64,
        ];
    }
    assert_eq!(map(&[10], |from, to| open(true, ORIGIN, Phase::Liquid, (200, 0.5), from, to)), [[11, 1, -2, 100]]);
}

#[test]
fn a_types_own_comparisons_and_clone_are_used_on_no_device() {
    #[derive(Copy, Data)]
    #[repr(u64)]
    enum Contrary {
        Low = 1,
        Middle,
        High = u64::MAX,
    }
    impl Clone for Contrary {
        fn clone(&self) -> Self {
            Self::Low
        }
    }
    impl PartialEq for Contrary {
        fn eq(&self, other: &Self) -> bool {
            *self as u64 != *other as u64
        }
    }
    impl PartialOrd for Contrary {
        fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
            (*other as u64).partial_cmp(&(*self as u64))
        }
    }

    macro_rules! comparisons {
        ($name:ident, $ty:ty, $low:expr, $middle:expr, $high:expr $(, #[$kernel:meta])?) => {
            $(#[$kernel])?
            fn $name(b: $ty, input: &usize, out: &mut [u8; 11]) {
                let (a, mut filled) = ([$low, $middle, $high][*input], [$low; 3]);
                filled.fill(a);
                let results = [
                    a == b, a != b, a < b, a <= b, a > b, a >= b, &a == &b, [a, b] == [b, b], (1, a) < (1, b),
                    (b..=$high).contains(&a), filled[0] as u64 == a as u64,
                ];
                for (out, result) in out.iter_mut().zip(results) {
                    *out = result as u8;
                }
            }
        };
    }
    comparisons!(of_variants, Contrary, Contrary::Low, Contrary::Middle, Contrary::High, #[kernel]);
    comparisons!(of_numbers, u64, 1, 2, u64::MAX);
    let expected = [0, 1, 2].map(|input| {
        let mut out = [0; 11];
        of_numbers(2, &input, &mut out);
        out
    });
    assert_eq!(map(&[0, 1, 2], |from, to| of_variants(Contrary::Middle, from, to)), expected);
}
