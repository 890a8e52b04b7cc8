//! Mutable dispatch.

use crate::support::*;

const FIELDS: u64 = CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR;

fn sizes(command: Handle) -> [Vec<usize>; 3] {
    [
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_OFFSET_KHR,
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR,
        CL_MUTABLE_DISPATCH_LOCAL_WORK_SIZE_KHR,
    ]
    .map(|name| query!(khr, clGetMutableCommandInfoKHR(command, name) as usize).unwrap())
}

/// A driver's own setter may call an object of another context invalid, and then its answer stands.
#[track_caller]
fn assert_foreign(status: i32, invalid: i32) {
    assert!(status == CL_INVALID_CONTEXT || status == invalid, "{status}");
}

/// A finalized buffer of one command, and that command.
fn single(rig: &Rig, command: &Command, properties: &[u64]) -> (Buffer, Handle) {
    let buffer = Buffer::mutable(rig);
    let command = buffer.record_with(command, properties).unwrap();
    buffer.finalize();
    (buffer, command)
}

#[test]
fn updates_accumulate_and_reach_only_later_replays_of_their_command() {
    let rig = Rig::new();
    let (cells, gate) = (rig.zeros(4), rig.gate());
    let (whole, buffer) = (launch(rig.fold(cells, 1), &[4], &[]), Buffer::mutable(&rig));
    let command = buffer.record_with(&whole, &[]).unwrap();
    ok(buffer.record(&whole));
    buffer.finalize();
    buffer.enqueue(&[], &[gate]).unwrap();
    ok(buffer.update(&[arguments(command, &[value(1, &8u32), value(1, &2u32)])]));
    // The first config alone would leave a group that does not divide the grid.
    ok(buffer.update(&[resize(command, &[], &[3]), resize(command, &[3], &[])]));
    ok(buffer.update(&[Config { global_work_offset: &1, work_dim: 1, ..keep(command) }]));
    ok(buffer.replay());
    ok(whole.enqueue(rig.queue));
    open_gate(gate);
    assert_eq!(rig.read(cells), [1111, 11211, 11211, 11211]);
    assert_eq!(sizes(command), [[1], [3], [3]]);
}

#[test]
fn a_refused_update_changes_no_command() {
    let rig = Rig::new();
    let (cells, buffer) = (rig.zeros(4), Buffer::mutable(&rig));
    let [first, second] =
        [1, 2].map(|digit| buffer.record_with(&launch(rig.fold(cells, digit), &[4], &[2]), &[]).unwrap());
    buffer.finalize();
    let (_other, foreign) = single(&rig, &launch(rig.fold(cells, 3), &[4], &[]), &[]);
    let nine = [value(1, &9u32)];
    let (bad_index, bad_size) = ([nine[0], value(2, &0u32)], [value(1, &0u8), nine[0]]);
    let wild_size = [Argument { arg_size: usize::MAX, ..nine[0] }];
    let unknown_info = info(0, &[0u32]);
    for (fault, code) in [
        (keep(foreign), CL_INVALID_MUTABLE_COMMAND_KHR),
        (Config { work_dim: 2, ..keep(second) }, CL_INVALID_OPERATION),
        (resize(second, &[3], &[]), CL_INVALID_WORK_GROUP_SIZE),
        (resize(second, &[], &[0]), CL_INVALID_WORK_GROUP_SIZE),
        (resize(second, &[1 << 20], &[1 << 20]), CL_INVALID_WORK_GROUP_SIZE),
        (Config { global_work_offset: &usize::MAX, ..keep(second) }, CL_INVALID_GLOBAL_OFFSET),
        (Config { num_args: 1, ..keep(second) }, CL_INVALID_VALUE),
        (Config { num_svm_args: 1, ..keep(second) }, CL_INVALID_VALUE),
        (Config { num_exec_infos: 1, ..keep(second) }, CL_INVALID_VALUE),
        (Config { arg_list: nine.as_ptr(), ..keep(second) }, CL_INVALID_VALUE),
        (Config { arg_svm_list: nine.as_ptr(), ..keep(second) }, CL_INVALID_VALUE),
        (Config { exec_info_list: &unknown_info, ..keep(second) }, CL_INVALID_VALUE),
        (arguments(second, &bad_index), CL_INVALID_ARG_INDEX),
        (svm_arguments(second, &bad_index[1..]), CL_INVALID_ARG_INDEX),
        (arguments(second, &bad_size), CL_INVALID_ARG_SIZE),
        (arguments(second, &wild_size), CL_INVALID_ARG_SIZE),
        (exec_info(second, &unknown_info), CL_INVALID_VALUE),
    ] {
        assert_eq!(buffer.update(&[arguments(first, &nine), resize(first, &[2], &[1]), fault]), code, "{fault:?}");
    }
    ok(buffer.replay());
    assert_eq!(rig.read(cells), [12; 4]);
    assert_eq!([first, second].map(sizes), [[[0], [4], [2]]; 2]);
}

