//! The rules for kernel arguments and exec info.

use super::Target;
use super::image::Image;
use super::memory::{MemFacts, check_has_svm};
use crate::driver::{self, Query};
use crate::refusal::{Refusal, Result, refusal, require};
use crate::sys::*;
use crate::track::kernel::{AddressSetter, Argument};
use crate::track::memory;

const ROLE: &str = "argument";

/// Says which argument a refusal is about.
pub fn at_index(index: u32) -> impl Fn(Refusal) -> Refusal {
    move |refusal| refusal!(refusal.code, "at argument {index}, {}", refusal.reason)
}

/// The value of an argument that has the size of a handle.
fn word(argument: &Argument) -> Option<usize> {
    match *argument {
        Argument::Bytes(ref bytes) => Some(usize::from_ne_bytes(bytes.as_ref().try_into().ok()?)),
        Argument::Null(size) if size == size_of::<Mem>() => Some(0),
        _ => None,
    }
}

/// The local memory that the arguments surely ask for. A null value of a handle's size may be a null buffer instead.
pub fn local_bytes(arguments: &[Option<Argument>]) -> u64 {
    arguments.iter().flatten().fold(0, |total, argument| match *argument {
        Argument::Null(size) if size != size_of::<Mem>() => total.saturating_add(size as u64),
        _ => total,
    })
}

/// What an enqueue asks of an argument that its setter has accepted.
pub fn check_for_launch(target: &Target, argument: &Argument) -> Result {
    if let Argument::Address(AddressSetter::Svm, address @ 1..) = *argument {
        check_has_svm(target)?;
        // Intel's unified memory may be set as SVM, and is allocated by functions that the layer does not follow.
        require!(
            target.facts.svm & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM != 0
                || memory::is_svm(address as usize)
                || target.facts.has_extension("cl_intel_unified_shared_memory"),
            CL_INVALID_OPERATION,
            "{address:#x} is in no SVM allocation, and the device cannot share other memory"
        );
    }
    match word(argument).filter(|&word| memory::is_view(word)).map(Mem) {
        Some(mem) if mem.info::<u32>(CL_MEM_TYPE)? == CL_MEM_OBJECT_BUFFER => {
            MemFacts::buffer(target, mem, ROLE).map(drop)
        }
        Some(mem) => Image::of(target, mem, ROLE).map(drop),
        None => Ok(()),
    }
}

/// The rules of `clSetKernelArg` that drivers are known to skip, as far as the driver describes the parameter.
pub fn check_object(target: &Target, kernel: Kernel, index: u32, argument: &Argument) -> Result {
    require!(
        *argument != Argument::Null(0) || target.facts.version >= (3, 1),
        CL_INVALID_ARG_SIZE,
        "the size is 0, which needs OpenCL 3.1"
    );
    let parameter = (kernel, index);
    let (Some(word), Ok(space)) = (word(argument), parameter.info::<u32>(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) else {
        return Ok(());
    };
    let type_name = parameter.text(CL_KERNEL_ARG_TYPE_NAME).unwrap_or_default();
    let access = parameter.info(CL_KERNEL_ARG_ACCESS_QUALIFIER).unwrap_or(CL_KERNEL_ARG_ACCESS_NONE);
    if type_name == b"sampler_t" {
        let context = (word != 0).then(|| Sampler(word).info::<Context>(CL_SAMPLER_CONTEXT).ok()).flatten();
        require!(context.is_some(), CL_INVALID_SAMPLER, "the value is not a sampler");
        require!(context == Some(target.context), CL_INVALID_CONTEXT, "the sampler belongs to another context");
    } else if access != CL_KERNEL_ARG_ACCESS_NONE && type_name.starts_with(b"image") && type_name.ends_with(b"_t") {
        let flags = Image::of(target, Mem(word), ROLE)?.facts.flags;
        let forbidden = match access {
            CL_KERNEL_ARG_ACCESS_READ_ONLY => CL_MEM_WRITE_ONLY,
            CL_KERNEL_ARG_ACCESS_WRITE_ONLY => CL_MEM_READ_ONLY | CL_MEM_IMMUTABLE_EXT,
            _ => 0,
        };
        require!(flags & forbidden == 0, CL_INVALID_ARG_VALUE, "the image's flags forbid the kernel's access to it");
    } else if word != 0
        && type_name.ends_with(b"*")
        && matches!(space, CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT)
    {
        MemFacts::buffer(target, Mem(word), ROLE)?;
    }
    Ok(())
}

/// The value may be read once this holds, if the name is one of the core's. Other names are the driver's to judge, unless
/// it would accept anything and has no extension that adds names.
pub fn check_exec_info(target: &Target, info: &Setting) -> Result {
    let Setting { key, size, value } = *info;
    require!(!value.is_null() || size == 0, CL_INVALID_VALUE, "exec info {key:#x} is null but has {size} bytes");
    let fits = match key {
        CL_KERNEL_EXEC_INFO_SVM_PTRS => size.is_multiple_of(size_of::<usize>()),
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM => size == size_of::<u32>(),
        _ => {
            let extended = ["cl_intel_unified_shared_memory", "cl_ext_buffer_device_address"]
                .iter()
                .any(|name| target.facts.has_extension(name));
            require!(
                extended || !target.facts.quirks.accepts_any_exec_info,
                CL_INVALID_VALUE,
                "there is no exec info {key:#x}"
            );
            true
        }
    };
    require!(fits, CL_INVALID_VALUE, "exec info {key:#x} cannot have {size} bytes");
    Ok(())
}

/// Checks that some device of the context has one of these SVM capabilities, as the setters demand.
pub fn check_context_svm(target: &Target, capabilities: u64) -> Result {
    let capable = |device: Device| driver::svm_capabilities(device) & capabilities != 0;
    require!(
        target.facts.svm & capabilities != 0 || target.context.list(CL_CONTEXT_DEVICES)?.into_iter().any(capable),
        CL_INVALID_OPERATION,
        "no device of the context has the shared virtual memory that the update needs"
    );
    Ok(())
}
