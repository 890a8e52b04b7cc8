//! What a program can pile up is bounded, or given back. Tests that count for the process have one to themselves.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use weftline::*;

use crate::process::{self, alone};
use crate::support::*;

fn on_host() -> (Runtime, Queue) {
    setup_from(Runtime::builder().default_device("host"))
}

#[test]
fn a_small_snapshot_keeps_no_large_block_alive() {
    alone(|| {
        let (rt, q) = on_host();
        let (x, mut kept) = (rt.zeros::<u8>(16 * MIB)?, Vec::new());
        let mut resident_after = |steps: std::ops::Range<u8>| -> Result<usize> {
            for step in steps {
                let filled = q.fill(x.discard_write(..), step)?;
                if step % 2 == 0 {
                    filled.wait()?;
                }
                kept.push(x.host_read_async(..80_000));
                q.wait()?;
            }
            Ok(process::resident_bytes())
        };
        let (early, late) = (resident_after(0..2)?, resident_after(2..12)?);
        assert!(late < early + 16 * MIB, "{early} resident bytes grew to {late}");
        (0..).zip(kept).try_for_each(|(step, read)| read.wait().map(|values| assert_eq!(values[79_999], step)))
    });
}

#[test]
fn dropped_reads_behind_a_stall_do_not_pile_up() {
    alone(|| {
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(MIB)?;
        let release = hold(&q);
        q.fill(x.discard_write(..MIB / 2), 1).and(q.fill(x.discard_write(MIB / 2..), 2))?;
        let heap_after = |reads: std::ops::Range<usize>| {
            for at in reads {
                drop([x.host_read_async(at..=at), x.host_read_async(MIB / 2 - at - 1..=MIB / 2)]);
            }
            process::heap_bytes()
        };
        let (early, late) = (heap_after(0..2000), heap_after(2000..12_000));
        assert!(late < early + 256 * KIB, "{early} bytes of heap grew to {late}");
        let last = x.host_read_async(MIB / 2 - 1..=MIB / 2);
        drop(release);
        assert_eq!(last.wait()?[..], [1, 2]);
        Ok(())
    });
}

#[test]
fn large_dropped_reads_behind_a_stall_take_no_block_each() {
    alone(|| {
        let (rt, q) = on_host();
        let x = rt.zeros::<u8>(16 * MIB)?;
        let (_, release) = stall(&q, x.discard_write(..));
        let before = process::resident_bytes();
        (0..200).for_each(|at| drop(x.host_read_async(at * KIB..at * KIB + 3 * MIB)));
        drop(release);
        rt.wait().map(|()| assert!(process::resident_bytes() < before + 200 * MIB))
    });
}

#[test]
fn steps_of_one_writer_and_many_readers_leave_no_room_behind() {
    alone(|| {
        // Each further worker has a heap of its own, and may start at any step.
        let (rt, q) = setup_from(Runtime::builder().default_device("host").max_host_workers(1));
        let x = rt.zeros::<i32>(1)?;
        let heap_after = |steps: std::ops::Range<usize>| -> Result<usize> {
            for step in steps {
                let (_, release) = stall(&q, x.read_write(..));
                (0..if step == 0 { 1000 } else { 500 + step * 7 % 500 })
                    .try_for_each(|_| q.host_task(x.read(..), |_| ()).map(drop))?;
                drop(release);
                q.wait()?;
            }
            Ok(process::heap_bytes())
        };
        let (early, late) = (heap_after(0..5)?, heap_after(5..65)?);
        assert!(late < early + 128 * KIB, "{early} bytes of heap grew to {late}");
        Ok(())
    });
}

#[test]
fn slabs_of_small_blocks_are_given_back() {
    alone(|| {
        let (rt, _) = setup_from(Runtime::builder().default_device("host").zero_copy(false));
        let (before, data) = (process::resident_bytes(), [1u8; 32 * KIB]);
        drop((0..3000).map(|_| rt.buffer_from(&data)).collect::<Result<Vec<_>>>()?);
        eventually(|| process::resident_bytes() < before + 40 * MIB);
        Ok(())
    });
}

#[test]
fn four_bytes_of_a_large_buffer_commit_little_memory() {
    alone(|| {
        both_ways(|rt, q| {
            let (x, before) = (rt.zeros::<i32>(64 * MIB)?, process::resident_bytes());
            q.host_task(x.read_write(1000..1001), |x| x[0] += 1)?.wait()?;
            // A GPU's driver pins the host memory that it gives.
            let is_pinned = rt.default_device().backend() != Backend::Cuda && !rt.default_device().is_cpu();
            assert!(is_pinned || process::resident_bytes() < before + 32 * MIB);
            Ok(())
        })
    });
}

/// The most of `tasks` that were running at once, where each holds one lock for 5 ms.
fn most_at_once(builder: RuntimeBuilder, tasks: usize) -> Result<usize> {
    let (rt, q) = setup_from(builder.default_device("host"));
    let shared = Arc::new((Mutex::new(()), AtomicUsize::new(0), AtomicUsize::new(0)));
    for shared in std::iter::repeat_n(shared.clone(), tasks) {
        q.host_task((), move |()| {
            let (lock, running, most) = &*shared;
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            let _turn = lock.lock().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(5));
            running.fetch_sub(1, SeqCst);
        })?;
    }
    rt.wait().map(|()| shared.2.load(SeqCst))
}

#[test]
fn tasks_that_take_turns_at_a_lock_get_few_threads() -> Result<()> {
    let (most, cores) = (most_at_once(Runtime::builder(), 300)?, std::thread::available_parallelism().unwrap().get());
    assert!(most <= cores + 40, "{most} tasks ran at once");
    Ok(())
}

