//! Everything that differs between operating systems, and between processors but for the vector width of host kernels.

#[cfg(feature = "opencl")]
mod address_space;
mod copy;
mod cpu_clock;
mod exit;
mod files;
mod fork;
#[cfg(any(feature = "cuda", feature = "opencl"))]
pub(crate) mod libraries;
mod memory;
mod prefetch;
#[cfg(feature = "opencl")]
mod stdio;

#[cfg(feature = "opencl")]
pub(crate) use self::address_space::{mapping_far_away, unmapping_far_away};
pub(crate) use self::copy::Copier;
pub(crate) use self::cpu_clock::CpuClock;
pub(crate) use self::exit::{THREAD_LOCALS_END_FIRST, at_exit};
pub(crate) use self::files::{open_as_only_writer, stamp_access};
pub(crate) use self::fork::Process;
pub(crate) use self::memory::{Pages, ask_for_huge_pages, initialise_heap, memory_bytes};
pub(crate) use self::prefetch::prefetch;
#[cfg(feature = "opencl")]
pub(crate) use self::stdio::flush_c_output;
