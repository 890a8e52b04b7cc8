//! The rules for images, and for their copies and fills.

use super::Target;
use super::memory::MemFacts;
use super::rectangle::check_region;
use crate::driver::{self, AsImage, Query};
use crate::refusal::{Result, refusal, require};
use crate::sys::*;

/// The fourth element is the mip level of a 2D array or a 3D image.
pub type Origin = [usize; 4];

/// An image that the target's device can handle.
pub struct Image {
    pub facts: MemFacts,
    /// Channel order and data type.
    format: [u32; 2],
    /// In pixels, with the layers of an array as its last dimension.
    extent: [usize; 3],
    /// How many elements of an origin are coordinates. The next one is the mip level.
    coordinates: usize,
    mip_levels: usize,
}

impl Image {
    pub fn of(target: &Target, mem: Mem, role: &'static str) -> Result<Self> {
        const WIDTH: (u32, u32) = (CL_IMAGE_WIDTH, CL_DEVICE_IMAGE2D_MAX_WIDTH);
        const HEIGHT: (u32, u32) = (CL_IMAGE_HEIGHT, CL_DEVICE_IMAGE2D_MAX_HEIGHT);
        const LAYERS: (u32, u32) = (CL_IMAGE_ARRAY_SIZE, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE);

        require!(target.facts.images, CL_INVALID_OPERATION, "the device has no images");
        let facts = MemFacts::of(target, mem, role)?;
        let dimensions: &[(u32, u32)] = match facts.kind {
            CL_MEM_OBJECT_IMAGE1D => &[WIDTH],
            CL_MEM_OBJECT_IMAGE1D_BUFFER => &[(CL_IMAGE_WIDTH, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE)],
            CL_MEM_OBJECT_IMAGE1D_ARRAY => &[WIDTH, LAYERS],
            CL_MEM_OBJECT_IMAGE2D => &[WIDTH, HEIGHT],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => &[WIDTH, HEIGHT, LAYERS],
            CL_MEM_OBJECT_IMAGE3D => &[
                (CL_IMAGE_WIDTH, CL_DEVICE_IMAGE3D_MAX_WIDTH),
                (CL_IMAGE_HEIGHT, CL_DEVICE_IMAGE3D_MAX_HEIGHT),
                (CL_IMAGE_DEPTH, CL_DEVICE_IMAGE3D_MAX_DEPTH),
            ],
            _ => return Err(refusal!(CL_INVALID_MEM_OBJECT, "the {role} is not an image")),
        };
        let mut extent = [1; 3];
        for (d, &(size, limit)) in dimensions.iter().enumerate() {
            let (size, limit): (usize, usize) = (AsImage(mem).info(size)?, target.facts.device.info(limit)?);
            require!(
                size <= limit,
                CL_INVALID_IMAGE_SIZE,
                "the {role} has {size} pixels in dimension {d}, and the device's limit is {limit}"
            );
            extent[d] = size;
        }
        let mip_levels = match target.facts.has_extension("cl_khr_mipmap_image") {
            true => AsImage(mem).info::<u32>(CL_IMAGE_NUM_MIP_LEVELS)? as usize,
            false => 0,
        };
        let format = AsImage(mem).info(CL_IMAGE_FORMAT)?;
        let image = Self { facts, format, extent, coordinates: dimensions.len(), mip_levels };
        image.check_format(target)?;
        Ok(image)
    }

