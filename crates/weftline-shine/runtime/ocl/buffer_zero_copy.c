/* Compile this beside ocl.c to have kernels work in host memory, on devices that can. Others get a copy. */
#include "buffer_mode.h"

const bool weftline_shine_zero_copy = true;