#[test]
fn the_lists_and_the_buffer_are_checked() {
    let rig = Rig::new();
    let launch = launch(rig.fold(rig.zeros(1), 1), &[1], &[]);
    let (buffer, command) = single(&rig, &launch, &[]);
    let config = keep(command);
    let valid: *const std::ffi::c_void = (&raw const config).cast();
    for (count, kinds, configs) in [
        (1, &[][..], &[valid][..]),
        (1, &[0], &[]),
        (0, &[0], &[]),
        (0, &[], &[valid]),
        (1, &[1], &[valid]),
        (1, &[0], &[null()]),
    ] {
        let status = khr!(clUpdateMutableCommandsKHR(buffer.0, count, list(kinds), list(configs).cast_mut()));
        assert_eq!(status, CL_INVALID_VALUE);
    }
    let fixed = Buffer::new(&rig);
    let command = fixed.record_with(&launch, &[]).unwrap();
    fixed.finalize();
    assert_eq!(fixed.update(&[keep(command)]), CL_INVALID_OPERATION);
}

#[test]
fn only_the_chosen_fields_can_be_updated() {
    let rig = Rig::new();
    let (launch, svm) = (launch(rig.fold(rig.zeros(1), 1), &[1], &[]), rig.svm(4));
    let (digit, address, pointers) = ([value(1, &1u32)], [pointer(0, svm)], [svm]);
    let pointers = info(CL_KERNEL_EXEC_INFO_SVM_PTRS, &pointers);
    for allowed in [0, 1, 2, 4, 8, 16] {
        let (buffer, command) = single(&rig, &launch, &[FIELDS, allowed, 0]);
        for (field, config) in [
            (CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR, Config { global_work_offset: &0, ..keep(command) }),
            (CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR, resize(command, &[1], &[])),
            (CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR, resize(command, &[], &[1])),
            (CL_MUTABLE_DISPATCH_ARGUMENTS_KHR, arguments(command, &digit)),
            (CL_MUTABLE_DISPATCH_ARGUMENTS_KHR, svm_arguments(command, &address)),
            (CL_MUTABLE_DISPATCH_EXEC_INFO_KHR, exec_info(command, &pointers)),
        ] {
            assert_eq!(buffer.update(&[config]), if field == allowed { 0 } else { CL_INVALID_OPERATION }, "{field}");
        }
    }
}

