/* Vector types of the SIMD level's width, and the operations that C has no operator for. The
 * baseline is portable. A vector consists of QUADS 128-bit blocks ("quads", four 32-bit lanes
 * each), and shuffles do not cross them. */
#pragma once

#include "dispatch.h"

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif
enum { LANES = VECTOR_BYTES / 4, U16_LANES = VECTOR_BYTES / 2, QUADS = VECTOR_BYTES / 16 };

#define VECTOR_OF(type, size) type __attribute__((vector_size(size)))
typedef VECTOR_OF(uint8_t, VECTOR_BYTES) vu8;
typedef VECTOR_OF(uint16_t, VECTOR_BYTES) vu16;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) vu32;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) vi32;
typedef VECTOR_OF(float, VECTOR_BYTES) vf32;
typedef VECTOR_OF(float, 16) f32x4;

/* For arrays whose length is a multiple of only eight words. */
enum { SHORT_LANES = MIN(LANES, 8) };
typedef VECTOR_OF(int32_t, 4 * SHORT_LANES) short_vi32;
typedef VECTOR_OF(float, 4 * SHORT_LANES) short_vf32;

/* Unaligned load and store. */
#define LOAD(type, from)                                                                           \
    ({                                                                                             \
        type loaded_;                                                                              \
        memcpy(&loaded_, from, sizeof loaded_);                                                    \
        loaded_;                                                                                   \
    })
#define STORE(to, value)                                                                           \
    ({                                                                                             \
        __auto_type stored_ = (value);                                                             \
        memcpy(to, &stored_, sizeof stored_);                                                      \
    })

/* The prefetch distance for sequential access. The address may be outside the buffer. */
enum { PREFETCH_BYTES = 4096 };
INLINE void prefetch(const void *from, ptrdiff_t bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)from + bytes_ahead));
}

INLINE vf32 to_f32(vi32 value) { return __builtin_convertvector(value, vf32); }
INLINE vi32 to_i32(vf32 value) { return __builtin_convertvector(value, vi32); }
INLINE vf32 broadcast(float value) { return value - (vf32){0}; }
INLINE vf32 abs_f32(vf32 value) { return (vf32)((vi32)value & INT32_MAX); }
INLINE vf32 apply_mask(vf32 value, vi32 mask) { return (vf32)((vi32)value & mask); }

