//! What a lane is asked to do, with every address known.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Function;
use crate::error::Result;

/// A driver's handle for a piece of memory. For host memory, it is the address of the first byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Allocation(pub usize);

/// Bytes of an allocation. Only a launch, a host call or a native call is given empty ones; their allocation is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Region {
    pub allocation: Allocation,
    pub offset: usize,
    pub len: usize,
    pub written: bool,
    /// The command uses only some rows of it. Others may use the bytes between them meanwhile.
    pub has_gaps: bool,
}

impl Region {
    /// The first byte, where allocations are addresses.
    pub fn address(&self) -> usize {
        self.allocation.0 + self.offset
    }
}

#[derive(Clone, Default)]
pub(crate) struct Command {
    pub work: Work,
    pub regions: SmallVec<[Region; 8]>,
}

#[derive(Clone, Default)]
pub(crate) enum Work {
    /// Only leaves a marker.
    #[default]
    Nothing,
    /// One region for each [`Argument::Range`].
    Launch(Launch),
    /// One region, which starts and ends at multiples of the pattern's width.
    Fill(Pattern),
    /// Two regions of one length that do not overlap: from, to.
    Copy(Route),
    /// Two regions, from and to, each from the first byte copied to the last. The bytes copied do not overlap, but the
    /// regions may.
    CopyPitched(Route, Pitched),
    /// One region, from the first byte filled to the last. Each row is as for `Fill`. The shape's `from` is its `to`.
    FillPitched(Pattern, Pitched),
    /// The user's own driver calls, on any number of regions.
    Native(NativeCall),
}

impl Work {
    /// Where a copy goes, of whatever shape.
    #[inline]
    pub fn route(&self) -> Option<Route> {
        match self {
            Self::Copy(route) | Self::CopyPitched(route, _) => Some(*route),
            _ => None,
        }
    }

    /// Whether it can fail after a lane has accepted it, and leave its device usable.
    #[inline]
    pub fn can_fault(&self) -> bool {
        matches!(self, Self::Launch(launch) if launch.function.can_fault())
    }

    /// Whether it may run on values that later turn out to be poisoned.
    #[inline]
    pub fn tolerates_poison(&self) -> bool {
        match self {
            Self::Nothing | Self::Fill(_) | Self::Copy(_) | Self::CopyPitched(..) | Self::FillPitched(..) => true,
            Self::Launch(launch) => launch.function.tolerates_poison,
            Self::Native(_) => false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// From host memory to this device.
    Up,
    /// From this device to host memory.
    Down,
    /// Both regions are this device's, or are host memory that it shares.
    Within,
    /// From another device of the family to this one.
    Peer,
}

/// A fill's value: the first `width` of `bytes`, repeated. `width` is 1, 2 or 4, and `bytes` repeats to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub bytes: [u8; 4],
    pub width: u8,
}

impl Pattern {
    pub const ZERO: Self = Self { bytes: [0; 4], width: 1 };
}

/// The shape of a pitched copy. A row pitch is at least a row, and a slice pitch at least a slice; it need
/// not be a multiple of the row pitch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pitched {
    /// Bytes in a row, rows, and slices; none is zero.
    pub extent: [usize; 3],
    /// Bytes from row to row and from slice to slice in the source.
    pub from: [usize; 2],
    /// The same in the destination.
    pub to: [usize; 2],
}

impl Pitched {
    /// Where each row starts, in the source and in the destination.
    pub fn row_offsets(self) -> impl Iterator<Item = [usize; 2]> {
        let [_, rows, slices] = self.extent;
        (0..rows * slices)
            .map(move |row| [self.from, self.to].map(|pitch| row % rows * pitch[0] + row / rows * pitch[1]))
    }

    /// The rows in a slice pitch of the source and of the destination, if those are whole numbers, as drivers need.
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    pub fn heights(&self) -> Option<[usize; 2]> {
        let [from, to] = [self.from, self.to].map(|[row, slice]| match self.extent {
            [_, rows, 1] => Some(rows),
            _ => slice.checked_div(row).filter(|height| height * row == slice),
        });
        Some([from?, to?])
    }

    /// The same copy as copies of one slice each, with where each starts. Their rows run along the longer axis.
    #[cfg(any(feature = "cuda", feature = "opencl"))]
    pub fn planes(self) -> impl Iterator<Item = ([usize; 2], Self)> {
        let Self { extent: [width, rows, slices], from, to } = self;
        let (inner, outer) = if slices > rows { (1, 0) } else { (0, 1) };
        let plane = Self { extent: [width, rows.max(slices), 1], from: [from[inner], 0], to: [to[inner], 0] };
        (0..rows.min(slices)).map(move |index| ([index * from[outer], index * to[outer]], plane))
    }
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub function: Arc<Function>,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

/// A launch's sizes. None is zero, unused dimensions are 1, and a group divides its grid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub items: [usize; 3],
    /// `None` leaves the choice to the driver; a CUDA launch always has one.
    pub group: Option<[u32; 3]>,
    pub dimensions: u8,
    /// The index of the first item.
    pub offset: [usize; 3],
    /// Whether all groups must run at once. The device can hold them.
    pub is_cooperative: bool,
}

impl Geometry {
    pub const fn new(items: [usize; 3], group: Option<[u32; 3]>, dimensions: u8) -> Self {
        Self { items, group, dimensions, offset: [0; 3], is_cooperative: false }
    }
}

/// A call's arguments, flattened in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Arguments {
    pub list: SmallVec<[Argument; 10]>,
    /// The bytes of every [`Argument::Value`], end to end and unaligned.
    pub values: SmallVec<[u8; 32]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Argument {
    /// The command's next region.
    Range,
    /// The next so many bytes of `values`; never none.
    Value(u32),
    /// So many bytes of work-group memory, perhaps none.
    Local(u32),
    /// The length of a `Vec` of arguments, which only Rust code needs. Device code takes no parameter for it.
    Count(u32),
    /// A global pointer to a [`FaultRecord`](super::FaultRecord) whose `site` is 0, which the back end provides.
    #[allow(dead_code)]
    Fault,
}

/// Runs on the thread that enqueues it, with the device's context current. Its error is the command's.
pub(crate) type NativeCall = Arc<dyn Fn(&mut dyn NativeLane) -> Result<()> + Send + Sync>;

/// What a native call may ask of its lane.
pub(crate) trait NativeLane {
    /// The `CUstream` or `cl_command_queue`.
    fn queue(&self) -> *mut c_void;
    /// The device address of the command's region `index`; `None` on OpenCL without shared virtual memory.
    fn address(&self, index: usize) -> Option<u64>;
    /// A `cl_mem` that holds that region, and the region's offset in it. `Unsupported` on other back ends.
    fn opencl_buffer(&mut self, index: usize) -> Result<(*mut c_void, usize)>;
    /// The user's values that live as long as the lane. They are dropped before its queue, with its context current.
    fn locals(&mut self) -> &mut Vec<Box<dyn Any + Send>>;
}
