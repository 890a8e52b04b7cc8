/* How a buffer file tells ocl.c which of the two it is. Programs do not include this. */
#ifndef SHINE_BUFFER_MODE_H
#define SHINE_BUFFER_MODE_H

#include <stdbool.h>

extern const bool weftline_shine_zero_copy;

#endif
