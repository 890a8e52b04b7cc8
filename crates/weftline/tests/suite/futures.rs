//! Events and reads as futures.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use weftline::*;

use crate::support::*;

struct Call<F>(F);

impl<F: Fn()> Wake for Call<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker() -> (Waker, mpsc::Receiver<()>) {
    let (wake, woken) = mpsc::channel();
    (Arc::new(Call(move || _ = wake.send(()))).into(), woken)
}

#[test]
fn the_latest_waker_of_each_future_is_woken_with_no_further_call() -> Result<()> {
    both_ways(|rt, q| {
        let x = rt.zeros::<i32>(4)?;
        let release = hold(q);
        let event = apply(q, &add(), &x, 0..4, 1)?;
        let (mut one, mut two) = (pin!(event.clone().into_future()), pin!(event.into_future()));
        let mut read = pin!(x.host_read_async(..));
        let wakers = [waker(), waker(), waker()];
        let mut poll = |[a, b, c]: [&Waker; 3]| {
            let events =
                [one.as_mut().poll(&mut Context::from_waker(a)), two.as_mut().poll(&mut Context::from_waker(b))];
            (events, read.as_mut().poll(&mut Context::from_waker(c)))
        };
        for set in [[Waker::noop(); 3], wakers.each_ref().map(|(waker, _)| waker)] {
            assert!(matches!(poll(set), ([Poll::Pending, Poll::Pending], Poll::Pending)));
        }
        drop(release);
        wakers.iter().for_each(|(_, woken)| woken.recv_timeout(PATIENCE).unwrap());
        let ([Poll::Ready(Ok(())), Poll::Ready(Ok(()))], Poll::Ready(snapshot)) = poll([Waker::noop(); 3]) else {
            panic!("a future was woken before it was ready");
        };
        assert_eq!(*snapshot?, [1; 4]);
        Ok(())
    })
}

#[test]
fn a_waker_may_call_the_runtime() -> Result<()> {
    let (rt, q) = setup();
    let (x, (send, submitted)) = (Arc::new(rt.zeros::<i32>(4)?), mpsc::channel());
    let release = hold(&q);
    let mut first = pin!(q.fill(x.discard_write(..), 1)?.into_future());
    let (inner_q, inner_x) = (q.clone(), x.clone());
    let waker = Waker::from(Arc::new(Call(move || _ = send.send(inner_q.fill(inner_x.discard_write(..2), 2)))));
    assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(release);
    submitted.recv_timeout(PATIENCE).unwrap()?;
    assert_eq!(x.to_vec()?, [2, 2, 1, 1]);
    Ok(())
}

#[test]
fn a_dropped_future_cancels_nothing_and_a_failed_one_gives_its_error() -> Result<()> {
    both_ways(|rt, q| {
        let (x, add) = (rt.zeros::<i32>(64 * KIB)?, add());
        let release = hold(q);
        for _ in 0..10 {
            drop((apply(q, &add, &x, 0..x.len(), 1)?.into_future(), x.host_read_async(..)));
        }
        let last = x.host_read_async(..1);
        let failed = q.host_task(x.read_write(..), |_| Err("broken"))?;
        let poisoned = x.host_read_async(..1);
        drop((x, release));
        assert_eq!(*pollster::block_on(last)?, [10]);
        fails(pollster::block_on(failed), ErrorKind::TaskFailed, &["broken"]);
        fails(pollster::block_on(poisoned), ErrorKind::TaskFailed, &["broken"]);
        Ok(())
    })
}

#[test]
fn polling_alone_sees_work_finish() -> Result<()> {
    both_ways(|rt, q| {
        let x = rt.buffer_from(&[1; 4])?;
        let event = apply(q, &add(), &x, 0..4, 1)?;
        eventually(|| event.is_done());
        let read = x.host_read_async(..);
        eventually(|| read.is_done());
        assert_eq!(*read.wait()?, [2; 4]);
        Ok(())
    })
}

#[test]
fn a_waker_that_runs_on_the_thread_of_a_body_is_not_inside_that_body() -> Result<()> {
    let (rt, q) = setup();
    let (x, inner, (sender, results)) = (rt.buffer_from(&[0])?, q.clone(), mpsc::channel());
    let (event, task) = crate::graphs::started(&q, &x)?;
    let waker = Waker::from(Arc::new(Call(move || _ = sender.send(kind(inner.barrier(&[]))))));
    let mut future = pin!(event.into_future());
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    q.record(|_| {
        task.finish(Ok(()));
        assert_eq!(results.try_recv(), Ok(None));
        Ok(())
    })?;
    rt.wait()
}
