//! Short launches on the host are taken many at a time, with no change to results, failures or progress. Whether a launch
//! counts as short depends on the clock here; `src/exec/model_check.rs` has the same cases without one.

use std::sync::{Arc, Barrier, mpsc};

use weftline::*;

use crate::support::*;

const LAUNCHES: usize = 600;
/// The value at which the kernel of `counter` misbehaves. Only its data tells such a launch from any other.
const SPECIAL: i32 = -1;

fn host_queue() -> (Runtime, Queue) {
    setup_from(Runtime::builder().default_device("host"))
}

/// A kernel that counts, and has been seen to be short.
fn counter(rt: &Runtime, q: &Queue, misbehave: impl Fn() + Send + Sync + 'static) -> Result<InPlace> {
    let kernel = InPlace::new("count").host(move |_, (x, step)| {
        if x[0] == SPECIAL {
            misbehave();
        }
        x[0] += step;
    });
    let x = rt.zeros(1)?;
    (0..64).try_for_each(|_| apply(q, &kernel, &x, 0..1, 1)?.wait())?;
    Ok(kernel)
}

#[test]
fn a_short_launch_that_blocks_holds_back_neither_earlier_nor_unrelated_ones() -> Result<()> {
    let (rt, q) = host_queue();
    let (meeting, (arrived, arrivals)) = (Arc::new(Barrier::new(4)), mpsc::channel());
    let count = counter(&rt, &q, {
        let meeting = meeting.clone();
        move || _ = (arrived.send(()), meeting.wait())
    })?;
    // Three chains block at their tenth launch, and the fourth never does.
    let x = rt.buffer_from(&[SPECIAL - 9, SPECIAL - 9, SPECIAL - 9, 0])?;
    let release = hold(&q);
    let events = (0..LAUNCHES).map(|index| apply(&q, &count, &x, index % 4..index % 4 + 1, 1));
    let events = events.collect::<Result<Vec<_>>>()?;
    drop(release);

    (0..3).for_each(|_| arrivals.recv_timeout(PATIENCE).unwrap());
    let can_end = |index: usize| index < 4 * 9 || index % 4 == 3;
    eventually(|| events.iter().enumerate().all(|(index, event)| event.is_done() == can_end(index)));
    meeting.wait();
    let each = LAUNCHES as i32 / 4;
    assert_eq!(x.to_vec()?, [SPECIAL - 9 + each, SPECIAL - 9 + each, SPECIAL - 9 + each, each]);
    Ok(())
}

#[test]
fn a_short_launch_that_fails_skips_only_those_that_need_it() -> Result<()> {
    let (rt, q) = host_queue();
    let count = counter(&rt, &q, || panic!("special"))?;
    let (x, before) = (rt.buffer_from(&[SPECIAL - 20, 0])?, rt.stats().launches);
    let release = hold(&q);
    let events = (0..LAUNCHES).map(|index| apply(&q, &count, &x, index % 2..index % 2 + 1, 1));
    let events = events.collect::<Result<Vec<_>>>()?;
    drop(release);

    for (index, event) in events.iter().enumerate() {
        assert_eq!(event.wait().is_err(), index >= 40 && index % 2 == 0, "launch {index}");
    }
    assert_eq!(*x.host_read(1..)?, [LAUNCHES as i32 / 2]);
    fails(rt.wait(), ErrorKind::TaskFailed, &["special"]);
    assert_eq!(rt.stats().launches - before, LAUNCHES as u64 / 2 + 21);
    Ok(())
}
