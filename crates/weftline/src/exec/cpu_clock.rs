//! How much processor time a thread, or the whole process, has used.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(super) struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub const PROCESS: Self = Self(libc::CLOCK_PROCESS_CPUTIME_ID);

    /// Any thread may read it.
    pub fn of_this_thread() -> Self {
        let mut id = 0;
        // SAFETY: the thread is alive, which is all that the call needs to succeed.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut id) };
        Self(id)
    }

    /// Zero once its thread has ended.
    pub fn read(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes only `time`, and refuses an id that names no clock.
        unsafe { libc::clock_gettime(self.0, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
