//! What happens when handles are dropped, and when the process ends.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};

use weftline::*;

use crate::process;
use crate::support::*;

#[test]
fn dropping_the_last_handle_drains_the_work_and_buffers_stay_readable() -> Result<()> {
    for last in 0..4 {
        let (rt, q) = setup();
        let (mut x, add, ran) = (rt.zeros::<i32>(8)?, add(), Arc::new(AtomicUsize::new(0)));
        let release = hold(&q);
        for _ in 0..20 {
            let ran = ran.clone();
            q.host_task(x.read(..), move |_| _ = ran.fetch_add(1, SeqCst))?;
            apply(&q, &add, &x, 0..8, 1)?;
        }
        let event = apply(&q, &add, &x, 0..8, 1)?;
        let mut handles: Vec<Box<dyn Send>> =
            vec![Box::new(rt.default_device()), Box::new(q.record(|_| Ok(()))?), Box::new(q), Box::new(rt)];
        let last = handles.swap_remove(last);
        drop(handles);
        assert!(!event.is_done());
        drop((release, last));
        assert!(ran.load(SeqCst) == 20 && event.is_done());
        x.host_read_write(..4)?.fill(0);
        assert_eq!(*x.host_read_async(3..5).wait()?, [0, 21]);
    }
    Ok(())
}

#[test]
fn the_last_handle_may_be_dropped_inside_a_task() -> Result<()> {
    let (rt, q) = setup();
    let (x, (send, handles)) = (rt.zeros::<i32>(8)?, mpsc::channel::<(Runtime, Queue)>());
    q.host_task(x.read_write(..), move |x| handles.recv_timeout(PATIENCE).map(|_| x.fill(1)))?;
    apply(&q, &add(), &x, 0..8, 1)?;
    let read = x.host_read_async(..);
    send.send((rt, q)).unwrap();
    assert_eq!(*read.wait()?, [2; 8]);
    Ok(())
}

#[test]
fn a_closure_or_kernel_may_own_the_last_handle() -> Result<()> {
    let (rt, q) = setup();
    let (x, host) = (rt.zeros::<i32>(8)?, q.on(&rt.device("host")?));
    let release = hold(&q);
    let owned = (q.clone(), rt.zeros::<i32>(8)?);
    q.host_task(x.read_write(..), move |x| x.fill(owned.1.len() as i32))?;
    let kernel = Kernel::<Writes<i32>>::new("owner").host(move |_, x| x[0] += rt.devices().len().min(1) as i32);
    unsafe { host.launch(&kernel, 1, x.read_write(..))? };
    drop((q, host, kernel, release));
    assert_eq!(*x.host_read(..2)?, [9, 8]);
    Ok(())
}

#[test]
fn a_kernel_serves_several_runtimes_in_turn() -> Result<()> {
    let add = add();
    for _ in 0..3 {
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(8)?;
        apply(&q, &add, &x, 0..8, 1)?;
        assert_eq!(x.to_vec()?, [1; 8]);
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_runtime_leaves_no_thread_behind() {
    process::alone(|| {
        let (rt, q) = setup();
        let x = rt.zeros::<i32>(8)?;
        apply(&q, &add(), &x, 0..8, 1)?;
        q.host_task(x.read(..), |_| ())?.wait()?;
        assert!(!process::runtime_threads().is_empty());
        drop((rt, q, x));
        eventually(|| process::runtime_threads().is_empty());
        Ok(())
    });
}

#[test]
fn a_process_may_end_with_buffers_in_statics_and_work_pending() -> Result<()> {
    static SHARED: OnceLock<(Runtime, Queue, Buffer<i32>)> = OnceLock::new();
    thread_local!(static OWN: OnceCell<(Queue, Buffer<i32>)> = const { OnceCell::new() });
    if !process::is_child() {
        for _ in 0..std::env::var("WEFTLINE_TEST_EXITS").map_or(100, |count| count.parse().unwrap()) {
            assert_eq!(String::from_utf8_lossy(&process::passes(&mut process::child()).stderr), "");
        }
        return Ok(());
    }
    let pending = |rt: &Runtime, q: &Queue| {
        let x = rt.zeros::<i32>(256 * KIB)?;
        (0..100).try_for_each(|value| q.fill(x.discard_write(..), value).map(drop)).map(|()| x)
    };
    // The thread-local's runtime is its own, so that its last handle goes while the thread ends.
    // Windows lets no other thread start or end meanwhile, so there nothing may wait for one in such a destructor.
    if !cfg!(windows) {
        let (rt, q) = setup();
        let x = pending(&rt, &q)?;
        OWN.with(|own| own.set((q, x)).unwrap());
    }
    let (rt, q) = setup();
    let x = pending(&rt, &q)?;
    SHARED.set((rt, q, x)).unwrap();
    Ok(())
}
