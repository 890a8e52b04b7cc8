//! Short launches that outrun the driver go out together, with no change to results, errors or latency.

use std::time::Duration;

use weftline::sim::{Call, Model, Sent};
use weftline::*;

use crate::support::*;

const LAUNCHES: usize = 600;

fn simulated(seed: u64, batching: bool) -> Simulated {
    let rt = Simulated::with(seed, [Model::default().lanes(4, 64)], |builder| builder.batching(batching));
    rt.sim.set_duration("long", Duration::from_millis(1));
    rt
}

/// Lets the runtime see how long these kernels take.
fn teach(rt: &Simulated, kernels: &[&InPlace]) -> Result<()> {
    let (q, x) = (rt.queue(0), rt.zeros::<i32>(8)?);
    kernels.iter().cycle().take(64).try_for_each(|kernel| apply(&q, kernel, &x, 0..8, 0)?.wait())?;
    rt.sent();
    Ok(())
}

/// Submits while the first launch is held, so that a backlog forms however slow this thread is.
fn in_a_backlog(rt: &Simulated, x: &Buffer<i32>, mut submit: impl FnMut(&Queue, usize) -> Result<Event>) -> Vec<Event> {
    let q = rt.queue(0);
    let (_, _release) = stall(&q, x.read_write(..));
    (0..LAUNCHES).map(|index| submit(&q, index).unwrap()).collect()
}

fn batched(log: &[Sent], kernel: &str) -> usize {
    log.iter().filter(|sent| sent.batch.is_some() && sent.kernel.as_deref() == Some(kernel)).count()
}

#[test]
fn a_backlog_of_mixed_kernels_is_batched_only_if_batching_is_on() -> Result<()> {
    for (seed, batching) in (0..10).zip([true, false].into_iter().cycle()) {
        let rt = simulated(seed, batching);
        let (x, add, multiply) = (rt.zeros::<i32>(8)?, add(), multiply());
        teach(&rt, &[&add, &multiply])?;
        let (before, mut expected) = (rt.stats().launches, [0; 8]);
        in_a_backlog(&rt, &x, |q, index| {
            let (range, is_sum) = (index % 5..8, index % 3 > 0);
            expected[range.clone()].iter_mut().for_each(|x| *x = if is_sum { *x + index as i32 } else { -*x });
            if is_sum { apply(q, &add, &x, range, index as i32) } else { apply(q, &multiply, &x, range, -1) }
        });
        let log = rt.sent();
        let count = batched(&log, "add") + batched(&log, "multiply");
        assert!(if batching { count > LAUNCHES / 2 } else { count == 0 }, "{count} launches were batched");
        assert_eq!((x.to_vec()?, rt.stats().launches - before), (expected.to_vec(), LAUNCHES as u64));
    }
    Ok(())
}

#[test]
fn long_kernels_stay_out_of_batches() -> Result<()> {
    let rt = simulated(0, true);
    let (x, short, long) = (rt.zeros::<i32>(8)?, add(), add_named("long"));
    teach(&rt, &[&short, &long])?;
    in_a_backlog(&rt, &x, |q, index| apply(q, if index % 20 == 19 { &long } else { &short }, &x, 0..8, 1));
    let log = rt.sent();
    assert!(batched(&log, "add") > LAUNCHES / 2 && batched(&log, "long") == 0);
    assert_eq!(x.to_vec()?, [LAUNCHES as i32; 8]);
    Ok(())
}

#[test]
fn a_kernel_that_has_never_run_ends_no_batch_late() -> Result<()> {
    let rt = simulated(0, true);
    let (x, short, unknown) = (rt.zeros::<i32>(8)?, add(), add_named("long"));
    teach(&rt, &[&short])?;
    let gate = rt.sim.hold("long");
    let events = in_a_backlog(&rt, &x, |q, index| apply(q, if index == 333 { &unknown } else { &short }, &x, 0..8, 1));
    eventually(|| events[332].is_done());
    assert!(!events[333].is_done());
    drop(gate);
    Ok(())
}