/* Returns first, first + 1, ... */
INLINE vi32 iota(int first) {
    static const int32_t indices[MAX_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
    return LOAD(vi32, indices) + first;
}

#ifdef X86
typedef VECTOR_OF(long long, VECTOR_BYTES) raw_vector;
typedef VECTOR_OF(long long, VECTOR_BYTES / 2) raw_half_vector;
#define ZIP(side, bits, a, b) (vu8) X86(unpack##side##_epi##bits)((raw_vector)a, (raw_vector)b)
#define WIDEN(type, from, to, address)                                                             \
    (type) X86(cvtepu##from##_epi##to)(LOAD(raw_half_vector, address))
#else
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif
#define INDEX_PAIRS(k, n) k, k + n, k + 1, k + 1 + n
#define ZIP_32(k, a, b) SHUFFLE(vu32, a, b, INDEX_PAIRS(2 * k, 4))
#define ZIP_16(k, a, b) SHUFFLE(vu16, a, b, INDEX_PAIRS(4 * k, 8), INDEX_PAIRS(4 * k + 2, 8))
#define ZIP_8(k, a, b)                                                                             \
    SHUFFLE(vu8, a, b, INDEX_PAIRS(8 * k, 16), INDEX_PAIRS(8 * k + 2, 16),                         \
            INDEX_PAIRS(8 * k + 4, 16), INDEX_PAIRS(8 * k + 6, 16))
#define ZIP(side, bits, a, b) (vu8) ZIP_##bits(SIDE_##side, a, b)
enum { SIDE_lo, SIDE_hi };
#define WIDEN(type, from, to, address)                                                             \
    (type) ZIP(lo, from, ((VECTOR_OF(uint64_t, 16)){LOAD(uint64_t, address), 0}), (vu8){0})
#endif

INLINE vu16 load_u8_as_u16(const void *address) { return WIDEN(vu16, 8, 16, address); }
INLINE vi32 load_u16_as_i32(const void *address) { return WIDEN(vi32, 16, 32, address); }

INLINE vi32 load_u8_as_i32(const void *address) {
#if VECTOR_BYTES == 64
    return (vi32)_mm512_cvtepu8_epi32(LOAD(__m128i, address));
#elif VECTOR_BYTES == 32
    return (vi32)_mm256_cvtepu8_epi32((__m128i){LOAD(long long, address), 0});
#else
    return (vi32)ZIP(lo, 16, load_u8_as_u16(address), (vu8){0});
#endif
}

INLINE short_vi32 load_u16_as_short_i32(const void *address) {
#if VECTOR_BYTES == 64
    return (short_vi32)_mm256_cvtepu16_epi32(LOAD(__m128i, address));
#else
    return load_u16_as_i32(address);
#endif
}

/* Both return `b` if `a` is NaN. */
#ifdef X86
INLINE vf32 max_f32(vf32 a, vf32 b) { return X86(max_ps)(a, b); }
INLINE vf32 min_f32(vf32 a, vf32 b) { return X86(min_ps)(a, b); }
#else
INLINE vf32 max_f32(vf32 a, vf32 b) {
    vi32 first = a > b;
    return (vf32)(((vi32)a & first) | ((vi32)b & ~first));
}
INLINE vf32 min_f32(vf32 a, vf32 b) { return -max_f32(-a, -b); }
#endif

/* Returns a bit mask of the lanes where a > b. */
INLINE unsigned compare_greater(vf32 a, vf32 b) {
#if VECTOR_BYTES == 64
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#elif VECTOR_BYTES == 32
    return (unsigned)_mm256_movemask_ps((vf32)(a > b));
#else
    vi32 bits = (a > b) & (vi32){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

/* Loads one quad from each of QUADS addresses. */
INLINE vu8 gather_quads(const void *const *address) {
#if VECTOR_BYTES == 64
    __m512 result = _mm512_castps128_ps512(LOAD(f32x4, address[0]));
    result = _mm512_insertf32x4(result, LOAD(f32x4, address[1]), 1);
    result = _mm512_insertf32x4(result, LOAD(f32x4, address[2]), 2);
    return (vu8)_mm512_insertf32x4(result, LOAD(f32x4, address[3]), 3);
#elif VECTOR_BYTES == 32
    __m256 result = _mm256_castps128_ps256(LOAD(f32x4, address[0]));
    return (vu8)_mm256_insertf128_ps(result, LOAD(f32x4, address[1]), 1);
#else
    return LOAD(vu8, address[0]);
#endif
}

INLINE f32x4 extract_quad(const void *vector, int index) {
    return LOAD(f32x4, (const char *)vector + 16 * index);
}

/* Transposes, within each quad, the square matrix formed by `side` vectors: 16 for 8-bit elements,
 * 8 for 16-bit or 4 for 32-bit. */
INLINE void transpose_quads(vu8 *rows, int side) {
    UNROLLED for (int stage = 0; stage < __builtin_ctz(side); stage++) {
        vu8 next[16];
        UNROLLED for (int i = 0; i < side / 2; i++) {
            vu8 a = rows[i], b = rows[i + side / 2];
            if (side == 16) a = ZIP(lo, 8, a, b), b = ZIP(hi, 8, rows[i], b);
            else if (side == 8) a = ZIP(lo, 16, a, b), b = ZIP(hi, 16, rows[i], b);
            else a = ZIP(lo, 32, a, b), b = ZIP(hi, 32, rows[i], b);
            next[2 * i] = a, next[2 * i + 1] = b;
        }
        UNROLLED for (int i = 0; i < side; i++) rows[i] = next[i];
    }
}

/* Rounds `rows` up to a multiple of VECTOR_BYTES and `columns` to a multiple of 16. */
INLINE void transpose_bytes(const uint8_t *source, ptrdiff_t stride, int rows, int columns,
                            uint8_t *target, ptrdiff_t target_stride) {
    for (int x = 0; x < columns; x += 16)
        for (int y = 0; y < rows; y += VECTOR_BYTES) {
            vu8 tile[16];
            UNROLLED for (int i = 0; i < 16; i++) {
                const void *address[QUADS];
                UNROLLED for (int p = 0; p < QUADS; p++)
                    address[p] = source + (y + 16 * p + i) * stride + x;
                tile[i] = gather_quads(address);
            }
            transpose_quads(tile, 16);
            UNROLLED for (int i = 0; i < 16; i++)
                STORE(target + (x + i) * target_stride + y, tile[i]);
        }
}

/* Long sums are accumulated in MAX_LANES partial sums at every SIMD level, so that all levels round
 * identically. */
INLINE float reduce_sum(const float *partial_sums) {
    f32x4 sum = (extract_quad(partial_sums, 0) + extract_quad(partial_sums, 1)) +
                (extract_quad(partial_sums, 2) + extract_quad(partial_sums, 3));
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}
