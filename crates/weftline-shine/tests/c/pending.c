/* Calls that are made while a kernel runs. The kernels reach the program's own variables by address, which only a CPU
 * driver allows. */
#include "rig.h"

static volatile int32_t gate, finished;

/* Copies a buffer, but only once the gate is open. */
static Buffer copy_behind_gate(Buffer input) {
  Kernel kernel = build("gated", "kernel void gated(global int* to, const volatile global int* from, int n, ulong gate) {"
                                 "  while (!*(volatile global int*)gate) {}"
                                 "  for (int i = 0; i < n; i++) to[i] = from[i]; }");
  Buffer output = new_buffer();
  DeviceBuffer to = deviceBufferSync(context, output, BYTES, DEVICE_WRITE);
  DeviceBuffer from = deviceBufferSync(context, input, BYTES, DEVICE_READ);
  const int32_t count = COUNT;
  const uint64_t address = (uintptr_t)&gate;
  LAUNCH(kernel, 1, KARG(to), KARG(from), KARG(count), KARG(address));
  destroyKernel(context, kernel);
  return output;
}

/* Sets `finished` after a long while. */
static void launch_slow_kernel(void) {
  Kernel kernel = build("slow", "kernel void slow(volatile global uint* sum, ulong finished) {"
                                "  for (uint i = 0; i < 100000000; i++) *sum += i;"
                                "  *(volatile global int*)finished = 1; }");
  Buffer buffer = new_buffer();
  DeviceBuffer sum = deviceBufferSync(context, buffer, BYTES, DEVICE_READ | DEVICE_WRITE);
  const uint64_t address = (uintptr_t)&finished;
  LAUNCH(kernel, 1, KARG(sum), KARG(address));
  destroyBuffer(context, buffer);
  destroyKernel(context, kernel);
}

static void nothing_waits_for_a_running_kernel(void) {
  Buffer first = new_buffer(), second = new_buffer();
  host_write(first, COUNT, 1);
  Buffer held = copy_behind_gate(first);
  destroyBuffer(context, first);
  host_write(second, COUNT, 2);
  Buffer later = device_copy(second);
  destroyBuffer(context, second);
  /* These would take the memory of the two, if it had been given up. */
  for (int i = 0; i < 8; i++) device_copy(held), host_write(new_buffer(), COUNT, 9);
  gate = 1;
  CHECK(all_are(host_read(held), 0, COUNT, 1) && all_are(host_read(later), 0, COUNT, 2));
}

/* One-copy only. The second upload cannot even start until the gate opens, and its buffer is gone by then. */
static void an_upload_that_must_wait_does_not_block(void) {
  Buffer input = new_buffer();
  host_write(input, COUNT, 1);
  Buffer before = copy_behind_gate(input);
  host_write(input, COUNT, 2);
  Buffer after = device_copy(input);
  destroyBuffer(context, input);
  for (int i = 0; i < 8; i++) host_write(new_buffer(), COUNT, 9);
  gate = 1;
  CHECK(all_are(host_read(before), 0, COUNT, 1) && all_are(host_read(after), 0, COUNT, 2));
}

static void wait_finished_waits(void) {
  launch_slow_kernel();
  waitFinished(context);
  CHECK(finished);
}

static void destroy_context_waits(void) {
  launch_slow_kernel();
  destroyContext(context);
  context = NULL;
  CHECK(finished);
}

__attribute__((destructor)) static void say_whether_finished(void) { fprintf(stderr, "finished: %d\n", finished); }

static void exit_waits(void) {
  launch_slow_kernel();
  exit(0);
}

MAIN(CASE(nothing_waits_for_a_running_kernel), CASE(an_upload_that_must_wait_does_not_block), CASE(wait_finished_waits),
     CASE(destroy_context_waits), CASE(exit_waits))
