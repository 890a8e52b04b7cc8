//! The eleven calls that record a command.
//!
//! They check in one order: the buffer, its state, the queue, the properties, the handle, the sync-points, the
//! command's objects, and then its other parameters.

use std::ffi::c_void;
use std::sync::Arc;

use super::call;
use super::pointers::{Out, counted, padded, properties, required};
use crate::buffer::{Buffer, KernelCommand, KernelOptions, KernelSource, Operation, Pattern, Wanted};
use crate::driver::Owned;
use crate::refusal::{Result, require};
use crate::rules::Target;
use crate::rules::image::{self, Image};
use crate::rules::launch::{self, Range};
use crate::rules::memory::{self, MAX_PATTERN, MemFacts};
use crate::rules::rectangle::{self, Side};
use crate::sys::*;

/// The parameters that every recording call has. Its pointers come straight from C.
struct Common {
    buffer: CommandBuffer,
    queue: Queue,
    properties: *const u64,
    wait_count: u32,
    waits: *const u32,
    sync_point: Out<u32>,
    handle: Out<MutableCommand>,
}

impl Common {
    fn open(&self) -> Result<Arc<Buffer>> {
        let buffer = Buffer::find(self.buffer)?;
        buffer.check_recording()?;
        require!(self.queue == Queue(0), CL_INVALID_COMMAND_QUEUE, "the queue must be null, even the buffer's own");
        Ok(buffer)
    }

    fn record(&self, buffer: &Arc<Buffer>, operation: impl FnOnce() -> Result<Operation>) -> Result {
        // SAFETY: the caller passes a list of this length.
        let waits = unsafe { counted(self.wait_count, self.waits, CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, "wait list") }?;
        let after = buffer.resolve(waits)?;
        let wanted = Wanted { sync_point: self.sync_point.is_wanted(), handle: self.handle.is_wanted() };
        let (sync_point, handle) = buffer.record(operation()?, after, wanted)?;
        self.sync_point.put(sync_point);
        self.handle.put(handle);
        Ok(())
    }

    /// Records a command that has no properties and no handle.
    fn record_fixed(&self, operation: impl FnOnce(&Target) -> Result<Operation>) -> Result {
        let buffer = self.open()?;
        // SAFETY: the caller passes a property list.
        unsafe { properties(self.properties, []) }?;
        require!(!self.handle.is_wanted(), CL_INVALID_VALUE, "only kernel commands have handles");
        self.record(&buffer, || operation(&buffer.target))
    }
}

/// Defines a recording call from its own parameters, which lie between the common ones.
macro_rules! command {
    ($function:ident, $name:literal, ($($parameter:ident: $type:ty),*), |$common:ident| $body:expr) => {
        pub unsafe extern "system" fn $function(
            buffer: CommandBuffer,
            queue: Queue,
            properties: *const u64,
            $($parameter: $type,)*
            wait_count: u32,
            waits: *const u32,
            sync_point: Out<u32>,
            handle: Out<MutableCommand>,
        ) -> i32 {
            let $common = Common { buffer, queue, properties, wait_count, waits, sync_point, handle };
            call($name, || $body)
        }
    };
}

type Sizes = *const usize;

const SOURCE: &str = "source";
const DESTINATION: &str = "destination";

fn hold(mem: Mem) -> Result<Arc<Owned<Mem>>> {
    Owned::retain(mem).map(Arc::new)
}

/// # Safety
/// `pattern` is null or has `size` bytes.
unsafe fn read_pattern(pattern: *const c_void, size: usize) -> Result<Arc<Pattern>> {
    memory::check_pattern_size(size)?;
    // SAFETY: the caller vouches for the bytes.
    unsafe { required::<u8, MAX_PATTERN>(pattern.cast(), size, "pattern or colour") }.map(Pattern::new)
}

command!(barrier, "clCommandBarrierWithWaitListKHR", (), |common| common.record_fixed(|_| Ok(Operation::Barrier)));

