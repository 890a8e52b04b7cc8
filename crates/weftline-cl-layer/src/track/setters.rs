//! Gives remembered settings to a kernel, each through the function that first set it.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use super::kernel::{AddressSetter, Argument, InfoSetter};
use crate::driver::{BELOW, Query};
use crate::sys::*;

pub const ARM_SVM: &CStr = c"clSetKernelArgSVMPointerARM";
pub const ARM_EXEC_INFO: &CStr = c"clSetKernelExecInfoARM";
pub const INTEL_USM: &CStr = c"clSetKernelArgMemPointerINTEL";
pub const DEVICE_ADDRESS: &CStr = c"clSetKernelArgDevicePointerEXT";

type SetPointer = unsafe extern "system" fn(Kernel, u32, *const c_void) -> i32;
type SetAddress = unsafe extern "system" fn(Kernel, u32, u64) -> i32;
type SetInfo = unsafe extern "system" fn(Kernel, u32, usize, *const c_void) -> i32;

/// The setters that one platform offers as extension functions, each looked up on its first use.
#[derive(Default)]
pub struct Extensions {
    arm_svm: OnceLock<Option<SetPointer>>,
    intel_usm: OnceLock<Option<SetPointer>>,
    device_address: OnceLock<Option<SetAddress>>,
    arm_exec_info: OnceLock<Option<SetInfo>>,
}

/// # Safety
/// `F` is the type of the extension function of this name.
unsafe fn look_up<F: Copy>(cache: &OnceLock<Option<F>>, kernel: Kernel, name: &CStr) -> Option<F> {
    *cache.get_or_init(|| {
        let devices = kernel.info::<Context>(CL_KERNEL_CONTEXT).ok()?.list::<Device>(CL_CONTEXT_DEVICES).ok()?;
        let platform = devices.first()?.info(CL_DEVICE_PLATFORM).ok()?;
        // SAFETY: the name is terminated, and the caller vouches for the type.
        unsafe {
            let address = BELOW.clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr());
            (!address.is_null()).then(|| mem::transmute_copy(&address))
        }
    })
}

pub fn set_argument(extensions: &Extensions, kernel: Kernel, index: u32, argument: &Argument) -> i32 {
    // SAFETY: sizes are those of their values, addresses are stored and not followed, and the types are the headers'.
    let status = unsafe {
        match *argument {
            Argument::Bytes(ref bytes) => Some(BELOW.clSetKernelArg(kernel, index, bytes.len(), bytes.as_ptr().cast())),
            Argument::Null(size) => Some(BELOW.clSetKernelArg(kernel, index, size, ptr::null())),
            Argument::Address(setter, address) => {
                let by_pointer = |set: SetPointer| set(kernel, index, address as _);
                match setter {
                    AddressSetter::Svm => Some(BELOW.clSetKernelArgSVMPointer(kernel, index, address as _)),
                    AddressSetter::ArmSvm => look_up(&extensions.arm_svm, kernel, ARM_SVM).map(by_pointer),
                    AddressSetter::IntelUsm => look_up(&extensions.intel_usm, kernel, INTEL_USM).map(by_pointer),
                    AddressSetter::DeviceAddress => look_up(&extensions.device_address, kernel, DEVICE_ADDRESS)
                        .map(|set| set(kernel, index, address)),
                }
            }
        }
    };
    status.unwrap_or(CL_INVALID_OPERATION)
}

/// # Safety
/// That of `clSetKernelExecInfo`.
pub unsafe fn set_exec_info(extensions: &Extensions, kernel: Kernel, setter: InfoSetter, info: Setting) -> i32 {
    // SAFETY: the caller vouches for the value, and the type is the header's.
    unsafe {
        match setter {
            InfoSetter::Core => BELOW.clSetKernelExecInfo(kernel, info.key, info.size, info.value),
            InfoSetter::Arm => look_up(&extensions.arm_exec_info, kernel, ARM_EXEC_INFO)
                .map_or(CL_INVALID_OPERATION, |set| set(kernel, info.key, info.size, info.value)),
        }
    }
}
