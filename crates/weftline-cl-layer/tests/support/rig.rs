//! A queue, and the objects that tests make for it. They live until the process ends.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use super::*;

pub const SOURCE: &str = "
    kernel void fold(global uint *cells, uint value) { size_t i = get_global_id(0); cells[i] = cells[i] * 10 + value; }
    kernel void count(global uint *total) { atomic_inc(total); }
    kernel __attribute__((reqd_work_group_size(4, 2, 1))) void fixed(global uint *total) {
        atomic_add(total, get_local_size(0) == 4 && get_local_size(1) == 2);
    }
    kernel void scratch(global uint *cells, local uint *a, local uint *b) {
        a[0] = 1; b[0] = 2; barrier(CLK_LOCAL_MEM_FENCE); cells[0] = a[0] + b[0];
    }
    kernel void sizes(global uint *cells, uchar a, ushort b, ulong c, uint8 d, global uint *none) {
        cells[0] = a; cells[1] = b; cells[2] = c >> 32; cells[3] = d.s7; cells[4] = none == 0;
    }
    kernel void paint(read_only image2d_t from, write_only image2d_t to, sampler_t sampler) {
        write_imageui(to, (int2)(0, 0), read_imageui(from, sampler, (int2)(0, 0)));
    }";

pub fn devices() -> Vec<Handle> {
    let (mut devices, mut count) = (vec![null_mut(); 2], 0);
    ok(cl!(clGetDeviceIDs(platform(), CL_DEVICE_TYPE_ALL, 2, devices.as_mut_ptr(), &mut count)));
    devices.truncate(count as usize);
    devices
}

fn new_context(devices: &[Handle]) -> Handle {
    make!(clCreateContext(null(), devices.len() as u32, devices.as_ptr(), None, null_mut()))
}

/// A context, and `SOURCE` built in it.
struct Shared(OnceLock<usize>, OnceLock<usize>);

static SHARED: [Shared; 3] = [const { Shared(OnceLock::new(), OnceLock::new()) }; 3];

pub struct Rig {
    pub device: Handle,
    pub context: Handle,
    pub queue: Handle,
    shared: &'static Shared,
}

// SAFETY: OpenCL's handles may be used from any thread.
unsafe impl Sync for Rig {}

impl Rig {
    fn on(shared: usize, device: usize, properties: u64) -> Self {
        let (all, count, shared) = (devices(), if shared == 2 { 2 } else { 1 }, &SHARED[shared]);
        assert!(all.len() >= count, "the test needs two devices");
        let (context, device) = (*shared.0.get_or_init(|| new_context(&all[..count]) as usize) as Handle, all[device]);
        Self { device, context, queue: make!(clCreateCommandQueue(context, device, properties)), shared }
    }

    pub fn new() -> Self {
        Self::with(0)
    }

    pub fn with(queue_properties: u64) -> Self {
        Self::on(0, 0, queue_properties)
    }

    /// The same device in another context.
    pub fn foreign() -> Self {
        Self::on(1, 0, 0)
    }

    /// Two devices in one context.
    pub fn pair() -> [Self; 2] {
        [0, 1].map(|device| Self::on(2, device, 0))
    }

    pub fn info<T: Copy + Default>(&self, name: u32) -> T {
        query!(cl, clGetDeviceInfo(self.device, name) as T).unwrap()[0]
    }

    /// That driver fails some valid calls, with or without the layer.
    pub fn is_nvidia(&self) -> bool {
        text(query!(cl, clGetPlatformInfo(platform(), CL_PLATFORM_NAME) as u8)) == "NVIDIA CUDA"
    }

    pub fn unbuilt(&self, source: &str) -> Handle {
        make!(clCreateProgramWithSource(self.context, 1, &mut source.as_ptr().cast(), &source.len()))
    }

    /// Builds for this rig's device alone.
    pub fn program(&self, source: &str, options: &str) -> Handle {
        let (program, options) = (self.unbuilt(source), CString::new(options).unwrap());
        ok(cl!(clBuildProgram(program, 1, &self.device, options.as_ptr(), None, null_mut())));
        program
    }

    pub fn shared_program(&self) -> Handle {
        *self.shared.1.get_or_init(|| {
            let program = self.unbuilt(SOURCE);
            ok(cl!(clBuildProgram(program, 0, null(), c"-cl-kernel-arg-info".as_ptr(), None, null_mut())));
            program as usize
        }) as Handle
    }

    /// A kernel of `SOURCE`, with no argument set.
    pub fn kernel(&self, name: &CStr) -> Handle {
        make!(clCreateKernel(self.shared_program(), name.as_ptr()))
    }