command!(
    kernel,
    "clCommandNDRangeKernelKHR",
    (kernel: Kernel, dimensions: u32, offset: Sizes, global: Sizes, local: Sizes),
    |common| {
        const VALID: [(u64, u64); 2] = [
            (CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR, ALL_FIELDS),
            (CL_MUTABLE_DISPATCH_ASSERTS_KHR, CL_MUTABLE_DISPATCH_ASSERT_NO_ADDITIONAL_WORK_GROUPS_KHR),
        ];
        let buffer = common.open()?;
        let target = &buffer.target;
        // SAFETY: the caller passes a property list.
        let ([updatable, asserts], list) = unsafe { properties(common.properties, VALID) }?;
        let supported = target.facts.updatable_fields();
        let options = KernelOptions { updatable: updatable.unwrap_or(supported), asserts: asserts.unwrap_or(0), list };
        let unsupported = options.updatable & !supported;
        require!(unsupported == 0, CL_INVALID_OPERATION, "the device cannot update the fields {unsupported:#x}");
        common.record(&buffer, || {
            let source = KernelSource::new(target, kernel, options)?;
            let dimensions = launch::check_dimensions(target, dimensions)?;
            // SAFETY: each array is null or has `dimensions` elements.
            let (offset, global, local) =
                unsafe { (padded(offset, dimensions, 0), padded(global, dimensions, 1), padded(local, dimensions, 1)) };
            let global = global.unwrap_or(std::array::from_fn(|d| usize::from(d >= dimensions)));
            let range = Range { dimensions, offset: offset.unwrap_or_default(), global, local };
            Ok(Operation::Kernel(Arc::new(KernelCommand::new(&buffer, source, range, common.handle.is_wanted())?)))
        })
    }
);

command!(
    copy,
    "clCommandCopyBufferKHR",
    (from: Mem, to: Mem, from_offset: usize, to_offset: usize, size: usize),
    |common| common.record_fixed(|target| {
        let (source, destination) = (MemFacts::buffer(target, from, SOURCE)?, MemFacts::buffer(target, to, DESTINATION)?);
        memory::check_copy(&source, &destination, from_offset, to_offset, size)?;
        Ok(Operation::Copy { from: hold(from)?, to: hold(to)?, from_offset, to_offset, size })
    })
);

command!(
    copy_rectangle,
    "clCommandCopyBufferRectKHR",
    (from: Mem, to: Mem, from_origin: Sizes, to_origin: Sizes, region: Sizes,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize),
    |common| common.record_fixed(|target| {
        let source = MemFacts::buffer(target, from, SOURCE)?;
        let destination = MemFacts::buffer(target, to, DESTINATION)?;
        // SAFETY: each array is null or has three elements.
        let (from_origin, to_origin, region) = unsafe {
            (required(from_origin, 3, "origin")?, required(to_origin, 3, "origin")?, required(region, 3, "region")?)
        };
        let from_side = Side { origin: from_origin, row: from_row, slice: from_slice };
        let to_side = Side { origin: to_origin, row: to_row, slice: to_slice };
        rectangle::check_copy(target, (&source, from_side), (&destination, to_side), region)?;
        Ok(Operation::CopyRectangle { from: hold(from)?, to: hold(to)?, from_side, to_side, region })
    })
);

/// # Safety
/// The arrays are null or as long as the image's commands demand.
unsafe fn read_box(image: &Image, origin: Sizes, region: Sizes) -> Result<(image::Origin, [usize; 3])> {
    // SAFETY: the caller vouches for the arrays.
    unsafe { Ok((required(origin, image.origin_len(), "origin")?, required(region, 3, "region")?)) }
}

command!(
    copy_buffer_to_image,
    "clCommandCopyBufferToImageKHR",
    (buffer: Mem, image: Mem, offset: usize, origin: Sizes, region: Sizes),
    |common| common.record_fixed(|target| {
        let (source, destination) = (MemFacts::buffer(target, buffer, SOURCE)?, Image::of(target, image, DESTINATION)?);
        // SAFETY: the caller passes the arrays that this image needs.
        let (origin, region) = unsafe { read_box(&destination, origin, region) }?;
        destination.facts.check_writable()?;
        image::check_transfer(&destination, origin, region, &source, offset)?;
        Ok(Operation::BufferToImage { buffer: hold(buffer)?, image: hold(image)?, offset, origin, region })
    })
);

