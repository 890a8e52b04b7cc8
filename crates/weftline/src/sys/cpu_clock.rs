//! How much processor time a thread, or the whole process, has used.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CpuClock(Option<system::Thread>);

impl CpuClock {
    pub const PROCESS: Self = Self(None);

    /// Any thread may read it.
    pub fn of_this_thread() -> Self {
        Self(Some(system::this_thread()))
    }

    /// Means nothing once its thread has ended.
    pub fn read(self) -> Duration {
        self.0.map_or_else(system::process_time, system::thread_time)
    }
}

#[cfg(unix)]
fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`, and refuses an id that names no clock.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(all(unix, not(target_os = "macos")))]
mod system {
    use super::*;

    pub type Thread = libc::clockid_t;

    pub fn this_thread() -> Thread {
        let mut clock = 0;
        // SAFETY: the thread is alive, which is all that the call needs to succeed.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        clock
    }

    pub fn thread_time(thread: Thread) -> Duration {
        read_clock(thread)
    }

    pub fn process_time() -> Duration {
        read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
    }
}

#[cfg(target_os = "macos")]
mod system {
    use super::*;

    pub type Thread = libc::mach_port_t;

    pub fn this_thread() -> Thread {
        // SAFETY: the thread is alive. The port is borrowed from it, so there is nothing to release.
        unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) }
    }

    pub fn thread_time(thread: Thread) -> Duration {
        let mut count = libc::THREAD_BASIC_INFO_COUNT;
        // SAFETY: the structure is plain numbers, `count` is its size, and the port of an ended thread is refused.
        let info = unsafe {
            let mut info: libc::thread_basic_info = std::mem::zeroed();
            libc::thread_info(thread, libc::THREAD_BASIC_INFO as u32, (&raw mut info).cast(), &mut count);
            info
        };
        let duration = |time: libc::time_value_t| Duration::new(time.seconds as u64, time.microseconds as u32 * 1000);
        duration(info.user_time) + duration(info.system_time)
    }

    pub fn process_time() -> Duration {
        read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
    }
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::Foundation::{CloseHandle, FILETIME};
    use windows_sys::Win32::System::Threading::{
        GetCurrentProcess, GetCurrentThreadId, GetProcessTimes, GetThreadTimes, OpenThread,
        THREAD_QUERY_LIMITED_INFORMATION,
    };

    use super::*;

    pub type Thread = u32;

    pub fn this_thread() -> Thread {
        // SAFETY: the call has no conditions.
        unsafe { GetCurrentThreadId() }
    }

    pub fn thread_time(thread: Thread) -> Duration {
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: each time is given a place, and the handle is closed once, after its use.
        unsafe {
            let handle = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, thread);
            if !handle.is_null() {
                GetThreadTimes(handle, &mut created, &mut ended, &mut kernel, &mut user);
                CloseHandle(handle);
            }
        }
        duration(kernel) + duration(user)
    }

    pub fn process_time() -> Duration {
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: each time is given a place, and the process's own handle needs no closing.
        unsafe { GetProcessTimes(GetCurrentProcess(), &mut created, &mut ended, &mut kernel, &mut user) };
        duration(kernel) + duration(user)
    }

    fn duration(time: FILETIME) -> Duration {
        Duration::from_nanos(100 * (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_read_from_another_thread_is_still_its_own_threads() {
        const WORK: Duration = Duration::from_millis(50);
        let (clock, start) = (CpuClock::of_this_thread(), std::time::Instant::now());
        while clock.read() < WORK {
            assert!(start.elapsed().as_secs() < 60, "the clock stands still");
        }
        let seen = std::thread::spawn(move || clock.read()).join().unwrap();
        assert!(seen >= WORK && CpuClock::PROCESS.read() >= WORK, "{seen:?}");
    }
}