#[test]
fn a_lone_launch_is_sent_before_its_call_returns() -> Result<()> {
    let rt = simulated(0, true);
    let (q, x, add) = (rt.queue(0), rt.zeros::<i32>(8)?, add());
    teach(&rt, &[&add])?;
    in_a_backlog(&rt, &x, |q, _| apply(q, &add, &x, 0..8, 1));
    // The runtime's own thread may still be in the driver for a while, and then it does the sending.
    let mut in_a_row = 0;
    eventually(|| {
        rt.sent();
        apply(&q, &add, &x, 0..8, 1).unwrap();
        let is_sent = matches!(&rt.sim.take_log()[..], [Sent { kernel: Some(_), batch: None, .. }]);
        in_a_row = if is_sent { in_a_row + 1 } else { 0 };
        in_a_row == 20
    });
    Ok(())
}

#[test]
fn the_tail_of_a_burst_needs_no_later_call() -> Result<()> {
    for count in [2, 3, 17, 65, 500] {
        let rt = simulated(count as u64, true);
        let (q, x, add) = (rt.queue(0), rt.zeros::<i32>(8)?, add());
        teach(&rt, &[&add])?;
        (0..count).try_for_each(|_| apply(&q, &add, &x, 0..8, 1).map(drop))?;
        let mut sent = 0;
        eventually(|| {
            sent += rt.sim.take_log().iter().filter(|sent| sent.kernel.is_some()).count();
            sent == count
        });
    }
    Ok(())
}

#[test]
fn poison_skips_single_launches_of_a_backlog() -> Result<()> {
    let rt = simulated(0, true);
    let (x, add) = (rt.zeros::<i32>(16)?, add());
    teach(&rt, &[&add])?;
    let events = in_a_backlog(&rt, &x, |q, index| match index {
        101 => q.host_task(x.read_write(8..), |_| Err("broken")),
        _ => apply(q, &add, &x, index % 2 * 8..index % 2 * 8 + 8, 1),
    });
    for (index, event) in events.iter().enumerate() {
        assert_eq!(event.wait().is_err(), index >= 101 && index % 2 == 1, "launch {index}");
    }
    assert_eq!(*x.host_read(..8)?, [LAUNCHES as i32 / 2; 8]);
    fails(rt.wait(), ErrorKind::TaskFailed, &["broken"]);
    Ok(())
}

#[test]
fn a_batch_that_the_driver_declines_goes_out_singly() -> Result<()> {
    let mut declined = 0;
    for after in 0..12 {
        let rt = simulated(after, true);
        let (x, add) = (rt.zeros::<i32>(8)?, add());
        teach(&rt, &[&add])?;
        rt.sim.fail(Call::Enqueue, after, ErrorKind::Driver);
        in_a_backlog(&rt, &x, |q, _| apply(q, &add, &x, 0..8, 1));
        // Where the fault strikes a single command instead, that fails.
        if rt.wait().is_ok() && rt.sim.cancel_failures() == 0 {
            assert_eq!(x.to_vec()?, [LAUNCHES as i32; 8]);
            declined += 1;
        }
    }
    assert!(declined > 0);
    Ok(())
}

#[test]
fn random_launches_give_the_same_results_with_and_without_batching() -> Result<()> {
    let run = |batching: bool| {
        let (rt, q) = setup_from(builder().zero_copy(false).batching(batching));
        let (mut rng, add, multiply, shift) = (fastrand::Rng::with_seed(1), add(), multiply(), shift());
        let (buffers, mut model) = ([(); 4].map(|()| rt.zeros::<i32>(512).unwrap()), [[0; 512]; 4]);
        for _ in 0..5000 {
            let (to, len, n) = (rng.usize(..4), [1, 7, 64, 256][rng.usize(..4)], rng.i32(-9..9));
            let (from, start) = ((to + rng.usize(1..4)) % 4, rng.usize(..256));
            let (range, source) = (start..start + len, model[from]);
            let (x, values) = (&buffers[to], model[to][range.clone()].iter_mut());
            match rng.u8(..3) {
                0 => apply(&q, &add, x, range, n).map(|_| values.for_each(|x| *x += n))?,
                1 => apply(&q, &multiply, x, range, -1).map(|_| values.for_each(|x| *x = -*x))?,
                _ => {
                    unsafe { q.launch(&shift, len, (buffers[from].read(..len), x.discard_write(range), n))? };
                    values.zip(source).for_each(|(b, a)| *b = a + n);
                }
            }
        }
        assert!(buffers.iter().zip(model).all(|(x, values)| x.to_vec().unwrap() == values), "batching: {batching}");
        rt.wait()
    };
    run(true).and(run(false))
}
