//! A launch in the driver's terms.

use std::sync::Arc;

use super::api::{Api, Handle, KernelNode, call};
use super::kernel::Kernel;
use crate::backend::{Argument, Command, Launch, Region, Work};
use crate::error::{Error, ErrorKind, Result};

/// Each work-group array starts at a multiple of this in the dynamic shared memory.
const LOCAL_ALIGNMENT: u32 = 16;

/// Everything that tells one launch from another.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Encoded {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    pub is_cooperative: bool,
    /// The parameters, each padded with zeros to whole words.
    words: Vec<u64>,
}

/// Encodes one launch after another in the same memory.
#[derive(Default)]
pub(super) struct Encoder {
    pub encoded: Encoded,
    /// The address of each parameter in `encoded`.
    addresses: Vec<usize>,
}

impl Encoder {
    /// Gives the launch's kernel, which must be kept for as long as a graph names it. `record` is the address for
    /// an [`Argument::Fault`].
    #[inline]
    pub fn encode<'a>(&mut self, command: &'a Command, record: usize) -> Result<&'a Arc<Kernel>> {
        let Work::Launch(Launch { function, geometry, arguments }) = &command.work else { return Err(mismatch()) };
        let (kernel, encoded) = (Kernel::of(function)?, &mut self.encoded);
        encoded.function = kernel.function;
        encoded.block = geometry.group.unwrap_or([1; 3]);
        encoded.grid = std::array::from_fn(|d| match geometry.items[d] {
            1 => 1,
            items => items.checked_div(encoded.block[d] as usize).map_or(0, |groups| groups.try_into().unwrap_or(0)),
        });
        encoded.shared_bytes = 0;
        encoded.is_cooperative = geometry.is_cooperative;
        encoded.words.clear();
        self.addresses.clear();

        let (mut regions, mut values) = (command.regions.iter(), &arguments.values[..]);
        for argument in &arguments.list {
            let start = encoded.words.len();
            match *argument {
                Argument::Range => encoded.words.push(regions.next().map(Region::address).ok_or_else(mismatch)? as u64),
                Argument::Value(size) => {
                    let value = values.split_off(..size as usize).ok_or_else(mismatch)?;
                    encoded.words.resize(start + value.len().div_ceil(8), 0);
                    bytemuck::cast_slice_mut(&mut encoded.words[start..])[..value.len()].copy_from_slice(value);
                }
                Argument::Local(bytes) => {
                    let offset = encoded.shared_bytes.checked_next_multiple_of(LOCAL_ALIGNMENT);
                    encoded.shared_bytes = offset.map_or(u32::MAX, |offset| offset.saturating_add(bytes));
                    continue;
                }
                Argument::Count(_) => continue,
                Argument::Fault if function.explain_fault.is_none() => return Err(mismatch()),
                Argument::Fault => encoded.words.push(record as u64),
            }
            self.addresses.push(start * 8);
        }
        // The driver would read as many addresses as the kernel has parameters.
        if kernel.sizes.as_ref().is_some_and(|sizes| sizes.len() != self.addresses.len()) {
            return Err(mismatch());
        }
        let base = encoded.words.as_ptr() as usize;
        self.addresses.iter_mut().for_each(|address| *address += base);
        Ok(kernel)
    }

    /// The last launch as a graph's node. It points into this encoder, until that next changes.
    pub fn node(&self) -> KernelNode {
        let Encoded { function, grid, block, shared_bytes, .. } = self.encoded;
        KernelNode { function, grid, block, shared_bytes, parameters: self.addresses.as_ptr(), unused: [0; 3] }
    }

    /// # Safety
    /// As for [`Lane::enqueue`](crate::backend::Lane::enqueue), and the stream's context is current.
    #[inline]
    pub unsafe fn launch(&mut self, api: &Api, stream: Handle, command: &Command, record: usize) -> Result<()> {
        self.encode(command, record)?;
        let Encoded { function, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, .. } = self.encoded;
        let (parameters, extra) = (self.addresses.as_ptr(), std::ptr::null());
        // SAFETY: the caller's promise; the driver copies the parameters before it returns.
        unsafe {
            if self.encoded.is_cooperative {
                call!(api.cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters))
            } else {
                call!(api.cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra))
            }
        }
    }
}

#[cold]
fn mismatch() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the arguments are not as many as the kernel's parameters")
}
