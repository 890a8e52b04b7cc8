//! The rules that depend on what a device can do. A command that only the disguise makes valid is recorded, not run.

use std::mem;

use crate::disguise::*;
use crate::support::*;

const ZERO: &[usize] = &[0; 3];
const PIXEL: &[usize] = &[1; 3];
const IDLE: &str = "kernel void idle() {}";

fn idle(program: Handle) -> Handle {
    make!(clCreateKernel(program, c"idle".as_ptr()))
}

#[test]
fn an_opencl_1_2_device_has_no_svm_exec_info_or_empty_grids() {
    let rig = Rig::new();
    let (cells, svm) = (rig.zeros(1), rig.svm(8));
    pretend_text(CL_DEVICE_VERSION, "OpenCL 1.2 old");
    let (kernel, buffer) = (rig.fold(cells, 4), Buffer::mutable(&rig));
    assert_eq!(buffer.record(&launch(kernel, &[0], &[])), CL_INVALID_GLOBAL_WORK_SIZE);
    assert_eq!(buffer.record(&launch_at(kernel, 1, &[], &[], &[])), CL_INVALID_GLOBAL_WORK_SIZE);
    assert_eq!(buffer.record(&svm_fill(svm, &[0], 1, 4)), CL_INVALID_OPERATION);
    assert_eq!(buffer.record(&svm_copy(svm, svm.wrapping_byte_add(4), 4)), CL_INVALID_OPERATION);
    let (one, fields) = (launch(kernel, &[1], &[]), CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR);
    assert_eq!(buffer.record_with(&one, &[fields, CL_MUTABLE_DISPATCH_EXEC_INFO_KHR, 0]), Err(CL_INVALID_OPERATION));
    let command = buffer.record_with(&one, &[]).unwrap();
    ok(cl!(clSetKernelArgSVMPointer(kernel, 0, svm)));
    assert_eq!(buffer.record(&one), CL_INVALID_OPERATION);
    buffer.finalize();
    assert_eq!(buffer.update(&[svm_arguments(command, &[pointer(0, svm)])]), CL_INVALID_OPERATION);
    assert_eq!(buffer.update(&[resize(command, &[0], &[])]), CL_INVALID_GLOBAL_WORK_SIZE);
    ok(buffer.replay());
    assert_eq!(rig.read(cells), [4]);
}

#[test]
fn the_limits_of_the_device_and_the_kernel_bound_a_launch() {
    let rig = Rig::new();
    let kernel = rig.kernel_on(c"count", rig.zeros(1));
    pretend(CL_DEVICE_ADDRESS_BITS, &[32u32]);
    pretend(CL_DEVICE_MAX_WORK_ITEM_SIZES, &[64usize, 64, 4]);
    pretend(CL_KERNEL_WORK_GROUP_SIZE, &[32usize]);
    let most = u32::MAX as usize;
    for (command, code) in [
        (launch(kernel, &[most], &[]), 0),
        (launch(kernel, &[most + 1], &[]), CL_INVALID_GLOBAL_WORK_SIZE),
        (launch_at(kernel, 1, &[1], &[most], &[]), CL_INVALID_GLOBAL_OFFSET),
        (launch(kernel, &[8, 1, 4], &[8, 1, 4]), 0),
        (launch(kernel, &[1, 1, 5], &[1, 1, 5]), CL_INVALID_WORK_ITEM_SIZE),
        (launch(kernel, &[33], &[33]), CL_INVALID_WORK_GROUP_SIZE),
    ] {
        assert_eq!(rig.recording(&command), code);
    }
}

#[test]
fn nvidias_constant_kernel_limit_gives_way_to_the_devices() {
    let rig = Rig::new();
    let kernel = rig.kernel_on(c"count", rig.zeros(1));
    pretend(CL_DEVICE_MAX_WORK_GROUP_SIZE, &[1024usize]);
    pretend(CL_KERNEL_WORK_GROUP_SIZE, &[256usize]);
    let codes = || [1024, 1025].map(|size| rig.recording(&launch(kernel, &[size], &[size])));
    assert_eq!(codes(), [CL_INVALID_WORK_GROUP_SIZE; 2]);
    pretend_text(CL_PLATFORM_NAME, "NVIDIA CUDA");
    assert_eq!(codes(), [0, CL_INVALID_WORK_GROUP_SIZE]);
}

