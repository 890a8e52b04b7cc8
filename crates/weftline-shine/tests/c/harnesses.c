/* What real harnesses do, tidy or not. */
#include "rig.h"

#include <pthread.h>

static void one_buffer_as_two_inputs_with_an_overrun(void) {
  Kernel add = build("add", SOURCE);
  Buffer input = createBuffer(context, 128, HOST_READ | HOST_WRITE | DEVICE_READ);
  Buffer output = createBuffer(context, 128, HOST_READ | HOST_WRITE | DEVICE_WRITE);
  host_write(input, 32, 4);
  for (int sample = 0; sample < 3; sample++) {
    DeviceBuffer to = deviceBufferSync(context, output, 128, DEVICE_WRITE);
    DeviceBuffer a = deviceBufferSync(context, input, 12, DEVICE_READ);
    DeviceBuffer b = deviceBufferSync(context, input, 136, DEVICE_READ);
    LAUNCH(add, 32, KARG(to), KARG(a), KARG(b));
  }
  CHECK(all_are(hostBufferSync(context, output, 128, HOST_READ), 0, 32, 8));
}

static void one_buffer_as_input_and_output(void) {
  Kernel add = build("add", SOURCE);
  Kernel output_last = build("next", "kernel void next(const global int* from, global int* to) {"
                                     "  to[get_global_id(0)] = from[get_global_id(0)] + 1; }");
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 3);
  DeviceBuffer to = deviceBufferSync(context, buffer, BYTES, DEVICE_WRITE);
  DeviceBuffer from = deviceBufferSync(context, buffer, BYTES, DEVICE_READ);
  LAUNCH(add, COUNT, KARG(to), KARG(from), KARG(from));
  CHECK(all_are(host_read(buffer), 0, COUNT, 6));
  LAUNCH(output_last, COUNT, KARG(from), KARG(to));
  CHECK(all_are(host_read(buffer), 0, COUNT, 7));
}

static void pointer_kept_across_a_launch(void) {
  Buffer buffer = new_buffer();
  const int32_t* kept = hostBufferSync(context, buffer, 4, HOST_READ);
  host_write(buffer, COUNT, 1);
  device_write(buffer, COUNT, 2);
  waitFinished(context);
  /* Other buffers come and go, and would take its memory if it had been given up. */
  for (int i = 0; i < 8; i++) host_write(new_buffer(), COUNT, 9);
  printf("%d\n", kept[0]);
  CHECK(all_are(kept, 0, COUNT, kept[0]));
  host_read(buffer);
  CHECK(all_are(kept, 0, COUNT, 2));
}

static void buffers_outlive_their_context(void) {
  Kernel kernel = build("set", SOURCE);
  Buffer buffer = new_buffer();
  device_write(buffer, COUNT, 2);
  const int32_t* values = host_read(buffer);
  destroyContext(context);
  CHECK(all_are(values, 0, COUNT, 2));
  destroyBuffer(context, buffer);
  destroyKernel(context, kernel);
  context = NULL;
}

static void buffers_used_beyond_their_flags(void) {
  Buffer host_only = createBuffer(context, BYTES, HOST_READ | HOST_WRITE);
  Buffer device_only = createBuffer(context, BYTES, DEVICE_READ | DEVICE_WRITE);
  Buffer unflagged = createBuffer(context, BYTES, 0);
  host_write(host_only, COUNT, 1);
  device_write(device_only, COUNT, 2);
  device_write(unflagged, COUNT, 3);
  CHECK(all_are(host_read(host_only), 0, COUNT, 1) && all_are(device_read(host_only), 0, COUNT, 1));
  CHECK(all_are(host_read(device_only), 0, COUNT, 2) && all_are(host_read(unflagged), 0, COUNT, 3));
}

static void every_kind_of_argument(void) {
  Kernel kernel = build("kinds",
                        "typedef struct { int a; float b; char c; } Record;"
                        "kernel void kinds(global long* to, long wide, char narrow, float4 lanes, Record record,"
                        "                  constant int* table, global int* unused, local int* scratch) {"
                        "  scratch[0] = table[1]; to[0] = wide; to[1] = narrow; to[2] = lanes.w;"
                        "  to[3] = record.a + record.c; to[4] = scratch[0]; to[5] = unused == 0; }");
  Buffer output = new_buffer(), table = new_buffer();
  host_write(table, COUNT, 6);
  DeviceBuffer to = deviceBufferSync(context, output, BYTES, DEVICE_WRITE), none = NULL;
  DeviceBuffer constants = deviceBufferSync(context, table, BYTES, DEVICE_READ);
  /* A number with a buffer's bits is still a number. */
  const int64_t wide = (intptr_t)to;
  const char narrow = 2;
  const float lanes[4] = {0, 0, 0, 3};
  const struct { int32_t a; float b; char c; } record = {1, 0, 4};
  LAUNCH(kernel, 1, KARG(to), KARG(wide), KARG(narrow), KARG(lanes), KARG(record), KARG(constants), KARG(none), LARG(4));
  const int64_t* got = hostBufferSync(context, output, BYTES, HOST_READ);
  CHECK(got[0] == wide && got[1] == 2 && got[2] == 3 && got[3] == 5 && got[4] == 6 && got[5] == 1);
}

