// What the shared sources need from CUDA. `prelude.cl` has the same names for OpenCL.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define CUDA 1
// The compiler uses so few registers that `RESIDENT_GROUPS` fit on a multiprocessor together.
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_ITEMS, RESIDENT_GROUPS) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define RESTRICT __restrict__
#define UNROLL _Pragma("unroll")

#define ITEM threadIdx.x
#define GROUP ((u64)blockIdx.x)
#define GROUPS ((u64)gridDim.x)

#define sync_group() __syncthreads()
#define sync_warp() __syncwarp()
#define atomic_add atomicAdd
#define popcount __popc
#define mul_hi __umul64hi

// Byte `index` of the value, from the least significant.
FUNCTION u32 byte_of(u32 value, u32 index) {
    return __byte_perm(value, 0, 0x4440 + index);
}
