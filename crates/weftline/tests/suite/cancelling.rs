//! Dropping work that has not started.

use std::sync::mpsc;

use weftline::ErrorKind::*;
use weftline::*;

use crate::support::*;

#[test]
fn a_cancelled_task_poisons_what_it_writes_and_no_wait_reports_it() -> Result<()> {
    both_ways(|rt, q| {
        let (x, y, add) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, add());
        let held = hold(q);
        let (first, bystander, reader) =
            (apply(q, &add, &x, 0..4, 1)?, apply(q, &add, &y, 0..4, 2)?, apply(q, &add, &x, 0..2, 3)?);
        assert!(first.cancel() && !first.cancel() && !reader.cancel());
        drop(held);
        [first, reader].iter().for_each(|event| _ = fails(event.wait(), Cancelled, &["`add` was cancelled", file!()]));
        rt.wait()?;
        assert!(!bystander.cancel());
        assert_eq!((kind(x.to_vec()), y.to_vec()?, rt.stats().launches), (Some(Cancelled), vec![2; 4], 1));
        q.fill(x.discard_write(..), 7)?;
        assert_eq!(x.to_vec()?, [7; 4]);
        Ok(())
    })
}

#[test]
fn cancelling_a_queue_spares_what_has_started_other_queues_and_later_work() -> Result<()> {
    let (rt, q) = setup();
    let (x, y, add, other) = (rt.zeros::<i32>(4)?, rt.buffer_from(&[1; 4])?, add(), q.device().new_queue());
    let ((started, starts), (gate, held)) = (mpsc::channel(), mpsc::channel::<()>());
    let running = q.host_task(x.discard_write(..), move |x| {
        started.send(()).unwrap();
        held.recv().unwrap_err();
        x.fill(5);
    })?;
    starts.recv_timeout(PATIENCE).unwrap();
    let (sender, dropped) = mpsc::channel::<()>();
    unsafe { q.launch(&shift(), 4, (x.read(..), y.discard_write(..), 1)) }?;
    q.host_task_once("reply", y.read(..), move |_| sender.send(()))?;
    // It needs the upload that was planned for a cancelled launch.
    apply(&other, &add, &x, 0..4, 1)?;
    assert_eq!((running.cancel(), q.cancel(), q.cancel()), (false, 2, 0));
    apply(&q, &add, &x, 0..4, 10)?;
    drop(gate);
    rt.wait()?;
    assert_eq!((x.to_vec()?, kind(y.to_vec())), (vec![16; 4], Some(Cancelled)));
    assert_eq!(dropped.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    Ok(())
}

#[test]
fn a_group_or_a_replay_is_cancelled_whole_and_its_graph_still_works() -> Result<()> {
    let (rt, q) = setup();
    let (x, y, add, step) = (rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, add(), Param::new(1));
    let both =
        |q: &Queue| [&x, &y].iter().try_for_each(|b| unsafe { q.launch(&add, 4, (b.read_write(..), &step)) }.map(drop));
    let graph = q.record(both)?;
    graph.replay()?.wait()?;
    step.set(2);
    for submit in [&(|| q.group(both)) as &dyn Fn() -> _, &|| graph.replay()] {
        let held = hold(&q);
        let event = submit()?;
        assert!(event.cancel());
        drop(held);
        assert_eq!([kind(event.wait()), kind(x.to_vec()), kind(y.to_vec())], [Some(Cancelled); 3]);
        [&x, &y].iter().try_for_each(|b| q.fill(b.discard_write(..), 0).map(drop))?;
    }
    graph.replay()?;
    assert_eq!((x.to_vec()?, y.to_vec()?, rt.stats().launches), (vec![2; 4], vec![2; 4], 4));
    rt.wait()
}

#[test]
fn what_a_driver_or_an_owner_has_been_given_is_not_cancelled() -> Result<()> {
    let rt = Simulated::new(0);
    let (q, x, y, (sender, tasks)) = (rt.queue(0), rt.zeros::<i32>(4)?, rt.zeros::<i32>(4)?, mpsc::channel());
    let (kernel, waiting) = (rt.sim.hold("add"), sender.clone());
    let sent = apply(&q, &add(), &x, 0..4, 1)?;
    eventually(|| rt.sim.take_log().iter().any(|sent| sent.kernel.is_some()));
    let given = q.external_task("given", y.discard_write(..), move |task| _ = sender.send(task))?;
    let task = tasks.recv_timeout(PATIENCE).unwrap();
    let later = q.external_task("later", y.read_write(..), move |task| _ = waiting.send(task))?;
    assert_eq!([sent.cancel(), given.cancel(), later.cancel()], [false, false, true]);
    drop(kernel);
    task.finish(Ok(()));
    // An external task is handed to its owner in any case, and is told why it has nothing to do.
    assert_eq!(kind(tasks.recv_timeout(PATIENCE).unwrap().with_args(|_| ())), Some(Cancelled));
    assert_eq!((kind(later.wait()), x.to_vec()?), (Some(Cancelled), vec![1; 4]));
    rt.wait()
}
