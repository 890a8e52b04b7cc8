/* Everything that Shine's OpenCL programs use, from libweftline_shine. */
#ifndef SHINE_OCL_H
#define SHINE_OCL_H

#include "../runtime.h"
#include "time_utils.h"

/* Only for programs that name OpenCL's types or status codes. Nothing here needs it. */
#if defined(__has_include)
#if __has_include(<CL/cl.h>)
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#include <CL/cl.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* On the first device of a type ("cpu", "gpu" or "any"), of the first platform whose name contains the text. */
Context createContext(const char* platform_subname, const char* device_type);

/* Both build the kernel before they return. The source need not end in NUL, unless its length is given as 0. */
Kernel loadKernelFromSource(Context, const char* kernel_name, const char* source_text, size_t source_length);
Kernel loadKernelFromFile(Context, const char* kernel_name, const char* source_path);

typedef struct {
  size_t size;
  void* value;
} KernelArg;

/* A variable that holds a value or a DeviceBuffer. */
#define KARG(variable) { sizeof(variable), (void*)&(variable) }
/* So many bytes of local memory. */
#define LARG(bytes) { (size_t)(bytes), NULL }

/* Copies what it is given and returns without waiting. Both sizes have three dimensions, and count work-items. If
 * the group is NULL, the driver chooses one. */
void launchKernel(Context, Kernel, const size_t* grid_items, const size_t* group_items, size_t argument_count,
                  const KernelArg*);

/* The name of an OpenCL status code (a cl_int), or "UNKNOWN CL ERROR". */
const char* oclErrorToString(int32_t status_code);
/* For any status but success, prints "<message>: <name>" on stderr and returns true. */
bool oclReportError(int32_t status_code, const char* message_text);
/* Prints likewise, and then exits with status 1. */
void oclFatalError(int32_t status_code, const char* message_text);

#ifdef __cplusplus
}
#endif

#endif
