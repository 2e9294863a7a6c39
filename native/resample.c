/* Area resampling. Each strip of CACHE_LINE rows is resampled, transposed, resampled and transposed
 * back. */
#include "vectors.h"

/* A decoded frame has mostly been evicted from the cache, and the hardware prefetcher does not
 * predict these reads. */
enum { PREFETCH_ROWS = 8 };

/* Computes one output row for CACHE_LINE columns. Even and odd columns share the 16-bit lanes. */
INLINE void resample_line(const uint8_t *source, ptrdiff_t stride, const uint32_t *tap,
                          int prefetch_rows, uint8_t *line) {
    vu16 packed[CACHE_LINE / VECTOR_BYTES] = {0}, odd[CACHE_LINE / VECTOR_BYTES] = {0};
    source += tap[0] * stride;
    for (ptrdiff_t k = 0; k < tap[1]; k++) {
        vu16 weight = (vu16)((vu32){0} + tap[2 + k]);
        if (prefetch_rows) prefetch(source, (k + prefetch_rows) * stride);
        UNROLLED for (int v = 0; v < CACHE_LINE / VECTOR_BYTES; v++) {
            vu16 pair = LOAD(vu16, source + k * stride + v * VECTOR_BYTES);
            packed[v] += weight * pair, odd[v] += weight * (pair >> 8);
        }
    }
    UNROLLED for (int v = 0; v < CACHE_LINE / VECTOR_BYTES; v++) {
        vu16 even = packed[v] - (odd[v] << 8);
        STORE(line + v * VECTOR_BYTES,
              (even + WEIGHT_SUM / 2) >> 8 | ((odd[v] + WEIGHT_SUM / 2) & 0xff00));
    }
}

INLINE void resample_row(const uint8_t *source, ptrdiff_t stride, int width, const uint32_t *tap,
                         uint8_t *restrict row) {
    if (width >= CACHE_LINE)
        for (int x = 0; x < width; x += CACHE_LINE) {
            int left = MIN(x, width - CACHE_LINE);
            resample_line(source + left, stride, tap, PREFETCH_ROWS, row + left);
        }
    else
        for (int x = 0; x < width; x++) {
            uint32_t sum = WEIGHT_SUM / 2;
            for (uint32_t k = 0; k < tap[1]; k++)
                sum += (uint16_t)tap[2 + k] * source[(tap[0] + k) * stride + x];
            row[x] = (uint8_t)(sum / WEIGHT_SUM);
        }
}

/* In place; `count` is a multiple of CACHE_LINE. */
INLINE void apply_lookup_table(uint8_t *values, int count, const uint8_t *restrict table) {
#ifdef X86
    for (int i = 0; i < count; i += VECTOR_BYTES) {
        vu8 input = LOAD(vu8, values + i), output = {0};
        /* A shuffle indexes 16 entries, and gives zero for an index with its top bit set. */
        UNROLLED for (int first = 0; first < 256; first += 16) {
            raw_vector index =
                X86(adds_epu8)((raw_vector)(input ^ (uint8_t)first), X86(set1_epi8)(0x70));
            output |= (vu8)X86(shuffle_epi8)(BROADCAST_QUAD(LOAD(__m128i, table + first)), index);
        }
        STORE(values + i, output);
    }
#else
    for (int i = 0; i < count; i++) values[i] = table[values[i]];
#endif
}

INLINE void resample_plane_body(const uint8_t *source, ptrdiff_t stride, int width,
                                const tap_table *vertical, const tap_table *horizontal,
                                const uint8_t *lookup_table, uint8_t *target, uint8_t *scratch) {
    int new_width = horizontal->count;
    ptrdiff_t source_stride = ROUND_UP(width, CACHE_LINE),
              target_stride = ROUND_UP(new_width, CACHE_LINE);
    /* Two buffers alternate: each step overwrites the input of the step before. */
    uint8_t *even = scratch + -(uintptr_t)scratch % CACHE_LINE,
            *odd = even + CACHE_LINE * MAX(source_stride, target_stride);
    for (int top = 0; top < vertical->count; top += CACHE_LINE) {
        int height = MIN(CACHE_LINE, vertical->count - top);
        for (int y = 0; y < height; y++)
            resample_row(source, stride, width, vertical->rows + (top + y) * vertical->stride,
                         even + y * source_stride);
        transpose_bytes(even, source_stride, height, width, odd, CACHE_LINE);
        for (int x = 0; x < new_width; x++)
            resample_line(odd, CACHE_LINE, horizontal->rows + x * horizontal->stride, 0,
                          even + x * CACHE_LINE);
        transpose_bytes(even, CACHE_LINE, new_width, height, odd, target_stride);
        if (lookup_table) apply_lookup_table(odd, height * (int)target_stride, lookup_table);
        for (int y = 0; y < height; y++)
            memcpy(target + (ptrdiff_t)(top + y) * new_width, odd + y * target_stride, new_width);
    }
}

KERNEL(void, , resample_plane,
       (const uint8_t *source, ptrdiff_t stride, int width, const tap_table *vertical,
        const tap_table *horizontal, const uint8_t *lookup_table, uint8_t *target,
        uint8_t *scratch),
       (source, stride, width, vertical, horizontal, lookup_table, target, scratch))
