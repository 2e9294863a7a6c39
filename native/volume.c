/* Stores a frame both row-major and transposed, so that every plane through a cube is read
 * contiguously. */
#include "volume.h"

INLINE void push_frame_body(const video_volume *video, const uint8_t *frame) {
    uint8_t *rows = get_frame(video, video->frames);
    for (int y = 0; y < video->height; y++) {
        uint8_t *row = rows + y * get_row_stride(video);
        /* The slot was evicted from the cache long ago. */
        for (int x = 0; x < video->width; x += CACHE_LINE)
            prefetch(row + x, PREFETCH_BYTES), prefetch(row + x, get_transpose_offset(video));
        memcpy(row, frame + (ptrdiff_t)y * video->width, video->width);
    }
    transpose_bytes(rows, get_row_stride(video), video->height, video->width,
                    rows + get_transpose_offset(video), get_column_stride(video));
}

KERNEL(void, , push_frame, (const video_volume *video, const uint8_t *frame), (video, frame))
