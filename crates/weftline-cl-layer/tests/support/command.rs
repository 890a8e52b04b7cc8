//! Commands that can be both enqueued and recorded. An empty slice stands for a null pointer.

use super::*;

/// The parameters that all recording calls share.
#[derive(Clone, Copy)]
pub struct Call {
    pub buffer: Handle,
    pub queue: Handle,
    pub properties: *const u64,
    pub wait_count: u32,
    pub waits: *const u32,
    pub sync_point: *mut u32,
    pub handle: *mut Handle,
}

pub enum To {
    Queue(Handle),
    Buffer(Call),
}

pub struct Command(Box<dyn Fn(To) -> i32>);

impl Command {
    pub fn enqueue(&self, queue: Handle) -> i32 {
        self.0(To::Queue(queue))
    }

    pub fn record(&self, call: Call) -> i32 {
        self.0(To::Buffer(call))
    }
}

macro_rules! command {
    ($enqueue:ident$([$blocking:expr])?, $record:ident($($argument:expr),*)) => {
        Command(Box::new(move |to| match to {
            To::Queue(queue) => cl!($enqueue(queue, $($blocking,)? $($argument,)* 0, null(), null_mut())),
            To::Buffer(c) => khr!($record(
                c.buffer, c.queue, c.properties, $($argument,)* c.wait_count, c.waits, c.sync_point, c.handle
            )),
        }))
    };
}

type Sizes<'a> = &'a [usize];

pub fn barrier() -> Command {
    command!(clEnqueueBarrierWithWaitList, clCommandBarrierWithWaitListKHR())
}

pub fn launch(kernel: Handle, global: Sizes, local: Sizes) -> Command {
    launch_at(kernel, global.len() as u32, &[], global, local)
}

pub fn launch_at(kernel: Handle, dimensions: u32, offset: Sizes, global: Sizes, local: Sizes) -> Command {
    let [o, g, l] = [offset, global, local].map(<[_]>::to_vec);
    command!(clEnqueueNDRangeKernel, clCommandNDRangeKernelKHR(kernel, dimensions, list(&o), list(&g), list(&l)))
}

pub fn copy(from: Handle, to: Handle, from_offset: usize, to_offset: usize, size: usize) -> Command {
    command!(clEnqueueCopyBuffer, clCommandCopyBufferKHR(from, to, from_offset, to_offset, size))
}

/// The pitches are the source's row and slice, then the destination's.
pub fn copy_rectangle(from: Handle, to: Handle, a: Sizes, b: Sizes, region: Sizes, p: [usize; 4]) -> Command {
    let [a, b, r] = [a, b, region].map(<[_]>::to_vec);
    command!(
        clEnqueueCopyBufferRect,
        clCommandCopyBufferRectKHR(from, to, list(&a), list(&b), list(&r), p[0], p[1], p[2], p[3])
    )
}

pub fn fill(buffer: Handle, pattern: &[u8], pattern_size: usize, offset: usize, size: usize) -> Command {
    let p = pattern.to_vec();
    command!(clEnqueueFillBuffer, clCommandFillBufferKHR(buffer, list(&p).cast(), pattern_size, offset, size))
}

pub fn copy_image(from: Handle, to: Handle, a: Sizes, b: Sizes, region: Sizes) -> Command {
    let [a, b, r] = [a, b, region].map(<[_]>::to_vec);
    command!(clEnqueueCopyImage, clCommandCopyImageKHR(from, to, list(&a), list(&b), list(&r)))
}

pub fn buffer_to_image(buffer: Handle, image: Handle, offset: usize, origin: Sizes, region: Sizes) -> Command {
    let [o, r] = [origin, region].map(<[_]>::to_vec);
    command!(clEnqueueCopyBufferToImage, clCommandCopyBufferToImageKHR(buffer, image, offset, list(&o), list(&r)))
}

pub fn image_to_buffer(image: Handle, buffer: Handle, offset: usize, origin: Sizes, region: Sizes) -> Command {
    let [o, r] = [origin, region].map(<[_]>::to_vec);
    command!(clEnqueueCopyImageToBuffer, clCommandCopyImageToBufferKHR(image, buffer, list(&o), list(&r), offset))
}

pub fn fill_image(image: Handle, color: &[u32], origin: Sizes, region: Sizes) -> Command {
    let (c, [o, r]) = (color.to_vec(), [origin, region].map(<[_]>::to_vec));
    command!(clEnqueueFillImage, clCommandFillImageKHR(image, list(&c).cast(), list(&o), list(&r)))
}

pub fn svm_copy(from: Handle, to: Handle, size: usize) -> Command {
    let destination = to;
    command!(clEnqueueSVMMemcpy[CL_FALSE], clCommandSVMMemcpyKHR(destination, from, size))
}

pub fn svm_fill(pointer: Handle, pattern: &[u8], pattern_size: usize, size: usize) -> Command {
    let p = pattern.to_vec();
    command!(clEnqueueSVMMemFill, clCommandSVMMemFillKHR(pointer, list(&p).cast(), pattern_size, size))
}
