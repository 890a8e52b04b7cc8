//! The part of the OpenCL ABI that the layer uses.
//!
//! The constants come from `opencl-sys`. Its handles are all one pointer type and its dispatch table has one fixed
//! length, so those are declared here.

mod dispatch;

use std::ffi::c_void;

pub use dispatch::*;

pub use opencl_sys::cl_layer::{CL_LAYER_API_VERSION, CL_LAYER_API_VERSION_100, CL_LAYER_NAME};
pub use opencl_sys::*;

/// `opencl-sys` 0.6.5 has 0x1287, which is not the value in the Khronos headers.
pub const CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR: u64 = 0x12B7;

/// Every bit of `cl_mutable_dispatch_fields_khr`.
pub const ALL_FIELDS: u64 = (CL_MUTABLE_DISPATCH_EXEC_INFO_KHR << 1) - 1;

macro_rules! handles {
    ($($name:ident),*) => {$(
        /// An opaque pointer, which the layer never follows. The default is null.
        #[repr(transparent)]
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub usize);

        impl Absent for $name {
            const ABSENT: Self = Self(0);
        }
    )*};
}

handles!(Platform, Device, Context, Queue, Mem, Sampler, Program, Kernel, Event, CommandBuffer, MutableCommand);

/// `cl_name_version`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NameVersion {
    pub version: u32,
    pub name: [u8; 64],
}

impl NameVersion {
    pub fn new(name: &str, version: u32) -> Self {
        let mut entry = Self { version, name: [0; 64] };
        entry.name[..name.len()].copy_from_slice(name.as_bytes());
        entry
    }

    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// `cl_mutable_dispatch_arg_khr` and `cl_mutable_dispatch_exec_info_khr`, which have one layout.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Setting {
    /// The argument's index, or the name of the exec info.
    pub key: u32,
    pub size: usize,
    pub value: *const c_void,
}

/// `cl_mutable_dispatch_config_khr`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DispatchConfig {
    pub command: MutableCommand,
    pub num_args: u32,
    pub num_svm_args: u32,
    pub num_exec_infos: u32,
    pub work_dim: u32,
    pub arg_list: *const Setting,
    pub arg_svm_list: *const Setting,
    pub exec_info_list: *const Setting,
    pub global_work_offset: *const usize,
    pub global_work_size: *const usize,
    pub local_work_size: *const usize,
}

/// Packs a `cl_version`.
pub const fn version(major: u32, minor: u32, patch: u32) -> u32 {
    major << 22 | minor << 12 | patch
}
