//! Storage for blocks, pooled because drivers are slow to give memory and slower to pin it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::host_chunk::{HostChunk, PAGE};
use crate::backend::{Allocation, Driver};
use crate::error::{ErrorKind, Result};
use crate::ids::MemoryId;
use crate::sys::Process;

/// Small host blocks are cut from slabs, so that one pinning serves many.
const SLAB_BYTES: usize = 1 << 20;
/// A slab holds at least sixteen blocks, so the room left over at its end is a small share of it.
const LARGEST_IN_SLAB: usize = 64 << 10;
/// Slabs that nothing uses are looked for, and given back, once this many of their bytes are spare.
const SPARE_SLAB_BYTES: usize = 16 << 20;
/// The strictest alignment that an element may have.
const SMALLEST: usize = 128;
/// A pool keeps unused storage up to this fraction of its memory: enough for a loop's temporaries, while other programs
/// can still have most of what this one has given up.
const SPARE_FRACTION: usize = 8;

/// Only threads that keep taking what this one frees can bring it to ask this often.
const MOST_RETRIES: u32 = 64;
/// A probe halves its step at each refusal, so this many find what a driver has to within a sixty-fourth.
const PROBE_REFUSALS: u32 = 7;

/// A block's storage, which may come later than the block.
pub(crate) type Backing = OnceLock<Storage>;

/// Memory that goes back to its pool when dropped. That calls no driver, so it may happen under the executor's lock.
pub(crate) struct Storage {
    pub allocation: Allocation,
    pub offset: usize,
    len: usize,
    piece: Option<Piece>,
    pool: Arc<Pool>,
}

impl Storage {
    pub fn memory(&self) -> MemoryId {
        self.pool.memory
    }

    /// Whether other code owns it, so that it never goes to the pool.
    pub fn is_foreign(&self) -> bool {
        self.piece.is_none()
    }

    /// The bytes that were asked for.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The first byte of host storage. All of it is initialised.
    pub fn host_address(&self) -> *mut u8 {
        (self.allocation.0 + self.offset) as *mut u8
    }

    pub fn may_want_pinning(&self) -> bool {
        matches!(&self.piece, Some(Piece::Host { chunk, .. }) if chunk.may_want_pinning())
    }

    pub fn pin_for(&self, driver: &Arc<dyn Driver>) {
        if let Some(Piece::Host { chunk, .. }) = &self.piece {
            chunk.pin_for(driver);
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(piece) = self.piece.take() {
            if !self.pool.process.is_current() {
                return std::mem::forget(piece);
            }
            let (size, mut shelf) = (self.pool.size_class(self.len), self.pool.shelf.lock());
            *if self.pool.is_in_slab(size) { &mut shelf.spare_slab_bytes } else { &mut shelf.spare_bytes } += size;
            shelf.spare.entry(size).or_default().push(piece);
        }
    }
}

/// Dropping one may call the driver.
enum Piece {
    Device(DeviceMemory),
    Host { chunk: Arc<HostChunk>, offset: usize },
}

struct DeviceMemory {
    driver: Arc<dyn Driver>,
    allocation: Allocation,
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: storage reaches the pool only after the operations on it have finished.
        unsafe { self.driver.free(self.allocation) }
    }
}

pub(crate) struct Pool {
    memory: MemoryId,
    /// For the host, the driver to take memory from, if any.
    driver: Option<Arc<dyn Driver>>,
    limit: usize,
    keeps_spare: bool,
    shelf: Mutex<Shelf>,
    /// Held while storage goes back to the driver, so that a refusal can wait for it.
    freeing: Mutex<()>,
    trimming: AtomicBool,
    process: Process,
}

#[derive(Default)]
struct Shelf {
    spare: BTreeMap<usize, Vec<Piece>>,
    /// Of `spare`, and of all that was taken from the driver; slabs are in neither.
    spare_bytes: usize,
    total_bytes: usize,
    /// Of the allocations that the driver is being asked for.
    asked_bytes: usize,
    /// Pieces ever given back to the driver.
    frees: u64,
    /// Of the pieces of slabs in `spare`: now, and after the last trim, when all were in slabs that are partly in use.
    spare_slab_bytes: usize,
    stuck_slab_bytes: usize,
    /// The newest slab, and how much of it is cut.
    slab: Option<(Arc<HostChunk>, usize)>,
}

impl Shelf {
    fn has_excess_of_slabs(&self) -> bool {
        self.spare_slab_bytes > SPARE_SLAB_BYTES + 2 * self.stuck_slab_bytes
    }

