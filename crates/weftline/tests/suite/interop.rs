//! Memory shared with other code, and what a language binding needs.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use weftline::interop::{AnyParam, CallSite};
use weftline::sim::{Model, Operation};
use weftline::*;

use crate::support::*;

/// Owns imported values, and sends them when it is dropped.
struct Owner(Vec<i32>, mpsc::Sender<Vec<i32>>);

impl Drop for Owner {
    fn drop(&mut self) {
        _ = self.1.send(std::mem::take(&mut self.0));
    }
}

fn host(rt: &Runtime) -> Queue {
    rt.device("host").unwrap().new_queue()
}

/// The buffer, its address, and where its values arrive in the end.
fn import(rt: &Runtime, mut values: Vec<i32>) -> Result<(Buffer<i32>, usize, mpsc::Receiver<Vec<i32>>)> {
    let ((sender, returned), memory) = (mpsc::channel(), &raw mut values[..]);
    Ok((unsafe { host(rt).import(memory, &[], Owner(values, sender)) }?, memory.addr(), returned))
}

#[test]
fn a_host_task_works_in_imported_memory_itself() -> Result<()> {
    both_ways(|rt, _| {
        let (x, address, _) = import(rt, vec![1; 8])?;
        host(rt).host_task(x.read_write(2..), move |x| assert_eq!(x.as_ptr().addr(), address + 8))?.wait()
    })
}

#[test]
fn imported_memory_has_its_final_values_when_its_owner_is_dropped() -> Result<()> {
    both_ways(|rt, q| {
        let (x, _, returned) = import(rt, vec![1, 2, 3, 4])?;
        let (before, release) = (x.host_read(..)?, hold(q));
        apply(q, &add(), &x, 1..3, 10)?;
        drop(x);
        assert!(returned.try_recv().is_err(), "a task has yet to use the memory");
        drop(release);
        rt.wait()?;
        assert_eq!((returned.try_recv().unwrap(), &before[..]), (vec![1, 12, 13, 4], &[1, 2, 3, 4][..]));
        Ok(())
    })
}

#[test]
fn a_loan_of_an_imported_buffer_brings_its_values_home() -> Result<()> {
    both_ways(|rt, q| {
        let (x, address, _) = import(rt, vec![1; MIB])?;
        for round in 1..4 {
            apply(q, &add(), &x, 0..MIB, 1)?;
            let loan = host(rt).lend(x.read(5..))?;
            assert_eq!(loan.wait()?.addr(), address + 20);
            assert_eq!(unsafe { loan.wait()?.cast::<i32>().read() }, 1 + round);
        }
        Ok(())
    })
}

#[test]
fn overlapping_imports_are_refused_and_a_dropped_one_is_followed() -> Result<()> {
    let (rt, q) = setup();
    let (mut values, host) = (vec![1i32; 8], host(&rt));
    let start = values.as_mut_ptr();
    let part = |from, len| std::ptr::slice_from_raw_parts_mut(start.wrapping_add(from), len);
    let x = unsafe { host.import(part(0, 4), &[], ()) }?;
    refused(unsafe { host.import(part(3, 2), &[], ()) }, ErrorKind::Aliased, &["overlaps", "interop.rs"]);
    drop(unsafe { host.import(part(4, 4), &[], ()) }?);

    let release = hold(&q);
    apply(&q, &add(), &x, 0..4, 10)?;
    drop(x);
    let y = unsafe { host.import(part(3, 2), &[], ()) }?;
    let read = y.host_read_async(..);
    assert!(!read.is_done());
    drop(release);
    assert_eq!(read.wait()?[..], [11, 1]);

    let misaligned = part(6, 1).wrapping_byte_add(1);
    refused(unsafe { host.import(misaligned, &[], ()) }, ErrorKind::InvalidArgument, &["aligned to 4"]);
    drop(y);
    rt.wait()
}

#[test]
fn a_use_that_conflicts_with_a_loan_is_refused_until_it_ends() -> Result<()> {
    both_ways(|rt, q| {
        let mut x = rt.buffer_from(&[1, 2, 3, 4, 5, 6])?.named("x");
        let graph = q.record(|q| apply(q, &add(), &x, 0..6, 100).map(drop))?;
        let (read, written) = (host(rt).lend(x.read(..2))?, host(rt).lend(x.read_write(4..))?);
        fails(apply(q, &add(), &x, 1..3, 1), ErrorKind::OnLoan, &["0..2", "`x`", "reading", "interop.rs"]);
        refused(x.host_read(3..5), ErrorKind::OnLoan, &["4..6", "writing"]);
        refused(host(rt).lend(x.read(5..)), ErrorKind::OnLoan, &["4..6"]);
        refused(x.host_discard_write(..1), ErrorKind::OnLoan, &["0..2"]);
        refused(graph.replay(), ErrorKind::OnLoan, &["`x`"]);

        apply(q, &add(), &x, 2..4, 10)?;
        assert_eq!(x.host_read(..4)?[..], [1, 2, 13, 14]);
        unsafe { written.wait()?.cast::<i32>().write(50) };
        drop((read, written));
        graph.replay()?;
        assert_eq!(x.to_vec()?, [101, 102, 113, 114, 150, 106]);
        Ok(())
    })
}