#[test]
fn arguments_are_deferred_only_where_an_update_can_supply_them() {
    let rig = Rig::new();
    let (cells, unset) = (rig.zeros(1), launch(rig.kernel(c"fold"), &[1], &[]));
    let buffer = Buffer::mutable(&rig);
    assert_eq!(Buffer::new(&rig).record_with(&unset, &[]), Err(CL_INVALID_KERNEL_ARGS));
    assert_eq!(buffer.record(&unset), CL_INVALID_KERNEL_ARGS);
    assert_eq!(buffer.record_with(&unset, &[FIELDS, 7, 0]), Err(CL_INVALID_KERNEL_ARGS));
    let first = buffer.record_with(&unset, &[]).unwrap();
    let second = buffer.record_with(&unset, &[FIELDS, CL_MUTABLE_DISPATCH_ARGUMENTS_KHR, 0]).unwrap();
    buffer.finalize();
    for (command, argument) in [
        (first, value(0, &cells)),
        (first, value(1, &1u32)),
        (first, value(1, &3u32)),
        (second, value(1, &4u32)),
        (second, value(0, &cells)),
    ] {
        assert_eq!(buffer.update(&[arguments(command, &[argument]), keep(null_mut())]), CL_INVALID_MUTABLE_COMMAND_KHR);
        assert_eq!((buffer.state(), buffer.replay()), (CL_COMMAND_BUFFER_STATE_FINALIZED_KHR, CL_INVALID_OPERATION));
        ok(buffer.update(&[arguments(command, &[argument])]));
    }
    assert_eq!((buffer.state(), buffer.replay()), (CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR, 0));
    assert_eq!(rig.read(cells), [34]);
}

#[test]
fn a_grid_can_become_empty_and_come_back() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let (buffer, command) = single(&rig, &launch_at(rig.kernel_on(c"count", total), 2, &[], &[], &[]), &[]);
    assert_eq!(sizes(command), [[0; 2]; 3]);
    for global in [[2, 3], [0, 3], [10, 1]] {
        ok(buffer.update(&[resize(command, &global, &[])]));
        ok(buffer.replay());
    }
    assert_eq!(rig.read(total), [16]);
}

#[test]
fn buffer_and_local_arguments_are_checked() {
    let rig = Rig::new();
    let (cells, foreign, image) = (rig.zeros(1), Rig::foreign().zeros(1), rig.image(CL_MEM_OBJECT_IMAGE2D, [1; 3]));
    let (buffer, command) = single(&rig, &launch(rig.kernel(c"scratch"), &[1], &[]), &[]);
    let update = |changes: &[Argument]| buffer.update(&[arguments(command, changes)]);
    ok(update(&[local(0, size_of::<Handle>()), value(0, &0usize), value(0, &cells), local(1, 4), local(2, 8)]));
    assert_foreign(update(&[value(0, &foreign)]), CL_INVALID_MEM_OBJECT);
    assert_eq!(update(&[value(0, &image)]), CL_INVALID_MEM_OBJECT);
    assert_eq!(update(&[value(0, &0u8)]), CL_INVALID_ARG_SIZE);
    let empty_allowed = rig.info::<u32>(CL_DEVICE_NUMERIC_VERSION) >= make_version(3, 1, 0);
    assert_eq!(update(&[local(1, 0), local(1, 4)]), if empty_allowed { 0 } else { CL_INVALID_ARG_SIZE });
    assert_eq!(update(&[value(1, &0u32)]), CL_INVALID_ARG_VALUE);
    assert_eq!(update(&[local(1, 64 << 20)]), CL_OUT_OF_RESOURCES);
    assert_eq!(update(&[local(1, usize::MAX / 2 + 1), local(2, usize::MAX / 2 + 1)]), CL_OUT_OF_RESOURCES);
    ok(buffer.replay());
    assert_eq!(rig.read(cells), [3]);
}

