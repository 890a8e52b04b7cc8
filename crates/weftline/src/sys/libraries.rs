//! What the drivers' libraries are called, and where they are kept.

/// The ICD loader, or on macOS the system's only driver.
#[cfg(feature = "opencl")]
pub(crate) const OPENCL: &str = cfg_select! {
    windows => { "OpenCL.dll" }
    target_os = "macos" => { "/System/Library/Frameworks/OpenCL.framework/OpenCL" }
    _ => { "libOpenCL.so.1" }
};

/// macOS has no CUDA, so nothing is found there.
#[cfg(feature = "cuda")]
pub(crate) mod cuda {
    use std::ffi::c_void;
    use std::path::PathBuf;

    pub const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

    /// Where a toolkit may be that no variable names. Windows' installer always sets `CUDA_PATH`.
    pub const USUAL_TOOLKITS: &[&str] = if cfg!(windows) { &[] } else { &["/usr/local/cuda", "/opt/cuda"] };

    /// Where a toolkit keeps its libraries. On Windows CUDA 13 moved them into `x64`, and conda has `Library`.
    pub const LIBRARY_FOLDERS: &[&str] =
        if cfg!(windows) { &[r"bin\x64", "bin", r"Library\bin\x64", r"Library\bin"] } else { &["lib64", "lib"] };

    pub fn nvrtc(major: i32) -> String {
        if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
    }

    pub fn nvrtc_builtins(major: i32, minor: i32) -> String {
        if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        }
    }

    /// The file of the library that holds `function`, which must stay loaded.
    #[cfg(unix)]
    pub fn file_of(function: *const c_void) -> Option<PathBuf> {
        use std::ffi::{CStr, OsStr};
        use std::os::unix::ffi::OsStrExt;

        // SAFETY: `Dl_info` is plain pointers, and the file's name lasts as long as the library.
        let name = unsafe {
            let mut place: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(function, &mut place);
            (!place.dli_fname.is_null()).then(|| CStr::from_ptr(place.dli_fname))
        };
        // The loader's name may be a link from outside the toolkit.
        std::fs::canonicalize(OsStr::from_bytes(name?.to_bytes())).ok()
    }

    #[cfg(windows)]
    pub fn file_of(function: *const c_void) -> Option<PathBuf> {
        use std::os::windows::ffi::OsStringExt;

        use windows_sys::Win32::System::LibraryLoader::{
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW,
            GetModuleHandleExW,
        };

        const LONGEST_PATH: u32 = 1 << 15;
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
        let (mut module, mut name) = (std::ptr::null_mut(), vec![0; LONGEST_PATH as usize]);
        // SAFETY: with the first flag the "name" is only looked up as an address, and `name` has the room stated.
        let len = unsafe {
            let is_found = GetModuleHandleExW(flags, function.cast(), &mut module) != 0;
            if is_found { GetModuleFileNameW(module, name.as_mut_ptr(), LONGEST_PATH) } else { 0 }
        };
        (len > 0).then(|| std::ffi::OsString::from_wide(&name[..len as usize]).into())
    }
}
