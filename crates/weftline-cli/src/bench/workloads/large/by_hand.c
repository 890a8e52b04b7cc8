// The baselines of large/mod.rs, for CUDA and OpenCL alike. None checks an index. Each does the same arithmetic as its Rust
// kernel, so that the results can be compared bit for bit.

#ifdef __CUDACC__
typedef unsigned uint;
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__
#define GLOBAL
#define LOCAL __shared__
#define RESTRICT __restrict__
#define X (blockIdx.x * (size_t)blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define ITEMS (gridDim.x * (size_t)blockDim.x)
#define LANE threadIdx.x
#define GROUP blockIdx.x
#define BARRIER __syncthreads()
#define atomic_add atomicAdd
#define product __fmul_rn
#else
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL kernel void
#define GLOBAL global
#define LOCAL local
#define RESTRICT restrict
#define FUNCTION
#define X get_global_id(0)
#define Y ((uint)get_global_id(1))
#define ITEMS get_global_size(0)
#define LANE get_local_id(0)
#define GROUP get_group_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define product(a, b) ((a) * (b))
#endif

KERNEL scatter(GLOBAL float* a, uint seed) { a[X] = (float)(((uint)X + seed) * 0x9e3779b1u >> 24); }

KERNEL checksum(GLOBAL const uint* words, uint len, GLOBAL uint* total) {
  uint sum = 0;
  for (size_t i = X; i < len; i += ITEMS) sum += words[i] * ((uint)i | 1);
  atomic_add(total, sum);
}

KERNEL triad(GLOBAL float4* RESTRICT a, GLOBAL const float4* RESTRICT b, GLOBAL const float4* RESTRICT c, float s) {
  float4 x = b[X], y = c[X];
  x.x += s * y.x, x.y += s * y.y, x.z += s * y.z, x.w += s * y.w;
  a[X] = x;
}

KERNEL eight_steps(GLOBAL float4* a, float s) {
  float4 v = a[X];
  for (int k = 0; k < 8; k++) v.x = v.x * s + 1, v.y = v.y * s + 1, v.z = v.z * s + 1, v.w = v.w * s + 1;
  a[X] = v;
}

KERNEL partial_sums(GLOBAL const float4* RESTRICT a, uint vectors, GLOBAL float* RESTRICT sums) {
  LOCAL float lanes[256];
  float sum = 0;
  for (size_t i = X; i < vectors; i += ITEMS) {
    float4 v = a[i];
    sum += (v.x + v.y) + (v.z + v.w);
  }
  lanes[LANE] = sum;
  for (uint width = 128; width > 0; width /= 2) {
    BARRIER;
    if (LANE < width) lanes[LANE] += lanes[LANE + width];
  }
  if (LANE == 0) sums[GROUP] = lanes[0];
}

KERNEL sparse(GLOBAL const uint* RESTRICT starts, GLOBAL const uint* RESTRICT columns, GLOBAL const double* RESTRICT values,
              GLOBAL const double* RESTRICT x, GLOBAL double* RESTRICT y) {
  double sum = 0;
  for (uint k = starts[X], end = starts[X + 1]; k < end; k++) sum = fma(values[k], x[columns[k]], sum);
  y[X] = sum;
}

KERNEL nbody(GLOBAL const float4* RESTRICT bodies, uint count, GLOBAL float4* RESTRICT forces) {
  float4 own = bodies[X], force = {0, 0, 0, 0};
  for (uint k = 0; k < count; k++) {
    float4 other = bodies[k];
    float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z;
    float square = fma(x, x, fma(y, y, fma(z, z, 0.5f)));
    float pull = other.w / product(square, sqrt(square));
    force.x = fma(x, pull, force.x), force.y = fma(y, pull, force.y), force.z = fma(z, pull, force.z);
  }
  forces[X] = force;
}

FUNCTION int within(int index, int len) { return min(max(index, 0), len - 1); }

// `a` has `rows` rows, of which `b` gets those from `first` on.
KERNEL five_point(GLOBAL const float* RESTRICT a, GLOBAL float* RESTRICT b, int n, int rows, int first) {
  int x = X, y = Y + first;
#define AT(y, x) a[(size_t)within(y, rows) * n + within(x, n)]
  b[(size_t)Y * n + x] = 0.2f * (AT(y, x) + AT(y - 1, x) + AT(y + 1, x) + AT(y, x - 1) + AT(y, x + 1));
}

KERNEL seven_point(GLOBAL const float* RESTRICT a, GLOBAL float* RESTRICT b, int n) {
  int x = X, y = Y % n, z = Y / n;
#define IN(z, y, x) a[((size_t)within(z, n) * n + within(y, n)) * n + within(x, n)]
  b[(size_t)Y * n + x] = 0.125f * (IN(z, y, x) + IN(z - 1, y, x) + IN(z + 1, y, x) + IN(z, y - 1, x) + IN(z, y + 1, x) +
                                   IN(z, y, x - 1) + IN(z, y, x + 1));
}