#[test]
fn rocm_takes_no_dimension_beyond_32_bits_but_any_offset() {
    let rig = Rig::new();
    let (kernel, most) = (rig.kernel_on(c"count", rig.zeros(1)), u32::MAX as usize);
    let commands =
        [launch(kernel, &[most], &[]), launch(kernel, &[1, most + 1], &[]), launch_at(kernel, 1, &[most], &[2], &[])];
    assert_eq!(commands.each_ref().map(|command| rig.recording(command)), [0; 3]);
    pretend_text(CL_PLATFORM_NAME, "AMD Accelerated Parallel Processing");
    assert_eq!(commands.each_ref().map(|command| rig.recording(command)), [0, CL_INVALID_GLOBAL_WORK_SIZE, 0]);
}

#[test]
fn a_required_count_of_sub_groups_is_enforced() {
    let rig = Rig::new();
    let kernel = rig.kernel_on(c"count", rig.zeros(1));
    pretend(CL_DEVICE_MAX_NUM_SUB_GROUPS, &[16u32]);
    pretend(CL_KERNEL_COMPILE_NUM_SUB_GROUPS, &[2usize]);
    let codes = [&[8, 2][..], &[], &[8, 1], &[8, 3]].map(|local| rig.recording(&launch(kernel, &[8, 6], local)));
    assert_eq!(codes, [0, 0, CL_INVALID_WORK_GROUP_SIZE, CL_INVALID_WORK_GROUP_SIZE]);
}

#[test]
fn partial_groups_need_both_the_device_and_the_program() {
    let rig = Rig::new();
    let compiled = |source, options: &std::ffi::CStr| {
        let program = rig.unbuilt(source);
        ok(cl!(clCompileProgram(program, 0, null(), options.as_ptr(), 0, null(), null_mut(), None, null_mut())));
        program
    };
    // The kernel outlives the application's references to all the programs.
    let linked = |options| {
        let inputs = [compiled(IDLE, c"-cl-std=CL3.0"), compiled("void helper(void) {}", options)];
        let program = make!(clLinkProgram(rig.context, 0, null(), null(), 2, inputs.as_ptr(), None, null_mut()));
        let kernel = idle(program);
        [inputs[0], inputs[1], program].into_iter().for_each(|program| ok(cl!(clReleaseProgram(program))));
        kernel
    };
    let sourceless = rig.program(IDLE, "");
    pretend_of(sourceless, CL_PROGRAM_SOURCE, &[0u8]);
    // PoCL drops this option from those that it reports.
    let uniform = rig.program(IDLE, "-cl-std=CL3.0");
    pretend_of(uniform, CL_PROGRAM_BUILD_OPTIONS, b"-cl-std=CL3.0 -cl-uniform-work-group-size\0");
    let kernels = [
        (idle(rig.program(IDLE, "")), false),
        (idle(rig.program(IDLE, "-cl-std=CL3.0")), true),
        (idle(uniform), false),
        (idle(sourceless), true),
        (linked(c"-cl-std=CL3.0"), true),
        (linked(c"-cl-std=CL1.2"), false),
    ];
    for (version, query, device_allows) in [("1.2", 1, false), ("2.0", 0, true), ("3.0", 0, false), ("3.0", 1u32, true)]
    {
        pretend_text(CL_DEVICE_VERSION, &format!("OpenCL {version} disguised"));
        pretend(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT, &[query]);
        for (index, (kernel, program_allows)) in kernels.into_iter().enumerate() {
            let expected = if device_allows && program_allows { 0 } else { CL_INVALID_WORK_GROUP_SIZE };
            assert_eq!(
                rig.recording(&launch(kernel, &[8, 8], &[16, 16])),
                expected,
                "{version}, {query}, kernel {index}"
            );
        }
    }
}

#[test]
fn an_update_keeps_groups_uniform_or_partial() {
    let rig = Rig::new();
    pretend(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT, &[1u32]);
    let (kernel, buffer) = (idle(rig.program(IDLE, "-cl-std=CL3.0")), Buffer::mutable(&rig));
    let [whole, partial] = [8, 9].map(|global| buffer.record_with(&launch(kernel, &[global], &[4]), &[]).unwrap());
    buffer.finalize();
    let update = |command, global| buffer.update(&[resize(command, &[global], &[])]);
    assert_eq!([update(whole, 9), update(partial, 8)], [CL_INVALID_OPERATION; 2]);
    assert_eq!([update(whole, 12), update(partial, 10)], [0; 2]);
}