    /// The image exists, so some device of its context has its format. That settles it unless the devices differ.
    fn check_format(&self, target: &Target) -> Result {
        let device = target.facts.device;
        let name = device.text(CL_DEVICE_NAME)?;
        let alike = |&other: &Device| other == device || other.text(CL_DEVICE_NAME).is_ok_and(|other| other == name);
        if target.context.list::<Device>(CL_CONTEXT_DEVICES)?.iter().all(alike) {
            return Ok(());
        }
        let access = match self.facts.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY) {
            0 => CL_MEM_READ_WRITE,
            access => access,
        };
        // An image shared with a graphics API can have a format that is in no list.
        require!(
            !driver::image_formats(target.context, access, self.facts.kind).contains(&self.format)
                || driver::device_image_formats(device, access, self.facts.kind)?.contains(&self.format),
            CL_IMAGE_FORMAT_NOT_SUPPORTED,
            "the device does not support the {}'s format {:x?}",
            self.facts.role,
            self.format
        );
        Ok(())
    }

    /// How many elements the application's origin has.
    pub fn origin_len(&self) -> usize {
        if self.mip_levels > 1 && self.coordinates == 3 { 4 } else { 3 }
    }

    /// How many bytes the application's fill colour has.
    pub fn color_size(&self) -> usize {
        if self.format[0] == CL_DEPTH { 4 } else { 16 }
    }

    /// Checks that the box is within the image, and returns its mip level and its corner.
    fn locate(&self, mut origin: Origin, region: [usize; 3]) -> Result<(usize, [usize; 3])> {
        let (role, levels) = (self.facts.role, self.mip_levels);
        check_region(region)?;
        let level = if levels > 1 { std::mem::take(&mut origin[self.coordinates]) } else { 0 };
        require!(
            level < levels.max(1),
            CL_INVALID_MIP_LEVEL,
            "the {role} has {levels} mip levels, so no level {level}"
        );
        let is_array = matches!(self.facts.kind, CL_MEM_OBJECT_IMAGE1D_ARRAY | CL_MEM_OBJECT_IMAGE2D_ARRAY);
        let mut extent = self.extent;
        for size in &mut extent[..self.coordinates - usize::from(is_array)] {
            *size = size.unbounded_shr(level as u32).max(1);
        }
        let corner = [origin[0], origin[1], origin[2]];
        require!(
            (0..3).all(|d| corner[d].checked_add(region[d]).is_some_and(|end| end <= extent[d])),
            CL_INVALID_VALUE,
            "the region {region:?} at {corner:?} leaves the {role}, whose extent is {extent:?}"
        );
        Ok((level, corner))
    }
}

pub fn check_fill(image: &Image, origin: Origin, region: [usize; 3]) -> Result {
    image.facts.check_writable()?;
    image.locate(origin, region).map(drop)
}

pub fn check_copy(from: (&Image, Origin), to: (&Image, Origin), region: [usize; 3]) -> Result {
    to.0.facts.check_writable()?;
    require!(
        from.0.format == to.0.format,
        CL_IMAGE_FORMAT_MISMATCH,
        "the source's format {:x?} is not the destination's {:x?}",
        from.0.format,
        to.0.format
    );
    let ((from_level, a), (to_level, b)) = (from.0.locate(from.1, region)?, to.0.locate(to.1, region)?);
    require!(
        from.0.facts.mem != to.0.facts.mem
            || from_level != to_level
            || (0..3).any(|d| a[d].abs_diff(b[d]) >= region[d]),
        CL_MEM_COPY_OVERLAP,
        "the regions of {region:?} at {a:?} and {b:?} overlap"
    );
    Ok(())
}

/// The rules of a copy between an image and a buffer, in either direction.
pub fn check_transfer(image: &Image, origin: Origin, region: [usize; 3], buffer: &MemFacts, offset: usize) -> Result {
    require!(
        image.facts.kind != CL_MEM_OBJECT_IMAGE1D_BUFFER || image.facts.root != buffer.mem,
        CL_INVALID_MEM_OBJECT,
        "the image was made from the buffer at the other end of the copy"
    );
    image.locate(origin, region)?;
    let pixel = AsImage(image.facts.mem).info::<usize>(CL_IMAGE_ELEMENT_SIZE)?;
    buffer.check_range(offset, region.into_iter().fold(pixel, usize::saturating_mul))
}
