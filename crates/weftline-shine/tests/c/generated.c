/* In the shape of what Shine generates, with the autotuner's harness: two kernels with a global temporary between
 * them, and nothing read back or waited for. It is C and C++, and brings no header but Shine's.
 * Usage: generated <iterations> [check | abandon] */
const char k0_source[] = "__kernel __attribute__((reqd_work_group_size(4, 1, 1)))"
"void k0(global float* restrict output, int n1, const global float* restrict e2){"
"  for (int i = get_global_id(0); i < n1; i = 8 + i) { output[i] = e2[i] * 2.0f; } }";
const char k1_source[] = "__kernel __attribute__((reqd_work_group_size(4, 1, 1)))"
"void k1(global float* restrict output, int n1, const global float* restrict e3){"
"  for (int i = get_global_id(0); i < n1; i = 8 + i) { output[i] = e3[i] + 1.0f; } }";

#define loadKernel(ctx, id) loadKernelFromSource(ctx, #id, id##_source, sizeof(id##_source) - 1)

#ifdef __cplusplus
extern "C" {
#include "ocl/ocl.h"
AccessFlags operator|(AccessFlags a, AccessFlags b) { return (AccessFlags)((int)a | (int)b); }
}
#elif defined(BEFORE_JUNE_2021)
#include "runtime.h"
#else
#include "ocl/ocl.h"
#endif

typedef struct fun_t {
  Kernel k0, k1;
} fun_t;

static void fun_run(Context ctx, fun_t* self, Buffer moutput, int n1, Buffer me2) {
  const size_t global_size[3] = {8, 1, 1}, local_size[3] = {4, 1, 1};
  Buffer mtmp = createBuffer(ctx, n1 * sizeof(float), DEVICE_READ | DEVICE_WRITE);
  {
    DeviceBuffer b0 = deviceBufferSync(ctx, mtmp, n1 * sizeof(float), DEVICE_WRITE);
    DeviceBuffer b2 = deviceBufferSync(ctx, me2, n1 * sizeof(float), DEVICE_READ);
    const KernelArg args[3] = {KARG(b0), KARG(n1), KARG(b2)};
    launchKernel(ctx, (*self).k0, global_size, local_size, 3, args);
  }
  {
    DeviceBuffer b0 = deviceBufferSync(ctx, moutput, n1 * sizeof(float), DEVICE_WRITE);
    DeviceBuffer tb0 = deviceBufferSync(ctx, mtmp, n1 * sizeof(float), DEVICE_READ | DEVICE_WRITE);
    const KernelArg args[3] = {KARG(b0), KARG(n1), KARG(tb0)};
    launchKernel(ctx, (*self).k1, global_size, local_size, 3, args);
  }
  destroyBuffer(ctx, mtmp);
}

int main(int argc, char** argv) {
  const int N = 4096, iterations = atoi(argv[1]);
  const char ending = argc > 2 ? argv[2][0] : 0;
  Context ctx = createDefaultContext();
  fun_t fun = {loadKernel(ctx, k0), loadKernel(ctx, k1)};
  Buffer input = createBuffer(ctx, N * sizeof(float), HOST_WRITE | DEVICE_READ);
  Buffer output = createBuffer(ctx, N * sizeof(float), HOST_READ | DEVICE_WRITE);
  float* in = (float*)hostBufferSync(ctx, input, N * sizeof(float), HOST_WRITE);
  for (int i = 0; i < N; i++) in[i] = (float)i;
  for (int sample = 0; sample < iterations; sample++) fun_run(ctx, &fun, output, N, input);
  if (ending == 'a') return EXIT_SUCCESS;
  if (ending == 'c') {
    const float* out = (const float*)hostBufferSync(ctx, output, N * sizeof(float), HOST_READ);
    for (int32_t i = 0; i < N; i++)
      if ((int)out[i] != 2 * i + 1) exit(2);
  }
  destroyBuffer(ctx, input);
  destroyBuffer(ctx, output);
  destroyKernel(ctx, fun.k0);
  destroyKernel(ctx, fun.k1);
  destroyContext(ctx);
  return EXIT_SUCCESS;
}
