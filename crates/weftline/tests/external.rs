//! Tasks that are finished from outside.

use std::sync::mpsc::{Receiver, Sender, channel};

use weftline::{Args, Error, ErrorKind, Event, ExternalTask, Queue, Runtime, Writes};

fn host() -> (Runtime, Queue) {
    let runtime = Runtime::builder().default_device("host").build().unwrap();
    let queue = runtime.default_device().new_queue();
    (runtime, queue)
}

fn submit<A: Args>(queue: &Queue, args: A) -> (Event, Receiver<ExternalTask<A>>) {
    let (sender, started) = channel();
    (queue.external_task("outside", args, move |task| sender.send(task).unwrap()).unwrap(), started)
}

#[test]
fn it_follows_its_writers_and_holds_back_only_what_conflicts() {
    let (runtime, queue) = host();
    let x = runtime.buffer_from(&[1, 2, 3, 4]).unwrap();
    let (first, started) = submit(&queue, x.read_write(..2));
    let (second, next) = submit(&queue, (x.read(..2), x.discard_write(2..3)));
    queue.fill(x.discard_write(3..), 9).unwrap().wait().unwrap();
    assert!(!first.is_done() && next.try_recv().is_err());

    let mut task = started.recv().unwrap();
    let finish = move || {
        task.with_args(|x| x[0] += 10).unwrap();
        task.finish(Ok(()));
    };
    std::thread::spawn(finish).join().unwrap();
    let mut task = next.recv().unwrap();
    assert!(first.is_done() && !second.is_done());
    task.with_args(|(from, to)| to[0] = from[0] + from[1]).unwrap();
    task.finish(Ok(()));
    assert_eq!(x.to_vec().unwrap(), [11, 2, 13, 9]);
    assert_eq!(runtime.stats().launches, 0);
}

#[test]
fn an_error_a_drop_and_a_panic_each_poison_what_it_writes() {
    use ErrorKind::{LengthMismatch, TaskFailed};
    let (runtime, queue) = host();
    let x = runtime.zeros::<u8>(3).unwrap();
    let error = Error::custom(LengthMismatch, "too short");
    let line = line!() + 1;
    queue.external_task("outside", x.discard_write(..1), |task| task.finish(Err(error))).unwrap();
    queue.external_task("outside", x.discard_write(1..2), drop).unwrap();
    queue.external_task("outside", x.discard_write(2..), |_task| panic!("on purpose")).unwrap();

    let errors = [0, 1, 2].map(|index| x.host_read(index..=index).unwrap_err());
    assert_eq!(errors[0].to_string(), format!("`outside` failed: too short (at {}:{line})", file!()));
    assert!(errors[1].to_string().contains("without being finished") && errors[2].to_string().contains("panic"));
    assert_eq!(errors.map(|error| error.kind()), [LengthMismatch, TaskFailed, TaskFailed]);
    assert_eq!(queue.wait().unwrap_err().kind(), LengthMismatch);
}

#[test]
fn it_learns_of_poison_and_is_skipped_however_it_is_finished() {
    let (runtime, queue) = host();
    let (x, y) = (runtime.zeros::<u8>(1).unwrap(), runtime.zeros::<u8>(1).unwrap());
    queue.host_task(x.discard_write(..), |_| Err::<(), _>("no input")).unwrap();
    let other = runtime.default_device().new_queue();
    let mut task = submit(&other, (x.read(..), y.discard_write(..))).1.recv().unwrap();
    assert!(task.with_args(|_| ()).unwrap_err().to_string().contains("no input"));
    task.finish(Ok(()));
    assert!(y.to_vec().unwrap_err().to_string().contains("no input"));
    other.wait().unwrap();
}

#[test]
fn a_long_chain_that_finishes_at_once_needs_no_deep_stack() {
    let (runtime, queue) = host();
    let x = runtime.zeros::<u32>(1).unwrap();
    let head = submit(&queue, x.read_write(..)).1.recv().unwrap();
    for _ in 0..20_000 {
        let count = |mut task: ExternalTask<Writes<u32>>| {
            let result = task.with_args(|x| x[0] += 1);
            task.finish(result);
        };
        queue.external_task("count", x.read_write(..), count).unwrap();
    }
    head.finish(Ok(()));
    assert_eq!(x.to_vec().unwrap(), [20_000]);
}

