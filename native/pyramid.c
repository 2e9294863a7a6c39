/* Downsamples frames and upsamples flow between pyramid levels. */
#include "pixel_groups.h"

INLINE int reflect_index(int at, int length) { return at < 0 ? -at : MIN(at, 2 * length - 2 - at); }

INLINE void pyramid_down_body(const grey_image *source, const grey_image *target) {
    /* One vertically blurred row, split into even and odd columns, starting at column -2. */
    uint16_t lines[2][MAX_FLOW_WIDTH / 2 + 2 * CACHE_LINE] = {0};
    for (int y = 0; y < target->height; y++) {
        const uint8_t *rows[5];
        for (int k = 0; k < 5; k++)
            rows[k] = source->data + reflect_index(2 * y + k - 2, source->height) * source->stride;
        for (int x = 0; x < target->width; x += U16_LANES)
            UNROLLED for (int odd = 0; odd < 2; odd++) {
                vu16 r[5];
                UNROLLED for (int k = 0; k < 5; k++)
                    r[k] = LOAD(vu16, rows[k] + 2 * x) >> 8 * odd & 255;
                STORE(lines[odd] + 1 + x, r[0] + r[4] + 4 * (r[1] + r[3]) + 6 * r[2]);
            }
        UNROLLED for (int k = 0; k < 4; k++) {
            int to = k < 2 ? k : source->width + k, from = reflect_index(to - 2, source->width) + 2;
            lines[to % 2][to / 2] = lines[from % 2][from / 2];
        }
        const uint16_t *even = lines[0], *odd = lines[1];
        uint8_t *restrict out = target->data + y * target->stride;
        for (int left = 0; left < target->width; left += VECTOR_BYTES)
#pragma omp simd
            for (int x = left; x < left + VECTOR_BYTES; x++)
                out[x] = (uint16_t)(even[x] + even[x + 2] + 4 * (odd[x] + odd[x + 1]) +
                                    6 * even[x + 1] + 128) >>
                         8;
    }
}

KERNEL(void, , pyramid_down, (const grey_image *source, const grey_image *target), (source, target))

/* Linear interpolation between sample centres; the border is replicated. */
typedef struct {
    int low, high;
    float fraction;
} linear_tap;

INLINE linear_tap compute_linear_tap(int at, int length, int coarse_length) {
    float position = (float)MAX((at + 0.5) * ((double)coarse_length / length) - 0.5, 0.0);
    return (linear_tap){(int)position, MIN((int)position + 1, coarse_length - 1),
                        position - (int)position};
}

INLINE void upsample_flow_body(const flow_field *coarse, const flow_field *fine, float *scratch) {
    linear_tap x_taps[MAX_FLOW_WIDTH / 2];
    int width = fine->width, stride = fine->stride;
    for (int x = 0; x < width; x++) x_taps[x] = compute_linear_tap(x, width, coarse->width);
    for (int plane = 0; plane < 2; plane++) {
        for (int y = 0; y < coarse->height; y++) {
            const float *row = get_field_row(coarse, plane, y);
            float *restrict upsampled = scratch + y * stride;
            for (int x = 0; x < width; x++) {
                float low = row[x_taps[x].low];
                upsampled[x] = low + x_taps[x].fraction * (row[x_taps[x].high] - low);
            }
            for (int x = width; x < stride; x++) upsampled[x] = 0;
        }
        for (int y = 0; y < fine->height; y++) {
            linear_tap y_tap = compute_linear_tap(y, fine->height, coarse->height);
            const float *above = scratch + y_tap.low * stride;
            const float *below = scratch + y_tap.high * stride;
            float *row = get_field_row(fine, plane, y);
            for (int x = 0; x < stride; x += LANES) {
                vf32 top = LOAD(vf32, above + x);
                STORE(row + x, 2 * (top + y_tap.fraction * (LOAD(vf32, below + x) - top)));
            }
        }
    }
}

KERNEL(void, , upsample_flow, (const flow_field *coarse, const flow_field *fine, float *scratch),
       (coarse, fine, scratch))
