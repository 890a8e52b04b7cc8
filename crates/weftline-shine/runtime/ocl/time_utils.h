/* A stopwatch for harnesses. */
#ifndef SHINE_TIME_UTILS_H
#define SHINE_TIME_UTILS_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct timespec Instant;

/* Exits with status 1 unless the clock is finer than a microsecond. */
static inline void assertReasonableTimeResolution(void) {
  Instant clock_step;
  if (clock_getres(CLOCK_MONOTONIC, &clock_step) != 0 || clock_step.tv_sec > 0 || clock_step.tv_nsec >= 1000) {
    fputs("the monotonic clock is not finer than a microsecond\n", stderr);
    exit(1);
  }
}

static inline Instant now(void) {
  Instant clock_reading;
  if (clock_gettime(CLOCK_MONOTONIC, &clock_reading) != 0) {
    perror("could not read the monotonic clock");
    exit(1);
  }
  return clock_reading;
}

static inline double elapsedSeconds(Instant earlier, Instant later) {
  return (double)(later.tv_sec - earlier.tv_sec) + (double)(later.tv_nsec - earlier.tv_nsec) / 1e9;
}

#endif
