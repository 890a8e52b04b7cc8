//! Creation, handles, queries, and the errors that all recording calls share.

use crate::support::*;

/// One valid command of each kind, of which the first is the kernel. The objects are the rig's.
fn every_command(rig: &Rig) -> [Command; 11] {
    let (a, b, svm) = (rig.zeros(16), rig.zeros(16), rig.svm(64));
    let [x, y] = [(); 2].map(|()| rig.image(CL_MEM_OBJECT_IMAGE2D, [2, 2, 1]));
    let (origin, region) = (&[0; 3], &[2, 2, 1]);
    [
        launch(rig.fold(a, 1), &[16], &[]),
        copy(a, b, 0, 0, 4),
        copy_rectangle(a, b, origin, origin, region, [0; 4]),
        fill(a, &[1], 1, 0, 4),
        copy_image(x, y, origin, origin, region),
        buffer_to_image(a, x, 0, origin, region),
        image_to_buffer(x, a, 0, origin, region),
        fill_image(x, &[0; 4], origin, region),
        svm_copy(svm, svm.wrapping_byte_add(32), 32),
        svm_fill(svm, &[1], 1, 32),
        barrier(),
    ]
}

#[test]
fn creation_checks_its_queues_and_properties() {
    let queue = Rig::new().queue;
    let error = |queues: &[Handle], properties: &[u64]| Buffer::create(queues, properties).err();
    assert_eq!(error(&[], &[]), Some(CL_INVALID_VALUE));
    assert_eq!(error(&[queue, queue], &[]), Some(CL_INVALID_VALUE));
    assert_eq!(error(&[null_mut()], &[]), Some(CL_INVALID_COMMAND_QUEUE));
    let mut status = 0;
    assert!(khr!(clCreateCommandBufferKHR(1, null(), null(), &mut status)).is_null());
    assert_eq!(status, CL_INVALID_VALUE);
    assert!(khr!(clCreateCommandBufferKHR(1, null(), null(), null_mut())).is_null());

    let (flags, asserts) = (CL_COMMAND_BUFFER_FLAGS_KHR, CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR);
    for faulty in [&[u64::MAX][..], &[flags, CL_COMMAND_BUFFER_DEVICE_SIDE_SYNC_KHR], &[asserts, 2], &[flags, 0, flags]]
    {
        assert_eq!(error(&[queue], faulty), Some(CL_INVALID_VALUE), "{faulty:x?}");
    }
    assert_eq!(error(&[queue], &[asserts, 1, flags, 3, 0]), None);
}

#[test]
fn queries_describe_the_buffer() {
    let rig = Rig::new();
    let properties = [CL_COMMAND_BUFFER_FLAGS_KHR, 0, 0];
    let buffer = Buffer::create(&[rig.queue], &properties).unwrap();
    let words = |buffer: &Buffer, name| query!(khr, clGetCommandBufferInfoKHR(buffer.0, name) as u64);
    let number = |name| query!(khr, clGetCommandBufferInfoKHR(buffer.0, name) as u32).unwrap();
    assert_eq!(words(&buffer, CL_COMMAND_BUFFER_QUEUES_KHR), Ok(vec![rig.queue as u64]));
    assert_eq!(words(&buffer, CL_COMMAND_BUFFER_CONTEXT_KHR), Ok(vec![rig.context as u64]));
    assert_eq!(words(&buffer, CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR), Ok(properties.to_vec()));
    assert_eq!(words(&Buffer::new(&rig), CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR), Ok(vec![]));
    assert_eq!(words(&buffer, 0), Err(CL_INVALID_VALUE));
    assert_eq!(number(CL_COMMAND_BUFFER_NUM_QUEUES_KHR), [1]);
    ok(khr!(clRetainCommandBufferKHR(buffer.0)));
    assert_eq!(number(CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR), [2]);
    ok(khr!(clReleaseCommandBufferKHR(buffer.0)));
    assert_eq!(number(CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR), [1]);

    let (mut small, mut size) = ([7u8; 3], 7);
    let name = CL_COMMAND_BUFFER_STATE_KHR;
    let status = khr!(clGetCommandBufferInfoKHR(buffer.0, name, 3, small.as_mut_ptr().cast(), &mut size));
    assert_eq!((status, small, size), (CL_INVALID_VALUE, [7; 3], 7));
    ok(khr!(clGetCommandBufferInfoKHR(buffer.0, name, 0, null_mut(), null_mut())));
}