    /// A kernel of `SOURCE`, with its first argument set.
    pub fn kernel_on(&self, name: &CStr, mem: Handle) -> Handle {
        let kernel = self.kernel(name);
        set(kernel, 0, mem);
        kernel
    }

    /// Appends a decimal digit to each cell, so that the cells show which commands ran, and in what order.
    pub fn fold(&self, cells: Handle, digit: u32) -> Handle {
        let kernel = self.kernel_on(c"fold", cells);
        set(kernel, 1, digit);
        kernel
    }

    pub fn zeros(&self, cells: usize) -> Handle {
        self.holding(&vec![0u32; cells])
    }

    pub fn holding<T>(&self, values: &[T]) -> Handle {
        make!(clCreateBuffer(self.context, CL_MEM_COPY_HOST_PTR, size_of_val(values), values.as_ptr() as Handle))
    }

    /// An image with four bytes a pixel. Layers are the last of the extent.
    pub fn image(&self, kind: u32, extent: [usize; 3]) -> Handle {
        self.image_of(kind, extent, CL_UNSIGNED_INT8, CL_MEM_READ_WRITE, null_mut())
    }

    pub fn image_of(&self, kind: u32, [x, y, z]: [usize; 3], data_type: u32, flags: u64, buffer: Handle) -> Handle {
        let format = cl_image_format { image_channel_order: CL_RGBA, image_channel_data_type: data_type };
        let description = cl_image_desc {
            image_type: kind,
            image_width: x,
            image_height: y,
            image_depth: z,
            image_array_size: if kind == CL_MEM_OBJECT_IMAGE1D_ARRAY { y } else { z },
            image_row_pitch: 0,
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer,
        };
        make!(clCreateImage(self.context, flags, &format, &description, null_mut()))
    }

    pub fn sampler(&self) -> Handle {
        make!(clCreateSampler(self.context, CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST))
    }

    pub fn svm(&self, bytes: usize) -> Handle {
        let pointer = cl!(clSVMAlloc(self.context, CL_MEM_READ_WRITE, bytes, 0));
        assert!(!pointer.is_null());
        pointer
    }

    /// Waits for the queue, and reads a whole buffer.
    pub fn read(&self, mem: Handle) -> Vec<u32> {
        self.finish();
        let size = query!(cl, clGetMemObjectInfo(mem, CL_MEM_SIZE) as usize).unwrap()[0];
        let mut cells = vec![0u32; size / 4];
        ok(cl!(clEnqueueReadBuffer(
            self.queue,
            mem,
            CL_TRUE,
            0,
            size,
            cells.as_mut_ptr().cast(),
            0,
            null(),
            null_mut()
        )));
        cells
    }

    pub fn read_svm(&self, pointer: Handle, cells: usize) -> Vec<u32> {
        let mut cells = vec![0u32; cells];
        let (to, size) = (cells.as_mut_ptr().cast(), cells.len() * 4);
        ok(cl!(clEnqueueSVMMemcpy(self.queue, CL_TRUE, to, pointer, size, 0, null(), null_mut())));
        self.finish();
        cells
    }

    pub fn finish(&self) {
        ok(cl!(clFinish(self.queue)));
    }

    /// An event that holds work back until it is passed to `open_gate`.
    pub fn gate(&self) -> Handle {
        make!(clCreateUserEvent(self.context))
    }

    /// What recording the command returns. Nothing runs.
    pub fn recording(&self, command: &Command) -> i32 {
        Buffer::new(self).record(command)
    }

    /// What recording the command returns. Either way, the buffer must then run.
    #[track_caller]
    pub fn verdict(&self, command: &Command) -> i32 {
        let buffer = Buffer::new(self);
        let status = buffer.record(command);
        buffer.finalize();
        assert_eq!(buffer.replay(), 0, "the replay after a recording that gave {status}");
        self.finish();
        status
    }
}

pub fn set<T>(kernel: Handle, index: u32, value: T) {
    ok(cl!(clSetKernelArg(kernel, index, size_of::<T>(), (&raw const value).cast())));
}

pub fn sub_buffer(parent: Handle, origin: usize, size: usize) -> Handle {
    let region = cl_buffer_region { origin, size };
    make!(clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast()))
}

pub fn open_gate(gate: Handle) {
    ok(cl!(clSetUserEventStatus(gate, CL_COMPLETE)));
}

pub fn wait(event: Handle) {
    ok(cl!(clWaitForEvents(1, &event)));
}

pub fn is_complete(event: Handle) -> bool {
    query!(cl, clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS) as i32) == Ok(vec![CL_COMPLETE])
}

pub fn text(bytes: Result<Vec<u8>, i32>) -> String {
    CStr::from_bytes_until_nul(&bytes.unwrap()).unwrap().to_str().unwrap().to_owned()
}
