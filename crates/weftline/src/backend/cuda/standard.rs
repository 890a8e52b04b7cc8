//! The headers that nvcc takes from the host's compiler, which NVRTC does not have.
//!
//! NVRTC already knows their functions that run on a device. What it lacks is macros, type names and `std::`, and nvcc
//! gives a source most of those with no `#include`. So one text holds them all, and each header stands for it.

use std::ffi::CStr;

/// The name by which an option includes the text.
pub(super) const PRELUDE_NAME: &CStr = c"__weftline_standard.h";
pub(super) const PRELUDE: &str = include_str!("standard.cuh");

/// Each of these is empty, as the prelude comes before it. Those of the operating system are here because files often
/// include them and use nothing of them.
#[rustfmt::skip]
pub(super) const HEADERS: &[&CStr] = &[
    c"assert.h", c"ctype.h", c"errno.h", c"float.h", c"inttypes.h", c"limits.h", c"math.h", c"stdarg.h", c"stdbool.h",
    c"stddef.h", c"stdint.h", c"stdio.h", c"stdlib.h", c"string.h", c"time.h",
    c"cassert", c"cfloat", c"cinttypes", c"climits", c"cmath", c"cstddef", c"cstdint", c"cstdio", c"cstdlib", c"cstring",
    c"ctime", c"algorithm", c"iostream",
    c"fcntl.h", c"malloc.h", c"memory.h", c"sys/time.h", c"sys/types.h", c"unistd.h",
    c"cuda.h", c"cuda_runtime.h", c"cuda_runtime_api.h", c"device_functions.h", c"device_launch_parameters.h",
];

/// These stand for the toolkit's own headers of the same name, which put their contents in `cuda::std`.
pub(super) const FORWARDED: &[&CStr] = &[c"array", c"complex", c"limits", c"tuple", c"type_traits", c"utility"];

/// Each header's name and text.
pub(super) fn headers() -> impl Iterator<Item = (&'static CStr, String)> {
    let forward = |name: &CStr| {
        format!("#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n", name.to_string_lossy())
    };
    let empty = HEADERS.iter().map(|name| (*name, "\n".to_owned()));
    empty.chain(FORWARDED.iter().map(move |name| (*name, forward(name)))).chain([(PRELUDE_NAME, PRELUDE.to_owned())])
}

/// Whether a header is one of these or the toolkit's. Like NVRTC's version they stay out of the cache's key, so that a
/// cached kernel needs no toolkit: another version would compile it to code that does the same.
pub(super) fn is_compilers_own(name: &str) -> bool {
    const TOOLKIT: &[&str] = &[
        "cuda/",
        "cub/",
        "cuda_",
        "cooperative_groups",
        "mma.h",
        "cuComplex.h",
        "math_constants.h",
        "vector_types.h",
        "vector_functions.h",
    ];
    HEADERS.iter().chain(FORWARDED).any(|header| header.to_bytes() == name.as_bytes())
        || TOOLKIT.iter().any(|start| name.starts_with(start))
}
