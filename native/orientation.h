/* Orientation histograms, computed without an arctangent. */
#pragma once

#include "vectors.h"

/* Decomposes (dx, dy) into the two enclosing directions, 45 degrees apart, and adds the components
 * to their bins. `opposite_offset` is 4, or 0 to put opposite directions in the same bin. */
INLINE void add_to_histogram(vf32 dx, vf32 dy, int opposite_offset, vf32 *sums) {
    /* The diagonal projections are the axis components of the vector rotated by 45 degrees. */
    vf32 projections[4] = {dx, 0.70710678f * (dx + dy), dy, 0.70710678f * (dy - dx)};
    UNROLLED for (int bin = 0; bin < 4; bin++) {
        vf32 perpendicular = abs_f32(projections[bin ^ 2]);
        sums[bin] += max_f32(projections[bin] - perpendicular, broadcast(0));
        sums[bin + opposite_offset] -= min_f32(projections[bin] + perpendicular, broadcast(0));
    }
}

/* The input is four bins, with one lane for each position. In the output, quad p of transposed[k]
 * holds the four bins of position 4 p + k. */
INLINE void transpose_bins(const vf32 *bins, vf32 *transposed) {
    vu8 square[4];
    UNROLLED for (int k = 0; k < 4; k++) square[k] = (vu8)bins[k];
    transpose_quads(square, 4);
    UNROLLED for (int k = 0; k < 4; k++) transposed[k] = (vf32)square[k];
}