#[test]
fn the_builder_limits_the_workers() -> Result<()> {
    assert_eq!(most_at_once(Runtime::builder().max_host_workers(1), 20)?, 1);
    fails(Runtime::builder().max_host_workers(0).build(), ErrorKind::InvalidArgument, &["max_host_workers"]);
    Ok(())
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_task_runs_although_no_thread_can_be_made() {
    alone(|| {
        let (rt, q) = on_host();
        let (x, (done, is_done)) = (rt.buffer_from(&[1])?, mpsc::channel());
        eventually(|| !process::runtime_threads().is_empty());
        // Too little address space for a thread's stack. Unlike a limit on threads, this binds root too.
        let room = (memory_stats::memory_stats().unwrap().virtual_mem + 4 * MIB) as u64;
        let limit = |bytes| unsafe {
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY })
        };
        assert_eq!(limit(room), 0);
        q.host_task(x.read(..), move |x| done.send((x[0], std::thread::current().name().map(String::from))))?;
        let ran = is_done.recv_timeout(PATIENCE);
        limit(libc::RLIM_INFINITY);
        assert_eq!(ran, Ok((1, Some("weftline-watch".into()))));
        q.host_task(x.read_write(..), |x| x[0] += 1)?.wait()
    });
}

#[test]
fn unrelated_tasks_finish_while_stalled_ones_nearly_fill_the_limit() -> Result<()> {
    let (rt, q) = setup_from(Runtime::builder().default_device("host").max_unfinished_tasks(1280));
    let (x, y) = (rt.zeros::<i32>(1)?, rt.zeros::<i32>(1)?);
    let (stalled, release) = stall(&q, x.read_write(..));
    (0..1270).try_for_each(|_| q.host_task(x.read(..), |_| ()).map(drop))?;
    // They are slower than their submission, so they reach the limit.
    let count = |y: &mut [i32]| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        y[0] += 1;
    };
    (0..100).try_for_each(|_| q.host_task(y.read_write(..), count).map(drop))?;
    assert_eq!((y.to_vec()?, stalled.is_done()), (vec![100], false));
    drop(release);
    rt.wait()
}

struct Call<F>(F);

impl<F: Fn()> Wake for Call<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

#[test]
fn a_future_lets_go_of_its_waker_when_it_is_dropped_or_given_another() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.zeros::<i32>(1)?;
    let (event, release) = stall(&q, x.read_write(..));
    let (woken, is_woken) = mpsc::channel();
    let tasks = [0, 1, 2, 3].map(|number| {
        Arc::new(Call({
            let woken = woken.clone();
            move || woken.send(number).unwrap()
        }))
    });
    let (mut dropped, mut read, mut kept) = (event.clone().into_future(), x.host_read_async(..), event.into_future());
    fn poll<F: Future + Unpin>(future: &mut F, task: &Arc<impl Wake + Send + Sync + 'static>) {
        assert!(pin!(future).poll(&mut Context::from_waker(&task.clone().into())).is_pending());
    }
    poll(&mut dropped, &tasks[0]);
    poll(&mut read, &tasks[1]);
    poll(&mut kept, &tasks[2]);
    drop((dropped, read));
    poll(&mut kept, &tasks[3]);
    assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1, 1, 2]);
    drop(release);
    assert_eq!(is_woken.recv_timeout(PATIENCE), Ok(3));
    Ok(())
}

#[test]
fn a_waker_may_poll_its_future() -> Result<()> {
    let (_rt, q) = setup();
    let (event, release) = stall(&q, ());
    let (mut first, second, (sender, results)) = (event.clone().into_future(), event.clone(), mpsc::channel());
    let waker = Waker::from(Arc::new(Call(move || {
        let polled = pin!(second.clone().into_future()).poll(&mut Context::from_waker(Waker::noop()));
        sender.send((polled.map(kind), kind(second.wait()))).unwrap();
    })));
    assert!(pin!(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    drop(release);
    assert_eq!(results.recv_timeout(PATIENCE), Ok((Poll::Ready(None), Some(ErrorKind::WaitInsideTask))));
    Ok(())
}

#[test]
fn failures_do_not_pile_up_while_another_thread_waits() {
    alone(|| {
        let (rt, q) = on_host();
        let (idle, x) = (rt.default_device().new_queue(), rt.zeros::<i32>(1)?);
        let (_, release) = stall(&idle, ());
        let waiter = std::thread::spawn(move || idle.wait());
        let heap_after = |count: usize| -> Result<usize> {
            for _ in 0..count {
                assert!(q.host_task(x.discard_write(..), |_| Err("again"))?.wait().is_err());
            }
            Ok(process::heap_bytes())
        };
        let (early, late) = (heap_after(3000)?, heap_after(12_000)?);
        assert!(late < early + MIB, "{early} bytes of heap grew to {late}");
        drop(release);
        waiter.join().unwrap()?;
        fails(q.wait(), ErrorKind::TaskFailed, &["again"]);
        Ok(())
    });
}

#[test]
fn dropping_the_last_buffer_does_not_wait_for_a_job_that_a_task_left_behind() -> Result<()> {
    let (rt, q) = on_host();
    let (x, (release, held), (ended, has_ended)) = (rt.zeros::<i32>(1)?, mpsc::channel::<()>(), mpsc::channel());
    let mut job = Some(move || ended.send(held.recv_timeout(PATIENCE)).unwrap());
    q.host_task(x.read(..), move |_| rayon::spawn(job.take().unwrap()))?.wait()?;
    drop((rt, q, x));
    drop(release);
    assert_eq!(has_ended.recv(), Ok(Err(mpsc::RecvTimeoutError::Disconnected)));
    Ok(())
}
