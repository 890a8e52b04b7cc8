//! The order of a replay, and its event.

use std::sync::mpsc;

use crate::support::*;

const OUT_OF_ORDER: u64 = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

fn digits(rig: &Rig, cells: Handle, digits: &[u32]) -> Vec<Command> {
    digits.iter().map(|&digit| launch(rig.fold(cells, digit), &[1], &[])).collect()
}

fn command_type(event: Handle) -> u32 {
    query!(cl, clGetEventInfo(event, CL_EVENT_COMMAND_TYPE) as u32).unwrap()[0]
}

#[test]
fn the_recorded_order_holds_on_either_kind_of_queue() {
    for (recording, running) in [(0, 0), (0, OUT_OF_ORDER), (OUT_OF_ORDER, 0), (OUT_OF_ORDER, OUT_OF_ORDER)] {
        let (rig, runner) = (Rig::with(recording), Rig::with(running));
        let (cells, copied) = (rig.zeros(1), rig.zeros(1));
        let (steps, buffer) = (digits(&rig, cells, &[1, 2, 3, 4]), Buffer::new(&rig));
        let first = buffer.record_after(&steps[0], &[]);
        let empty = buffer.record_after(&launch(rig.fold(cells, 9), &[0], &[]), &[first]);
        let second = buffer.record_after(&steps[1], &[empty]);
        buffer.record_after(&barrier(), &[second]);
        buffer.record_after(&steps[2], &[]);
        buffer.record_after(&barrier(), &[]);
        let last = buffer.record_after(&steps[3], &[]);
        buffer.record_after(&copy(cells, copied, 0, 0, 4), &[last]);
        buffer.finalize();

        let gate = rig.gate();
        let once = buffer.enqueue(&[runner.queue], &[gate]).unwrap();
        let twice = buffer.enqueue(&[runner.queue], &[once]).unwrap();
        drop(buffer);
        assert!(!is_complete(once));
        open_gate(gate);
        wait(twice);
        assert_eq!(rig.read(copied), [1234_1234]);
    }
}

#[test]
fn a_replay_on_an_out_of_order_queue_neither_holds_up_nor_waits_for_unrelated_commands() {
    let rig = Rig::with(OUT_OF_ORDER);
    if rig.is_nvidia() {
        // Its own commands wait behind one that waits for a user event.
        return;
    }
    let (held, free) = (rig.zeros(1), rig.zeros(1));
    let with_barriers = |cells| {
        let [a, b] = [1, 2].map(|digit| launch(rig.fold(cells, digit), &[1], &[]));
        Buffer::of(&rig, &[barrier(), a, barrier(), b, launch(rig.fold(cells, 9), &[0], &[])])
    };
    let gate = rig.gate();
    let gated = with_barriers(held).enqueue(&[], &[gate]).unwrap();

    let (kernel, mut direct) = (rig.fold(free, 7), null_mut());
    ok(cl!(clEnqueueNDRangeKernel(rig.queue, kernel, 1, null(), &1, null(), 0, null(), &mut direct)));
    wait(direct);
    for buffer in [with_barriers(free), Buffer::of(&rig, &[]), Buffer::of(&rig, &[barrier()])] {
        wait(buffer.enqueue(&[], &[]).unwrap());
    }
    assert!(!is_complete(gated));
    open_gate(gate);
    assert_eq!((rig.read(held), rig.read(free)), (vec![12], vec![712]));
}

#[test]
fn a_wait_list_holds_back_every_command_and_the_event_covers_them_all() {
    for properties in [0, OUT_OF_ORDER] {
        let (rig, reader) = (Rig::with(properties), Rig::new());
        let cells = [(); 3].map(|()| rig.zeros(1));
        let buffer = Buffer::of(&rig, &cells.map(|cells| launch(rig.fold(cells, 1), &[1], &[])));
        let gate = rig.gate();
        let [event, empty] = [buffer, Buffer::of(&rig, &[])].map(|buffer| buffer.enqueue(&[], &[gate]).unwrap());
        ok(cl!(clFlush(rig.queue)));
        assert_eq!(cells.map(|cells| reader.read(cells)[0]), [0; 3]);
        assert!(!is_complete(event) && !is_complete(empty));
        open_gate(gate);
        wait(event);
        assert_eq!(cells.map(|cells| reader.read(cells)[0]), [1; 3]);
    }
}

