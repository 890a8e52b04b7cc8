/* Contexts and buffers: the part of Shine's runtime interface that its targets share.
 * No call returns a failure. An error is printed on stderr, and the process exits with status 1. */
#ifndef SHINE_RUNTIME_H
#define SHINE_RUNTIME_H

/* ocl/time_utils.h needs POSIX clocks, which -std=c99 and the like hide. */
#if defined(__STRICT_ANSI__) && !defined(_POSIX_C_SOURCE) && !defined(_GNU_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

/* Generated programs use these without including them. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ContextImpl* Context;
typedef struct KernelImpl* Kernel;
typedef struct BufferImpl* Buffer;

/* Shine's GAP8 target includes this file too, with a DeviceBuffer of its own. */
#ifndef SHINE_GAP8_H
/* What KARG passes to a kernel for a buffer. It is not a cl_mem. */
typedef struct DeviceBufferImpl* DeviceBuffer;
#endif

typedef enum { HOST_READ = 1, HOST_WRITE = 2, DEVICE_READ = 4, DEVICE_WRITE = 8 } AccessFlags;

/* On the device that WEFTLINE_DEVICE names, else on the first device of the first platform. */
Context createDefaultContext(void);
/* Waits for the context's work first. */
void destroyContext(Context);
/* Waits for all uploads and launches so far. It downloads nothing. */
void waitFinished(Context);

/* The flags list the uses that the buffer will have. Its contents are undefined. */
Buffer createBuffer(Context, size_t byte_size, AccessFlags);
/* Does not wait. Pending uploads and launches keep the memory that they need. */
void destroyBuffer(Context, Buffer);

/* Memory that holds the results of all earlier launches in its first byte_size bytes. With HOST_WRITE, it may be
 * changed until the buffer's next device sync. The address is the same for the buffer's life. */
void* hostBufferSync(Context, Buffer, size_t byte_size, AccessFlags);
/* Starts the upload of what the host wrote, without waiting for it. The result lasts as long as the buffer. */
DeviceBuffer deviceBufferSync(Context, Buffer, size_t byte_size, AccessFlags);

/* Does not wait. Pending launches still run. */
void destroyKernel(Context, Kernel);

#ifdef __cplusplus
}
#endif

/* Older generated programs include only this file. */
#ifndef SHINE_GAP8_H
#include "ocl/ocl.h"
#endif

#endif
