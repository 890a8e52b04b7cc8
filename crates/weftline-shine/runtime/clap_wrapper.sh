#!/bin/sh
# Shine's autotuner runs each program through this file, and reads its kernel times from stdout.
WEFTLINE_SHINE_PROFILE=1 exec "$@"
