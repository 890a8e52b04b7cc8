// The algorithms of the `matmul` and `transpose` examples as one would write them by hand, for CUDA and for OpenCL. Groups
// have 256 items, and are numbered row by row.
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ __launch_bounds__(256) void
#define INPUT const float* __restrict__
#define OUTPUT float* __restrict__
#define SHARED __shared__
#define ITEM threadIdx.x
#define GROUP blockIdx.x
#define BARRIER __syncthreads()
#else
#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define INPUT global const float* restrict
#define OUTPUT global float* restrict
#define SHARED local
#define ITEM (unsigned)get_local_id(0)
#define GROUP (unsigned)get_group_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#endif

KERNEL matmul(INPUT a, INPUT b, OUTPUT c, unsigned rows, unsigned inner, unsigned columns) {
    SHARED float a_part[64][16], b_part[16][64];
    unsigned across = (columns + 63) / 64, top = GROUP / across * 64, left = GROUP % across * 64;
    unsigned x = ITEM % 64, y = ITEM / 64;
    float sums[16] = {0};
    for (unsigned start = 0; start < inner; start += 16) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            unsigned row = ITEM / 16 + 16 * i, k = ITEM % 16;
            a_part[row][k] = top + row < rows && start + k < inner ? a[(top + row) * inner + start + k] : 0;
            k = y + 4 * i;
            b_part[k][x] = start + k < inner && left + x < columns ? b[(start + k) * columns + left + x] : 0;
        }
        BARRIER;
#pragma unroll
        for (unsigned k = 0; k < 16; k++)
#pragma unroll
            for (unsigned i = 0; i < 16; i++) sums[i] = fma(a_part[y + 4 * i][k], b_part[k][x], sums[i]);
        BARRIER;
    }
#pragma unroll
    for (unsigned i = 0; i < 16; i++)
        if (top + y + 4 * i < rows && left + x < columns) c[(top + y + 4 * i) * columns + left + x] = sums[i];
}

// `from` has these rows and columns.
KERNEL transpose(INPUT from, OUTPUT to, unsigned rows, unsigned columns) {
    SHARED float square[64][65];
    unsigned across = (rows + 63) / 64, top = GROUP % across * 64, left = GROUP / across * 64;
    unsigned x = ITEM % 64, y = ITEM / 64;
#pragma unroll
    for (unsigned i = 0; i < 64; i += 4)
        square[y + i][x] = top + y + i < rows && left + x < columns ? from[(top + y + i) * columns + left + x] : 0;
    BARRIER;
#pragma unroll
    for (unsigned i = 0; i < 64; i += 4)
        if (left + y + i < columns && top + x < rows) to[(left + y + i) * rows + top + x] = square[x][y + i];
}
