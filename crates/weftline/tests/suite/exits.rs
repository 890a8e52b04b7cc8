//! What holds after `fork`, and at exit.
#![cfg(unix)]

use std::time::{Duration, Instant};

use weftline::*;

use crate::process::{self, alone};
use crate::support::*;

/// Runs `body` in a forked child, which then exits as usual, and checks that it did so with status 0 before `limit`.
fn in_a_child(limit: Duration, body: impl FnOnce() -> Result<()>) {
    let (child, start, mut status) = (unsafe { libc::fork() }, Instant::now(), 0);
    if child == 0 {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body().unwrap())).is_ok();
        std::process::exit(i32::from(!passed));
    }
    while unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == 0 {
        if start.elapsed() > limit {
            unsafe { libc::kill(child, libc::SIGKILL) };
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(status, 0);
}

#[test]
fn a_forked_child_does_not_wait_at_exit_for_its_parents_kernel() {
    alone(|| {
        let rt = Simulated::new(0);
        let (x, gate) = (rt.buffer_from(&[1])?, rt.sim.hold("add"));
        apply(&rt.queue(0), &add(), &x, 0..1, 1)?;
        assert!(gate.wait_for_arrival(PATIENCE));
        // A process gives its own devices ten seconds.
        in_a_child(Duration::from_secs(9), || Ok(()));
        drop(gate);
        assert_eq!(x.to_vec()?, [2]);
        Ok(())
    });
}

#[test]
fn a_forked_child_is_told_that_its_parents_runtime_is_no_use_and_may_make_its_own() {
    alone(|| {
        let (rt, q) = setup();
        let (x, add) = (rt.buffer_from(&[1])?, add());
        apply(&q, &add, &x, 0..1, 1)?;
        let (snapshot, (event, release)) = (x.host_read(..)?, stall(&q, x.read_write(..)));
        let mut inherited = Some((rt, q, x.host_read_async(..), x, event));
        in_a_child(PATIENCE, || {
            let (rt, q, read, x, event) = inherited.take().unwrap();
            let results = [
                apply(&q, &add, &x, 0..1, 1).map(drop),
                rt.zeros::<i32>(1).map(drop),
                x.to_vec().map(drop),
                read.wait().map(drop),
                event.wait(),
                pollster::block_on(event.clone()),
                q.wait(),
                rt.wait(),
            ];
            results.into_iter().for_each(|result| drop(fails(result, ErrorKind::Unsupported, &["fork"])));
            assert_eq!(snapshot[..], [2]);
            let has_drivers = rt.default_device().backend() != Backend::Sim;
            drop((rt, q, x, event));

            let (rt, q) = setup_from(Runtime::builder().default_device("host"));
            let y = rt.buffer_from(&[5])?;
            assert_eq!(apply(&q, &add, &y, 0..1, 1).and(y.to_vec())?, [6]);
            if has_drivers {
                fails(rt.device("opencl"), ErrorKind::DeviceNotFound, &["fork"]);
            }
            Ok(())
        });
        drop(release);
        inherited.unwrap().2.wait().map(|values| assert_eq!(values[..], [2]))
    });
}

/// PoCL compiles at the first launch, and its compiler registers exit handlers as it goes. The test's own handler stands
/// for those: it must find the work done.
#[test]
fn a_process_may_exit_straight_after_a_kernels_first_launch() -> Result<()> {
    static LAUNCH: std::sync::OnceLock<Event> = std::sync::OnceLock::new();
    extern "C" fn check() {
        if format!("{:?}", LAUNCH.get()).contains("pending") {
            unsafe { libc::_exit(3) };
        }
    }
    if !process::is_child() {
        for run in 0..std::env::var("WEFTLINE_TEST_EXITS").map_or(3, |count| count.parse().unwrap()) {
            let mut command = process::child();
            let output = command
                .env("POCL_KERNEL_CACHE", "0")
                .env("WEFTLINE_CACHE", "")
                .env("POCL_WORK_GROUP_SPECIALIZATION", "1")
                .output()
                .unwrap();
            assert!(output.status.success(), "run {run}: {output:?}");
        }
        return Ok(());
    }
    let (rt, q) = setup();
    if rt.default_device().backend() != Backend::Host {
        let x = rt.zeros::<i32>(MIB)?;
        LAUNCH.set(apply(&q, &add(), &x, 0..MIB, 1)?).unwrap();
        unsafe { libc::atexit(check) };
    }
    std::process::exit(0)
}
