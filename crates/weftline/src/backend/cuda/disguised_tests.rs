//! Machines that are not at hand, played by the first device with some of the driver's answers changed.

use std::sync::Arc;

use super::api::{Api, Handle, Status};
use super::constants::SUCCESS;
use super::device::DIALECT;
use crate::backend::unusable::Unusable;
use crate::backend::{Backend, Driver};
use crate::sim::{Model, Simulator};
use crate::{Error, ErrorKind, Kernel, Runtime, Writes};

#[test]
fn the_default_passes_over_an_unusable_device_which_keeps_its_number() {
    let unusable: Arc<dyn Driver> =
        Arc::new(Unusable::new(Backend::Sim, &DIALECT, &Error::new(ErrorKind::Driver, "it fell off the bus")));
    let simulator = Simulator::with_devices(0, [Model::default().host_access(crate::sim::HostAccess::Shared)]);
    let runtime = Runtime::builder().build_on([vec![unusable], simulator.drivers()].concat()).unwrap();
    assert_eq!(runtime.default_device().selector(), "sim:1");
    let error = Kernel::<()>::new("f").cuda("").build(&runtime.device("sim:0").unwrap()).unwrap_err();
    assert!(error.kind() == ErrorKind::DeviceLost && error.to_string().contains("fell off the bus"), "{error}");
}

/// Three devices: one that cannot be described, one that another process holds, and the real one.
fn crowded_machine() -> Api {
    const HELD: i32 = 1001;
    const UNAVAILABLE: Status = 46;
    fn real() -> &'static Api {
        Api::get().unwrap()
    }
    unsafe extern "C" fn count(count: *mut i32) -> Status {
        // SAFETY: the caller gives a place.
        unsafe { count.write(3) };
        SUCCESS
    }
    unsafe extern "C" fn device(device: *mut i32, ordinal: i32) -> Status {
        // SAFETY: the caller gives a place.
        unsafe { device.write(if ordinal == 1 { HELD } else { 0 }) };
        if ordinal == 0 { UNAVAILABLE } else { SUCCESS }
    }
    unsafe extern "C" fn name(name: *mut u8, room: i32, _: i32) -> Status {
        // SAFETY: the call is passed on.
        unsafe { real().cuDeviceGetName(name, room, 0) }
    }
    unsafe extern "C" fn memory(bytes: *mut usize, _: i32) -> Status {
        // SAFETY: the call is passed on.
        unsafe { real().cuDeviceTotalMem_v2(bytes, 0) }
    }
    unsafe extern "C" fn attribute(value: *mut i32, attribute: u32, _: i32) -> Status {
        // SAFETY: the call is passed on, and the caller gives a place.
        unsafe {
            let status = real().cuDeviceGetAttribute(value, attribute, 0);
            // Every device's compute mode is exclusive.
            if attribute == 20 {
                value.write(3);
            }
            status
        }
    }
    unsafe extern "C" fn retain(context: *mut Handle, device: i32) -> Status {
        // SAFETY: the call is passed on.
        if device == HELD { UNAVAILABLE } else { unsafe { real().cuDevicePrimaryCtxRetain(context, device) } }
    }
    Api {
        cuDeviceGetCount: count,
        cuDeviceGet: device,
        cuDeviceGetName: name,
        cuDeviceTotalMem_v2: memory,
        cuDeviceGetAttribute: attribute,
        cuDevicePrimaryCtxRetain: retain,
        ..real().clone()
    }
}

fn runtime_through(api: Api) -> Runtime {
    Runtime::builder().build_on(super::devices(Box::leak(Box::new(api))).unwrap()).unwrap()
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_default_is_the_first_device_that_gives_a_context() {
    let runtime = runtime_through(crowded_machine());
    assert_eq!(runtime.default_device().selector(), "cuda:2");
    let x = runtime.zeros::<u32>(1).unwrap();
    runtime.default_device().new_queue().fill(x.discard_write(..), 7).unwrap();
    assert_eq!(x.to_vec().unwrap(), [7]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn before_cuda_12_4_arguments_are_checked_against_the_ptx() {
    const PTX: &str = ".version 7.0\n.target sm_52\n.address_size 64
        .visible .entry old(.param .u64 x, .param .u32 n) { ret; }";
    let runtime = runtime_through(Api { cuFuncGetParamInfo: None, cuFuncLoad: None, ..Api::get().unwrap().clone() });
    let (queue, x) = (runtime.default_device().new_queue(), runtime.zeros::<u32>(1).unwrap());
    let old = || Kernel::<Writes<u32>>::new("old");
    for kernel in [old().ptx(PTX), old().cuda("__global__ void old(unsigned* x, int n) {}")] {
        // SAFETY: the kernel does nothing.
        let error = unsafe { queue.launch(&kernel, 1, x.read_write(..)) }.unwrap_err();
        assert!(error.to_string().contains("takes 2 parameters"), "{error}");
    }
}
