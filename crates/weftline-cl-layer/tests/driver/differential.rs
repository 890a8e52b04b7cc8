//! Seeded comparisons of recording with the driver's own answer to the same enqueue.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

/// How often each pair of answers came, with the first few examples.
#[derive(Default, Debug)]
struct Tally(BTreeMap<(i32, i32), (usize, Vec<String>)>);

impl Tally {
    fn add(&mut self, recorded: i32, direct: i32, case: impl FnOnce() -> String) {
        let (count, examples) = self.0.entry((recorded, direct)).or_default();
        *count += 1;
        examples.extend((*count <= 8).then(case));
    }

    /// The answers must agree, and each of `expected` must have come often enough to mean something.
    #[track_caller]
    fn check(&self, expected: &[i32]) {
        println!(
            "(recorded, direct): {:?}",
            self.0.iter().map(|(codes, (count, _))| (codes, count)).collect::<Vec<_>>()
        );
        let differing: Vec<_> = self.0.iter().filter(|((recorded, direct), _)| recorded != direct).collect();
        assert!(differing.is_empty(), "(recorded, direct): {differing:?}");
        for &code in expected {
            assert!(self.0.get(&(code, code)).is_some_and(|&(count, _)| count >= 10), "too few answers of {code}");
        }
    }
}

const KERNELS: &str = "
    kernel void count(global uint *total) { atomic_inc(total); }
    kernel __attribute__((reqd_work_group_size(4, 2, 1))) void fixed(global uint *total) { atomic_inc(total); }";

/// A driver compiles a kernel for each group size that it runs, so the valid ones are few.
fn random_range(random: &mut Rng, most: usize) -> [Vec<usize>; 3] {
    let dimensions = if random.u8(..20) == 0 { 4 * random.usize(0..2) } else { random.usize(1..4) };
    let groups = [[1, 1, 1], [4, 2, 1], [4, 2, 1], [3, 2, 2], [most, 2, 1], [2, most, 1], [most + 1, 1, 1], [4, 0, 1]];
    let group = groups[random.usize(..groups.len())];
    let local: Vec<_> = (0..dimensions).map(|d| group[d % 3]).collect();
    let size = |&size: &usize| if random.u8(..5) == 0 { random.usize(0..10) } else { size.max(1) * random.usize(1..4) };
    let mut global: Vec<_> = local.iter().map(size).collect();
    let mut offset: Vec<_> =
        (0..dimensions).map(|_| if random.u8(..30) == 0 { usize::MAX } else { random.usize(..9) }).collect();
    if random.bool() {
        offset.clear();
    }
    if random.u8(..10) != 0 {
        return [offset, global, local];
    }
    global.iter_mut().zip([8, 2, 1]).for_each(|(size, simple)| *size = simple);
    [offset, global, Vec::new()]
}

