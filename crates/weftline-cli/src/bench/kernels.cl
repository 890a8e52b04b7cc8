// The kernels that kernels.rs describes, for OpenCL.

kernel void increment(global uint* a) { a[get_global_id(0)] += 1; }

kernel void stencil(global const uint* left, global const uint* centre, global const uint* right, global uint* out) {
    size_t i = get_global_id(0);
    out[i] = left[i] + centre[i] + right[i] + 1;
}

kernel void accumulate(global const uint* a, global uint* sum) { sum[get_global_id(0)] += a[get_global_id(0)]; }

kernel void add(global uint* a, uint n) { a[get_global_id(0)] += n; }

kernel void scale(global uint* a, uint factor, uint n) { a[get_global_id(0)] = a[get_global_id(0)] * factor + n; }

kernel void exchange(global uint* a, uint n, local uint* shared) {
    size_t i = get_global_id(0), own = get_local_id(0);
    shared[own] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    a[i] = shared[get_local_size(0) - 1 - own] ^ n;
}

kernel void spin(global uint* a, uint rounds) {
    uint x = a[get_global_id(0)];
    for (uint round = 0; round < rounds; round++) x = x * 1664525u + 1013904223u;
    a[get_global_id(0)] = x;
}
