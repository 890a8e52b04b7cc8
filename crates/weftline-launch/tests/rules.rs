//! Each launch rule at its boundary, and the groups that are chosen.

use weftline_launch::Violation::*;
use weftline_launch::{Limits, check_local_memory, check_offsets, check_sizes, choose_group, is_uniform};

const MAX: usize = usize::MAX;

fn gpu() -> Limits {
    let mut limits = Limits::default();
    limits.max_group_items = 1024;
    limits.max_group = [1024, 1024, 64];
    limits.max_groups = [(1 << 31) - 1, 65535, 65535];
    limits.max_items = u32::MAX as usize - 1;
    limits.local_bytes = 48 << 10;
    limits.static_local_bytes = 1024;
    limits
}

#[test]
fn launches_at_the_limits_pass() {
    for (items, group) in [
        ([1024, 1, 1], Some([1024, 1, 1])),
        ([4, 4, 64], Some([4, 4, 64])),
        ([9, 65535 * 3, 1], Some([3, 3, 1])),
        ([gpu().max_items, 1, 1], None),
        ([0, 1 << 20, 1], Some([8, 1, 1])),
    ] {
        assert_eq!(check_sizes(&gpu(), items, group), Ok(()), "{items:?} {group:?}");
    }
}

#[test]
fn each_broken_rule_is_named() {
    let limit = gpu().max_items;
    for (items, group, violation, concerns_group) in [
        ([8, 8, 1], [8, 0, 1], ZeroGroup { dimension: 1 }, true),
        ([0, 1, 1], [0, 1, 1], ZeroGroup { dimension: 0 }, true),
        ([41, 25, 1], [41, 25, 1], GroupTooLarge { group: [41, 25, 1], limit: 1024 }, true),
        ([1, 1, 65], [1, 1, 65], GroupDimensionTooLarge { dimension: 2, size: 65, limit: 64 }, true),
        ([8, 8, 1], [16, 16, 1], GroupDoesNotDivide { dimension: 0, items: 8, group: 16 }, true),
        ([8, 10, 1], [8, 3, 1], GroupDoesNotDivide { dimension: 1, items: 10, group: 3 }, true),
        ([1, 65536, 1], [1, 1, 1], TooManyGroups { dimension: 1, groups: 65536, limit: 65535 }, false),
        ([limit + 1, 1, 1], [1, 1, 1], TooManyItems { dimension: 0, items: limit + 1, limit }, false),
    ] {
        assert_eq!(check_sizes(&gpu(), items, Some(group)), Err(violation));
        assert_eq!(violation.concerns_group(), concerns_group, "{violation}");
    }
}

#[test]
fn a_required_group_is_enforced_and_stands_in_for_none() {
    let mut limits = gpu();
    let required = [8, 2, 1];
    limits.required_group = Some(required);
    assert_eq!(check_sizes(&limits, [16, 4, 1], Some(required)), Ok(()));
    assert_eq!(check_sizes(&limits, [16, 4, 1], Some([8, 1, 1])), Err(NotRequiredGroup { group: [8, 1, 1], required }));
    assert_eq!(check_sizes(&limits, [16, 3, 1], None), Err(GroupDoesNotDivide { dimension: 1, items: 3, group: 2 }));
    assert_eq!(choose_group(&limits, [1000, 1, 1], true), required);
}

#[test]
fn partial_groups_pass_where_allowed_and_count_as_groups() {
    let mut limits = gpu();
    limits.non_uniform = true;
    assert_eq!(check_sizes(&limits, [8, 8, 1], Some([16, 16, 1])), Ok(()));
    let refused = check_sizes(&limits, [1, 65535 * 2 + 1, 1], Some([1, 2, 1]));
    assert_eq!(refused, Err(TooManyGroups { dimension: 1, groups: 65536, limit: 65535 }));
    assert!(is_uniform([8, 9, 0], [4, 3, 5]) && !is_uniform([8, 9, 1], [4, 2, 1]) && !is_uniform([1; 3], [0; 3]));
}

#[test]
fn sums_and_products_do_not_wrap() {
    let items = [1 << 22; 3];
    assert_eq!(check_sizes(&Limits::default(), items, None), Err(GridTooLarge { items }));
    let mut limits = Limits::default();
    let group = [MAX / 2 + 1, 2, 1];
    assert_eq!(check_sizes(&limits, group, Some(group)), Err(GroupTooLarge { group, limit: MAX }));
    assert_eq!(check_offsets(&limits, [1, 2, 1], [0, MAX - 2, 0]), Ok(()));
    let refused = check_offsets(&limits, [1, 2, 1], [0, MAX - 1, 0]);
    assert_eq!(refused, Err(OffsetTooLarge { dimension: 1, offset: MAX - 1, items: 2, limit: MAX }));
    assert!(check_offsets(&gpu(), [1; 3], [gpu().max_items, 0, 0]).is_err());
    limits.static_local_bytes = 1;
    assert!(check_local_memory(&limits, u64::MAX).is_err());
    assert_eq!(choose_group(&limits, [MAX; 3], false), [256, 1, 1]);
    assert_eq!(choose_group(&limits, [MAX; 3], true), [255, 1, 1]);
}

#[test]
fn local_memory_counts_the_kernels_own() {
    assert_eq!(check_local_memory(&gpu(), 47 << 10), Ok(()));
    let violation = check_local_memory(&gpu(), (47 << 10) + 1).unwrap_err();
    assert!(!violation.concerns_group());
    assert_eq!(
        violation.to_string(),
        "1024 static and 48129 dynamic bytes of work-group memory exceed the limit of 49152"
    );
}

#[test]
fn usual_grids_get_the_expected_groups() {
    for (items, dividing, covering) in [
        ([1 << 20, 1, 1], [256, 1, 1], [256, 1, 1]),
        ([1_000_000, 1, 1], [160, 1, 1], [256, 1, 1]),
        ([1009, 1, 1], [1, 1, 1], [256, 1, 1]),
        ([300, 1000, 1], [150, 1, 1], [160, 1, 1]),
        ([64, 64, 64], [64, 4, 1], [64, 4, 1]),
        ([4, 4, 4096], [4, 4, 16], [4, 4, 16]),
        ([1, 1, 4096], [1, 1, 64], [1, 1, 64]),
        ([0, 0, 0], [1, 1, 1], [1, 1, 1]),
        ([1024, 1 << 17, 1], [64, 4, 1], [64, 4, 1]),
        ([1024, 65535 * 512, 1], [1, 512, 1], [1, 512, 1]),
    ] {
        assert_eq!(choose_group(&gpu(), items, true), dividing, "{items:?}");
        assert_eq!(choose_group(&gpu(), items, false), covering, "{items:?}");
    }
}

#[test]
fn chosen_groups_keep_the_rules() {
    let sizes = [1, 2, 7, 31, 32, 33, 96, 255, 257, 1000, 4096, 65536, 100_000];
    for max_group_items in [16, 48, 100, 1024] {
        for must_divide in [true, false] {
            let mut limits = gpu();
            limits.max_group_items = max_group_items;
            limits.non_uniform = !must_divide;
            for items in sizes.iter().flat_map(|&x| sizes.iter().flat_map(move |&y| sizes.map(|z| [x, y, z]))) {
                let group = choose_group(&limits, items, must_divide);
                assert_eq!(check_sizes(&limits, items, Some(group)), Ok(()), "{items:?} {group:?}");
                assert!(group.iter().product::<usize>() <= 256);
            }
        }
    }
}
