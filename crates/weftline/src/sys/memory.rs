//! Memory from the operating system.

use std::ptr::NonNull;

use memmap2::{MmapMut, MmapRaw};

/// Zeroed memory that starts on a page and shares its last page with nothing, whatever size pages have.
pub(crate) struct Pages(MmapRaw);

impl Pages {
    pub fn new(bytes: usize) -> std::io::Result<Self> {
        MmapMut::map_anon(bytes).map(|map| Self(map.into()))
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).expect("no mapping starts at address zero")
    }
}

#[cfg(target_os = "linux")]
fn page_size() -> usize {
    // SAFETY: it only reads a setting, which every Linux has.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Asks that the huge pages which lie wholly inside this memory be given as such: one fault then does the work of
/// hundreds. It changes no contents, and only Linux listens.
pub(crate) fn ask_for_huge_pages(start: *const u8, bytes: usize) {
    // A multiple of every size that an ordinary page has.
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    if bytes.saturating_sub(skipped) >= HUGE_PAGE {
        // From the first ordinary page, since advice for a part of a mapping splits it.
        #[cfg(target_os = "linux")]
        {
            let skipped = start.align_offset(page_size());
            let first = start.wrapping_add(skipped).cast_mut().cast();
            // SAFETY: this advice changes neither contents nor rights, and is refused for what is not mapped.
            unsafe { libc::madvise(first, bytes - skipped, libc::MADV_HUGEPAGE) };
        }
    }
}

/// Makes memory from an allocator safe to read. On Linux its whole pages are given up instead of written, so that they
/// read as zeros and take no memory until they are used.
///
/// # Safety
/// The memory is the caller's own, and an ordinary part of the process's heap: no device has it mapped.
pub(crate) unsafe fn initialise_heap(start: NonNull<u8>, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let page = page_size();
        let head = start.align_offset(page).min(bytes);
        let whole = (bytes - head) / page * page;
        // SAFETY: all three parts lie inside the caller's memory, whose contents are of no use yet.
        unsafe {
            if whole > 0 && libc::madvise(start.add(head).as_ptr().cast(), whole, libc::MADV_DONTNEED) == 0 {
                start.write_bytes(0, head);
                return start.add(head + whole).write_bytes(0, bytes - head - whole);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe { start.write_bytes(0, bytes) }
}

/// The machine's memory and swap space. Linux is asked directly, since `sysinfo` needs `/proc` there.
#[cfg(target_os = "linux")]
pub(crate) fn memory_bytes() -> usize {
    // SAFETY: the struct holds only integers, and the call only fills it. With a valid address it cannot fail.
    let system = unsafe {
        let mut system = std::mem::zeroed();
        libc::sysinfo(&mut system);
        system
    };
    (system.totalram as usize).saturating_add(system.totalswap as usize).saturating_mul(system.mem_unit as usize)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn memory_bytes() -> usize {
    // The size only bounds pools and whole-buffer blocks, so where it is unknown, the allocator decides.
    let Ok(mut system) = sysinfo::System::new() else { return isize::MAX as usize };
    system.refresh_memory();
    system.total_memory().saturating_add(system.total_swap()) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_length_are_zeroed_and_advice_keeps_their_contents() {
        for bytes in [1, 4096, 20 << 10, (6 << 20) + 4096] {
            let pages = Pages::new(bytes).unwrap();
            // SAFETY: the pages are this long, and nothing else has them.
            let contents = unsafe { std::slice::from_raw_parts_mut(pages.start().as_ptr(), bytes) };
            assert!(pages.start().align_offset(4096) == 0 && *contents == vec![0; bytes]);
            contents.fill(7);
            ask_for_huge_pages(contents[1..].as_ptr(), bytes - 1);
            assert!(*contents == vec![7; bytes]);
            // SAFETY: they are ordinary memory, and this test's own.
            unsafe { initialise_heap(NonNull::from(&mut contents[1..]).cast(), bytes - 1) };
            assert!(contents[0] == 7 && contents[1..] == vec![0; bytes - 1]);
        }
        assert!(memory_bytes() > 64 << 20);
    }
}