#[test]
fn a_sub_buffer_must_suit_this_device() {
    let rig = Rig::new();
    let parent = rig.zeros(256);
    pretend(CL_DEVICE_MEM_BASE_ADDR_ALIGN, &[256 * 8u32]);
    for (origin, code) in [(128, CL_MISALIGNED_SUB_BUFFER_OFFSET), (256, 0)] {
        let (part, other) = (sub_buffer(parent, origin, 64), rig.zeros(1));
        for command in [
            fill(part, &[0], 1, 0, 4),
            copy(part, other, 0, 0, 4),
            copy_rectangle(other, part, ZERO, ZERO, PIXEL, [0; 4]),
            image_to_buffer(rig.image(CL_MEM_OBJECT_IMAGE2D, [1; 3]), part, 0, ZERO, PIXEL),
            launch(rig.fold(part, 1), &[1], &[]),
        ] {
            assert_eq!(rig.recording(&command), code);
        }
    }
}

#[test]
fn immutable_objects_are_only_read() {
    let rig = Rig::new();
    let [frozen, buffer] = [(); 2].map(|()| rig.zeros(1));
    let [frozen_image, image] = [(); 2].map(|()| rig.image(CL_MEM_OBJECT_IMAGE2D, [1; 3]));
    pretend_of(frozen, CL_MEM_FLAGS, &[CL_MEM_IMMUTABLE_EXT]);
    pretend_of(frozen_image, CL_MEM_FLAGS, &[CL_MEM_IMMUTABLE_EXT]);
    for (from, from_image, to, to_image, code) in
        [(frozen, frozen_image, buffer, image, 0), (buffer, image, frozen, frozen_image, CL_INVALID_OPERATION)]
    {
        for command in [
            copy(from, to, 0, 0, 4),
            copy_rectangle(from, to, ZERO, ZERO, PIXEL, [0; 4]),
            fill(to, &[0], 1, 0, 4),
            copy_image(from_image, to_image, ZERO, ZERO, PIXEL),
            buffer_to_image(from, to_image, 0, ZERO, PIXEL),
            image_to_buffer(from_image, to, 0, ZERO, PIXEL),
            fill_image(to_image, &[0; 4], ZERO, PIXEL),
        ] {
            assert_eq!(rig.recording(&command), code);
        }
    }
}

#[test]
fn an_image_must_suit_this_device() {
    let [rig, other] = Rig::pair();
    let codes = |data_type, width| {
        let image = rig.image_of(CL_MEM_OBJECT_IMAGE2D, [width, 1, 1], data_type, CL_MEM_READ_WRITE, null_mut());
        let kernel = rig.kernel_on(c"paint", image);
        set(kernel, 1, rig.image(CL_MEM_OBJECT_IMAGE2D, [1; 3]));
        set(kernel, 2, rig.sampler());
        [fill_image(image, &[0; 4], ZERO, PIXEL), launch(kernel, &[1], &[])].map(|command| rig.recording(&command))
    };
    pretend(CL_DEVICE_IMAGE2D_MAX_WIDTH, &[8usize]);
    pretend_of(other.device, CL_DEVICE_NAME, b"another kind\0");
    assert_eq!(codes(CL_UNSIGNED_INT8, 8), [0; 2]);
    assert_eq!(codes(CL_UNSIGNED_INT8, 9), [CL_INVALID_IMAGE_SIZE; 2]);
    assert_eq!(codes(CL_SIGNED_INT8, 8), [CL_IMAGE_FORMAT_NOT_SUPPORTED; 2]);
    pretend(CL_DEVICE_IMAGE_SUPPORT, &[0u32]);
    assert_eq!(codes(CL_UNSIGNED_INT8, 8), [CL_INVALID_OPERATION; 2]);
}

#[test]
fn mip_levels_shrink_all_but_the_layers() {
    let rig = Rig::new();
    pretend_text(CL_DEVICE_EXTENSIONS, "cl_khr_mipmap_image");
    pretend(CL_IMAGE_NUM_MIP_LEVELS, &[3u32]);
    for (kind, extent, place, at_level_2) in [
        (CL_MEM_OBJECT_IMAGE1D, [8, 1, 1], 1, [2, 1, 1]),
        (CL_MEM_OBJECT_IMAGE1D_ARRAY, [8, 4, 1], 2, [2, 4, 1]),
        (CL_MEM_OBJECT_IMAGE2D, [8, 2, 1], 2, [2, 1, 1]),
        (CL_MEM_OBJECT_IMAGE2D_ARRAY, [8, 8, 4], 3, [2, 2, 4]),
        (CL_MEM_OBJECT_IMAGE3D, [8, 8, 4], 3, [2, 2, 1]),
    ] {
        let image = rig.image(kind, extent);
        let level = |level| -> Vec<_> { (0..3.max(place + 1)).map(|i| if i == place { level } else { 0 }).collect() };
        let fill = |at, region: [usize; 3]| rig.recording(&fill_image(image, &[0; 4], &level(at), &region));
        assert_eq!([fill(2, at_level_2), fill(3, [1; 3])], [0, CL_INVALID_MIP_LEVEL]);
        for d in 0..3 {
            assert_eq!(fill(2, std::array::from_fn(|i| at_level_2[i] + usize::from(i == d))), CL_INVALID_VALUE);
        }
        let copy = |to| rig.recording(&copy_image(image, image, &level(1), &level(to), PIXEL));
        assert_eq!([copy(1), copy(2)], [CL_MEM_COPY_OVERLAP, 0]);
    }
}

