//! Building a kernel, and turning C's untyped arguments into a launch.

use std::sync::Arc;
use std::time::Instant;

use opencl_sys::{
    CL_BUILD_PROGRAM_FAILURE, CL_INVALID_KERNEL_ARGS, CL_INVALID_KERNEL_NAME, CL_INVALID_MEM_OBJECT,
    CL_INVALID_WORK_GROUP_SIZE,
};
use smallvec::SmallVec;
use weftline::{AnyArg, ErrorKind, Grid, Local, Parameter, ParameterKind};

use crate::buffer::{self, BUFFERS};
use crate::context::Context;
use crate::fault::{Fault, Result};
use crate::handles::{Handle, Table};
use crate::profile;

pub static KERNELS: Table<Kernel> = Table::new();

pub const LAUNCH: &str = "could not launch kernel";
const OPTIONS: [&str; 3] = ["-cl-fast-relaxed-math", "-Werror", "-cl-std=CL1.2"];

pub struct Kernel {
    name: Arc<str>,
    code: weftline::Kernel<Vec<AnyArg>>,
}

/// An argument as C gave it.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    /// A value or a buffer's handle; only the parameter tells which.
    Bytes(&'a [u8]),
    Local(usize),
}

/// An argument that names a buffer.
#[derive(Clone, Copy)]
struct BufferUse {
    index: usize,
    handle: Handle,
    is_writable: bool,
}

impl Kernel {
    pub fn build(context: &Context, name: &str, source: &str) -> Result<Self> {
        let code = weftline::Kernel::new(name).opencl(source).opencl_options(&OPTIONS);
        code.build(context.queue.device()).map_err(|error| {
            // Both of these are `Build`, and only the words before the compiler's log tell them apart.
            let is_misnamed = error.to_string().lines().next().is_some_and(|line| line.contains("no kernel named"));
            match error.kind() {
                _ if is_misnamed => Fault::with_status("could not create kernel", CL_INVALID_KERNEL_NAME),
                ErrorKind::Build => Fault::with_status("could not build program", CL_BUILD_PROGRAM_FAILURE),
                _ => return Fault::of("could not build program", &error),
            }
            .caused_by(&error)
        })?;
        Ok(Self { name: name.into(), code })
    }

    /// # Safety
    /// The kernel has no data race, stays within its buffers, and writes only those that were said to be written.
    pub unsafe fn launch(&self, context: &Context, grid: Grid, given: &[Given<'_>]) -> Result {
        let parameters = self.code.parameters(context.queue.device()).map_err(refuse)?;
        let arguments = self.arguments(context, given, parameters)?;
        let queued = context.profiles.then(Instant::now);
        // SAFETY: the caller's promise; the library checks the arguments against the parameters.
        let event = unsafe { context.queue.launch(&self.code, grid, arguments) }.map_err(refuse)?;
        if let Some(queued) = queued {
            profile::note_launch(&self.name, queued, event);
            // Kernels that overlapped would lengthen each other's times.
            context.queue.barrier(&[]).map_err(refuse)?;
        }
        buffer::start_deferred_uploads(context)
    }

    fn arguments(
        &self,
        context: &Context,
        given: &[Given<'_>],
        parameters: Option<&[Parameter]>,
    ) -> Result<Vec<AnyArg>> {
        let uses: SmallVec<[_; 8]> = (0..given.len()).filter_map(|at| buffer_use(at, given[at], parameters)).collect();
        let argument = |(index, given): (usize, &Given<'_>)| match (uses.iter().find(|it| it.index == index), *given) {
            (Some(this), _) => self.buffer_argument(context, *this, &uses),
            (None, Given::Bytes(bytes)) => Ok(AnyArg::value(bytes)),
            (None, Given::Local(bytes)) => Ok(Local::<u8>::new(bytes).into()),
        };
        let mut arguments = Vec::with_capacity(given.len());
        for argument in given.iter().enumerate().map(argument) {
            arguments.push(argument?);
        }
        Ok(arguments)
    }

    /// A buffer that is passed more than once is declared once, for all its uses.
    fn buffer_argument(&self, context: &Context, this: BufferUse, uses: &[BufferUse]) -> Result<AnyArg> {
        let mut same = uses.iter().filter(|other| other.handle == this.handle);
        if let Some(first) = same.clone().find(|other| other.index < this.index) {
            return Ok(AnyArg::repeat(first.index));
        }
        match BUFFERS.get(this.handle) {
            Some(buffer) => Ok(buffer.lock().argument(same.any(|other| other.is_writable))),
            // OpenCL lets a kernel be given no buffer for a pointer that it does not follow.
            None if this.handle == Handle::NULL => Ok(context.runtime.zeros::<u8>(0).map_err(refuse)?.read(..).into()),
            None => Err(Fault::with_status(LAUNCH, CL_INVALID_MEM_OBJECT).because(format_args!(
                "`{}`: argument {} is not the DeviceBuffer of a live buffer",
                self.name, this.index
            ))),
        }
    }
}

/// What is not taken for a buffer goes on as a value, which the library refuses if the parameter is none.
fn buffer_use(index: usize, given: Given<'_>, parameters: Option<&[Parameter]>) -> Option<BufferUse> {
    let Given::Bytes(bytes) = given else { return None };
    let handle = Handle::from_bytes(bytes)?;
    let is_writable = match parameters {
        Some(parameters) => match parameters.get(index)?.kind {
            ParameterKind::Range => true,
            ParameterKind::ConstRange => false,
            _ => return None,
        },
        None => BUFFERS.get(handle).map(|_| true)?,
    };
    Some(BufferUse { index, handle, is_writable })
}

#[cold]
fn refuse(error: weftline::Error) -> Fault {
    match error.kind() {
        ErrorKind::InvalidGroupSize => Fault::with_status(LAUNCH, CL_INVALID_WORK_GROUP_SIZE).caused_by(&error),
        ErrorKind::InvalidArgument => Fault::with_status(LAUNCH, CL_INVALID_KERNEL_ARGS).caused_by(&error),
        _ => Fault::of(LAUNCH, &error),
    }
}
