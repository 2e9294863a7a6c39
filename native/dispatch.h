/* Run-time dispatch. Every kernel is compiled for the baseline, and again through avx2.c and
 * avx512.c. */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
/* With unrolled loops, a sanitizer build takes minutes to compile. */
#ifdef __SANITIZE_ADDRESS__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(length, unit) (((length) + (unit) - 1) / (unit) * (unit))
#define UNWRAP(...) __VA_ARGS__

/* Defines name(level, ...) from name_body(...). `maybe_return` is `return`, or empty for void. */
#if defined(WITH_LEVEL_SUFFIX)
#define KERNEL(type, maybe_return, name, parameters, arguments)                                    \
    type WITH_LEVEL_SUFFIX(name) parameters { maybe_return name##_body arguments; }
#elif defined(__x86_64__)
#define KERNEL(type, maybe_return, name, parameters, arguments)                                    \
    type name##_avx2 parameters;                                                                   \
    type name##_avx512 parameters;                                                                 \
    type name(int level, UNWRAP parameters) {                                                      \
        if (level == LEVEL_AVX512) maybe_return name##_avx512 arguments;                           \
        else if (level == LEVEL_AVX2) maybe_return name##_avx2 arguments;                          \
        else maybe_return name##_body arguments;                                                   \
    }
#else
#define KERNEL(type, maybe_return, name, parameters, arguments)                                    \
    type name(int level, UNWRAP parameters) {                                                      \
        (void)level;                                                                               \
        maybe_return name##_body arguments;                                                        \
    }
#endif
