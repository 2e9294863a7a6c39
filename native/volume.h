/* Addressing in the ring buffer of frames. */
#pragma once

#include "vectors.h"

INLINE ptrdiff_t get_row_stride(const video_volume *video) {
    return ROUND_UP(video->width, CACHE_LINE);
}
INLINE ptrdiff_t get_column_stride(const video_volume *video) {
    return ROUND_UP(video->height, CACHE_LINE);
}

/* The offset from a frame's row-major copy to its transposed copy. */
INLINE ptrdiff_t get_transpose_offset(const video_volume *video) {
    return get_row_stride(video) * get_column_stride(video);
}

INLINE uint8_t *get_frame(const video_volume *video, int time) {
    return video->pixels + (ptrdiff_t)(time % video->slots) * video->slot_bytes;
}

INLINE const uint8_t *get_mirrored_frame(const video_volume *video, int time) {
    while (time < 0 || time >= video->frames)
        time = time < 0 ? -1 - time : 2 * video->frames - 1 - time;
    return get_frame(video, time);
}