fn compare_launches(options: &str) {
    let rig = Rig::new();
    let program = rig.program(KERNELS, options);
    let partial_groups = options.ends_with("CL3.0") && rig.info::<u32>(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) != 0;
    let total = rig.zeros(1);
    let kernels = [c"count", c"fixed"].map(|name| make!(clCreateKernel(program, name.as_ptr())));
    kernels.iter().for_each(|&kernel| set(kernel, 0, total));
    let most = rig.info(CL_DEVICE_MAX_WORK_GROUP_SIZE);

    let (mut random, mut tally, mut items, mut partial) = (Rng::with_seed(5), Tally::default(), 0, 0);
    for _ in 0..1500 {
        let is_fixed = random.u8(..4) == 0;
        let [offset, global, local] = random_range(&mut random, most);
        let with =
            |local: &[usize]| launch_at(kernels[usize::from(is_fixed)], global.len() as u32, &offset, &global, local);
        let case = || format!("fixed {is_fixed}, offset {offset:?}, global {global:?}, local {local:?}");
        let recorded = rig.verdict(&with(&local));

        // Drivers let through a zero group, an overflowing offset, and a required group with more dimensions than the
        // launch. There the specification is the oracle.
        let valid_dimensions = (1..=3).contains(&global.len());
        let overflows = offset.iter().zip(&global).any(|(offset, &size)| offset.checked_add(size).is_none());
        if valid_dimensions && (local.contains(&0) || overflows || is_fixed && global.len() == 1) {
            let only_offset = overflows && recorded == CL_INVALID_GLOBAL_OFFSET;
            assert!(only_offset || recorded == CL_INVALID_WORK_GROUP_SIZE, "{recorded} for {}", case());
            continue;
        }
        // Drivers stop checking at an empty grid.
        if valid_dimensions && global.contains(&0) {
            assert!([0, CL_INVALID_WORK_GROUP_SIZE].contains(&recorded), "{recorded} for {}", case());
            continue;
        }
        // Drivers fail to assume a required group, so they are given it.
        let group = if is_fixed && local.is_empty() { &[4, 2, 1, 1][..global.len()] } else { &local };
        let direct = match with(group).enqueue(rig.queue) {
            // A group that is too long in one dimension is also too large in all, and either code is right.
            CL_INVALID_WORK_ITEM_SIZE if group.iter().product::<usize>() > most => CL_INVALID_WORK_GROUP_SIZE,
            direct => direct,
        };
        tally.add(recorded, direct, case);
        items += [recorded, direct].iter().filter(|&&code| code == 0).count() * global.iter().product::<usize>();
        partial += usize::from(recorded == 0 && global.iter().zip(group).any(|(size, group)| size % group != 0));
    }
    println!("{partial} launches had partial groups");
    tally.check(&[0, CL_INVALID_WORK_DIMENSION, CL_INVALID_WORK_GROUP_SIZE]);
    assert_eq!(rig.read(total), [items as u32]);
    assert_eq!(partial > 0, partial_groups);
}

#[test]
fn launches_of_opencl_c_1() {
    compare_launches("");
}

#[test]
fn launches_of_opencl_c_3() {
    compare_launches("-cl-std=CL3.0");
}

#[test]
fn launches_built_for_uniform_groups() {
    // NVIDIA's compiler refuses the option, and its devices have no partial groups to forbid.
    if !Rig::new().is_nvidia() {
        compare_launches("-cl-std=CL3.0 -cl-uniform-work-group-size");
    }
}

/// A command, its description, and the code that the specification demands if drivers are known to miss its fault.
type Case = (Command, String, Option<i32>);

/// Replays each command on one set of objects and enqueues it on another. The contents must stay equal.
fn compare_transfers(expected: &[i32], make: impl Fn(&mut Rng, [Handle; 4]) -> Case) {
    let rig = Rig::new();
    let sets = [(); 2].map(|()| {
        let [a, b] = [1, 2].map(|step| rig.holding(&(0..64u32).map(|i| i * 0x0103_0507u32 / step).collect::<Vec<_>>()));
        let [x, y] = [(); 2].map(|()| rig.image(CL_MEM_OBJECT_IMAGE3D, [4; 3]));
        for (from, to) in [(a, x), (b, y)] {
            ok(buffer_to_image(from, to, 0, &[0; 3], &[4; 3]).enqueue(rig.queue));
        }
        [a, b, x, y]
    });
    let scratch = rig.zeros(64);
    let contents = |[a, b, x, y]: [Handle; 4]| {
        let pixels = |image| {
            ok(image_to_buffer(image, scratch, 0, &[0; 3], &[4; 3]).enqueue(rig.queue));
            rig.read(scratch)
        };
        [rig.read(a), rig.read(b), pixels(x), pixels(y)]
    };
    let mut tally = Tally::default();
    for seed in 0..1500 {
        let [(recorded, case, missed), (direct, ..)] = sets.map(|objects| make(&mut Rng::with_seed(seed), objects));
        let direct = missed.unwrap_or_else(|| direct.enqueue(rig.queue));
        let recorded = if direct == 0 { rig.verdict(&recorded) } else { rig.recording(&recorded) };
        if (recorded, direct) == (0, 0) && tally.0.keys().all(|(recorded, direct)| recorded == direct) {
            assert_eq!(contents(sets[0]), contents(sets[1]), "{case}");
        }
        tally.add(recorded, direct, || case);
    }
    tally.check(expected);
}

fn triple(random: &mut Rng, range: std::ops::Range<usize>) -> [usize; 3] {
    [(); 3].map(|()| random.usize(range.clone()))
}

