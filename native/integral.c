/* The next plane of the integral video (Moreira, equation 3.2). */
#include "volume.h"

/* Sums the pixels to the left of each group of GRID_STEP. This is the only serial step. */
INLINE void compute_prefix_sums(const uint8_t *pixels, int columns, uint32_t *restrict prefix) {
    for (int j = 0; j < columns; j += LANES) {
        vu32 group = LOAD(vu32, pixels + GRID_STEP * j);
        vu32 pairs = (group & 0xff00ff) + (group >> 8 & 0xff00ff);
        STORE(prefix + j, (pairs & 0xffff) + (pairs >> 16));
    }
    uint32_t running = 0;
    for (int j = 0; j < columns; j += MAX_LANES)
        UNROLLED for (int k = j; k < j + MAX_LANES; k++) {
            uint32_t group_sum = prefix[k];
            prefix[k] = running, running += group_sum;
        }
}

INLINE void integrate_frame_body(integral_plane *plane, const video_volume *video,
                                 uint32_t *scratch) {
    int columns = plane->columns;
    const uint8_t *pixels = get_mirrored_frame(video, plane->frames++);
    uint32_t *sums = plane->sums, *above = scratch, *prefix = scratch + GRID_STEP * columns;
    memset(above, 0, GRID_STEP * columns * sizeof *above);
    for (int y = 0; y < plane->height; y++, pixels += get_row_stride(video)) {
        compute_prefix_sums(pixels, columns, prefix);
        sums += GRID_STEP * columns;
        for (int j = 0; j < columns; j += LANES) {
            vu32 group = LOAD(vu32, pixels + GRID_STEP * j), left = LOAD(vu32, prefix + j);
            UNROLLED for (int phase = 0; phase < GRID_STEP; phase++) {
                int index = phase * columns + j;
                vu32 frame_sum = LOAD(vu32, above + index) + left;
                STORE(above + index, frame_sum);
                prefetch(sums + index, PREFETCH_BYTES);
                STORE(sums + index, LOAD(vu32, sums + index) + frame_sum);
                left += group >> 8 * phase & 255;
            }
        }
    }
}

KERNEL(void, , integrate_frame,
       (integral_plane * plane, const video_volume *video, uint32_t *scratch),
       (plane, video, scratch))
