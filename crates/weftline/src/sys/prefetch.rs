//! Asking for cache lines ahead of their use.
//!
//! An operation is written by the thread that submits it and then by the one that sends it. Each of those moves is a miss
//! under the executor's lock, and together they would cost more than the work itself.

/// The shortest cache line. Where lines are longer, as on Apple's processors, some are asked for twice.
const LINE: usize = 64;

/// Starts to bring `value` into this core's cache, to be written.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    for offset in (0..size_of_val(value)).step_by(LINE) {
        let line = std::ptr::from_ref(value).cast::<u8>().wrapping_add(offset);
        cfg_select! {
            target_arch = "x86_64" => {
                // SAFETY: a prefetch changes nothing and cannot fault, and every x86-64 processor has this one or
                // ignores it. The intrinsic would ask for the line only to read it, unless the program is built for a
                // named processor.
                unsafe { std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) }
            }
            target_arch = "aarch64" => {
                // SAFETY: a prefetch changes nothing and cannot fault.
                unsafe {
                    std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
                }
            }
            _ => { _ = line }
        }
    }
}
