// The kernels that kernels.rs describes, for CUDA.

__device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void increment(unsigned* a) { a[item()] += 1; }

extern "C" __global__ void stencil(const unsigned* left, const unsigned* centre, const unsigned* right, unsigned* out) {
    unsigned i = item();
    out[i] = left[i] + centre[i] + right[i] + 1;
}

extern "C" __global__ void accumulate(const unsigned* a, unsigned* sum) { sum[item()] += a[item()]; }

extern "C" __global__ void add(unsigned* a, unsigned n) { a[item()] += n; }

extern "C" __global__ void scale(unsigned* a, unsigned factor, unsigned n) { a[item()] = a[item()] * factor + n; }

extern "C" __global__ void exchange(unsigned* a, unsigned n) {
    extern __shared__ unsigned shared[];
    shared[threadIdx.x] = a[item()];
    __syncthreads();
    a[item()] = shared[blockDim.x - 1 - threadIdx.x] ^ n;
}

extern "C" __global__ void spin(unsigned* a, unsigned rounds) {
    unsigned x = a[item()];
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) x = x * 1664525u + 1013904223u;
    a[item()] = x;
}