#[test]
fn states_allow_only_their_calls() {
    let rig = Rig::new();
    let buffer = Buffer::mutable(&rig);
    assert_eq!(buffer.state(), CL_COMMAND_BUFFER_STATE_RECORDING_KHR);
    assert_eq!([buffer.replay(), buffer.update(&[])], [CL_INVALID_OPERATION; 2]);
    buffer.finalize();
    assert_eq!(buffer.state(), CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR);
    assert_eq!(khr!(clFinalizeCommandBufferKHR(buffer.0)), CL_INVALID_OPERATION);
    assert_eq!(every_command(&rig).map(|command| buffer.record(&command)), [CL_INVALID_OPERATION; 11]);
    assert_eq!([buffer.replay(), buffer.update(&[])], [0; 2]);
}

#[test]
fn null_stale_and_foreign_handles_are_errors() {
    let rig = Rig::new();
    let commands = every_command(&rig);
    let buffer = Buffer::mutable(&rig);
    let (stale, stale_command) = (buffer.0, buffer.record_with(&commands[0], &[]).unwrap());
    drop(buffer);
    let live = Buffer::mutable(&rig);
    let live_command = live.record_with(&commands[0], &[]).unwrap();
    live.finalize();
    for bad in [null_mut(), stale, rig.queue, live_command] {
        let statuses = [
            khr!(clRetainCommandBufferKHR(bad)),
            khr!(clReleaseCommandBufferKHR(bad)),
            khr!(clFinalizeCommandBufferKHR(bad)),
            khr!(clEnqueueCommandBufferKHR(0, null_mut(), bad, 0, null(), null_mut())),
            khr!(clGetCommandBufferInfoKHR(bad, CL_COMMAND_BUFFER_STATE_KHR, 0, null_mut(), null_mut())),
            khr!(clUpdateMutableCommandsKHR(bad, 0, null(), null_mut())),
        ];
        assert_eq!(statuses, [CL_INVALID_COMMAND_BUFFER_KHR; 6]);
        for command in &commands {
            assert_eq!(command.record(Call { buffer: bad, ..live.call() }), CL_INVALID_COMMAND_BUFFER_KHR);
        }
    }
    for bad in [null_mut(), stale_command, live.0] {
        let answer = query!(khr, clGetMutableCommandInfoKHR(bad, CL_MUTABLE_DISPATCH_DIMENSIONS_KHR) as u32);
        assert_eq!(answer, Err(CL_INVALID_MUTABLE_COMMAND_KHR));
        assert_eq!(live.update(&[keep(bad)]), CL_INVALID_MUTABLE_COMMAND_KHR);
    }
}

