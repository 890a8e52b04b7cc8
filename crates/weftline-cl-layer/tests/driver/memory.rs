//! The rules of buffer and SVM commands.

use crate::support::*;

const MAX: usize = usize::MAX;

#[test]
fn buffers_must_be_buffers() {
    let rig = Rig::new();
    let (buffer, image) = (rig.zeros(4), rig.image(CL_MEM_OBJECT_IMAGE2D, [4, 4, 1]));
    for bad in [null_mut(), image] {
        for command in [
            copy(bad, buffer, 0, 0, 4),
            copy(buffer, bad, 0, 0, 4),
            copy_rectangle(bad, buffer, &[0; 3], &[0; 3], &[1; 3], [0; 4]),
            copy_rectangle(buffer, bad, &[0; 3], &[0; 3], &[1; 3], [0; 4]),
            fill(bad, &[0], 1, 0, 4),
        ] {
            assert_eq!(rig.verdict(&command), CL_INVALID_MEM_OBJECT);
        }
    }
}

#[test]
fn copies_stay_in_bounds_and_apart() {
    let rig = Rig::new();
    let (a, b) = (rig.holding(&[1u32, 2, 3, 4]), rig.zeros(2));
    for (from, to, size) in [(9, 0, 8), (0, 1, 8), (MAX, 0, 2), (0, MAX, 2), (1, 1, MAX), (0, 0, 0)] {
        assert_eq!(rig.verdict(&copy(a, b, from, to, size)), CL_INVALID_VALUE, "{from} {to} {size}");
    }
    for (from, to) in [(0, 7), (7, 0), (4, 4)] {
        assert_eq!(rig.verdict(&copy(a, a, from, to, 8)), CL_MEM_COPY_OVERLAP);
    }
    ok(rig.verdict(&copy(a, b, 8, 0, 8)));
    ok(rig.verdict(&copy(a, a, 0, 8, 8)));
    assert_eq!((rig.read(a), rig.read(b)), (vec![1, 2, 1, 2], vec![3, 4]));
}

#[test]
fn sub_buffers_overlap_where_their_parent_does() {
    let rig = Rig::new();
    let parent = rig.zeros(1024);
    let (low, high) = (sub_buffer(parent, 0, 2048), sub_buffer(parent, 1024, 2048));
    assert_eq!(rig.verdict(&copy(low, high, 1024, 3, 4)), CL_MEM_COPY_OVERLAP);
    assert_eq!(rig.verdict(&copy(parent, high, 1027, 0, 4)), CL_MEM_COPY_OVERLAP);
    assert_eq!(rig.verdict(&copy(low, high, 0, 2045, 4)), CL_INVALID_VALUE);
    ok(rig.verdict(&copy(low, high, 0, 0, 1024)));
    let rows = |x, pitches| rig.recording(&copy_rectangle(low, high, &[x, 0, 0], &[0; 3], &[8, 2, 1], pitches));
    assert_eq!([rows(1031, [16, 0, 16, 0]), rows(1032, [16, 0, 16, 0])], [CL_MEM_COPY_OVERLAP, 0]);
    assert_eq!([rows(1032, [16, 0, 24, 0]), rows(1032, [16, 0, 32, 0])], [CL_MEM_COPY_OVERLAP, 0]);
}

#[test]
fn access_flags_do_not_restrict_copies_and_fills() {
    let rig = Rig::new();
    let [a, b] = [CL_MEM_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_ONLY]
        .map(|flags| make!(clCreateBuffer(rig.context, flags, 4, null_mut())));
    ok(Buffer::of(&rig, &[fill(a, &[1], 1, 0, 4), copy(a, b, 0, 0, 4)]).replay());
    assert_eq!(rig.read(b), [0x0101_0101]);
}

