/* Downsamples a plane through a cube to a small square patch of mean grey values. */
#pragma once

#include "volume.h"

/* PATCH_SIDE boxes on each side give 20 x 20 gradients, in 4 x 4 bands of BAND_WIDTH. PADDED_SIDE
 * is PATCH_SIDE rounded up to a multiple of 8. */
enum { PATCH_SIDE = MIN_CUBE_SIDE, BAND_COUNT = 4, BAND_WIDTH = 5, PADDED_SIDE = 24 };

/* Column i is at [i % BAND_WIDTH][i / BAND_WIDTH], so that one contiguous strip covers all the
 * bands. */
typedef float patch[BAND_WIDTH][BAND_COUNT + 1][PADDED_SIDE];

/* The boxes along one axis, which cover `length` voxels from `start`. */
typedef struct {
    int start, length, low[PADDED_SIDE], high[PADDED_SIDE];
} axis_boxes;

/* `side` is at least PATCH_SIDE, so a box is empty only outside low..limit. An empty box is
 * replaced by the nearest non-empty one. */
INLINE void compute_boxes(axis_boxes *boxes, double centre, double side, int low, int limit) {
    int edge[2 * MAX_LANES], first = 0, last = PATCH_SIDE - 1;
#pragma omp simd
    for (int i = 0; i < 2 * MAX_LANES; i++) {
        int position = (int)floor(centre + 1.0 + (i - PATCH_SIDE / 2.0) * (side / PATCH_SIDE));
        edge[i] = MAX(low, MIN(position, limit));
    }
    boxes->start = edge[0], boxes->length = edge[PATCH_SIDE] - edge[0];
    for (int i = 0; i < PADDED_SIDE; i++)
        boxes->low[i] = edge[i] - edge[0], boxes->high[i] = edge[i + 1] - edge[0];
    while (edge[first + 1] == edge[first]) first++;
    while (edge[last + 1] == edge[last]) last--;
    for (int i = 0; i < first; i++)
        boxes->low[i] = boxes->low[first], boxes->high[i] = boxes->high[first];
    for (int i = last + 1; i < PADDED_SIDE; i++)
        boxes->low[i] = boxes->low[last], boxes->high[i] = boxes->high[last];
}

/* Sums U16_LANES columns over each box of `vertical`. Quad p of columns[g][k] is column 8 p + k,
 * from box 8 g on. The prefix sums wrap, but their differences are exact. */
INLINE void sum_columns(const uint8_t *const *rows, ptrdiff_t left, const axis_boxes *vertical,
                        vu8 columns[][8]) {
    vu16 prefix[MAX_CUBE_SIDE + 2], sum = {0};
    prefix[0] = sum;
    for (int y = 0; y < vertical->length; y++)
        prefix[y + 1] = sum += load_u8_as_u16(rows[y] + left);
    UNROLLED for (int group = 0; group < PADDED_SIDE / 8; group++) {
        UNROLLED for (int k = 0, box = 8 * group; k < 8; k++, box++)
            columns[group][k] = (vu8)(prefix[vertical->high[box]] - prefix[vertical->low[box]]);
        transpose_quads(columns[group], 8);
    }
}

/* `rows` has a pointer for each voxel of `vertical`; adding `offset` gives the start of the plane's
 * row. */
INLINE void extract_patch(const uint8_t *const *rows, ptrdiff_t offset,
                          const axis_boxes *horizontal, const axis_boxes *vertical, patch means) {
    short_vi32 prefix[MAX_CUBE_SIDE + 8 + 1][PADDED_SIDE / SHORT_LANES],
        sum[PADDED_SIDE / SHORT_LANES] = {0};
    memset(prefix[0], 0, sizeof prefix[0]);
    for (int left = 0; left < horizontal->length; left += U16_LANES) {
        vu8 columns[PADDED_SIDE / 8][8];
        sum_columns(rows, offset + horizontal->start + left, vertical, columns);
        for (int quad = 0; quad < QUADS && left + 8 * quad < horizontal->length; quad++)
            UNROLLED for (int k = 0; k < 8; k++)
                UNROLLED for (int j = 0; j < PADDED_SIDE; j += SHORT_LANES) {
                    const uint8_t *boxes = (const uint8_t *)&columns[j / 8][k] + 16 * quad;
                    sum[j / SHORT_LANES] += load_u16_as_short_i32(boxes + j % 8 * 2);
                    prefix[left + 8 * quad + k + 1][j / SHORT_LANES] = sum[j / SHORT_LANES];
                }
    }
    for (int i = 0; i < PATCH_SIDE; i++) {
        int low = horizontal->low[i], high = horizontal->high[i];
        UNROLLED for (int j = 0; j < PADDED_SIDE; j += SHORT_LANES) {
            short_vi32 box = prefix[high][j / SHORT_LANES] - prefix[low][j / SHORT_LANES];
            short_vi32 height =
                LOAD(short_vi32, vertical->high + j) - LOAD(short_vi32, vertical->low + j);
            STORE(means[i % BAND_WIDTH][i / BAND_WIDTH] + j,
                  __builtin_convertvector(box, short_vf32) /
                      (__builtin_convertvector(height, short_vf32) * (float)(high - low)));
        }
    }
}
