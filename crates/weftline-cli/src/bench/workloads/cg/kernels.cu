// The kernels that kernels.rs describes, for CUDA. On small systems their time is memory latency, so each asks for
// all that it needs before it uses any of it.

constexpr unsigned GROUP = 128, WARP = 32, AT_ONCE = 8;

enum { RUNNING, CONVERGED, NOT_POSITIVE_DEFINITE, OUT_OF_ITERATIONS };

struct State {
    double rz, alpha, beta, target;
    unsigned long long iterations;
    unsigned most_iterations, status;
};

__device__ double warp_sum(double value) {
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Adds up each of N values over the group, and stores the group's N sums.
template <unsigned N> __device__ void store_group_sums(double (&values)[N], double* sums) {
    __shared__ double warps[N][GROUP / WARP];
    for (unsigned n = 0; n < N; n++) values[n] = warp_sum(values[n]);
    if (threadIdx.x % WARP == 0)
        for (unsigned n = 0; n < N; n++) warps[n][threadIdx.x / WARP] = values[n];
    __syncthreads();
    if (threadIdx.x < N) {
        double sum = 0;
        for (unsigned warp = 0; warp < GROUP / WARP; warp++) sum += warps[threadIdx.x][warp];
        sums[N * blockIdx.x + threadIdx.x] = sum;
    }
}

extern "C" __global__ void multiply(unsigned rows, const unsigned* __restrict__ row_starts,
                                    const unsigned* __restrict__ columns, const double* __restrict__ values,
                                    const double* __restrict__ p, double* __restrict__ q, double* __restrict__ pq) {
    double part[1] = {0};
#pragma unroll 1
    for (unsigned row = blockIdx.x * GROUP + threadIdx.x; row < rows; row += gridDim.x * GROUP) {
        unsigned end = row_starts[row + 1];
        double own = p[row], sum = 0;
#pragma unroll 1
        for (unsigned first = row_starts[row]; first < end; first += AT_ONCE) {
            // Past the end of the row, this loads its last entry again and gives it no weight. A branch would
            // make each load wait for the one before.
#pragma unroll
            for (unsigned i = 0; i < AT_ONCE; i++) {
                unsigned k = min(first + i, end - 1);
                double value = values[k], weight = first + i < end;
                sum += weight * value * p[columns[k]];
            }
        }
        q[row] = sum;
        part[0] += own * sum;
    }
    store_group_sums(part, pq);
}

extern "C" __global__ void step_length(unsigned groups, const double* __restrict__ pq, State* __restrict__ state) {
    unsigned status = state->status;
    double rz = state->rz, sum = 0;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < groups; i += WARP) sum += pq[i];
    sum = warp_sum(sum);
    if (status == RUNNING && !(sum > 0)) status = NOT_POSITIVE_DEFINITE;
    __syncwarp();
    if (threadIdx.x == 0) {
        state->status = status;
        state->alpha = status == RUNNING ? rz / sum : 0;
    }
}

extern "C" __global__ void advance(unsigned rows, const State* __restrict__ state, const double* __restrict__ inverse,
                                   const double* __restrict__ p, const double* __restrict__ q,
                                   double* __restrict__ x, double* __restrict__ r, double* __restrict__ sums) {
    double alpha = state->alpha, parts[2] = {0, 0};
#pragma unroll 1
    for (unsigned i = blockIdx.x * GROUP + threadIdx.x; i < rows; i += gridDim.x * GROUP) {
        double residual = r[i] - alpha * q[i];
        parts[0] += residual * (inverse[i] * residual);
        parts[1] += residual * residual;
        x[i] += alpha * p[i];
        r[i] = residual;
    }
    store_group_sums(parts, sums);
}

extern "C" __global__ void conclude(unsigned groups, const double* __restrict__ sums, State* __restrict__ state) {
    State next = *state;
    double rz = 0, rr = 0;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < groups; i += WARP) {
        rz += sums[2 * i];
        rr += sums[2 * i + 1];
    }
    rz = warp_sum(rz);
    rr = warp_sum(rr);
    if (next.status == RUNNING) {
        next.iterations += 1;
        if (rr <= next.target) next.status = CONVERGED;
        else if (next.iterations >= next.most_iterations) next.status = OUT_OF_ITERATIONS;
    }
    next.beta = next.status == RUNNING ? rz / next.rz : 0;
    next.rz = rz;
    __syncwarp();
    if (threadIdx.x == 0) *state = next;
}

extern "C" __global__ void turn(unsigned rows, const State* __restrict__ state, const double* __restrict__ inverse,
                                const double* __restrict__ r, double* __restrict__ p) {
    double beta = state->beta;
#pragma unroll 1
    for (unsigned i = blockIdx.x * GROUP + threadIdx.x; i < rows; i += gridDim.x * GROUP)
        p[i] = inverse[i] * r[i] + beta * p[i];
}
