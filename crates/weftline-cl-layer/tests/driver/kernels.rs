//! The rules of kernel commands, and the capture of their arguments.

use crate::support::*;

#[test]
fn sizes_are_checked_when_recorded() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let kernel = rig.kernel_on(c"count", total);
    let too_many = rig.info::<usize>(CL_DEVICE_MAX_WORK_GROUP_SIZE) / 2 + 1;
    let wraps = 1 << (usize::BITS / 2);
    for (command, code) in [
        (launch_at(kernel, 0, &[], &[1], &[]), CL_INVALID_WORK_DIMENSION),
        (launch_at(kernel, 4, &[], &[1], &[]), CL_INVALID_WORK_DIMENSION),
        (launch_at(kernel, u32::MAX, &[1], &[1], &[1]), CL_INVALID_WORK_DIMENSION),
        (launch(kernel, &[8, 8], &[16, 16]), CL_INVALID_WORK_GROUP_SIZE),
        (launch(kernel, &[10], &[4]), CL_INVALID_WORK_GROUP_SIZE),
        (launch(kernel, &[4, 4, 3], &[2, 2, 2]), CL_INVALID_WORK_GROUP_SIZE),
        (launch(kernel, &[4, 4], &[4, 0]), CL_INVALID_WORK_GROUP_SIZE),
        (launch(kernel, &[too_many, 2], &[too_many, 2]), CL_INVALID_WORK_GROUP_SIZE),
        (launch(kernel, &[wraps, wraps], &[wraps, wraps]), CL_INVALID_WORK_GROUP_SIZE),
        (launch_at(kernel, 2, &[0, usize::MAX - 3], &[4, 4], &[]), CL_INVALID_GLOBAL_OFFSET),
    ] {
        assert_eq!(rig.verdict(&command), code);
    }
    assert_eq!(rig.read(total), [0]);
    ok(rig.verdict(&launch_at(kernel, 3, &[5, 6, 7], &[4, 6, 2], &[2, 3, 1])));
    assert_eq!(rig.read(total), [48]);
}

#[test]
fn an_empty_grid_is_valid_and_does_nothing() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let kernel = rig.kernel_on(c"count", total);
    ok(rig.verdict(&launch(kernel, &[4, 0], &[2, 2])));
    ok(rig.verdict(&launch_at(kernel, 2, &[], &[], &[])));
    assert_eq!(rig.read(total), [0]);
}

#[test]
fn a_required_group_is_enforced_and_assumed() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let kernel = rig.kernel_on(c"fixed", total);
    for (global, local) in [(&[8, 4][..], &[2, 4][..]), (&[8], &[4]), (&[8], &[]), (&[8, 3], &[])] {
        assert_eq!(rig.verdict(&launch(kernel, global, local)), CL_INVALID_WORK_GROUP_SIZE, "{global:?} {local:?}");
    }
    ok(rig.verdict(&launch(kernel, &[8, 4], &[])));
    ok(rig.verdict(&launch(kernel, &[8, 4, 3], &[4, 2, 1])));
    assert_eq!(rig.read(total), [32 + 96]);
}

#[test]
fn a_kernel_must_be_alive_and_have_its_arguments() {
    let rig = Rig::new();
    let cells = rig.zeros(1);
    let kernel = rig.kernel_on(c"fold", cells);
    assert_eq!(rig.verdict(&launch(kernel, &[1], &[])), CL_INVALID_KERNEL_ARGS);
    assert_eq!(cl!(clSetKernelArg(kernel, 1, 1, [0u8].as_ptr().cast())), CL_INVALID_ARG_SIZE);
    assert_eq!(rig.verdict(&launch(kernel, &[1], &[])), CL_INVALID_KERNEL_ARGS);
    assert_eq!(rig.verdict(&launch(null_mut(), &[1], &[])), CL_INVALID_KERNEL);
    assert_eq!(rig.verdict(&launch(cells, &[1], &[])), CL_INVALID_KERNEL);
}

#[test]
fn a_new_kernel_at_an_old_address_has_no_arguments() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    for _ in 0..100 {
        let kernel = rig.kernel(c"count");
        assert_eq!(rig.recording(&launch(kernel, &[1], &[])), CL_INVALID_KERNEL_ARGS);
        set(kernel, 0, total);
        ok(cl!(clRetainKernel(kernel)));
        ok(cl!(clReleaseKernel(kernel)));
        ok(rig.recording(&launch(kernel, &[1], &[])));
        ok(cl!(clReleaseKernel(kernel)));
    }
}

#[test]
fn thousands_of_kernels_keep_their_own_arguments() {
    let rig = Rig::new();
    let total = rig.zeros(1);
    let kernels: Vec<_> = (0..6000).map(|_| rig.kernel(c"count")).collect();
    kernels.iter().step_by(2).for_each(|&kernel| set(kernel, 0, total));
    let buffer = Buffer::new(&rig);
    for (index, kernel) in kernels.into_iter().enumerate() {
        assert_eq!(buffer.record(&launch(kernel, &[1], &[])), [0, CL_INVALID_KERNEL_ARGS][index % 2]);
        ok(cl!(clReleaseKernel(kernel)));
    }
}

#[test]
fn local_memory_must_fit() {
    let rig = Rig::new();
    let cells = rig.zeros(1);
    let kernel = rig.kernel_on(c"scratch", cells);
    let limit = rig.info::<u64>(CL_DEVICE_LOCAL_MEM_SIZE) as usize;
    let verdict = |a, b| {
        ok(cl!(clSetKernelArg(kernel, 1, a, null())));
        ok(cl!(clSetKernelArg(kernel, 2, b, null())));
        rig.verdict(&launch(kernel, &[1], &[1]))
    };
    assert_eq!([verdict(64 << 20, 4), verdict(limit / 2, limit / 2 + 4), verdict(limit, 8)], [CL_OUT_OF_RESOURCES; 3]);
    assert_eq!(rig.read(cells), [0]);
    ok(verdict(limit / 2, 8));
    assert_eq!(rig.read(cells), [3]);
}

