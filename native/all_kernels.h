/* Compiles all the kernels again, for the instruction sets in TARGET. */
#ifdef __x86_64__
#include <immintrin.h>

#include "dispatch.h"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SET_TARGET(features)                                                                       \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#else
#define SET_TARGET(features) PRAGMA(GCC target(features))
#endif
SET_TARGET(TARGET)

#include "blocks.c"
#include "camera.c"
#include "cells.c"
#include "describe.c"
#include "fisher.c"
#include "flow.c"
#include "hessian.c"
#include "integral.c"
#include "peaks.c"
#include "posteriors.c"
#include "pyramid.c"
#include "resample.c"
#include "signatures.c"
#include "volume.c"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