/* The autotuner goes up to the device's limit. */
static void groups_of_1024_items(void) {
  const char* sources[] = {
    "kernel void size(global int* to) { to[get_global_id(1) * 64 + get_global_id(0)] = get_local_size(1); }",
    "kernel __attribute__((reqd_work_group_size(32, 32, 1)))"
    " void size(global int* to) { to[get_global_id(1) * 64 + get_global_id(0)] = get_local_size(1); }"};
  for (int i = 0; i < 2; i++) {
    Buffer output = new_buffer();
    DeviceBuffer to = deviceBufferSync(context, output, BYTES, DEVICE_WRITE);
    const size_t grid[3] = {64, 64, 1}, group[3] = {32, 32, 1};
    const KernelArg arguments[] = {KARG(to)};
    launchKernel(context, build("size", sources[i]), grid, group, 1, arguments);
    CHECK(all_are(host_read(output), 0, 64 * 64, 32));
  }
}

static void sources_in_every_form(void) {
  char text[sizeof SOURCE + 32], path[] = "kernel-XXXXXX";
  const int length = sprintf(text, "/* caf\xe9 */ %sjunk", SOURCE) - 4;
  const int file = mkstemp(path);
  CHECK(write(file, text, length) == length && close(file) == 0);
  const Kernel kernels[] = {loadKernelFromSource(context, "set", text, length), loadKernelFromFile(context, "set", path),
                            loadKernelFromSource(context, "set", SOURCE, sizeof SOURCE),
                            loadKernelFromSource(context, "set", SOURCE, 0)};
  memset(text, 0, sizeof text);
  unlink(path);
  Buffer buffer = new_buffer();
  for (int32_t i = 0; i < 4; i++) {
    const int32_t value = i + 1;
    DeviceBuffer to = deviceBufferSync(context, buffer, BYTES, DEVICE_WRITE);
    LAUNCH(kernels[i], COUNT, KARG(to), KARG(value));
    CHECK(all_are(host_read(buffer), 0, COUNT, value));
  }
}

static void* run_rounds(void* first) {
  for (int32_t value = (intptr_t)first; value < (intptr_t)first + 50; value++) {
    Buffer input = new_buffer();
    host_write(input, COUNT, value);
    Buffer output = device_copy(input);
    destroyBuffer(context, input);
    CHECK(all_are(host_read(output), 0, COUNT, value));
    destroyBuffer(context, output);
  }
  return NULL;
}

static void threads_share_a_context(void) {
  pthread_t threads[4];
  for (intptr_t i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, run_rounds, (void*)(1000 * i)) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

/* This file is compiled without optimisation, so nothing here is inlined. */
static void timing_helpers_link(void) {
  assertReasonableTimeResolution();
  const Instant earlier = {1, 750000000}, later = {3, 250000000}, start = now();
  CHECK(elapsedSeconds(earlier, later) == 1.5 && elapsedSeconds(later, earlier) == -1.5);
  device_write(new_buffer(), COUNT, 1);
  CHECK(elapsedSeconds(start, now()) > 0);
}

static void status_codes_have_names(void) {
  CHECK(strcmp(oclErrorToString(0), "CL_SUCCESS") == 0 && strcmp(oclErrorToString(-52), "CL_INVALID_KERNEL_ARGS") == 0);
  CHECK(strcmp(oclErrorToString(-20), "UNKNOWN CL ERROR") == 0);
  CHECK(!oclReportError(0, "unseen") && oclReportError(-30, "100%s seen"));
  oclFatalError(0, "unseen");
}

static void failed_releases_are_only_reported(void) {
  Buffer buffer = new_buffer();
  destroyBuffer(context, buffer);
  destroyBuffer(context, buffer);
  destroyKernel(context, NULL);
  destroyContext(context);
}

static void contexts_by_name_and_type(void) {
  Context first = context;
  context = createContext("Computing Lang", "cpu");
  run_rounds(NULL);
  destroyContext(context);
  context = first;
  run_rounds(NULL);
}

MAIN(CASE(one_buffer_as_two_inputs_with_an_overrun), CASE(one_buffer_as_input_and_output),
     CASE(pointer_kept_across_a_launch), CASE(buffers_outlive_their_context), CASE(buffers_used_beyond_their_flags),
     CASE(every_kind_of_argument), CASE(groups_of_1024_items), CASE(sources_in_every_form),
     CASE(threads_share_a_context), CASE(timing_helpers_link), CASE(status_codes_have_names),
     CASE(failed_releases_are_only_reported), CASE(contexts_by_name_and_type))
