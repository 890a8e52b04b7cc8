/* Passes each call on to libweftline_shine. It opens the library at run time, because Shine's tools compile this file
 * into every program and take no extra linker flag. A program that links -lweftline_shine does not need it. */
#include "ocl.h"

#include <dlfcn.h>

#include "buffer_mode.h"

#define LIBRARY "libweftline_shine.so"

/* The library's two ways to make a context that also take the buffer mode. */
Context weftlineShineCreateDefaultContext(bool zero_copy);
Context weftlineShineCreateContext(const char* platform_subname, const char* device_type, bool zero_copy);

#define EACH_FUNCTION(DO) \
  DO(weftlineShineCreateDefaultContext) DO(weftlineShineCreateContext) DO(destroyContext) DO(waitFinished) \
  DO(createBuffer) DO(destroyBuffer) DO(hostBufferSync) DO(deviceBufferSync) \
  DO(loadKernelFromSource) DO(loadKernelFromFile) DO(launchKernel) DO(destroyKernel) \
  DO(oclErrorToString) DO(oclReportError) DO(oclFatalError)

#define DECLARE(function) __typeof__(&function) function##_;
static struct {
  EACH_FUNCTION(DECLARE)
} library;

static void* require(void* found) {
  if (found == NULL) {
    fprintf(stderr,
            "could not load " LIBRARY ": %s\n"
            "Run `scripts/install PREFIX` in weftline's sources, and add PREFIX/lib to LD_LIBRARY_PATH.\n",
            dlerror());
    exit(1);
  }
  return found;
}

/* It runs before the program's own constructors, and so before its threads. */
__attribute__((constructor(101))) static void openLibrary(void) {
  void* handle = require(dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL));
#define FIND(function) library.function##_ = __extension__(__typeof__(&function)) require(dlsym(handle, #function));
  EACH_FUNCTION(FIND)
}

Context createDefaultContext(void) { return library.weftlineShineCreateDefaultContext_(weftline_shine_zero_copy); }

Context createContext(const char* platform_subname, const char* device_type) {
  return library.weftlineShineCreateContext_(platform_subname, device_type, weftline_shine_zero_copy);
}

void destroyContext(Context context) { library.destroyContext_(context); }

void waitFinished(Context context) { library.waitFinished_(context); }

Buffer createBuffer(Context context, size_t bytes, AccessFlags flags) {
  return library.createBuffer_(context, bytes, flags);
}

void destroyBuffer(Context context, Buffer buffer) { library.destroyBuffer_(context, buffer); }

void* hostBufferSync(Context context, Buffer buffer, size_t bytes, AccessFlags flags) {
  return library.hostBufferSync_(context, buffer, bytes, flags);
}

DeviceBuffer deviceBufferSync(Context context, Buffer buffer, size_t bytes, AccessFlags flags) {
  return library.deviceBufferSync_(context, buffer, bytes, flags);
}

Kernel loadKernelFromSource(Context context, const char* name, const char* source, size_t length) {
  return library.loadKernelFromSource_(context, name, source, length);
}

Kernel loadKernelFromFile(Context context, const char* name, const char* path) {
  return library.loadKernelFromFile_(context, name, path);
}

void launchKernel(Context context, Kernel kernel, const size_t* grid, const size_t* group, size_t count,
                  const KernelArg* arguments) {
  library.launchKernel_(context, kernel, grid, group, count, arguments);
}

void destroyKernel(Context context, Kernel kernel) { library.destroyKernel_(context, kernel); }

const char* oclErrorToString(int32_t status) { return library.oclErrorToString_(status); }

bool oclReportError(int32_t status, const char* message) { return library.oclReportError_(status, message); }

void oclFatalError(int32_t status, const char* message) { library.oclFatalError_(status, message); }
