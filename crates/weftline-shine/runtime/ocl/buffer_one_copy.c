/* Compile this beside ocl.c to have kernels work on a copy of each buffer in the device's memory. */
#include "buffer_mode.h"

const bool weftline_shine_zero_copy = false;
