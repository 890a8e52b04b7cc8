/* What the C tests share. A test program is a list of cases, and runs the one that its argument names. */
#include "ocl/ocl.h"

#include <string.h>
#include <unistd.h>

/* Larger than what the library copies for a small read. */
enum { COUNT = 1 << 15, BYTES = COUNT * sizeof(int32_t), ANY_USE = HOST_READ | HOST_WRITE | DEVICE_READ | DEVICE_WRITE };

static const char SOURCE[] =
  "kernel void set(global int* to, int value) { to[get_global_id(0)] = value; }\n"
  "kernel void copy(global int* to, const global int* from) { to[get_global_id(0)] = from[get_global_id(0)]; }\n"
  "kernel void add(global int* to, const global int* a, const global int* b) {\n"
  "  size_t i = get_global_id(0); to[i] = a[i] + b[i]; }\n";

static Context context;

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition), exit(2)))

#define LAUNCH(kernel, items, ...) \
  do { \
    const size_t grid[3] = {items, 1, 1}; \
    const KernelArg arguments[] = {__VA_ARGS__}; \
    launchKernel(context, kernel, grid, NULL, sizeof arguments / sizeof *arguments, arguments); \
  } while (0)

static inline Kernel build(const char* name, const char* source) {
  return loadKernelFromSource(context, name, source, strlen(source));
}

static inline Buffer new_buffer(void) { return createBuffer(context, BYTES, (AccessFlags)ANY_USE); }

static inline bool all_are(const int32_t* values, size_t from, size_t to, int32_t wanted) {
  for (size_t i = from; i < to; i++)
    if (values[i] != wanted) {
      fprintf(stderr, "element %zu is %d, not %d\n", i, values[i], wanted);
      return false;
    }
  return true;
}

static inline int32_t* host_write(Buffer buffer, size_t count, int32_t value) {
  int32_t* values = hostBufferSync(context, buffer, count * sizeof *values, HOST_WRITE);
  for (size_t i = 0; i < count; i++) values[i] = value;
  return values;
}

static inline const int32_t* host_read(Buffer buffer) { return hostBufferSync(context, buffer, BYTES, HOST_READ); }

/* The sync is whole, however little the kernel writes. */
static inline void device_write(Buffer buffer, size_t count, int32_t value) {
  Kernel set = build("set", SOURCE);
  DeviceBuffer to = deviceBufferSync(context, buffer, BYTES, DEVICE_WRITE);
  LAUNCH(set, count, KARG(to), KARG(value));
  destroyKernel(context, set);
}

/* A new buffer with what a kernel sees in this one. */
static inline Buffer device_copy(Buffer buffer) {
  Kernel copy = build("copy", SOURCE);
  Buffer result = new_buffer();
  DeviceBuffer to = deviceBufferSync(context, result, BYTES, DEVICE_WRITE);
  DeviceBuffer from = deviceBufferSync(context, buffer, BYTES, DEVICE_READ);
  LAUNCH(copy, COUNT, KARG(to), KARG(from));
  destroyKernel(context, copy);
  return result;
}

static inline const int32_t* device_read(Buffer buffer) { return host_read(device_copy(buffer)); }

typedef struct {
  const char* name;
  void (*run)(void);
} Case;

#define CASE(function) {#function, function}

/* A case that hangs is ended by the alarm. A case that destroys the context sets it to NULL. */
#define MAIN(...) \
  int main(int argc, char** argv) { \
    const Case cases[] = {__VA_ARGS__}; \
    alarm(300); \
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) \
      if (argc == 2 && strcmp(argv[1], cases[i].name) == 0) { \
        context = createDefaultContext(); \
        cases[i].run(); \
        if (context) destroyContext(context); \
        return 0; \
      } \
    fputs("no such case\n", stderr); \
    return 3; \
  }