    /// If there is an excess, takes out the pieces of each slab that has only spare ones.
    fn take_unused_slabs(&mut self) -> Vec<Piece> {
        if !self.has_excess_of_slabs() {
            return Vec::new();
        }
        let slab_of = |piece: &Piece| match piece {
            Piece::Host { chunk, .. } => (Arc::as_ptr(chunk), Arc::strong_count(chunk)),
            Piece::Device(_) => unreachable!("only the host has slabs"),
        };
        let (mut spare_pieces, mut unused) = (FxHashMap::<_, usize>::default(), Vec::new());
        for piece in self.spare.range(..=LARGEST_IN_SLAB).flat_map(|(_, pieces)| pieces) {
            *spare_pieces.entry(slab_of(piece).0).or_default() += 1;
        }
        for (size, pieces) in self.spare.range_mut(..=LARGEST_IN_SLAB) {
            let before = pieces.len();
            unused.extend(pieces.extract_if(.., |piece| spare_pieces[&slab_of(piece).0] == slab_of(piece).1));
            pieces.shrink_to_fit();
            self.spare_slab_bytes -= size * (before - pieces.len());
        }
        self.stuck_slab_bytes = self.spare_slab_bytes;
        unused
    }
}

impl Pool {
    pub fn host(driver: Option<Arc<dyn Driver>>, limit: usize, keeps_spare: bool) -> Arc<Self> {
        let (shelf, freeing, trimming) = Default::default();
        Arc::new(Self {
            memory: MemoryId::HOST,
            driver,
            limit,
            keeps_spare,
            shelf,
            freeing,
            trimming,
            process: Process::current(),
        })
    }

    pub fn device(memory: MemoryId, driver: &Arc<dyn Driver>, limit: usize, keeps_spare: bool) -> Arc<Self> {
        let (shelf, freeing, trimming) = Default::default();
        Arc::new(Self {
            memory,
            driver: Some(driver.clone()),
            limit,
            keeps_spare,
            shelf,
            freeing,
            trimming,
            process: Process::current(),
        })
    }

