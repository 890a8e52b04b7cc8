//! The driver's calls that make and build a program for one device.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use opencl_sys::*;

use super::api::{ClResult, Failure, Handle, Object, call, check, create, info};
use super::device::Device;
use super::spirv;
use crate::backend::symbols::c_string;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Compiler<'a> {
    pub device: &'a Device,
    context: Handle,
    options: CString,
}

impl<'a> Compiler<'a> {
    pub fn new(device: &'a Device, options: &str) -> Result<Self> {
        Ok(Self { options: c_string("a compiler option", options)?, context: device.session()?.context.raw(), device })
    }

    pub fn build_source(&self, text: &str) -> Result<Object> {
        let (api, text) = (self.device.api, c_string("the source", text)?);
        // SAFETY: one string that ends in NUL.
        self.build(unsafe {
            create!(api.clCreateProgramWithSource(self.context, 1, &text.as_ptr(), null()), clReleaseProgram)
        })
    }

    pub fn build_spirv(&self, bytes: &[u8]) -> Result<Object> {
        let Some(create_with_il) = self.device.facts.create_with_il else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} takes no SPIR-V", self.device.description.name),
            ));
        };
        let (words, mut status) = (spirv::words(bytes)?, 0);
        // SAFETY: the words are as long as the bytes, and a program that was made is ours to release.
        self.build(unsafe {
            let program = create_with_il(self.context, words.as_ptr().cast(), bytes.len(), &mut status);
            check("clCreateProgramWithIL", status).map(|()| Object::new(program, self.device.api.clReleaseProgram))
        })
    }

    pub fn build_binary(&self, binary: &[u8]) -> Result<Object> {
        let (api, id) = (self.device.api, self.device.facts.id.0);
        // SAFETY: one device, with one binary and its length.
        self.build(unsafe {
            create!(
                api.clCreateProgramWithBinary(self.context, 1, &id, &binary.len(), &binary.as_ptr(), null_mut()),
                clReleaseProgram
            )
        })
    }

    fn build(&self, created: ClResult<Object>) -> Result<Object> {
        let (api, id) = (self.device.api, self.device.facts.id.0);
        let program = created.map_err(|failure| refusal(self.device, failure))?;
        // SAFETY: the device is one of the program's, and the options end in NUL.
        unsafe {
            if let Err(failure) =
                call!(api.clBuildProgram(program.raw(), 1, &id, self.options.as_ptr(), null_mut(), null_mut()))
            {
                let log =
                    info!(text, api.clGetProgramBuildInfo(program.raw(), id, CL_PROGRAM_BUILD_LOG)).unwrap_or_default();
                let kind = refusal(self.device, failure).kind();
                return Err(Error::new(kind, format!("the OpenCL compiler refused it ({failure})\n{log}")));
            }
        }
        Ok(program)
    }
}

/// A failure that is the code's fault, unless the device has a fault of its own.
fn refusal(device: &Device, failure: Failure) -> Error {
    let error = device.error(failure);
    if error.kind() == ErrorKind::Driver { failure.into_error(ErrorKind::Build) } else { error }
}

/// The names of a built program's kernels.
pub(super) fn kernel_names(device: &Device, program: &Object) -> Vec<String> {
    let api = device.api;
    // SAFETY: the program is built.
    let names =
        unsafe { info!(text, api.clGetProgramInfo(program.raw(), CL_PROGRAM_KERNEL_NAMES)) }.unwrap_or_default();
    names.split(';').filter(|name| !name.is_empty()).map(Into::into).collect()
}

/// A new object for one of them, and the number of its parameters.
pub(super) fn new_kernel(device: &Device, program: &Object, name: &str) -> Result<(Object, u32)> {
    let (api, symbol) = (device.api, c_string("the kernel's name", name)?);
    // SAFETY: the program is built and the name ends in NUL.
    let kernel = unsafe { create!(api.clCreateKernel(program.raw(), symbol.as_ptr()), clReleaseKernel) };
    let kernel = kernel.map_err(|failure| {
        if failure.status != CL_INVALID_KERNEL_NAME {
            return refusal(device, failure);
        }
        let names = kernel_names(device, program);
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Error::new(ErrorKind::Build, format!("the code has no kernel named {name:?}; it has {names}"))
    })?;
    // SAFETY: the kernel is live.
    let count = unsafe { info!(value, api.clGetKernelInfo(kernel.raw(), CL_KERNEL_NUM_ARGS)) };
    Ok((kernel, count.map_err(|failure| device.error(failure))?))
}

/// The program has a place for each device of its context, and was built for one.
pub(super) fn binary(device: &Device, program: &Object) -> Option<Vec<u8>> {
    let (api, program) = (device.api, program.raw());
    // SAFETY: the program is built, and each place has the room that the driver asked for.
    unsafe {
        let sizes: Vec<usize> = info!(values, api.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES)).ok()?;
        let mut binaries: Vec<Vec<u8>> = sizes.iter().map(|size| vec![0; *size]).collect();
        let mut places: Vec<*mut u8> = binaries
            .iter_mut()
            .map(|binary| if binary.is_empty() { null_mut() } else { binary.as_mut_ptr() })
            .collect();
        let room = size_of_val(&places[..]);
        call!(api.clGetProgramInfo(program, CL_PROGRAM_BINARIES, room, places.as_mut_ptr().cast(), null_mut())).ok()?;
        binaries.into_iter().find(|binary| !binary.is_empty())
    }
}