#[test]
fn image_and_sampler_arguments_are_checked() {
    let rig = Rig::new();
    let image = |flags| rig.image_of(CL_MEM_OBJECT_IMAGE2D, [1; 3], CL_UNSIGNED_INT8, flags, null_mut());
    let (readable, writable, sampler, cells) =
        (image(CL_MEM_READ_ONLY), image(CL_MEM_WRITE_ONLY), rig.sampler(), rig.zeros(1));
    let (buffer, command) = single(&rig, &launch(rig.kernel(c"paint"), &[1], &[]), &[]);
    let update = |index, object: Handle| buffer.update(&[arguments(command, &[value(index, &object)])]);
    assert_eq!([update(0, readable), update(1, writable), update(2, sampler)], [0; 3]);
    assert_eq!([update(0, writable), update(1, readable)], [CL_INVALID_ARG_VALUE; 2]);
    assert_eq!([update(0, cells), update(0, null_mut())], [CL_INVALID_MEM_OBJECT; 2]);
    assert_eq!(update(2, null_mut()), CL_INVALID_SAMPLER);
    let foreign = Rig::foreign();
    assert_foreign(update(0, foreign.image(CL_MEM_OBJECT_IMAGE2D, [1; 3])), CL_INVALID_MEM_OBJECT);
    assert_foreign(update(2, foreign.sampler()), CL_INVALID_SAMPLER);
    ok(fill_image(readable, &[5; 4], &[0; 3], &[1; 3]).enqueue(rig.queue));
    ok(buffer.replay());
    ok(image_to_buffer(writable, cells, 0, &[0; 3], &[1; 3]).enqueue(rig.queue));
    assert_eq!(rig.read(cells), [0x0505_0505]);
}

#[test]
fn exec_info_must_have_its_size() {
    let rig = Rig::new();
    let (buffer, command) = single(&rig, &launch(rig.fold(rig.zeros(1), 1), &[1], &[]), &[]);
    let mut missing = info::<Handle>(CL_KERNEL_EXEC_INFO_SVM_PTRS, &[]);
    missing.param_value_size = size_of::<Handle>();
    for faulty in [
        missing,
        info(CL_KERNEL_EXEC_INFO_SVM_PTRS, &[0u8; 3]),
        info(CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, &[0u8]),
    ] {
        assert_eq!(buffer.update(&[exec_info(command, &faulty)]), CL_INVALID_VALUE);
    }
}

#[test]
fn queries_describe_the_command() {
    let rig = Rig::new();
    let kernel = rig.kernel_on(c"fixed", rig.zeros(1));
    let properties = [CL_MUTABLE_DISPATCH_ASSERTS_KHR, 0, FIELDS, 3, 0];
    let (buffer, command) = single(&rig, &launch(kernel, &[8, 4], &[]), &properties);
    let (_plain, plain) = single(&rig, &launch(kernel, &[8, 4], &[]), &[]);
    ok(cl!(clReleaseKernel(kernel)));
    let words = |command, name| query!(khr, clGetMutableCommandInfoKHR(command, name) as u64);
    let number = |name| query!(khr, clGetMutableCommandInfoKHR(command, name) as u32).unwrap();
    assert_eq!(words(command, CL_MUTABLE_COMMAND_COMMAND_QUEUE_KHR), Ok(vec![rig.queue as u64]));
    assert_eq!(words(command, CL_MUTABLE_COMMAND_COMMAND_BUFFER_KHR), Ok(vec![buffer.0 as u64]));
    assert_eq!(words(command, CL_MUTABLE_DISPATCH_KERNEL_KHR), Ok(vec![kernel as u64]));
    assert_eq!(words(command, CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR), Ok(properties.to_vec()));
    assert_eq!(words(plain, CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR), Ok(vec![]));
    assert_eq!(words(command, 0), Err(CL_INVALID_VALUE));
    assert_eq!(number(CL_MUTABLE_COMMAND_COMMAND_TYPE_KHR), [CL_COMMAND_NDRANGE_KERNEL]);
    assert_eq!(number(CL_MUTABLE_DISPATCH_DIMENSIONS_KHR), [2]);
    assert_eq!(sizes(command), [[0, 0], [8, 4], [0, 0]]);
    let (name, mut one) = (CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR, 0usize);
    let status = khr!(clGetMutableCommandInfoKHR(command, name, size_of::<usize>(), (&raw mut one).cast(), null_mut()));
    assert_eq!(status, CL_INVALID_VALUE);
    // The kernel that the query hands back is as good as new, though the application had released it.
    ok(rig.verdict(&launch(kernel, &[8, 4], &[])));
}