    /// A device's blocks get exactly their size, so that what the planner counts is what the driver gives.
    fn size_class(&self, bytes: usize) -> usize {
        match self.memory {
            MemoryId::HOST if bytes <= LARGEST_IN_SLAB => bytes.next_power_of_two().max(SMALLEST),
            MemoryId::HOST => bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(PAGE)),
            _ => bytes,
        }
    }

    fn is_in_slab(&self, size: usize) -> bool {
        self.memory == MemoryId::HOST && size <= LARGEST_IN_SLAB
    }

    /// Storage from the pool or from the driver. A refusal comes only after the pool has been emptied.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Storage> {
        let size = self.size_class(len);
        let spare = self.take_spare(size);
        let piece = spare.map_or_else(|| self.make(size), Ok)?;
        let (allocation, offset) = match &piece {
            Piece::Device(memory) => (memory.allocation, 0),
            Piece::Host { chunk, offset } => (chunk.allocation(), chunk.offset() + offset),
        };
        Ok(Storage { allocation, offset, len, piece: Some(piece), pool: self.clone() })
    }

    pub fn foreign(self: &Arc<Self>, addresses: std::ops::Range<usize>) -> Storage {
        let allocation = Allocation(addresses.start);
        Storage { allocation, offset: 0, len: addresses.len(), piece: None, pool: self.clone() }
    }

    fn take_spare(&self, size: usize) -> Option<Piece> {
        let mut shelf = self.shelf.lock();
        if let Some(piece) = shelf.spare.get_mut(&size).and_then(Vec::pop) {
            if self.is_in_slab(size) {
                shelf.spare_slab_bytes -= size;
            } else {
                shelf.spare_bytes -= size;
                if shelf.spare[&size].is_empty() {
                    shelf.spare.remove(&size);
                }
            }
            return Some(piece);
        }
        let (slab, cut) = shelf.slab.as_mut().filter(|(_, cut)| self.is_in_slab(size) && cut + size <= SLAB_BYTES)?;
        *cut += size;
        Some(Piece::Host { chunk: slab.clone(), offset: *cut - size })
    }

    fn make(&self, size: usize) -> Result<Piece> {
        if self.is_in_slab(size) {
            let chunk = Arc::new(self.patiently(|| HostChunk::new(self.driver.as_ref(), SLAB_BYTES))?);
            let full = self.shelf.lock().slab.replace((chunk.clone(), size));
            drop(full);
            return Ok(Piece::Host { chunk, offset: 0 });
        }
        // Counted beforehand, so that threads which allocate at once keep to the limit together.
        let is_over_limit = |shelf: &Shelf| shelf.total_bytes + shelf.asked_bytes > self.limit;
        let mut shelf = self.shelf.lock();
        shelf.asked_bytes += size;
        let makes_room = is_over_limit(&shelf);
        drop(shelf);
        if makes_room {
            self.free_while(is_over_limit);
        }
        let piece = self.patiently(|| match &self.driver {
            Some(driver) if self.memory != MemoryId::HOST => {
                Ok(Piece::Device(DeviceMemory { allocation: driver.allocate(size)?, driver: driver.clone() }))
            }
            driver => Ok(Piece::Host { chunk: Arc::new(HostChunk::new(driver.as_ref(), size)?), offset: 0 }),
        });
        let mut shelf = self.shelf.lock();
        shelf.asked_bytes -= size;
        shelf.total_bytes += if piece.is_ok() { size } else { 0 };
        piece
    }

    /// Tops up what a device's driver has given to `bytes`, for a moment, and says how far that got.
    pub fn probe(&self, bytes: usize) -> Result<usize> {
        // An allocation that is refused because of this waits here too, and then asks again.
        let _freeing = self.freeing.lock();
        let (mut granted, mut extra) = (self.shelf.lock().total_bytes, Vec::new());
        let (mut step, mut refusals) = (usize::MAX, 0);
        while let Some(driver) = self.driver.as_ref().filter(|_| granted < bytes && refusals < PROBE_REFUSALS) {
            let size = (bytes - granted).min(step).min(driver.description().max_allocation as usize);
            match driver.allocate(size) {
                Ok(allocation) => {
                    extra.push(DeviceMemory { driver: driver.clone(), allocation });
                    granted += size;
                }
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    (step, refusals) = (size.div_ceil(2), refusals + 1)
                }
                Err(error) => return Err(error),
            }
        }
        // Whoever was refused meanwhile has reason to ask again.
        self.shelf.lock().frees += extra.len() as u64;
        Ok(granted)
    }

    /// After a refusal, empties the pool and asks again. Another thread may take that room first, and leave spare storage
    /// of its own, so this goes on for as long as something has been freed.
    fn patiently<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        let (mut retries, mut frees) = (0, None);
        loop {
            match allocate() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && retries < MOST_RETRIES => {
                    tracing::debug!("emptying a memory pool: {error}");
                    self.free_while(|_| true);
                    let now = Some(self.shelf.lock().frees);
                    if std::mem::replace(&mut frees, now) == now {
                        return Err(error);
                    }
                    retries += 1;
                }
                result => return result,
            }
        }
    }

    /// Whether the pool has too much to spare and is not being trimmed yet. If so, `trim` must follow.
    pub fn starts_trimming(&self) -> bool {
        let shelf = self.shelf.lock();
        (self.has_excess(&shelf) || shelf.has_excess_of_slabs()) && !self.trimming.swap(true, Relaxed)
    }

    /// Measured against the whole device, not its budget, so that eviction under a small one can hand blocks round.
    fn has_excess(&self, shelf: &Shelf) -> bool {
        let whole = self
            .driver
            .as_ref()
            .filter(|_| self.memory != MemoryId::HOST)
            .map(|driver| driver.description().memory_bytes as usize);
        shelf.spare_bytes > if self.keeps_spare { whole.unwrap_or(self.limit) / SPARE_FRACTION } else { 0 }
    }

    pub fn trim(&self) {
        self.trimming.store(false, Relaxed);
        self.free_while(|shelf| self.has_excess(shelf));
        let unused = self.shelf.lock().take_unused_slabs();
        drop(unused);
    }

    /// Gives spare storage back, largest first.
    fn free_while(&self, wanted: impl Fn(&Shelf) -> bool) {
        let _freeing = self.freeing.lock();
        loop {
            let mut shelf = self.shelf.lock();
            let largest = shelf.spare.last_key_value().map(|(size, _)| *size);
            let Some(size) = largest.filter(|size| !self.is_in_slab(*size) && wanted(&shelf)) else { return };
            let pieces = shelf.spare.entry(size).or_default();
            let piece = pieces.pop();
            if pieces.is_empty() {
                shelf.spare.remove(&size);
            }
            shelf.spare_bytes -= size;
            drop(shelf);
            drop(piece);
            let mut shelf = self.shelf.lock();
            (shelf.total_bytes, shelf.frees) = (shelf.total_bytes - size, shelf.frees + 1);
        }
    }
}

/// The largest host block that is sure to come from a driver with this limit, once it is rounded up and aligned.
pub(crate) fn largest_host_block(max_allocation: usize) -> usize {
    max_allocation.saturating_sub(2 * PAGE) / 9 * 8
}

#[cfg(all(test, not(weftline_shuttle)))]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::error::Error;

    #[test]
    fn a_refusal_is_final_only_once_nothing_more_can_be_freed() {
        let (pool, attempts) = (Pool::host(None, usize::MAX, true), Cell::new(0));
        let others = RefCell::new(Vec::from([(); 3].map(|()| pool.take(2 * LARGEST_IN_SLAB).unwrap())));
        // While the driver is being asked, another thread's storage comes back to the pool.
        let refusal = pool.patiently(|| {
            attempts.set(attempts.get() + 1);
            others.borrow_mut().pop();
            Err::<(), _>(Error::new(ErrorKind::OutOfMemory, "full"))
        });
        assert_eq!((refusal.unwrap_err().kind(), attempts.get()), (ErrorKind::OutOfMemory, 4));
        assert_eq!(pool.shelf.lock().total_bytes, 0);
    }
}
