//! Tables of C functions from a library that is found at run time.

use std::ffi::{CString, OsStr};

use libloading::Library;

use crate::error::{Error, ErrorKind, Result};

/// Declares a struct with one unsafe method for each C function, and `load`, which fills it from a library.
///
/// A library that lacks a `required` function is refused. An `optional` one that it lacks returns the value given.
/// The value of `around` is held during each call.
macro_rules! symbols {
    (
        $(#[$meta:meta])*
        struct $table:ident;
        around $guard:expr;
        required { $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)* }
        optional { $(fn $maybe:ident($($input:ident: $input_type:ty),* $(,)?) -> $output:ty = $absent:expr;)* }
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        #[cfg_attr(test, derive(Clone))]
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
            $(pub $maybe: Option<unsafe extern "C" fn($($input_type),*) -> $output>,)*
        }

        #[allow(non_snake_case, dead_code, clippy::too_many_arguments)]
        impl $table {
            /// Fails with a sentence that names the missing function.
            fn load(library: &'static libloading::Library) -> std::result::Result<Self, String> {
                // SAFETY: each type is the one in the library's header, and the library stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: $crate::backend::symbols::function(library, stringify!($name)).ok_or(concat!("it lacks ", stringify!($name)))?,)*
                        $($maybe: $crate::backend::symbols::function(library, stringify!($maybe)),)*
                    })
                }
            }

            $(#[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> $result {
                let _guard = $guard;
                // SAFETY: the caller keeps the C function's contract.
                unsafe { (self.$name)($($argument),*) }
            })*

            $(#[inline]
            pub unsafe fn $maybe(&self, $($input: $input_type),*) -> $output {
                let _guard = $guard;
                // SAFETY: the caller keeps the C function's contract.
                self.$maybe.map_or($absent, |function| unsafe { function($($input),*) })
            })*
        }
    };
}
pub(super) use symbols;

/// Looks every function up as one type, so that libloading's generic code is compiled once.
///
/// # Safety
/// `F` is a pointer to a function of the symbol's own type.
pub(super) unsafe fn function<F>(library: &'static Library, name: &str) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<unsafe extern "C" fn()>()) };
    // SAFETY: the caller's promise, and the library stays loaded.
    unsafe {
        let Ok(symbol) = library.get::<unsafe extern "C" fn()>(name) else { return None };
        Some(std::mem::transmute_copy(&*symbol))
    }
}

/// Opens a driver's library for good: its threads and exit handlers outlive any owner that we could give it.
pub(super) fn open(name: impl AsRef<OsStr>) -> Result<&'static Library, String> {
    static OPENED: parking_lot::Mutex<Vec<&'static Library>> = parking_lot::Mutex::new(Vec::new());
    // SAFETY: drivers are made to be loaded into any process, at any time.
    let library = unsafe { Library::new(name.as_ref()) }
        .map_err(|error| std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))?;
    let library = Box::leak(Box::new(library));
    // Leak checkers count what a static can reach as in use.
    OPENED.lock().push(library);
    Ok(library)
}

/// The user's text as C takes it.
pub(super) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        Error::new(ErrorKind::Build, format!("{what} has a NUL character at byte {}", error.nul_position()))
    })
}

/// What C wrote into a buffer, up to its NUL and without outer spaces.
pub(super) fn from_c(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).trim().to_owned()
}