#[test]
fn arguments_of_every_size_are_captured_and_cloned() {
    let rig = Rig::new();
    let (cells, cloned_cells) = (rig.zeros(5), rig.zeros(5));
    let kernel = rig.kernel_on(c"sizes", cells);
    let set_all = |n: u8| {
        set(kernel, 1, n);
        set(kernel, 2, u16::from(n) << 8);
        set(kernel, 3, u64::from(n) << 33);
        set(kernel, 4, [u32::from(n) * 3; 8]);
    };
    set_all(1);
    ok(cl!(clSetKernelArg(kernel, 5, size_of::<Handle>(), null())));
    let first = Buffer::of(&rig, &[launch(kernel, &[1], &[])]);
    set_all(2);
    let clone = make!(clCloneKernel(kernel));
    set_all(3);
    set(clone, 0, cloned_cells);
    let second = Buffer::of(&rig, &[launch(clone, &[1], &[])]);
    ok(cl!(clReleaseKernel(kernel)));
    ok(cl!(clReleaseKernel(clone)));
    ok(first.replay());
    ok(second.replay());
    assert_eq!(rig.read(cells), [1, 256, 2, 3, 1]);
    assert_eq!(rig.read(cloned_cells), [2, 512, 4, 6, 1]);
}

#[test]
fn each_command_has_the_arguments_of_its_own_recording() {
    let rig = Rig::new();
    let cells = rig.zeros(1);
    let (kernel, buffer) = (rig.kernel_on(c"fold", cells), Buffer::new(&rig));
    for digit in [1u32, 1, 2, 1] {
        set(kernel, 1, digit);
        ok(buffer.record(&launch(kernel, &[1], &[])));
    }
    buffer.finalize();
    ok(buffer.replay());
    assert_eq!(rig.read(cells), [1121]);
}

#[test]
fn a_kernel_can_outlive_its_program_and_leaves_no_reference_to_it() {
    let rig = Rig::new();
    let (program, total) =
        (rig.program("kernel void count(global uint *total) { atomic_inc(total); }", ""), rig.zeros(1));
    let count = || {
        let kernel = make!(clCreateKernel(program, c"count".as_ptr()));
        set(kernel, 0, total);
        kernel
    };
    let kernel = count();
    ok(rig.recording(&launch(kernel, &[1], &[])));
    ok(cl!(clReleaseKernel(kernel)));
    assert_eq!(query!(cl, clGetProgramInfo(program, CL_PROGRAM_REFERENCE_COUNT) as u32), Ok(vec![1]));
    let kernel = count();
    ok(cl!(clReleaseProgram(program)));
    ok(rig.verdict(&launch(kernel, &[5], &[])));
    assert_eq!(rig.read(total), [5]);
}

#[test]
fn kernels_made_all_at_once_can_be_recorded() {
    let rig = Rig::new();
    let (total, mut kernels) = (rig.zeros(1), [null_mut(); 8]);
    ok(cl!(clCreateKernelsInProgram(rig.shared_program(), 8, kernels.as_mut_ptr(), null_mut())));
    let name = |&kernel: &Handle| text(query!(cl, clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME) as u8));
    let kernel = kernels.into_iter().find(|kernel| name(kernel) == "count").unwrap();
    set(kernel, 0, total);
    ok(rig.verdict(&launch(kernel, &[6], &[])));
    assert_eq!(rig.read(total), [6]);
}

#[test]
fn svm_arguments_are_captured() {
    let rig = Rig::new();
    let (svm, kernel) = (rig.svm(16), rig.kernel(c"fold"));
    set(kernel, 1, 7u32);
    ok(cl!(clSetKernelArgSVMPointer(kernel, 0, svm.wrapping_byte_add(8))));
    let buffer = Buffer::of(&rig, &[svm_fill(svm, &1u32.to_ne_bytes(), 4, 16), launch(kernel, &[2], &[])]);
    ok(cl!(clSetKernelArgSVMPointer(kernel, 0, svm)));
    ok(buffer.replay());
    assert_eq!(rig.read_svm(svm, 4), [1, 1, 17, 17]);
}

#[test]
fn properties_are_checked() {
    let rig = Rig::new();
    let kernel = rig.kernel_on(c"count", rig.zeros(1));
    let (free, grouped) = (launch(kernel, &[4], &[]), launch(kernel, &[4], &[2]));
    let (fields, asserts) = (CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR, CL_MUTABLE_DISPATCH_ASSERTS_KHR);
    let buffer = Buffer::new(&rig);
    for faulty in [&[fields, 1 << 5][..], &[asserts, 2], &[fields, 1, fields], &[CL_COMMAND_BUFFER_FLAGS_KHR]] {
        assert_eq!(buffer.record_with(&grouped, faulty), Err(CL_INVALID_VALUE), "{faulty:x?}");
    }
    assert_eq!(buffer.record_with(&free, &[asserts, 1, 0]), Err(CL_INVALID_VALUE));
    assert!(buffer.record_with(&grouped, &[asserts, 1, 0]).is_ok());
    let promised = Buffer::create(&[rig.queue], &[CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR, 1, 0]).unwrap();
    assert_eq!([promised.record(&free), promised.record(&grouped)], [CL_INVALID_VALUE, 0]);
}
