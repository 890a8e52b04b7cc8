//! Steering another library's mappings away from the rest of the process.
//!
//! Linux gives a new mapping the first gap that fits it, counted from where the process's mappings began. So a gap that
//! opens behind terabytes of free addresses is never chosen.

use parking_lot::Mutex;

/// An address among the process's ordinary mappings. The lock is held while the near gaps are filled, since every thread's
/// mappings then go far away.
static ORIGIN: Mutex<Option<usize>> = Mutex::new(None);

/// Runs `map`, whose mappings of `bytes` or more then lie far from the others. They may not where addresses are rationed,
/// or if another thread unmaps as much just then.
#[cfg_attr(not(target_os = "linux"), expect(unused))]
pub(crate) fn mapping_far_away<R>(bytes: usize, map: impl FnOnce() -> R) -> R {
    let mut origin = ORIGIN.lock();
    #[cfg(target_os = "linux")]
    let _reserved = linux::reserve_near_gaps(&mut origin, bytes);
    map()
}

/// Runs `unmap`, while no thread's new mappings can fall into a gap that it opens far away.
pub(crate) fn unmapping_far_away<R>(unmap: impl FnOnce() -> R) -> R {
    let _origin = ORIGIN.lock();
    unmap()
}

#[cfg(target_os = "linux")]
mod linux {
    /// More than a process maps, and a small part of its 128 TiB of addresses.
    const FAR: usize = 4 << 40;
    /// Smaller gaps are too many to fill, and drivers map no less.
    const SMALLEST_GAP: usize = 2 << 20;

    /// Addresses with no memory behind them.
    pub struct Reservation {
        start: usize,
        bytes: usize,
    }

    impl Reservation {
        fn new(bytes: usize) -> Option<Self> {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: the system chooses the addresses, so this replaces nothing.
            let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
            (start != libc::MAP_FAILED).then(|| Self { start: start as usize, bytes })
        }
    }

    impl Drop for Reservation {
        fn drop(&mut self) {
            // SAFETY: `new` mapped these addresses, and nothing refers to them.
            unsafe { libc::munmap(self.start as *mut _, self.bytes) };
        }
    }

    /// Fills each gap within `FAR` of the origin that could hold `bytes`, largest first. After a refusal it keeps nothing,
    /// so as not to use up a limit on addresses.
    pub fn reserve_near_gaps(origin: &mut Option<usize>, bytes: usize) -> Option<Vec<Reservation>> {
        let origin = *origin.get_or_insert(Reservation::new(SMALLEST_GAP)?.start);
        let mut near = Vec::new();
        for size in (bytes.max(SMALLEST_GAP).ilog2()..=FAR.ilog2()).rev().map(|power| 1 << power) {
            while let Some(gap) = Some(Reservation::new(size)?).filter(|gap| gap.start.abs_diff(origin) < FAR) {
                near.push(gap);
            }
        }
        Some(near)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::sys::Pages;

    #[test]
    fn a_far_mapping_passes_over_near_gaps_and_its_own_is_not_filled() {
        const BYTES: usize = 64 << 20;
        let address = |pages: &Pages| pages.start().as_ptr() as usize;
        let mut near: Vec<_> = unmapping_far_away(|| (0..8).map(|_| Some(Pages::new(BYTES).unwrap())).collect());
        let origin = address(near[0].as_ref().unwrap());
        near[2..6].fill_with(|| None);

        let far = Vec::from_iter((0..100).map(|_| mapping_far_away(BYTES, || Pages::new(BYTES).unwrap())));
        let gaps = Vec::from_iter(far.into_iter().map(|pages| address(&pages)));
        // Other tests' threads unmap memory meanwhile, which may catch a few.
        let gaps = Vec::from_iter(gaps.into_iter().filter(|gap| (3 << 40..5 << 40).contains(&gap.abs_diff(origin))));
        assert!(gaps.len() > 50, "{} are far", gaps.len());
        let later = unmapping_far_away(|| Vec::from_iter((0..200).map(|_| Pages::new(BYTES).unwrap())));
        assert!(later.iter().all(|pages| gaps.iter().all(|gap| gap.abs_diff(address(pages)) >= BYTES)));
    }
}
