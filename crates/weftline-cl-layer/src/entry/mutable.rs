//! The two calls of `cl_khr_command_buffer_mutable_dispatch`.

use std::ffi::c_void;

use super::call;
use super::pointers::{Answer, counted, padded, unknown_query};
use crate::buffer::{Buffer, Update};
use crate::refusal::{Result, require};
use crate::sys::*;

pub unsafe extern "system" fn update(
    handle: CommandBuffer,
    count: u32,
    kinds: *const u32,
    configs: *const *const DispatchConfig,
) -> i32 {
    call("clUpdateMutableCommandsKHR", || {
        let buffer = Buffer::find(handle)?;
        let _turn = buffer.begin_update()?;
        // SAFETY: the caller passes lists of `count` elements, and a config is read only once its type is known.
        unsafe {
            let kinds = counted(count, kinds, CL_INVALID_VALUE, "list of types")?;
            let configs = counted(count, configs, CL_INVALID_VALUE, "list of configs")?;
            let mut updates = Vec::with_capacity(configs.len());
            for (&kind, &config) in kinds.iter().zip(configs) {
                require!(
                    kind == CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR,
                    CL_INVALID_VALUE,
                    "no config has type {kind}"
                );
                require!(!config.is_null(), CL_INVALID_VALUE, "config {} is null", updates.len());
                updates.push(read(handle, &*config)?);
            }
            buffer.update(&updates)
        }
    })
}

/// # Safety
/// The config's pointers are as `clUpdateMutableCommandsKHR` demands.
unsafe fn read(handle: CommandBuffer, config: &DispatchConfig) -> Result<Update<'_>> {
    let (owner, index, command) = Buffer::find_command(config.command)?;
    require!(owner.handle == handle, CL_INVALID_MUTABLE_COMMAND_KHR, "the command belongs to another buffer");
    let (dimensions, given) = (command.range.dimensions, config.work_dim as usize);
    require!(
        given == 0 || given == dimensions,
        CL_INVALID_OPERATION,
        "the command has {dimensions} dimensions, not {given}"
    );
    for (touched, field, what) in [
        (!config.global_work_offset.is_null(), CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR, "global offset"),
        (!config.global_work_size.is_null(), CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR, "global size"),
        (!config.local_work_size.is_null(), CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR, "local size"),
        (config.num_args != 0 || config.num_svm_args != 0, CL_MUTABLE_DISPATCH_ARGUMENTS_KHR, "arguments"),
        (config.num_exec_infos != 0, CL_MUTABLE_DISPATCH_EXEC_INFO_KHR, "exec info"),
    ] {
        let allowed = command.source.options.updatable & field != 0;
        require!(allowed || !touched, CL_INVALID_OPERATION, "the command's {what} may not be updated");
    }
    // SAFETY: the arrays have the command's dimensions, and the lists their counts.
    unsafe {
        Ok(Update {
            index,
            command,
            offset: padded(config.global_work_offset, dimensions, 0),
            global: padded(config.global_work_size, dimensions, 1),
            local: padded(config.local_work_size, dimensions, 1),
            arguments: counted(config.num_args, config.arg_list, CL_INVALID_VALUE, "argument list")?,
            svm_arguments: counted(config.num_svm_args, config.arg_svm_list, CL_INVALID_VALUE, "SVM argument list")?,
            exec_info: counted(config.num_exec_infos, config.exec_info_list, CL_INVALID_VALUE, "exec info list")?,
        })
    }
}

pub unsafe extern "system" fn info(
    handle: MutableCommand,
    name: u32,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> i32 {
    // SAFETY: these are the parameters of a query.
    let answer = unsafe { Answer::new(room, value, size) };
    call("clGetMutableCommandInfoKHR", || {
        let (buffer, _, command) = Buffer::find_command(handle)?;
        let range = &command.range;
        match name {
            CL_MUTABLE_COMMAND_COMMAND_QUEUE_KHR => answer.one(buffer.queue.get()),
            CL_MUTABLE_COMMAND_COMMAND_BUFFER_KHR => answer.one(buffer.handle),
            CL_MUTABLE_COMMAND_COMMAND_TYPE_KHR => answer.one(CL_COMMAND_NDRANGE_KERNEL),
            CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR => answer.list(&command.source.options.list),
            CL_MUTABLE_DISPATCH_KERNEL_KHR => answer.one(command.source.original.get()),
            CL_MUTABLE_DISPATCH_DIMENSIONS_KHR => answer.one(range.dimensions as u32),
            CL_MUTABLE_DISPATCH_GLOBAL_WORK_OFFSET_KHR => answer.list(&range.offset[..range.dimensions]),
            CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR => answer.list(&range.global[..range.dimensions]),
            CL_MUTABLE_DISPATCH_LOCAL_WORK_SIZE_KHR => {
                answer.list(&range.local.unwrap_or_default()[..range.dimensions])
            }
            _ => unknown_query(name),
        }
    })
}
