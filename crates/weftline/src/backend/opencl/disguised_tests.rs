//! Drivers that are not at hand, played by the first platform with some of its answers changed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use opencl_sys::*;

use super::api::{Api, Handle, Status};
use super::discovery::{self, Choices};
use crate::backend::suite::{self, Rig, command, launch};
use crate::backend::{Driver, HostMemory, ParameterKind, Route, Work};
use crate::{ErrorKind, Grid, Kernel, Queue, Reads, Runtime, Writes};

thread_local! {
    /// By the query's name, which differs from one kind of object to the next. They are given in turn, and the last for good.
    static ANSWERS: RefCell<HashMap<u32, Vec<Vec<u8>>>> = RefCell::default();
}

fn pretend<T: Pod>(name: u32, values: &[T]) {
    ANSWERS
        .with_borrow_mut(|answers| answers.insert(name, values.iter().map(|value| bytes_of(value).into()).collect()));
}

fn pretend_text(name: u32, text: &str) {
    ANSWERS.with_borrow_mut(|answers| answers.insert(name, vec![format!("{text}\0").into()]));
}

/// The devices as this thread pretends that they are.
fn devices(allow_svm: bool) -> Vec<Arc<dyn Driver>> {
    devices_through(Api::get().unwrap().clone(), allow_svm)
}

fn devices_through(mut api: Api, allow_svm: bool) -> Vec<Arc<dyn Driver>> {
    macro_rules! disguise {
        ($($function:ident($($more:ident: $type:ty)?))*) => {$({
            unsafe extern "C" fn answer(object: Handle, $($more: $type,)? name: u32, room: usize, value: *mut c_void, size: *mut usize) -> Status {
                let next = |list: &mut Vec<Vec<u8>>| if list.len() > 1 { list.remove(0) } else { list[0].clone() };
                // SAFETY: these are the parameters of a query, and the room is checked.
                unsafe {
                    let Some(bytes) = ANSWERS.with_borrow_mut(|answers| answers.get_mut(&name).map(next)) else {
                        return Api::get().unwrap().$function(object, $($more,)? name, room, value, size);
                    };
                    size.as_mut().into_iter().for_each(|size| *size = bytes.len());
                    if !value.is_null() {
                        assert!(bytes.len() <= room);
                        value.copy_from(bytes.as_ptr().cast(), bytes.len());
                    }
                }
                CL_SUCCESS
            }
            api.$function = answer;
        })*};
    }
    disguise!(clGetPlatformInfo() clGetDeviceInfo() clGetKernelArgInfo(index: u32));
    discovery::devices_through(Box::leak(Box::new(api)), Choices { allow_svm, costs_like_a_gpu: false }).unwrap()
}

/// On the first of those devices.
fn runtime(allow_svm: bool) -> (Runtime, Queue) {
    let runtime = Runtime::builder().kernel_cache(None).default_device("opencl").build_on(devices(allow_svm)).unwrap();
    let queue = runtime.default_device().new_queue();
    (runtime, queue)
}

#[test]
fn on_rocm_a_kernels_own_group_limit_holds_and_a_dimension_has_32_bits() {
    pretend_text(CL_PLATFORM_NAME, "AMD Accelerated Parallel Processing");
    pretend(CL_DEVICE_MAX_WORK_GROUP_SIZE, &[128usize]);
    let (runtime, queue) = runtime(true);
    let size = Kernel::<Writes<u32>>::new("size")
        .opencl("kernel void size(global uint* x) { if (!get_global_id(0)) *x = get_local_size(0); }");
    let x = runtime.zeros(1).unwrap();
    // SAFETY: one item writes the one element.
    let launch = |items: usize| unsafe { queue.launch(&size, Grid::new([items]).group([256]), x.discard_write(..)) };
    let error = launch(1 << 32).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("4294967295"), "{error}");
    launch(256).unwrap();
    assert_eq!(x.to_vec().unwrap(), [256]);
}

#[test]
fn host_memory_is_not_svm_where_another_context_would_be_given_it() {
    pretend(CL_DEVICE_TYPE, &[CL_DEVICE_TYPE_GPU]);
    pretend(CL_DEVICE_SVM_CAPABILITIES, &[CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER]);
    let host_memory = |unified: &[u32]| {
        pretend(CL_DEVICE_HOST_UNIFIED_MEMORY, unified);
        Vec::from_iter(devices(true).iter().map(|driver| driver.description().host_memory))
    };
    let integrated = host_memory(&[CL_TRUE]);
    assert!(integrated.iter().all(|memory| *memory == HostMemory::Shared));
    // An APU beside a discrete GPU takes two devices of one platform, as `scripts/test` gives PoCL.
    if let [first, second, ..] = &devices(true)[..]
        && first.description().family == second.description().family
    {
        assert_eq!(host_memory(&[CL_TRUE, CL_FALSE])[..2], [HostMemory::Plain, HostMemory::OwnPinned]);
    }
}

