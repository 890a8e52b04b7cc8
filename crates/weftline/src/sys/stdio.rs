//! The C library's standard output, which drivers print to.

/// Writes what waits in its buffer.
pub(crate) fn flush_c_output() {
    // Null stands for every stream. The GNU library then locks each, even one that another thread is reading.
    #[cfg(target_os = "linux")]
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
    }
    // SAFETY: the stream is the library's own, and it locks it.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::fflush(stdout);
        #[cfg(not(target_os = "linux"))]
        libc::fflush(std::ptr::null_mut());
    }
}
