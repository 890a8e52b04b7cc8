//! The host back end: commands done by the calling thread, on memory that it can address.

use std::ptr;
use std::sync::Arc;

use weftline_launch::Limits;

use super::{Backend, Command, Description, Dialect, Function, HostMemory, Interop, Launch, Pattern, Region, Work};
use crate::error::{Error, ErrorKind, Result};

/// The largest group that the host takes, so that a program which runs there is likely to run on a GPU.
const GROUP_ITEMS: usize = 1024;
/// The most work-group memory that one call of Rust code may ask for.
const LOCAL_BYTES: u64 = 16 << 20;

/// The host as a device, with so many cores and bytes of memory.
pub(crate) fn description(cores: usize, bytes: usize) -> Description {
    Description {
        backend: Backend::Host,
        dialect: &Dialect::RUST,
        name: format!("host, {cores} {}", if cores == 1 { "core" } else { "cores" }),
        platform: "Rust".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        is_cpu: true,
        speed: 0,
        compute_units: cores as u32,
        has_f64: true,
        has_int64_atomics: true,
        rounds_f32_divide_sqrt: true,
        misfolds_math: false,
        limits: limits(),
        interop: Interop::Addresses,
        realigns_ranges: false,
        memory_bytes: bytes as u64,
        max_allocation: bytes as u64,
        compute_lanes: 0,
        lane_depth: 0,
        batches: false,
        family: None,
        host_memory: HostMemory::Plain,
    }
}

fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_group_items, limits.local_bytes) = (GROUP_ITEMS, LOCAL_BYTES);
    limits
}

/// Rust code as a kernel. It catches its own panics.
pub(crate) type HostFunction = Arc<dyn Fn(&Launch, &LiveRegions) -> Result<()> + Send + Sync>;

/// Regions of live, initialised host memory that nothing else writes, nor reads where they are written.
///
/// Only [`run`] makes one, so a [`HostFunction`] may rely on that, and safe code cannot call it on other memory.
#[repr(transparent)]
pub(crate) struct LiveRegions([Region]);

impl std::ops::Deref for LiveRegions {
    type Target = [Region];
    fn deref(&self) -> &[Region] {
        &self.0
    }
}

/// Rust code in the form that [`run`] launches.
pub(crate) fn function(body: HostFunction) -> Function {
    Function { is_host_code: true, ..Function::new(limits(), None, Box::new(body)) }
}

/// Does a command to its end.
///
/// # Safety
/// Its regions are live, initialised host memory, and nothing that conflicts with them runs meanwhile.
pub(crate) unsafe fn run(command: &Command) -> Result<()> {
    let start = |index: usize| command.regions[index].address() as *mut u8;
    match &command.work {
        Work::Nothing => {}
        Work::Launch(launch) => {
            let body = launch.function.native.downcast_ref::<HostFunction>();
            // SAFETY: the two types have one layout, and the caller promises what `LiveRegions` stands for.
            let regions = unsafe { &*(ptr::from_ref::<[Region]>(&command.regions) as *const LiveRegions) };
            body.ok_or_else(|| unsupported("device code"))?(launch, regions)?;
        }
        // SAFETY: the caller gives this command the region to itself.
        Work::Fill(pattern) => unsafe { fill(start(0), command.regions[0].len, pattern) },
        Work::FillPitched(pattern, shape) => {
            // SAFETY: the caller gives this command the rows to itself, and each lies inside the region.
            shape.row_offsets().for_each(|[_, to]| unsafe { fill(start(0).add(to), shape.extent[0], pattern) });
        }
        // SAFETY: a copy's regions are equally long and do not overlap.
        Work::Copy(_) => unsafe { ptr::copy_nonoverlapping(start(0), start(1), command.regions[0].len) },
        Work::CopyPitched(_, shape) => {
            let ([width, rows, slices], from, to) = (shape.extent, start(0), start(1));
            for (slice, row) in (0..slices).flat_map(|slice| (0..rows).map(move |row| (slice, row))) {
                let offset = |pitch: [usize; 2]| row * pitch[0] + slice * pitch[1];
                // SAFETY: every row lies inside its region, and no two overlap.
                unsafe { ptr::copy_nonoverlapping(from.add(offset(shape.from)), to.add(offset(shape.to)), width) };
            }
        }
        Work::Native(_) => return Err(unsupported("a native task")),
    }
    Ok(())
}

/// # Safety
/// The bytes are live and initialised, and nothing else uses them meanwhile.
unsafe fn fill(start: *mut u8, len: usize, pattern: &Pattern) {
    // SAFETY: the caller's promise.
    let (words, tail) = unsafe { std::slice::from_raw_parts_mut(start, len) }.as_chunks_mut::<4>();
    words.fill(pattern.bytes);
    tail.copy_from_slice(&pattern.bytes[..tail.len()]);
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the host cannot run {what}"))
}
