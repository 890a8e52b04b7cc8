//! The numbers of CUDA's driver API, each beside its name in `cuda.h`. A test holds them against `cudarc`'s bindings.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal, $theirs:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[test]
        fn each_has_the_value_in_the_header() {
            use cudarc::driver::sys::*;
            $(assert_eq!(i64::from($name), ($theirs) as i64, stringify!($name));)*
        }
    };
}

constants! {
    // Statuses
    SUCCESS: i32 = 0, CUresult::CUDA_SUCCESS;
    INVALID_VALUE: i32 = 1, CUresult::CUDA_ERROR_INVALID_VALUE;
    NO_BINARY_FOR_GPU: i32 = 209, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
    NOT_FOUND: i32 = 500, CUresult::CUDA_ERROR_NOT_FOUND;
    NOT_READY: i32 = 600, CUresult::CUDA_ERROR_NOT_READY;
    NOT_SUPPORTED: i32 = 801, CUresult::CUDA_ERROR_NOT_SUPPORTED;

    // A device's attributes. Those for X are followed by their Y and Z.
    MAX_THREADS: u32 = 1, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    MAX_BLOCK_X: u32 = 2, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X;
    MAX_GRID_X: u32 = 5, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X;
    MAX_SHARED_BYTES: u32 = 8, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK;
    CLOCK_KHZ: u32 = 13, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE;
    MULTIPROCESSORS: u32 = 16, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
    COMPUTE_MODE: u32 = 20, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE;
    CAPABILITY_MAJOR: u32 = 75, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    CAPABILITY_MINOR: u32 = 76, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    HAS_COOPERATIVE_LAUNCH: u32 = 95, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH;
    MAX_SHARED_BYTES_ON_REQUEST: u32 = 97, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
    HAS_MEMORY_POOLS: u32 = 115, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;

    // A kernel's attributes
    KERNEL_MAX_THREADS: u32 = 0, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    STATIC_SHARED_BYTES: u32 = 1, CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    MAX_DYNAMIC_SHARED_BYTES: u32 = 8, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    REQUIRED_CLUSTER_WIDTH: u32 = 11, CUfunction_attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH;

    // A launch's attribute, whose value is the first `int` of a union of 64 bytes
    COOPERATIVE: u32 = 2, CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;

    // Streams
    CAPTURE_MODE_RELAXED: u32 = 2, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    NON_BLOCKING: u32 = 1, CUstream_flags::CU_STREAM_NON_BLOCKING;

    // Events
    WITH_TIMING: u32 = 0, CUevent_flags::CU_EVENT_DEFAULT;
    WITHOUT_TIMING: u32 = 2, CUevent_flags::CU_EVENT_DISABLE_TIMING;

    // Pools
    ALLOCATION_TYPE_PINNED: u32 = 1, CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    POOL_RELEASE_THRESHOLD: u32 = 4, CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;

    // Pointers and peers
    POINTER_DEVICE_ORDINAL: u32 = 9, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    POINTER_POOL: u32 = 17, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    ACCESS_READ_WRITE: u32 = 3, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

    // Copies
    MEMORY_TYPE_HOST: u32 = 1, CUmemorytype::CU_MEMORYTYPE_HOST;
    MEMORY_TYPE_DEVICE: u32 = 2, CUmemorytype::CU_MEMORYTYPE_DEVICE;

    // Pinned for every context, not only the current one
    REGISTER_PORTABLE: u32 = 1, CU_MEMHOSTREGISTER_PORTABLE;

    // The same, and mapped for kernels, which with unified addressing use the host's pointer
    PORTABLE_AND_MAPPED: u32 = 3, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
}