#[test]
fn intels_integrated_gpu_gets_mapped_memory_and_no_upload_before_its_source_has_come_down() {
    pretend(CL_DEVICE_TYPE, &[CL_DEVICE_TYPE_GPU]);
    pretend(CL_DEVICE_VENDOR_ID, &[0x8086u32]);
    pretend(CL_DEVICE_HOST_UNIFIED_MEMORY, &[CL_TRUE]);
    pretend(CL_DEVICE_SVM_CAPABILITIES, &[CL_DEVICE_SVM_COARSE_GRAIN_BUFFER]);
    let rig = &mut Rig::new(devices(true).remove(0));
    assert_eq!(rig.driver.description().host_memory, HostMemory::OwnPinned);
    suite::the_devices_own_host_memory_holds_data(rig);

    let text = "kernel void late(global uint* x) { for (volatile uint i = 0; i < 20000000; i++) {} *x = 7; }";
    let (late, x, mut cell) = (rig.build("late", text), rig.upload(&[0u32]), 0u32);
    let cell = &raw mut cell;
    rig.send(&launch(&late, &[x], &[]));
    rig.send(&command(Work::Copy(Route::Down), &[x, suite::on_host(cell, 4)]));
    rig.send(&command(Work::Copy(Route::Up), &[suite::on_host(cell, 4), x]));
    // SAFETY: the cell is live, and the download that writes it has ended.
    assert_eq!((unsafe { cell.read_volatile() }, rig.download::<u32>(x)), (7, vec![7]));
}

#[test]
fn nvidias_driver_is_asked_for_no_fill() {
    pretend_text(CL_PLATFORM_NAME, "NVIDIA CUDA");
    type Events = *const Handle;
    extern "C" fn svm(
        _: Handle,
        _: usize,
        _: *const u8,
        _: usize,
        _: usize,
        _: u32,
        _: Events,
        _: *mut Handle,
    ) -> Status {
        CL_INVALID_OPERATION
    }
    extern "C" fn buffer(
        _: Handle,
        _: Handle,
        _: *const u8,
        _: usize,
        _: usize,
        _: usize,
        _: u32,
        _: Events,
        _: *mut Handle,
    ) -> Status {
        CL_INVALID_OPERATION
    }
    for allow_svm in [true, false] {
        let mut api = Api::get().unwrap().clone();
        api.clEnqueueSVMMemFill = Some(svm);
        api.clEnqueueFillBuffer = buffer;
        suite::copies_and_fills_touch_exactly_their_bytes(&mut Rig::new(devices_through(api, allow_svm).remove(0)));
    }
}

#[test]
fn a_pointer_or_a_value_with_an_access_qualifier_is_no_image() {
    pretend(CL_KERNEL_ARG_ACCESS_QUALIFIER, &[CL_KERNEL_ARG_ACCESS_READ_WRITE]);
    let text = "typedef image2d_t picture; kernel void mixed(global int* a, int b, read_only image2d_t c, read_only picture d) {}";
    let function = Rig::new(devices(true).remove(0)).build("mixed", text);
    let kinds = Vec::from_iter(function.parameters.iter().flatten().map(|parameter| parameter.kind));
    assert_eq!(
        kinds,
        [ParameterKind::Range, ParameterKind::Value, ParameterKind::Unsupported, ParameterKind::Unsupported]
    );
}

#[test]
fn a_gpu_refuses_too_long_a_constant_range_at_the_call() {
    pretend(CL_DEVICE_TYPE, &[CL_DEVICE_TYPE_GPU]);
    pretend(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, &[1024u64]);
    let last = Kernel::<(Writes<i32>, Reads<i32>)>::new("last")
        .opencl("kernel void last(global int* x, constant int* table) { *x = table[255]; }");
    for allow_svm in [true, false] {
        let (runtime, queue) = runtime(allow_svm);
        let (table, x) = (runtime.buffer_from(&Vec::from_iter(0..1000)).unwrap(), runtime.zeros(1000).unwrap());
        // SAFETY: it reads element 255 of a range that has one, and writes element 0.
        let launch = |len| unsafe { queue.launch(&last, 1, (x.read_write(..), table.read(..len))) };
        let error = launch(257).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("argument 1 has 1028 bytes"),
            "{error}"
        );
        launch(256).unwrap();
        assert_eq!(x.to_vec().unwrap()[0], 255);
    }

    // That driver runs such a launch, so programs may rely on it.
    pretend_text(CL_PLATFORM_NAME, "NVIDIA CUDA");
    let (runtime, queue) = runtime(true);
    let (table, x) = (runtime.zeros(1000).unwrap(), runtime.zeros(1).unwrap());
    // SAFETY: as above.
    unsafe { queue.launch(&last, 1, (x.read_write(..), table.read(..))) }.unwrap().wait().unwrap();
}