#[test]
fn the_event_describes_the_whole_replay() {
    for (properties, count) in [0, OUT_OF_ORDER].into_iter().flat_map(|p| [0, 1, 3].map(|count| (p, count))) {
        let (rig, runner) = (Rig::with(properties), Rig::with(properties | CL_QUEUE_PROFILING_ENABLE));
        let commands: Vec<_> = (0..count).map(|_| launch(rig.fold(rig.zeros(1), 1), &[1], &[])).collect();
        let (buffer, gate) = (Buffer::of(&rig, &commands), rig.gate());
        let stamp = |event, name| query!(cl, clGetEventProfilingInfo(event, name) as u64).map(|stamp| stamp[0]);
        let names = [
            CL_PROFILING_COMMAND_QUEUED,
            CL_PROFILING_COMMAND_SUBMIT,
            CL_PROFILING_COMMAND_START,
            CL_PROFILING_COMMAND_END,
        ];

        let event = buffer.enqueue(&[runner.queue], &[gate]).unwrap();
        assert_eq!(command_type(event), CL_COMMAND_COMMAND_BUFFER_KHR);
        assert_eq!(query!(cl, clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE) as usize), Ok(vec![runner.queue as usize]));
        assert_eq!(names.map(|name| stamp(event, name)), [Err(CL_PROFILING_INFO_NOT_AVAILABLE); 4]);
        open_gate(gate);
        wait(event);
        let stamps = names.map(|name| stamp(event, name).unwrap());
        assert!(stamps[2] > 0 && stamps.is_sorted(), "{stamps:?}");

        let unprofiled = buffer.enqueue(&[], &[]).unwrap();
        wait(unprofiled);
        assert_eq!(names.map(|name| stamp(unprofiled, name)), [Err(CL_PROFILING_INFO_NOT_AVAILABLE); 4]);
    }
}

#[test]
fn an_event_keeps_its_type_while_retained_and_passes_it_to_no_other() {
    let rig = Rig::new();
    let buffer = Buffer::of(&rig, &digits(&rig, rig.zeros(1), &[0]));
    for _ in 0..100 {
        let event = buffer.enqueue(&[], &[]).unwrap();
        ok(cl!(clRetainEvent(event)));
        ok(cl!(clReleaseEvent(event)));
        assert_eq!(command_type(event), CL_COMMAND_COMMAND_BUFFER_KHR);
        ok(cl!(clReleaseEvent(event)));
        rig.finish();
        let mut marker = null_mut();
        ok(cl!(clEnqueueMarkerWithWaitList(rig.queue, 0, null(), &mut marker)));
        assert_eq!(command_type(marker), CL_COMMAND_MARKER);
        ok(cl!(clReleaseEvent(marker)));
    }
}

#[test]
fn a_callback_sees_the_replays_event_after_its_release() {
    extern "C" fn report(event: Handle, status: i32, sender: Handle) {
        // SAFETY: the test made this box, and the callback runs once.
        let sender = unsafe { Box::from_raw(sender.cast::<mpsc::Sender<(i32, u32)>>()) };
        sender.send((status, command_type(event))).unwrap();
    }
    let rig = Rig::new();
    let (gate, (sender, receiver)) = (rig.gate(), mpsc::channel::<(i32, u32)>());
    let event = Buffer::of(&rig, &digits(&rig, rig.zeros(1), &[1, 2])).enqueue(&[], &[gate]).unwrap();
    ok(cl!(clSetEventCallback(event, CL_COMPLETE, Some(report), Box::into_raw(Box::new(sender)).cast())));
    ok(cl!(clReleaseEvent(event)));
    open_gate(gate);
    rig.finish();
    assert_eq!(receiver.recv(), Ok((CL_COMPLETE, CL_COMMAND_COMMAND_BUFFER_KHR)));
}
