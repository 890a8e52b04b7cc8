/* PoCL, disguised as the OpenCL framework of a Mac with Apple's own GPU. scripts/test builds this as libOpenCL.so.1 and
 * runs the suite on it. LOADER is the path of the real loader.
 *
 * It has the functions of OpenCL 1.2 and no others, gives an M1's answers, and refuses what those rule out: double, a
 * later version of the language, large groups and sub-buffers that do not start on a page. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { GROUP_ITEMS = 256, SUB_BUFFER_BYTES = 4096, FIRST_2_0_DEVICE_QUERY = 0x104C, LAST_CORE_DEVICE_QUERY = 0x107F };

static void *loader;
__attribute__((constructor)) static void open_loader(void) {
    if (!(loader = dlopen(LOADER, RTLD_NOW | RTLD_LOCAL))) abort();
}
#define REAL(name) ((__typeof__(&name))dlsym(loader, #name))

/* Every parameter and result of these is an integer or a pointer, so one signature with enough of them passes any on. */
#define WORDS(t) t a, t b, t c, t d, t e, t f, t g, t h, t i, t j, t k, t l, t m, t n
#define PASS(name)                                       \
    size_t pass_##name(WORDS(size_t)) __asm__(#name);    \
    size_t pass_##name(WORDS(size_t)) {                  \
        return ((size_t(*)(WORDS(size_t)))dlsym(loader, #name))(WORDS()); \
    }
PASS(clGetPlatformIDs) PASS(clGetDeviceIDs) PASS(clGetExtensionFunctionAddressForPlatform)
PASS(clCreateContext) PASS(clRetainContext) PASS(clReleaseContext) PASS(clGetContextInfo)
PASS(clCreateCommandQueue) PASS(clRetainCommandQueue) PASS(clReleaseCommandQueue) PASS(clGetCommandQueueInfo)
PASS(clFlush) PASS(clFinish)
PASS(clCreateBuffer) PASS(clRetainMemObject) PASS(clReleaseMemObject) PASS(clGetMemObjectInfo)
PASS(clSetMemObjectDestructorCallback)
PASS(clCreateProgramWithBinary) PASS(clCompileProgram) PASS(clLinkProgram) PASS(clRetainProgram) PASS(clReleaseProgram)
PASS(clGetProgramInfo) PASS(clGetProgramBuildInfo)
PASS(clCreateKernel) PASS(clCreateKernelsInProgram) PASS(clRetainKernel) PASS(clReleaseKernel) PASS(clSetKernelArg)
PASS(clGetKernelInfo) PASS(clGetKernelArgInfo)
PASS(clEnqueueReadBuffer) PASS(clEnqueueWriteBuffer) PASS(clEnqueueCopyBuffer) PASS(clEnqueueFillBuffer)
PASS(clEnqueueReadBufferRect) PASS(clEnqueueWriteBufferRect) PASS(clEnqueueCopyBufferRect)
PASS(clEnqueueMapBuffer) PASS(clEnqueueUnmapMemObject) PASS(clEnqueueMigrateMemObjects)
PASS(clEnqueueMarkerWithWaitList) PASS(clEnqueueBarrierWithWaitList)
PASS(clWaitForEvents) PASS(clGetEventInfo) PASS(clGetEventProfilingInfo) PASS(clRetainEvent) PASS(clReleaseEvent)
PASS(clCreateUserEvent) PASS(clSetUserEventStatus) PASS(clSetEventCallback)

static cl_int answer(const void *bytes, size_t len, size_t room, void *value, size_t *size) {
    if (value && room < len) return CL_INVALID_VALUE;
    if (value) memcpy(value, bytes, len);
    if (size) *size = len;
    return CL_SUCCESS;
}
#define TEXT(text) return answer(text, sizeof text, room, value, size)
#define VALUE(type, ...) return answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, value, size)

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t room, void *value, size_t *size) {
    switch (name) {
    case CL_PLATFORM_NAME:
    case CL_PLATFORM_VENDOR: TEXT("Apple");
    case CL_PLATFORM_VERSION: TEXT("OpenCL 1.2 (disguised)");
    default: return REAL(clGetPlatformInfo)(platform, name, room, value, size);
    }
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
    if (name >= FIRST_2_0_DEVICE_QUERY && name <= LAST_CORE_DEVICE_QUERY) return CL_INVALID_VALUE;
    switch (name) {
    case CL_DEVICE_NAME: TEXT("Apple M1");
    case CL_DEVICE_VENDOR_ID: VALUE(cl_uint, 0x1027f00);
    case CL_DEVICE_VERSION: TEXT("OpenCL 1.2 ");
    case CL_DEVICE_OPENCL_C_VERSION: TEXT("OpenCL C 1.2 ");
    case CL_DRIVER_VERSION: TEXT("1.2 1.0");
    case CL_DEVICE_TYPE: VALUE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_DOUBLE_FP_CONFIG: VALUE(cl_device_fp_config, 0);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: VALUE(size_t, GROUP_ITEMS);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: VALUE(size_t, GROUP_ITEMS, GROUP_ITEMS, GROUP_ITEMS);
    case CL_DEVICE_LOCAL_MEM_SIZE: VALUE(cl_ulong, 32 << 10);
    case CL_DEVICE_MEM_BASE_ADDR_ALIGN: VALUE(cl_uint, 8 * SUB_BUFFER_BYTES);
    case CL_DEVICE_EXTENSIONS:
        TEXT("cl_khr_byte_addressable_store cl_khr_global_int32_base_atomics cl_khr_global_int32_extended_atomics "
             "cl_khr_local_int32_base_atomics cl_khr_local_int32_extended_atomics");
    default: return REAL(clGetDeviceInfo)(device, name, room, value, size);
    }
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t room,
                                void *value, size_t *size) {
    if (name == CL_KERNEL_WORK_GROUP_SIZE) VALUE(size_t, GROUP_ITEMS);
    return REAL(clGetKernelWorkGroupInfo)(kernel, device, name, room, value, size);
}

cl_mem clCreateSubBuffer(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type type, const void *region, cl_int *status) {
    if (((const cl_buffer_region *)region)->origin % SUB_BUFFER_BYTES == 0)
        return REAL(clCreateSubBuffer)(buffer, flags, type, region, status);
    if (status) *status = CL_MISALIGNED_SUB_BUFFER_OFFSET;
    return NULL;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                     cl_int *status) {
    const char *all[count + 1];
    size_t all_lengths[count + 1];
    all[0] = "#undef cl_khr_fp64\n#undef cl_khr_int64_base_atomics\n#undef cl_khr_int64_extended_atomics\n"
             "#define double no_double_on_this_device\n#line 1\n";
    all_lengths[0] = 0;
    for (cl_uint i = 0; i < count; i++) all[i + 1] = texts[i], all_lengths[i + 1] = lengths ? lengths[i] : 0;
    return REAL(clCreateProgramWithSource)(context, count + 1, all, all_lengths, status);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *data) {
    if (options && (strstr(options, "-cl-std=CL2") || strstr(options, "-cl-std=CL3"))) return CL_INVALID_BUILD_OPTIONS;
    return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                              const size_t *items, const size_t *group, cl_uint waits, const cl_event *list,
                              cl_event *event) {
    size_t group_items = 1;
    for (cl_uint d = 0; group && d < dimensions; d++) group_items *= group[d];
    if (group_items > GROUP_ITEMS) return CL_INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, items, group, waits, list, event);
}
