/* Reads an image as groups of 2 x 2 pixels, one group in each lane. */
#pragma once

#include "vectors.h"

/* dx and dy are central differences, so twice the gradient. dx is zero at the left and right
 * borders, and the top and bottom rows are replicated. */
typedef struct {
    vf32 grey[2][2], dx[2][2], dy[2][2];
} pixel_groups;

INLINE pixel_groups load_pixel_groups(const grey_image *image, int x, int y) {
    const uint8_t *top = image->data + 2 * ((ptrdiff_t)y * image->stride + x);
    const uint8_t *bottom = top + image->stride;
    vi32 above = load_u16_as_i32(y ? top - image->stride : top);
    vi32 below = load_u16_as_i32(2 * y + 2 < image->height ? bottom + image->stride : bottom);
    vi32 has_left = iota(x) > 0, has_right = 2 * iota(x) + 2 < image->width;
    pixel_groups groups;
    UNROLLED for (int j = 0; j < 2; j++) {
        const uint8_t *row = j ? bottom : top;
        vi32 left = load_u16_as_i32(row - 1), right = load_u16_as_i32(row + 1);
        groups.grey[j][0] = to_f32(left >> 8), groups.grey[j][1] = to_f32(right & 255);
        groups.dx[j][0] = apply_mask(groups.grey[j][1] - to_f32(left & 255), has_left);
        groups.dx[j][1] = apply_mask(to_f32(right >> 8) - groups.grey[j][0], has_right);
    }
    UNROLLED for (int i = 0; i < 2; i++) {
        groups.dy[0][i] = groups.grey[1][i] - to_f32(i ? above >> 8 : above & 255);
        groups.dy[1][i] = to_f32(i ? below >> 8 : below & 255) - groups.grey[0][i];
    }
    return groups;
}

INLINE float *get_field_row(const flow_field *flow, int plane, int y) {
    return flow->data + ((ptrdiff_t)plane * flow->height + y) * flow->stride;
}