#[test]
fn a_loan_follows_earlier_tasks_and_carries_their_failure() -> Result<()> {
    let (rt, q) = setup();
    let x = rt.zeros::<i32>(4)?;
    let (_, release) = stall(&q, x.read(..));
    let loan = host(&rt).lend(x.read_write(..))?;
    assert!(!loan.ready().is_done());
    drop(release);
    loan.wait()?;
    drop(loan);

    q.host_task(x.read_write(..), |_| Err("no luck"))?;
    fails(host(&rt).lend(x.read(..))?.wait(), ErrorKind::TaskFailed, &["no luck"]);
    assert!(host(&rt).lend(x.read(2..2))?.wait()?.is_null());
    fails(q.record(|q| q.lend(x.read(..)).map(drop)), ErrorKind::Unsupported, &["`record`"]);
    Ok(())
}

#[test]
fn lent_memory_is_not_evicted() -> Result<()> {
    let rt = Simulated::with(0, [Model::default()], |builder| builder.device_memory_limit(8 * KIB as u64));
    let (q, lent) = (rt.queue(0), rt.zeros::<i32>(KIB)?);
    apply(&q, &set(), &lent, 0..KIB, 7)?;
    let loan = q.lend(lent.read_write(..))?;
    let others = [(); 4].map(|()| rt.buffer_from(&[1; KIB]).unwrap());
    others.iter().try_for_each(|other| q.prefetch(other, ..).map(drop))?;
    assert_eq!(bytes(&rt.sent(), Operation::Download), 0);
    drop(loan);
    others.iter().try_for_each(|other| apply(&q, &add(), other, 0..KIB, 1).map(drop))?;
    assert_eq!(lent.to_vec()?, [7; KIB]);
    Ok(())
}

#[test]
fn lent_memory_that_is_kept_outlives_its_buffer_and_runtime() -> Result<()> {
    let (rt, _) = setup();
    let (own, (imported, _, returned)) = (rt.buffer_from(&vec![7; MIB])?, import(&rt, vec![7; 4])?);
    let kept = [own, imported].map(|x| {
        let loan = host(&rt).lend(x.read(..)).unwrap();
        (loan.wait().unwrap().cast::<i32>(), loan.keep_allocated())
    });
    drop(rt.buffer_from(&vec![9; MIB])?);
    drop(rt);
    assert!(returned.try_recv().is_err());
    kept.into_iter().for_each(|(start, _memory)| assert_eq!(unsafe { start.read() }, 7));
    assert_eq!(returned.recv_timeout(PATIENCE).unwrap(), [7; 4]);
    Ok(())
}

#[test]
fn errors_name_the_site_that_was_entered() -> Result<()> {
    let (rt, q) = setup();
    let x = CallSite::new("make.py", 3).enter(|| rt.zeros::<i32>(4))?;
    let error = CallSite::new("outer.py", 1).enter(|| CallSite::new("use.py", 9).enter(|| x.host_read(..5)));
    let text = error.unwrap_err().to_string();
    assert!(text.contains("made at make.py:3") && text.ends_with("(at use.py:9)"), "{text}");
    refused(q.fill(x.discard_write(..5), 0), ErrorKind::OutOfBounds, &[]);
    Ok(())
}

#[test]
fn an_untyped_param_is_read_at_each_replay() -> Result<()> {
    let (rt, q) = setup();
    let kernel = device_code::<Vec<AnyArg>>("add", "G int* a, int n", "a[i] += n;").host(|_, args| {
        let Ok([AnyView::Write(a), AnyView::Value(n)]) = <[_; 2]>::try_from(args) else { unreachable!() };
        bytemuck::cast_slice_mut::<u8, i32>(a)[0] += bytemuck::pod_read_unaligned::<i32>(n);
    });
    let (x, n) = (rt.zeros::<i32>(1)?, AnyParam::new(&1i32.to_ne_bytes()));
    let launch = |q: &Queue, n: AnyArg| unsafe { q.launch(&kernel, 1, vec![x.read_write(..).into(), n]) };
    let graph = q.record(|q| launch(q, AnyArg::from(n.clone()).of::<i32>()).map(drop))?;
    graph.replay()?;
    n.set(&10i32.to_ne_bytes())?;
    refused(n.set(&[0]), ErrorKind::LengthMismatch, &["4 bytes"]);
    graph.replay()?;
    fails(launch(&q, AnyArg::value(&[0; 2]).of::<i32>()), ErrorKind::InvalidArgument, &["stated type"]);
    if q.device().backend() == Backend::OpenCl {
        fails(launch(&q, AnyArg::value(&[0; 4]).of::<f32>()), ErrorKind::InvalidArgument, &["f32", "int"]);
    }
    assert_eq!(x.to_vec()?, [11]);
    Ok(())
}

#[test]
fn unfinished_work_has_an_event_and_back_pressure_can_be_interrupted() -> Result<()> {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let interrupted = builder().max_unfinished_tasks(1).interrupt_back_pressure(|| ASKED.fetch_add(1, Relaxed) > 0);
    let (rt, q) = setup_from(interrupted);
    assert!(rt.unfinished().is_none());
    let (release, runs) = (hold(&q), Arc::new(AtomicUsize::new(0)));
    let counter = runs.clone();
    q.host_task((), move |()| _ = counter.fetch_add(1, Relaxed))?;
    assert!(ASKED.load(Relaxed) > 1 && host(&rt).unfinished().is_none());
    let (of_queue, of_all) = (q.unfinished().unwrap(), rt.unfinished().unwrap());
    assert!(!of_queue.is_done() && !of_all.is_done());
    drop(release);
    of_queue.wait()?;
    assert_eq!(runs.load(Relaxed), 1);
    of_all.wait()
}
