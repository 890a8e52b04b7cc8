// What the shared sources need from OpenCL 1.2. `prelude.cu` has the same names for CUDA.

#pragma OPENCL FP_CONTRACT OFF

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define CUDA 0
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_ITEMS, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL global
#define LOCAL local
#define SHARED local
#define RESTRICT restrict
// A CPU's compiler turns each stretch between two barriers into a loop over the group, and unrolling only slows it.
#if IS_CPU
#define UNROLL _Pragma("nounroll")
#else
#define UNROLL _Pragma("unroll")
#endif

#define ITEM ((u32)get_local_id(0))
#define GROUP ((u64)get_group_id(0))
#define GROUPS ((u64)get_num_groups(0))

#define sync_group() barrier(CLK_LOCAL_MEM_FENCE)
// A warp is only a name for 32 neighbouring items here, so the whole group must reach this together.
#define sync_warp() barrier(CLK_LOCAL_MEM_FENCE)

FUNCTION u32 byte_of(u32 value, u32 index) {
    return value >> 8 * index & 0xff;
}
