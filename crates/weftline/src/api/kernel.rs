//! Kernels.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::device_code::Limits;
use super::grid::refuse_launch;
use super::outcome::run_task_code;
use super::unpack::Unpacker;
use super::{Args, Device, Grid, Outcome};
use crate::backend::host::LiveRegions;
use crate::backend::{Code, Format, Launch, Parameter};
use crate::engine::{Built, Variants};
use crate::error::Result;
use crate::exec::Label;

/// One function, with a variant for each back end that is to run it. `A` is its arguments.
///
/// Its source is compiled once for each device, on first use, and kept in the kernel cache. Kernels with the same source
/// and options are one module, and share its variables. It belongs to no runtime.
///
/// ```
/// # use weftline::*;
/// let scale = Kernel::<(Writes<f32>, f32)>::new("scale")
///     .opencl("kernel void scale(global float* x, float by) { x[get_global_id(0)] *= by; }")
///     .cuda(r#"extern "C" __global__ void scale(float* x, float by) { x[blockIdx.x * blockDim.x + threadIdx.x] *= by; }"#)
///     .host(|_, (x, by)| x.iter_mut().for_each(|x| *x *= by));
/// ```
pub struct Kernel<A>(pub(super) Arc<Variants>, PhantomData<fn(A)>);

impl<A: Args> Kernel<A> {
    /// A kernel with no variant yet. `name` is the entry point of its device code.
    pub fn new(name: &str) -> Self {
        Self(Arc::new(Variants::new(name)), PhantomData)
    }

    /// OpenCL C source.
    #[must_use]
    pub fn opencl(self, source: &str) -> Self {
        self.with_code(Code::OpenCl(Code::text_of(source)))
    }

    /// A SPIR-V module for OpenCL. Where a device takes none, the OpenCL source is used, if there is any.
    #[must_use]
    pub fn spirv(self, module: &[u8]) -> Self {
        self.with_code(Code::SpirV(module.into()))
    }

    /// Options for the OpenCL compiler, such as `-cl-fast-relaxed-math` or `-DN=4`.
    #[must_use]
    pub fn opencl_options(self, options: &[&str]) -> Self {
        self.with_options(Format::OpenCl, options)
    }

    /// CUDA C++ source, for NVRTC. The kernel's name may be a C++ one, such as `solver::step<float>`.
    #[must_use]
    pub fn cuda(self, source: &str) -> Self {
        self.with_code(Code::Cuda(Code::text_of(source)))
    }

    /// PTX, which needs no NVRTC. It is used in preference to the CUDA source.
    #[must_use]
    pub fn ptx(self, module: &str) -> Self {
        self.with_code(Code::Ptx(Code::text_of(module)))
    }

    /// A CUBIN or a fatbin. It is used in preference to PTX and source, unless it has no code for the device.
    ///
    /// # Safety
    /// The bytes are what a CUDA compiler made. One that is cut short is refused, but the driver trusts all else in it.
    #[must_use]
    pub unsafe fn cuda_binary(self, image: &[u8]) -> Self {
        self.with_code(Code::CudaBinary(image.into()))
    }

    /// Options for NVRTC, such as `--use_fast_math` or `-DN=4`.
    #[must_use]
    pub fn cuda_options(self, options: &[&str]) -> Self {
        self.with_options(Format::Cuda, options)
    }

    /// Rust code for the host device. It is called once per launch, with whole slices, and may use rayon.
    #[must_use]
    pub fn host<R: Outcome>(self, body: impl for<'a> Fn(Grid, A::View<'a>) -> R + Send + Sync + 'static) -> Self {
        let call = move |launch: &Launch, regions: &LiveRegions| {
            // SAFETY: `LiveRegions` stands for this, and `launch` refused overlapping writes.
            run_task_code(|| unsafe {
                Unpacker::with(launch, regions, |from| body(Grid::from_geometry(&launch.geometry), A::view(from)))
            })
        };
        self.with_code(Code::Rust(Arc::new(call)))
    }

    /// Compiles the kernel for a device now, so that its first launch does not.
    ///
    /// # Errors
    /// `Build`, with the compiler's log; `Unsupported` if it has no variant for the device.
    #[track_caller]
    pub fn build(&self, device: &Device) -> Result<()> {
        self.built_for(device, self.label()).map(drop)
    }

    /// The parameters of its device code, with their types, or `None` where the driver cannot tell.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    #[track_caller]
    pub fn parameters(&self, device: &Device) -> Result<Option<&[Parameter]>> {
        Ok(self.built_for(device, self.label())?.function.parameters.as_deref())
    }

    /// What a launch of it on this device must keep to: its largest group, any group that it requires, and the
    /// work-group memory that it uses and may use.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    #[track_caller]
    pub fn limits(&self, device: &Device) -> Result<&Limits> {
        Ok(&self.built_for(device, self.label())?.function.limits)
    }

    /// The most groups that a [cooperative](Grid::cooperative) launch may have, if each has so many work-items and
    /// bytes of [`Local`](crate::Local) memory. Rust code has no such limit.
    ///
    /// # Errors
    /// `Unsupported` on a device without cooperative launches; `InvalidGroupSize` or `InvalidArgument` if even one such
    /// group is too large; and as for [`build`](Self::build).
    #[track_caller]
    pub fn max_cooperative_groups(&self, device: &Device, group_items: usize, local_bytes: u64) -> Result<usize> {
        let (label, mut limits) = (self.label(), self.limits(device)?.clone());
        // The group's shape is not known here.
        (limits.max_group, limits.required_group) = ([usize::MAX; 3], None);
        weftline_launch::check_sizes(&limits, [group_items, 1, 1], Some([group_items, 1, 1]))
            .and_then(|()| weftline_launch::check_local_memory(&limits, local_bytes))
            .map_err(|violation| refuse_launch(label, &violation))?;
        device.resident_groups(&self.built_for(device, label)?.function, group_items, local_bytes, label)
    }

    #[track_caller]
    #[inline]
    pub(super) fn label(&self) -> Label {
        super::label(self.0.name)
    }

    #[inline]
    pub(super) fn built_for(&self, device: &Device, label: Label) -> Result<&Built> {
        self.0.built_for(device.engine(), device.index, label)
    }

    fn with_code(self, code: Code) -> Self {
        Self(Arc::new(self.0.with_code(code)), PhantomData)
    }

    fn with_options(self, source: Format, options: &[&str]) -> Self {
        Self(Arc::new(self.0.with_options(source, options)), PhantomData)
    }
}

impl<A> Clone for Kernel<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<A> fmt::Debug for Kernel<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.0.name).finish()
    }
}