command!(
    copy_image_to_buffer,
    "clCommandCopyImageToBufferKHR",
    (image: Mem, buffer: Mem, origin: Sizes, region: Sizes, offset: usize),
    |common| common.record_fixed(|target| {
        let (source, destination) = (Image::of(target, image, SOURCE)?, MemFacts::buffer(target, buffer, DESTINATION)?);
        // SAFETY: the caller passes the arrays that this image needs.
        let (origin, region) = unsafe { read_box(&source, origin, region) }?;
        destination.check_writable()?;
        image::check_transfer(&source, origin, region, &destination, offset)?;
        Ok(Operation::ImageToBuffer { image: hold(image)?, buffer: hold(buffer)?, origin, region, offset })
    })
);

command!(
    copy_image,
    "clCommandCopyImageKHR",
    (from: Mem, to: Mem, from_origin: Sizes, to_origin: Sizes, region: Sizes),
    |common| common.record_fixed(|target| {
        let (source, destination) = (Image::of(target, from, SOURCE)?, Image::of(target, to, DESTINATION)?);
        // SAFETY: the caller passes the arrays that these images need.
        let ((from_origin, _), (to_origin, region)) =
            unsafe { (read_box(&source, from_origin, region)?, read_box(&destination, to_origin, region)?) };
        image::check_copy((&source, from_origin), (&destination, to_origin), region)?;
        Ok(Operation::CopyImage { from: hold(from)?, to: hold(to)?, from_origin, to_origin, region })
    })
);

command!(
    fill,
    "clCommandFillBufferKHR",
    (buffer: Mem, pattern: *const c_void, pattern_size: usize, offset: usize, size: usize),
    |common| common.record_fixed(|target| {
        let destination = MemFacts::buffer(target, buffer, DESTINATION)?;
        // SAFETY: the caller passes a pattern of this size.
        let pattern = unsafe { read_pattern(pattern, pattern_size) }?;
        memory::check_fill(&destination, pattern_size, offset, size)?;
        let fill = Operation::Fill { buffer: hold(buffer)?, pattern, pattern_size, offset, size };
        Ok(if size == 0 { Operation::Nothing } else { fill })
    })
);

command!(
    fill_image,
    "clCommandFillImageKHR",
    (image: Mem, color: *const c_void, origin: Sizes, region: Sizes),
    |common| common.record_fixed(|target| {
        let destination = Image::of(target, image, DESTINATION)?;
        // SAFETY: the caller passes the colour and the arrays that this image needs.
        let (color, (origin, region)) =
            unsafe { (read_pattern(color, destination.color_size())?, read_box(&destination, origin, region)?) };
        image::check_fill(&destination, origin, region)?;
        Ok(Operation::FillImage { image: hold(image)?, color, origin, region })
    })
);

command!(
    svm_copy,
    "clCommandSVMMemcpyKHR",
    (to: *mut c_void, from: *const c_void, size: usize),
    |common| common.record_fixed(|target| {
        let (from, to) = (from as usize, to as usize);
        memory::check_has_svm(target)?;
        memory::check_svm_copy(from, to, size)?;
        Ok(if size == 0 { Operation::Nothing } else { Operation::SvmCopy { from, to, size } })
    })
);

command!(
    svm_fill,
    "clCommandSVMMemFillKHR",
    (to: *mut c_void, pattern: *const c_void, pattern_size: usize, size: usize),
    |common| common.record_fixed(|target| {
        let to = to as usize;
        memory::check_has_svm(target)?;
        // SAFETY: the caller passes a pattern of this size.
        let pattern = unsafe { read_pattern(pattern, pattern_size) }?;
        memory::check_svm_fill(to, pattern_size, size)?;
        Ok(if size == 0 { Operation::Nothing } else { Operation::SvmFill { to, pattern, pattern_size, size } })
    })
);