#[test]
fn host_memory_needs_system_svm() {
    let rig = Rig::new();
    let (kernel, svm, mut host) = (rig.kernel(c"count"), rig.svm(64), 0u32);
    let system = info(CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, &[CL_TRUE]);
    let record = |address: Handle| {
        ok(cl!(clSetKernelArgSVMPointer(kernel, 0, address)));
        rig.recording(&launch(kernel, &[1], &[]))
    };
    assert_eq!([record((&raw mut host).cast()), record(svm.wrapping_byte_add(60))], [CL_INVALID_OPERATION, 0]);
    let buffer = Buffer::mutable(&rig);
    let command = buffer.record_with(&launch(kernel, &[1], &[]), &[]).unwrap();
    buffer.finalize();
    assert_eq!(buffer.update(&[svm_arguments(command, &[pointer(0, (&raw mut host).cast())])]), CL_INVALID_OPERATION);
    assert_eq!(buffer.update(&[exec_info(command, &system)]), CL_INVALID_OPERATION);
    pretend(CL_DEVICE_SVM_CAPABILITIES, &[CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_SYSTEM]);
    ok(record((&raw mut host).cast()));
}

#[test]
fn queue_properties_constrain_the_replay_and_not_the_recording() {
    let (unordered, ordered) = (Rig::with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE), Rig::new());
    pretend(CL_DEVICE_QUEUE_PROPERTIES, &[CL_QUEUE_PROFILING_ENABLE]);
    let cells = ordered.zeros(1);
    let buffer = Buffer::of(&unordered, &[launch(ordered.fold(cells, 1), &[1], &[])]);
    assert_eq!(buffer.replay(), CL_INCOMPATIBLE_COMMAND_QUEUE_KHR);
    assert_eq!(Buffer::of(&ordered, &[]).enqueue(&[unordered.queue], &[]), Err(CL_INCOMPATIBLE_COMMAND_QUEUE_KHR));
    wait(buffer.enqueue(&[ordered.queue], &[]).unwrap());
    assert_eq!(ordered.read(cells), [1]);
}

#[test]
fn markers_join_the_commands_on_other_drivers() {
    let rig = Rig::with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    pretend_text(CL_PLATFORM_NAME, "another driver");
    let cells = [rig.zeros(1), rig.zeros(1)];
    let step = |index: usize, digit| launch(rig.fold(cells[index], digit), &[1], &[]);
    let buffer = Buffer::of(&rig, &[barrier(), step(0, 1), step(1, 2), barrier(), step(0, 3), step(1, 4)]);
    wait(buffer.enqueue(&[], &[]).unwrap());
    assert_eq!(cells.map(|cells| Rig::new().read(cells)[0]), [13, 24]);
}

#[test]
fn arguments_set_by_a_vendors_function_are_captured_through_it() {
    let rig = Rig::new();
    for name in ["clSetKernelArgMemPointerINTEL", "clSetKernelArgDevicePointerEXT", "clSetKernelArgSVMPointerARM"] {
        let (kernel, svm) = (rig.kernel(c"count"), rig.svm(4));
        // SAFETY: on a 64-bit machine the three have this one signature.
        let setter = unsafe { mem::transmute::<Handle, extern "C" fn(Handle, u32, Handle) -> i32>(address(name)) };
        ok(setter(kernel, 0, svm));
        ok(Buffer::of(&rig, &[svm_fill(svm, &[0], 1, 4), launch(kernel, &[3], &[])]).replay());
        assert_eq!(rig.read_svm(svm, 1), [3]);
        let calls = VENDOR_CALLS.take();
        assert!(
            matches!(calls[..], [first, (copy, again)] if first == (kernel, svm) && copy != kernel && again == svm)
        );
    }
}
