/* Each side sees what the other last wrote. Shine's own one-copy runtime gets the first six of these wrong. */
#include "rig.h"

static void device_write_replaces_host_write(void) {
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 1);
  device_write(buffer, COUNT, 2);
  CHECK(all_are(device_read(buffer), 0, COUNT, 2));
}

static void host_write_replaces_device_write(void) {
  Buffer buffer = new_buffer();
  device_write(buffer, COUNT, 1);
  host_write(buffer, COUNT, 2);
  CHECK(all_are(host_read(buffer), 0, COUNT, 2));
}

static void whole_device_read_after_short_one(void) {
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 5);
  deviceBufferSync(context, buffer, 12, DEVICE_READ);
  CHECK(all_are(device_read(buffer), 0, COUNT, 5));
}

static void whole_host_read_after_short_one(void) {
  Buffer buffer = new_buffer();
  /* The second round is no longer the buffer's first use on the host. */
  for (int32_t value = 5; value <= 6; value++) {
    device_write(buffer, COUNT, value);
    CHECK(all_are(hostBufferSync(context, buffer, 12, HOST_READ), 0, 3, value));
    CHECK(all_are(host_read(buffer), 0, COUNT, value));
  }
}

static void partial_device_write_keeps_the_rest(void) {
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 1);
  device_write(buffer, COUNT / 2, 2);
  const int32_t* values = host_read(buffer);
  CHECK(all_are(values, 0, COUNT / 2, 2) && all_are(values, COUNT / 2, COUNT, 1));
}

static void partial_host_write_keeps_the_rest(void) {
  const size_t sync_sizes[] = {sizeof(int32_t), BYTES};
  for (int i = 0; i < 2; i++) {
    Buffer buffer = new_buffer();
    device_write(buffer, COUNT, 1);
    *(int32_t*)hostBufferSync(context, buffer, sync_sizes[i], HOST_WRITE) = 7;
    const int32_t* values = device_read(buffer);
    CHECK(values[0] == 7 && all_are(values, 1, COUNT, 1));
  }
}

static void second_device_write_keeps_the_first(void) {
  Buffer buffer = new_buffer();
  device_write(buffer, COUNT, 1);
  device_write(buffer, 1, 2);
  const int32_t* values = host_read(buffer);
  CHECK(values[0] == 2 && all_are(values, 1, COUNT, 1));
}

static void host_write_leaves_a_pending_upload_alone(void) {
  enum { ROUNDS = 50 };
  Buffer input = new_buffer(), seen[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    host_write(input, COUNT, round);
    seen[round] = device_copy(input);
  }
  destroyBuffer(context, input);
  for (int round = 0; round < ROUNDS; round++) CHECK(all_are(host_read(seen[round]), 0, COUNT, round));
}

/* Random syncs of a few buffers, beside a model in plain memory. */
static void random_syncs_match_a_model(void) {
  enum { BUFFERS = 3 };
  static int32_t model[BUFFERS][COUNT];
  Buffer buffers[BUFFERS];
  const int32_t* addresses[BUFFERS];
  Kernel add = build("add", SOURCE);
  for (int i = 0; i < BUFFERS; i++) addresses[i] = host_write(buffers[i] = new_buffer(), COUNT, 0);
  srand(4);
  for (int step = 1; step <= 2000; step++) {
    const int it = rand() % BUFFERS, a = rand() % BUFFERS, b = rand() % BUFFERS;
    const size_t counts[] = {1, 64, COUNT / 2, COUNT}, count = counts[rand() % 4], bytes = count * sizeof(int32_t);
    const int action = rand() % 6;
    if (action < 2) {
      if (action == 0) CHECK(host_write(buffers[it], count, step) == addresses[it]);
      else device_write(buffers[it], count, step);
      for (size_t i = 0; i < count; i++) model[it][i] = step;
    } else if (action == 2) {
      DeviceBuffer to = deviceBufferSync(context, buffers[it], bytes, DEVICE_WRITE);
      DeviceBuffer left = deviceBufferSync(context, buffers[a], bytes, DEVICE_READ);
      DeviceBuffer right = deviceBufferSync(context, buffers[b], bytes, DEVICE_READ);
      LAUNCH(add, count, KARG(to), KARG(left), KARG(right));
      for (size_t i = 0; i < count; i++) model[it][i] = (int32_t)((uint32_t)model[a][i] + (uint32_t)model[b][i]);
    } else if (action == 3) {
      deviceBufferSync(context, buffers[it], bytes, DEVICE_READ);
    } else {
      CHECK(hostBufferSync(context, buffers[it], bytes, HOST_READ) == addresses[it]);
      CHECK(memcmp(addresses[it], model[it], bytes) == 0);
    }
  }
}

/* The next five are judged by the bytes that they move. */
static void only_the_device_writes(void) {
  Buffer buffer = new_buffer();
  host_read(buffer);
  for (int32_t value = 1; value <= 3; value++) {
    device_write(buffer, COUNT, value);
    CHECK(all_are(host_read(buffer), 0, COUNT, value));
  }
}

static void only_the_host_writes(void) {
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 1);
  for (int round = 0; round < 3; round++) {
    destroyBuffer(context, device_copy(buffer));
    CHECK(all_are(host_read(buffer), 0, COUNT, 1));
  }
}

static void sync_alone_uploads(void) {
  Buffer buffer = new_buffer();
  host_write(buffer, COUNT, 1);
  deviceBufferSync(context, buffer, BYTES, DEVICE_READ);
}

/* More of them than are held back for a launch, and one that the host takes again. */
static void small_uploads_are_done_after_a_wait(void) {
  for (int i = 0; i < 21; i++) {
    Buffer buffer = createBuffer(context, 4, HOST_WRITE | DEVICE_READ);
    host_write(buffer, 1, i);
    deviceBufferSync(context, buffer, 4, DEVICE_READ);
    if (i == 0) host_write(buffer, 1, i);
  }
  waitFinished(context);
}

/* The buffer's first use on the host is whole. */
static void short_host_reads(void) {
  Buffer buffer = new_buffer();
  for (int32_t value = 1; value <= 2; value++) {
    device_write(buffer, COUNT, value);
    CHECK(all_are(hostBufferSync(context, buffer, 12, HOST_READ), 0, 3, value));
  }
}

MAIN(CASE(device_write_replaces_host_write), CASE(host_write_replaces_device_write),
     CASE(whole_device_read_after_short_one), CASE(whole_host_read_after_short_one),
     CASE(partial_device_write_keeps_the_rest), CASE(partial_host_write_keeps_the_rest),
     CASE(second_device_write_keeps_the_first), CASE(host_write_leaves_a_pending_upload_alone),
     CASE(random_syncs_match_a_model), CASE(only_the_device_writes), CASE(only_the_host_writes),
     CASE(sync_alone_uploads), CASE(small_uploads_are_done_after_a_wait), CASE(short_host_reads))