#[test]
fn copies() {
    compare_transfers(&[0, CL_INVALID_VALUE, CL_MEM_COPY_OVERLAP], |random, objects| {
        let (to, [a, b, size]) = (random.usize(..2), triple(random, 1..180));
        (
            copy(objects[0], objects[to], a, b, size),
            format!("{:?}", (to, a, b, size)),
            (to == 0 && a == b && a + size <= 256).then_some(CL_MEM_COPY_OVERLAP),
        )
    });
}

#[test]
fn fills() {
    compare_transfers(&[0, CL_INVALID_VALUE], |random, objects| {
        let pattern = [(); 16].map(|()| random.u8(..));
        let (width, offset, size) = (random.usize(0..=16), random.usize(..50) * 4, random.usize(1..50) * 4);
        (
            fill(objects[0], &pattern, width, offset, size),
            format!("{:?}", (width, offset, size)),
            (width > 0 && (size % width != 0 || offset % width != 0)).then_some(CL_INVALID_VALUE),
        )
    });
}

/// The bytes of a box, if its pitches are valid and it lies within a buffer.
fn bytes_of(origin: [usize; 3], [x, y, z]: [usize; 3], [row, slice]: [usize; 2]) -> Option<BTreeSet<usize>> {
    let row = if row == 0 { x } else { row };
    let slice = if slice == 0 { row * y } else { slice };
    let byte = |i| origin[0] + i % x + (origin[1] + i / x % y) * row + (origin[2] + i / x / y) * slice;
    (row >= x && slice >= row * y && slice % row == 0 && byte(x * y * z - 1) < 256)
        .then(|| (0..x * y * z).map(byte).collect())
}

#[test]
fn rectangles() {
    let is_nvidia = Rig::new().is_nvidia();
    compare_transfers(&[0, CL_INVALID_VALUE, CL_MEM_COPY_OVERLAP], |random, objects| {
        let (to, a, b, region) = (random.usize(..2), triple(random, 0..4), triple(random, 0..4), triple(random, 1..5));
        let [from, other] = [(); 2].map(|()| [[0, 0], [3, 0], [8, 0], [8, 32], [8, 36], [6, 48]][random.usize(..6)]);
        let onto = if to == 0 { from } else { other };
        // NVIDIA's driver refuses a valid box whose slices, taken at their full pitch, pass the end.
        let overhangs = |origin: [usize; 3], [row, slice]: [usize; 2]| {
            origin[0] + origin[1] * row + (origin[2] + region[2]) * slice > 256
        };
        let [a, b] = if is_nvidia && (overhangs(a, from) || overhangs(b, onto)) { [[0; 3]; 2] } else { [a, b] };
        let pitches = [from[0], from[1], onto[0], onto[1]];
        let missed = match (bytes_of(a, region, from), bytes_of(b, region, onto)) {
            (Some(read), Some(written)) => (to == 0 && !read.is_disjoint(&written)).then_some(CL_MEM_COPY_OVERLAP),
            _ => Some(CL_INVALID_VALUE),
        };
        (
            copy_rectangle(objects[0], objects[to], &a, &b, &region, pitches),
            format!("{:?}", (to, a, b, region, pitches)),
            missed,
        )
    });
}

#[test]
fn images() {
    compare_transfers(&[0, CL_INVALID_VALUE, CL_MEM_COPY_OVERLAP], |random, [buffer, _, x, y]| {
        let (kind, offset) = (random.u8(..5), random.usize(..64) * 4);
        let (a, b, region) = (triple(random, 0..3), triple(random, 0..3), triple(random, 1..4));
        let command = match kind {
            0 => copy_image(x, x, &a, &b, &region),
            1 => copy_image(x, y, &a, &b, &region),
            2 => buffer_to_image(buffer, x, offset, &a, &region),
            3 => image_to_buffer(y, buffer, offset, &a, &region),
            _ => fill_image(y, &[(); 4].map(|()| random.u32(..256)), &a, &region),
        };
        let leaves = |origin: [usize; 3]| (0..3).any(|d| origin[d] + region[d] > 4);
        let missed = (leaves(a) || kind < 2 && leaves(b)).then_some(CL_INVALID_VALUE);
        (command, format!("{:?}", (kind, offset, a, b, region)), missed)
    });
}
