#define TARGET "avx512f,avx512bw,avx512dq,avx512vl"
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#define BROADCAST_QUAD _mm512_broadcast_i32x4
#define WITH_LEVEL_SUFFIX(name) name##_avx512
#include "all_kernels.h"