#[test]
fn rectangles_keep_their_rules() {
    let rig = Rig::new();
    let (a, b) = (rig.holding(&(0..16).collect::<Vec<u32>>()), rig.zeros(16));
    let (zero, region) = (&[0; 3][..], &[4, 2, 2][..]);
    for (from, to, region, pitches) in [
        (&[][..], zero, region, [0; 4]),
        (zero, &[], region, [0; 4]),
        (zero, zero, &[], [0; 4]),
        (zero, zero, &[4, 0, 1], [0; 4]),
        (zero, zero, region, [3, 0, 0, 0]),
        (zero, zero, region, [0, 0, 3, 0]),
        (zero, zero, region, [8, 8, 0, 0]),
        (zero, zero, region, [0, 0, 8, 20]),
        (&[49, 0, 0], zero, region, [0; 4]),
        (zero, &[0, 0, 7], region, [0; 4]),
        (&[0, 0, MAX / 8 + 1], zero, region, [0; 4]),
        (zero, zero, &[4, MAX / 4 + 2, 1], [0; 4]),
        (zero, zero, region, [MAX / 2 + 1, 0, 0, 0]),
    ] {
        let status = rig.verdict(&copy_rectangle(a, b, from, to, region, pitches));
        assert_eq!(status, CL_INVALID_VALUE, "{from:?} {to:?} {region:?} {pitches:?}");
    }
    let within = |to: [usize; 3], pitches| rig.verdict(&copy_rectangle(b, b, zero, &to, region, pitches));
    assert_eq!([within([32, 0, 0], [4, 8, 8, 16]), within([32, 0, 0], [4, 8, 4, 12])], [CL_INVALID_VALUE; 2]);
    for overlapping in [[3, 0, 0], [5, 0, 0], [0, 1, 0]] {
        assert_eq!(within(overlapping, [8, 32, 8, 32]), CL_MEM_COPY_OVERLAP);
    }
    assert_eq!(
        [within([4, 0, 0], [8, 32, 8, 32]), within([0, 2, 0], [8, 32, 8, 32]), within([0, 0, 2], [0; 4])],
        [0; 3]
    );
    ok(rig.verdict(&copy_rectangle(a, b, &[4, 1, 0], &[0, 0, 6], region, [8, 32, 0, 0])));
    assert_eq!(rig.read(b)[11..], [0, 3, 5, 11, 13]);
}

#[test]
fn fills_keep_their_rules() {
    let rig = Rig::new();
    let cells = rig.zeros(128);
    assert_eq!(rig.verdict(&fill(cells, &[], 4, 0, 4)), CL_INVALID_VALUE);
    for (pattern, offset, size) in
        [(0, 0, 4), (3, 0, 6), (256, 0, 256), (MAX, 0, 0), (4, 2, 4), (4, 0, 6), (4, 512, 4), (4, MAX - 3, 8)]
    {
        assert_eq!(
            rig.verdict(&fill(cells, &[1; 4], pattern, offset, size)),
            CL_INVALID_VALUE,
            "{pattern} {offset} {size}"
        );
    }
    ok(rig.verdict(&fill(cells, &[1; 4], 4, 0, 0)));
    assert_eq!(rig.read(cells), [0; 128]);
    let pattern: Vec<u8> = (0..128).collect();
    for size in (0..8).map(|power| 1 << power) {
        ok(rig.verdict(&fill(cells, &pattern[..size], size, 256, 256)));
        let bytes: Vec<u8> = rig.read(cells).into_iter().flat_map(u32::to_ne_bytes).collect();
        assert_eq!(bytes, [vec![0; 256], pattern[..size].repeat(256 / size)].concat());
    }
}

#[test]
fn svm_commands_keep_their_rules() {
    let rig = Rig::new();
    let svm = rig.svm(32);
    let at = |offset| svm.wrapping_byte_add(offset);
    for command in [
        svm_copy(null_mut(), svm, 4),
        svm_copy(svm, null_mut(), 4),
        svm_fill(null_mut(), &[0], 1, 4),
        svm_fill(at(2), &[0; 4], 4, 4),
        svm_fill(svm, &[], 4, 4),
        svm_fill(svm, &[0; 4], 0, 4),
        svm_fill(svm, &[0; 4], 3, 6),
        svm_fill(svm, &[0; 4], 256, 256),
        svm_fill(svm, &[0; 4], 4, 6),
    ] {
        assert_eq!(rig.verdict(&command), CL_INVALID_VALUE);
    }
    assert_eq!([svm_copy(svm, at(7), 8), svm_copy(at(7), svm, 8)].map(|c| rig.verdict(&c)), [CL_MEM_COPY_OVERLAP; 2]);
    let commands = [
        svm_fill(svm, &[0], 1, 32),
        svm_fill(svm, &[1], 1, 4),
        svm_copy(svm, at(8), 8),
        svm_copy(svm, at(16), 0),
        svm_fill(svm, &[2], 1, 0),
    ];
    ok(Buffer::of(&rig, &commands).replay());
    assert_eq!(rig.read_svm(svm, 5), [0x0101_0101, 0, 0x0101_0101, 0, 0]);
}
