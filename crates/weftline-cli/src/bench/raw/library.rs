//! Drivers are loaded when first needed, so that the command starts without them.

pub(super) const CUDA: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1"] };
pub(super) const NVRTC: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"]
};
pub(super) const OPENCL: &[&str] = cfg_select! {
    windows => { &["OpenCL.dll"] }
    target_os = "macos" => { &["/System/Library/Frameworks/OpenCL.framework/OpenCL"] }
    _ => { &["libOpenCL.so.1", "libOpenCL.so"] }
};

/// Declares a table of C functions, and `load`, which fills it from the first of these libraries that opens. The
/// library is never closed, since a driver's threads may outlive its last user.
macro_rules! library {
    ($table:ident from $files:expr; $(fn $name:ident($($parameter:ty),* $(,)?) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        struct $table {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            fn load() -> anyhow::Result<Self> {
                // SAFETY: these are the vendors' libraries, which are made to be loaded so.
                let library = $files.iter().find_map(|file| unsafe { libloading::Library::new(*file) }.ok());
                let library = library.ok_or_else(|| anyhow::anyhow!("cannot load {}", $files.join(" or ")))?;
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: each declaration agrees with the vendor's header, with handles as pointer-sized integers.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name))?,)* } })
            }
        }
    };
}

/// Calls a function of a table, and turns a status other than zero into an error.
macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::bench::raw::library::check(($table.$name)($($argument),*), stringify!($name))
    };
}

pub(super) use {call, library};

pub(super) fn check(status: i32, function: &str) -> anyhow::Result<()> {
    anyhow::ensure!(status == 0, "{function} failed with status {status}");
    Ok(())
}
