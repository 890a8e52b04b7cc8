//! The interface to loaders.

use crate::support::cl_layer::*;
use crate::support::*;

#[test]
fn the_layer_describes_itself() {
    let info = symbol::<clGetLayerInfo_t>(open(layer_path()), "clGetLayerInfo").unwrap();
    let (mut version, mut name) = (0u32, [0u8; 64]);
    // SAFETY: each answer has the stated room.
    unsafe {
        ok(info(CL_LAYER_API_VERSION, 4, (&raw mut version).cast(), null_mut()));
        ok(info(CL_LAYER_NAME, 64, name.as_mut_ptr().cast(), null_mut()));
        assert_eq!(info(CL_LAYER_NAME, 4, name.as_mut_ptr().cast(), null_mut()), CL_INVALID_VALUE);
        assert_eq!(info(0, 0, null_mut(), null_mut()), CL_INVALID_VALUE);
    }
    assert_eq!(version, 100);
    assert!(text(Ok(name.to_vec())).starts_with("weftline"));
}

#[test]
fn old_and_new_loaders_can_start_it() {
    let library = open_copy(&layer_path());
    let old = symbol::<clInitLayer_t>(library, "clInitLayer").unwrap();
    let new = symbol::<clInitLayerWithProperties_t>(library, "clInitLayerWithProperties").unwrap();
    let stop = symbol::<clDeinitLayer_t>(library, "clDeinitLayer").unwrap();
    // Starting calls nothing, so the slots can hold their own numbers.
    let slots: Vec<usize> = (1..=160).collect();
    let (below, mut count, mut table) = (slots.as_ptr().cast(), 0, null());
    // SAFETY: the table below is longer than any count, and the layer's has `count` slots.
    unsafe {
        assert_eq!(old(149, null(), &mut count, &mut table), CL_INVALID_VALUE);
        assert_eq!(old(149, below, null_mut(), &mut table), CL_INVALID_VALUE);
        assert_eq!(old(149, below, &mut count, null_mut()), CL_INVALID_VALUE);
        assert_eq!(old(107, below, &mut count, &mut table), CL_INVALID_VALUE);
        assert_eq!(new(150, below, &mut count, &mut table, [7, 0, 0].as_ptr()), CL_INVALID_PROPERTY);
        for (offered, properties) in [(149, None), (108, None), (150, Some(null())), (160, Some(&0u64 as *const u64))] {
            ok(match properties {
                Some(properties) => new(offered, below, &mut count, &mut table, properties),
                None => old(offered, below, &mut count, &mut table),
            });
            assert_eq!(count, offered.min(149));
            let layer = std::slice::from_raw_parts(table.cast::<usize>(), count as usize);
            let (launch, set_argument) = (59, 38);
            assert!(layer[launch] == slots[launch] && layer[set_argument] != slots[set_argument]);
            assert_eq!(old(149, table, &mut 0, &mut null()), CL_INVALID_OPERATION, "the layer lies on itself");
            ok(stop());
        }
    }
}
