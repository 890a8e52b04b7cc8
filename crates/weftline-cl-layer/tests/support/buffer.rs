//! A command buffer, and updates of it.

use super::*;

pub struct Buffer(pub Handle);

// SAFETY: a command buffer may be used from any thread.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn create(queues: &[Handle], properties: &[u64]) -> Result<Self, i32> {
        let mut status = 1;
        let handle = khr!(clCreateCommandBufferKHR(queues.len() as u32, list(queues), list(properties), &mut status));
        assert_eq!(handle.is_null(), status != 0);
        if status == 0 { Ok(Self(handle)) } else { Err(status) }
    }

    pub fn new(rig: &Rig) -> Self {
        Self::create(&[rig.queue], &[]).unwrap()
    }

    pub fn mutable(rig: &Rig) -> Self {
        let flags = CL_COMMAND_BUFFER_MUTABLE_KHR | CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR;
        Self::create(&[rig.queue], &[CL_COMMAND_BUFFER_FLAGS_KHR, flags, 0]).unwrap()
    }

    /// A finalized buffer of these commands.
    pub fn of(rig: &Rig, commands: &[Command]) -> Self {
        let buffer = Self::mutable(rig);
        commands.iter().for_each(|command| ok(buffer.record(command)));
        buffer.finalize();
        buffer
    }

    /// The plainest valid call.
    pub fn call(&self) -> Call {
        let (queue, sync_point, handle) = (null_mut(), null_mut(), null_mut());
        Call { buffer: self.0, queue, properties: null(), wait_count: 0, waits: null(), sync_point, handle }
    }

    pub fn record(&self, command: &Command) -> i32 {
        command.record(self.call())
    }

    /// Returns the command's sync-point.
    pub fn record_after(&self, command: &Command, waits: &[u32]) -> u32 {
        let mut point = 0;
        ok(command.record(Call {
            wait_count: waits.len() as u32,
            waits: list(waits),
            sync_point: &mut point,
            ..self.call()
        }));
        point
    }

    /// Returns the command's handle.
    pub fn record_with(&self, command: &Command, properties: &[u64]) -> Result<Handle, i32> {
        let mut handle = null_mut();
        let status = command.record(Call { properties: list(properties), handle: &mut handle, ..self.call() });
        assert_eq!(handle.is_null(), status != 0);
        if status == 0 { Ok(handle) } else { Err(status) }
    }

    pub fn finalize(&self) {
        ok(khr!(clFinalizeCommandBufferKHR(self.0)));
    }

    pub fn replay(&self) -> i32 {
        khr!(clEnqueueCommandBufferKHR(0, null_mut(), self.0, 0, null(), null_mut()))
    }

    /// Returns the replay's event.
    pub fn enqueue(&self, queues: &[Handle], waits: &[Handle]) -> Result<Handle, i32> {
        let (mut event, count) = (null_mut(), queues.len() as u32);
        let queues = list(queues).cast_mut();
        let status =
            khr!(clEnqueueCommandBufferKHR(count, queues, self.0, waits.len() as u32, list(waits), &mut event));
        assert_eq!(event.is_null(), status != 0);
        if status == 0 { Ok(event) } else { Err(status) }
    }

    pub fn state(&self) -> u32 {
        query!(khr, clGetCommandBufferInfoKHR(self.0, CL_COMMAND_BUFFER_STATE_KHR) as u32).unwrap()[0]
    }

    pub fn update(&self, configs: &[Config]) -> i32 {
        let kinds = vec![CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR; configs.len()];
        let configs: Vec<*const std::ffi::c_void> =
            configs.iter().map(|config| std::ptr::from_ref(config).cast()).collect();
        khr!(clUpdateMutableCommandsKHR(self.0, kinds.len() as u32, list(&kinds), list(&configs).cast_mut()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        ok(khr!(clReleaseCommandBufferKHR(self.0)));
    }
}

pub type Config = cl_mutable_dispatch_config_khr;
pub type Argument = cl_mutable_dispatch_arg_khr;

/// A config that changes nothing.
pub fn keep(command: Handle) -> Config {
    // SAFETY: the structure holds only numbers and pointers.
    Config { command, ..unsafe { std::mem::zeroed() } }
}

pub fn resize(command: Handle, global: &[usize], local: &[usize]) -> Config {
    Config { global_work_size: list(global), local_work_size: list(local), ..keep(command) }
}

pub fn arguments(command: Handle, arguments: &[Argument]) -> Config {
    Config { num_args: arguments.len() as u32, arg_list: list(arguments), ..keep(command) }
}

pub fn svm_arguments(command: Handle, arguments: &[Argument]) -> Config {
    Config { num_svm_args: arguments.len() as u32, arg_svm_list: list(arguments), ..keep(command) }
}

pub fn exec_info(command: Handle, info: &cl_mutable_dispatch_exec_info_khr) -> Config {
    Config { num_exec_infos: 1, exec_info_list: info, ..keep(command) }
}

pub fn info<T>(param_name: u32, values: &[T]) -> cl_mutable_dispatch_exec_info_khr {
    cl_mutable_dispatch_exec_info_khr {
        param_name,
        param_value_size: size_of_val(values),
        param_value: list(values).cast(),
    }
}

pub fn value<T>(arg_index: u32, value: &T) -> Argument {
    Argument { arg_index, arg_size: size_of::<T>(), arg_value: std::ptr::from_ref(value).cast() }
}

pub fn local(arg_index: u32, arg_size: usize) -> Argument {
    Argument { arg_index, arg_size, arg_value: null() }
}

pub fn pointer(arg_index: u32, arg_value: Handle) -> Argument {
    Argument { arg_index, arg_size: 0, arg_value }
}
