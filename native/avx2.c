#define TARGET "avx2"
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#define BROADCAST_QUAD _mm256_broadcastsi128_si256
#define WITH_LEVEL_SUFFIX(name) name##_avx2
#include "all_kernels.h"
