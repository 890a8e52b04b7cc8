// The kernels that kernels.rs describes, for OpenCL.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define GROUP 128
#define SCALAR_GROUP 32

enum { RUNNING, CONVERGED, NOT_POSITIVE_DEFINITE, OUT_OF_ITERATIONS };

typedef struct {
    double rz, alpha, beta, target;
    ulong iterations;
    uint most_iterations, status;
} State;

// The sum over a group, valid in its first item. One barrier suits CPU devices, where each barrier is a loop.
double group_sum(double value, local double* scratch) {
    scratch[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    double sum = 0;
    if (get_local_id(0) == 0)
        for (size_t i = 0; i < get_local_size(0); i++) sum += scratch[i];
    return sum;
}

kernel void multiply(uint rows, global const uint* row_starts, global const uint* columns,
                     global const double* values, global const double* p, global double* q, global double* pq) {
    local double scratch[GROUP];
    double part = 0;
    for (uint row = get_global_id(0); row < rows; row += get_global_size(0)) {
        double sum = 0;
        for (uint k = row_starts[row]; k < row_starts[row + 1]; k++) sum += values[k] * p[columns[k]];
        q[row] = sum;
        part += p[row] * sum;
    }
    part = group_sum(part, scratch);
    if (get_local_id(0) == 0) pq[get_group_id(0)] = part;
}

kernel void step_length(uint groups, global const double* pq, global State* state) {
    local double scratch[SCALAR_GROUP];
    double sum = 0;
    for (uint i = get_local_id(0); i < groups; i += SCALAR_GROUP) sum += pq[i];
    sum = group_sum(sum, scratch);
    if (get_local_id(0) == 0) {
        if (state->status == RUNNING && !(sum > 0)) state->status = NOT_POSITIVE_DEFINITE;
        state->alpha = state->status == RUNNING ? state->rz / sum : 0;
    }
}

kernel void advance(uint rows, global const State* state, global const double* inverse, global const double* p,
                    global const double* q, global double* x, global double* r, global double* sums) {
    local double rz_scratch[GROUP], rr_scratch[GROUP];
    double alpha = state->alpha, rz = 0, rr = 0;
    for (uint i = get_global_id(0); i < rows; i += get_global_size(0)) {
        double residual = r[i] - alpha * q[i];
        x[i] += alpha * p[i];
        r[i] = residual;
        rz += residual * (inverse[i] * residual);
        rr += residual * residual;
    }
    rz = group_sum(rz, rz_scratch);
    rr = group_sum(rr, rr_scratch);
    if (get_local_id(0) == 0) {
        sums[2 * get_group_id(0)] = rz;
        sums[2 * get_group_id(0) + 1] = rr;
    }
}

kernel void conclude(uint groups, global const double* sums, global State* state) {
    local double rz_scratch[SCALAR_GROUP], rr_scratch[SCALAR_GROUP];
    double rz = 0, rr = 0;
    for (uint i = get_local_id(0); i < groups; i += SCALAR_GROUP) {
        rz += sums[2 * i];
        rr += sums[2 * i + 1];
    }
    rz = group_sum(rz, rz_scratch);
    rr = group_sum(rr, rr_scratch);
    if (get_local_id(0) == 0) {
        if (state->status == RUNNING) {
            state->iterations += 1;
            if (rr <= state->target) state->status = CONVERGED;
            else if (state->iterations >= state->most_iterations) state->status = OUT_OF_ITERATIONS;
        }
        state->beta = state->status == RUNNING ? rz / state->rz : 0;
        state->rz = rz;
    }
}

kernel void turn(uint rows, global const State* state, global const double* inverse, global const double* r,
                 global double* p) {
    for (uint i = get_global_id(0); i < rows; i += get_global_size(0)) p[i] = inverse[i] * r[i] + state->beta * p[i];
}