#[test]
fn its_start_may_not_wait() {
    let (runtime, queue) = host();
    let wait = move |task: ExternalTask<()>| task.finish(runtime.wait());
    let event = queue.external_task("outside", (), wait).unwrap();
    assert_eq!(event.wait().unwrap_err().kind(), ErrorKind::WaitInsideTask);
}

#[test]
fn its_memory_outlives_the_buffer_and_the_runtime() {
    let (runtime, queue) = host();
    let x = runtime.buffer_from(&vec![7u8; 1 << 22]).unwrap();
    let (event, started) = submit(&queue, x.read_write(..));
    drop((event, x));
    // Only inside a task can the last handle go while work is unfinished.
    let ((sender, handles), (gone, is_gone)) = (channel(), channel());
    queue
        .host_task((), move |()| {
            drop(handles.recv());
            gone.send(())
        })
        .unwrap();
    sender.send((runtime, queue)).unwrap();
    is_gone.recv().unwrap();
    let mut task = started.recv().unwrap();
    assert!(task.with_args(|x| x.len() == 1 << 22 && x.iter().all(|byte| *byte == 7)).unwrap());
    task.finish(Ok(()));
}

#[test]
fn a_refused_task_never_starts() {
    fn start<A>(sender: &Sender<()>) -> impl FnOnce(A) + use<A> {
        let sender = sender.clone();
        move |_| sender.send(()).unwrap()
    }
    let (runtime, queue) = host();
    let x = runtime.zeros::<u8>(2).unwrap();
    let (sender, started) = channel();
    let refusals = [
        queue.external_task("outside", x.read(..3), start(&sender)),
        queue.external_task("outside", (x.read(..), x.read_write(1..)), start(&sender)),
        queue.external_task("outside", (x.read(..), 5u32), start(&sender)),
        queue.group(|queue| queue.external_task("outside", x.read(..), start(&sender)).map(drop)),
    ];
    let kinds = [ErrorKind::OutOfBounds, ErrorKind::Aliased, ErrorKind::InvalidArgument, ErrorKind::Unsupported];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), kinds);
    drop(sender);
    assert!(started.recv().is_err());
}

/// A replay goes to a device as one piece unless part of it could be held up by user code, which this is.
#[cfg(feature = "opencl")]
#[test]
fn it_holds_back_only_its_own_readers_in_a_replay() {
    let runtime = Runtime::builder().zero_copy(false).build().unwrap();
    let queue = runtime.device("opencl").unwrap().new_queue();
    let [x, y, z] = [(); 3].map(|()| runtime.zeros::<u32>(4).unwrap());
    let graph = queue.record(|queue| {
        queue.copy(x.read(..), y.discard_write(..))?;
        queue.fill(z.discard_write(..), 5).map(drop)
    });
    let mut task = submit(&queue, x.discard_write(..)).1.recv().unwrap();
    let replay = graph.as_ref().unwrap().replay().unwrap();
    assert_eq!(z.to_vec().unwrap(), [5; 4]);
    assert!(!replay.is_done());
    task.with_args(|x| x.fill(3)).unwrap();
    task.finish(Ok(()));
    assert_eq!(y.to_vec().unwrap(), [3; 4]);
}

#[test]
fn a_trace_shows_each_from_its_start_to_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = Runtime::builder().default_device("host").trace(folder.path().join("run.json")).build().unwrap();
    let (queue, path) = (runtime.default_device().new_queue(), runtime.trace_path().unwrap().to_owned());
    let tasks = [(); 2].map(|()| submit(&queue, ()).1.recv().unwrap());
    queue.host_task((), |()| ()).unwrap().wait().unwrap();
    tasks.into_iter().for_each(|task| task.finish(Ok(())));
    drop((queue, runtime));

    let events: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let spans = |name: &'static str| {
        let slices = events.iter().filter(move |event| event["name"] == name);
        slices.map(|slice| ["tid", "ts", "dur"].map(|key| slice[key].as_f64().unwrap())).collect::<Vec<_>>()
    };
    let (outside, [_, start, duration]) = (spans("outside"), spans("host_task")[0]);
    assert!(outside.len() == 2 && outside[0][0] != outside[1][0], "{outside:?}");
    assert!(outside.iter().all(|[_, ts, dur]| *ts < start && start + duration < ts + dur), "{outside:?}");
}
