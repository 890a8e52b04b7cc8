//! The four functions that loaders look for. Old loaders know only `clInitLayer`, and new ones skip a layer that lacks
//! `clInitLayerWithProperties`.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{panic, ptr};

use super::pointers::{Answer, Out, unknown_query};
use super::{advertise, call, hooks};
use crate::driver::BELOW;
use crate::refusal::require;
use crate::settings::{MODE, Mode, log};
use crate::sys::*;

/// The slots of OpenCL 1.2.
const FEWEST_SLOTS: usize = slot::clGetExtensionFunctionAddressForPlatform.0 + 1;

static LAYER: Dispatch = Dispatch::empty();
static STARTED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "system" fn clGetLayerInfo(name: u32, room: usize, value: *mut c_void, size: *mut usize) -> i32 {
    // SAFETY: these are the parameters of a query.
    let answer = unsafe { Answer::new(room, value, size) };
    call("clGetLayerInfo", || match name {
        CL_LAYER_API_VERSION => answer.one(CL_LAYER_API_VERSION_100),
        CL_LAYER_NAME => answer.list(concat!("weftline command buffers ", env!("CARGO_PKG_VERSION"), "\0").as_bytes()),
        _ => unknown_query(name),
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clInitLayer(
    count: u32,
    below: *const *mut c_void,
    count_out: Out<u32>,
    table_out: Out<*const Dispatch>,
) -> i32 {
    // SAFETY: the contracts are the same. Calling the exported function instead could reach another layer's.
    unsafe { start(count, below, count_out, table_out, ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn clInitLayerWithProperties(
    count: u32,
    below: *const *mut c_void,
    count_out: Out<u32>,
    table_out: Out<*const Dispatch>,
    properties: *const u64,
) -> i32 {
    // SAFETY: the contracts are the same.
    unsafe { start(count, below, count_out, table_out, properties) }
}

/// The layer has no threads and owns only what the application has not released, so there is nothing to tear down.
#[unsafe(no_mangle)]
extern "system" fn clDeinitLayer() -> i32 {
    STARTED.store(false, Relaxed);
    CL_SUCCESS
}

unsafe fn start(
    count: u32,
    below: *const *mut c_void,
    count_out: Out<u32>,
    table_out: Out<*const Dispatch>,
    properties: *const u64,
) -> i32 {
    call("clInitLayer", || {
        let count = SLOTS.min(count as usize);
        require!(
            !below.is_null() && count_out.is_wanted() && table_out.is_wanted(),
            CL_INVALID_VALUE,
            "a pointer is null"
        );
        require!(count >= FEWEST_SLOTS, CL_INVALID_VALUE, "the loader has {count} functions, too few for OpenCL 1.2");
        // SAFETY: a property list has at least one element.
        let no_properties = properties.is_null() || unsafe { *properties } == 0;
        require!(no_properties, CL_INVALID_PROPERTY, "the layer has no properties");
        // Named twice in `OPENCL_LAYERS`, the layer would lie below itself and recurse for ever.
        require!(!STARTED.swap(true, Relaxed), CL_INVALID_OPERATION, "the layer is already running in this process");

        // The library has its own copy of `std`, so this hook sees only the layer's panics.
        panic::set_hook(Box::new(|fault| log(format_args!("the layer {fault}"))));
        for slot in 0..SLOTS {
            // SAFETY: the loader's table has at least `count` slots.
            let function = if slot < count { unsafe { below.add(slot).read() } } else { ptr::null_mut() };
            BELOW.0[slot].store(function, Relaxed);
            LAYER.0[slot].store(function, Relaxed);
        }
        if *MODE != Mode::Never {
            advertise::install(&LAYER);
            hooks::install(&LAYER);
        }
        count_out.put(count as u32);
        table_out.put(&LAYER);
        Ok(())
    })
}
