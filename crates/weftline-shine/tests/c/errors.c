/* Each case must end the process with status 1. */
#include "rig.h"

static DeviceBuffer to;
static int32_t value = 1;

/* A kernel that has been launched well once, so that old arguments could stand in for bad ones. */
static Kernel used_kernel(void) {
  Kernel set = build("set", SOURCE);
  to = deviceBufferSync(context, new_buffer(), BYTES, DEVICE_WRITE);
  LAUNCH(set, COUNT, KARG(to), KARG(value));
  return set;
}

static void launch_in_groups(Kernel kernel, size_t items) {
  const size_t grid[3] = {64, 1, 1}, group[3] = {items, 1, 1};
  const KernelArg arguments[] = {KARG(to), KARG(value)};
  launchKernel(context, kernel, grid, group, 2, arguments);
}

static void bad_device_type(void) { createContext("", "fpga"); }
static void no_such_platform(void) { createContext("portable computing", "any"); }
static void no_such_device(void) { createContext("Portable", "gpu"); }
static void null_platform(void) { createContext(NULL, "any"); }

static void build_error(void) { build("k", "kernel void k() { no_such_name = 1; }"); }
static void build_warning(void) { build("k", "#warning careful\nkernel void k() {}"); }
static void wrong_kernel_name(void) { build("sett", SOURCE); }
static void missing_file(void) { loadKernelFromFile(context, "k", "missing.cl"); }

static void wrong_sized_argument(void) {
  const int64_t wide = 2;
  LAUNCH(used_kernel(), COUNT, KARG(to), KARG(wide));
}

static void missing_argument(void) {
  Kernel set = used_kernel();
  LAUNCH(set, COUNT, KARG(to));
}

static void extra_argument(void) {
  Kernel set = used_kernel();
  LAUNCH(set, COUNT, KARG(to), KARG(value), KARG(value));
}

static void number_for_a_buffer(void) { LAUNCH(used_kernel(), COUNT, KARG(value), KARG(value)); }
static void local_memory_for_a_buffer(void) { LAUNCH(used_kernel(), COUNT, LARG(8), KARG(value)); }

static void destroyed_buffer_as_argument(void) {
  Kernel set = used_kernel();
  Buffer buffer = new_buffer();
  to = deviceBufferSync(context, buffer, BYTES, DEVICE_WRITE);
  destroyBuffer(context, buffer);
  new_buffer();
  LAUNCH(set, COUNT, KARG(to), KARG(value));
}

static void buffer_of_another_context(void) {
  Kernel set = used_kernel();
  context = createDefaultContext();
  LAUNCH(set, COUNT, KARG(to), KARG(value));
}

static void destroyed_kernel(void) {
  Kernel set = used_kernel();
  destroyKernel(context, set);
  LAUNCH(set, COUNT, KARG(to), KARG(value));
}

static void group_does_not_divide(void) { launch_in_groups(used_kernel(), 48); }

static void group_is_not_the_required_one(void) {
  used_kernel();
  launch_in_groups(build("k", "kernel __attribute__((reqd_work_group_size(2, 1, 1))) void k(global int* x, int y) {}"), 4);
}

static void null_grid(void) { launchKernel(context, used_kernel(), NULL, NULL, 0, NULL); }

static void empty_buffer(void) { createBuffer(context, 0, DEVICE_READ); }
static void huge_buffer(void) { createBuffer(context, (size_t)1 << 50, DEVICE_READ); }
static void huge_host_buffer(void) { createBuffer(context, (size_t)1 << 50, HOST_WRITE); }
static void negative_size(void) { createBuffer(context, (size_t)-4, DEVICE_READ); }
static void unknown_flag(void) { createBuffer(context, 4, (AccessFlags)16); }

static void sync_of_a_destroyed_buffer(void) {
  Buffer buffer = new_buffer();
  destroyBuffer(context, buffer);
  host_read(buffer);
}

static void destroyed_context(void) {
  destroyContext(context);
  new_buffer();
}

static void fatal_status(void) { oclFatalError(-5, "the harness gave up"); }

MAIN(CASE(bad_device_type), CASE(no_such_platform), CASE(no_such_device), CASE(null_platform), CASE(build_error),
     CASE(build_warning), CASE(wrong_kernel_name), CASE(missing_file), CASE(wrong_sized_argument),
     CASE(missing_argument), CASE(extra_argument), CASE(number_for_a_buffer), CASE(local_memory_for_a_buffer),
     CASE(destroyed_buffer_as_argument), CASE(buffer_of_another_context), CASE(destroyed_kernel),
     CASE(group_does_not_divide), CASE(group_is_not_the_required_one), CASE(null_grid), CASE(empty_buffer),
     CASE(huge_buffer), CASE(huge_host_buffer), CASE(negative_size), CASE(unknown_flag),
     CASE(sync_of_a_destroyed_buffer), CASE(destroyed_context), CASE(fatal_status))