#[test]
fn every_command_checks_the_common_parameters() {
    let rig = Rig::new();
    let (buffer, other) = (Buffer::new(&rig), Buffer::new(&rig));
    let (own, foreign) = (buffer.record_after(&barrier(), &[]), other.record_after(&barrier(), &[]));
    for (index, command) in every_command(&rig).iter().enumerate() {
        let (mut point, mut handle) = (77, null_mut());
        let call = Call { sync_point: &mut point, ..buffer.call() };
        assert_eq!(command.record(Call { queue: rig.queue, ..call }), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(command.record(Call { properties: &u64::MAX, ..call }), CL_INVALID_VALUE);
        if index > 0 {
            let properties = [CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR, 1, 0];
            assert_eq!(command.record(Call { properties: properties.as_ptr(), ..call }), CL_INVALID_VALUE);
            assert_eq!(command.record(Call { handle: &mut handle, ..call }), CL_INVALID_VALUE);
        }
        for (wait_count, waits) in [(1, &[][..]), (0, &[own]), (1, &[0]), (1, &[foreign]), (2, &[own, u32::MAX])] {
            let status = command.record(Call { wait_count, waits: list(waits), ..call });
            assert_eq!(status, CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, "command {index}, {waits:?}");
        }
        assert_eq!((point, handle), (77, null_mut()));
        ok(command.record(Call { properties: &0, wait_count: 1, waits: &own, ..call }));
        assert!(point > own);
    }
    buffer.finalize();
    wait(buffer.enqueue(&[], &[]).unwrap());
}

#[test]
fn objects_of_another_context_are_refused() {
    let rig = Rig::new();
    for command in &every_command(&Rig::foreign())[..8] {
        assert_eq!(rig.verdict(command), CL_INVALID_CONTEXT);
    }
    assert_eq!(rig.verdict(&copy(rig.zeros(1), Rig::foreign().zeros(1), 0, 0, 4)), CL_INVALID_CONTEXT);
    assert_eq!(rig.verdict(&launch(Rig::foreign().kernel(c"fold"), &[1], &[])), CL_INVALID_CONTEXT);
}

#[test]
fn a_refused_enqueue_runs_nothing() {
    let (rig, foreign) = (Rig::new(), Rig::foreign());
    let cells = rig.zeros(1);
    let buffer = Buffer::of(&rig, &[launch(rig.fold(cells, 1), &[1], &[])]);
    let (done, foreign_done) = (rig.gate(), foreign.gate());
    open_gate(done);
    open_gate(foreign_done);
    assert_eq!(buffer.enqueue(&[rig.queue; 2], &[]), Err(CL_INVALID_VALUE));
    assert_eq!(buffer.enqueue(&[null_mut()], &[]), Err(CL_INVALID_COMMAND_QUEUE));
    assert_eq!(buffer.enqueue(&[foreign.queue], &[]), Err(CL_INVALID_CONTEXT));
    assert_eq!(buffer.enqueue(&[], &[done, foreign_done]), Err(CL_INVALID_CONTEXT));
    assert_eq!(buffer.enqueue(&[], &[done, null_mut()]), Err(CL_INVALID_EVENT_WAIT_LIST));
    let raw = |queue_count, queues: &[Handle], wait_count, waits: &[Handle]| {
        khr!(clEnqueueCommandBufferKHR(
            queue_count,
            list(queues).cast_mut(),
            buffer.0,
            wait_count,
            list(waits),
            null_mut()
        ))
    };
    assert_eq!([raw(1, &[], 0, &[]), raw(0, &[rig.queue], 0, &[])], [CL_INVALID_VALUE; 2]);
    assert_eq!([raw(0, &[], 1, &[]), raw(0, &[], 0, &[done])], [CL_INVALID_EVENT_WAIT_LIST; 2]);
    assert_eq!(rig.read(cells), [0]);
    ok(raw(1, &[rig.queue], 1, &[done]));
    assert_eq!(rig.read(cells), [1]);
}

#[test]
fn a_buffer_holds_the_objects_that_it_names_and_a_refusal_holds_none() {
    let rig = Rig::new();
    let (cells, argument) = (rig.zeros(4), rig.zeros(4));
    let kernel = rig.fold(argument, 1);
    let counts = || {
        [
            query!(cl, clGetCommandQueueInfo(rig.queue, CL_QUEUE_REFERENCE_COUNT) as u32),
            query!(cl, clGetMemObjectInfo(cells, CL_MEM_REFERENCE_COUNT) as u32),
            query!(cl, clGetKernelInfo(kernel, CL_KERNEL_REFERENCE_COUNT) as u32),
            query!(cl, clGetMemObjectInfo(argument, CL_MEM_REFERENCE_COUNT) as u32),
        ]
        .map(|count| count.unwrap()[0])
    };
    let before = counts();
    let gained = || std::array::from_fn::<_, 4, _>(|i| counts()[i] - before[i]);
    let buffer = Buffer::new(&rig);
    assert_eq!(buffer.record(&fill(cells, &[0], 1, 0, 17)), CL_INVALID_VALUE);
    assert_eq!(buffer.record(&launch(kernel, &[4], &[3])), CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(gained(), [1, 0, 0, 0]);
    ok(buffer.record(&fill(cells, &[0], 1, 0, 16)));
    ok(buffer.record(&launch(kernel, &[4], &[])));
    assert_eq!(gained(), [1, 1, 1, 0]);
    drop(buffer);
    assert_eq!(gained(), [0; 4]);
}
