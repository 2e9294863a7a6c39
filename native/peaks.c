/* Non-maximum suppression in x, y, t and scale, and sub-voxel interpolation (Moreira 3.2.1). A
 * comparison with NaN is false, so no peak is found next to the border. */
#include "vectors.h"

/* Returns the vertex of the parabola through three samples. It is within half a step, because
 * `middle` is the largest. */
INLINE float interpolate_peak(float previous, float middle, float next) {
    return 0.5f * (next - previous) / ((middle - previous) + (middle - next));
}

/* Returns the lanes of `candidates` whose `value` exceeds all of the 3 x 3 values around
 * `position`, the centre only if `include_centre`. */
INLINE unsigned compare_neighbours(unsigned candidates, vf32 value, const float *position,
                                   int columns, int include_centre) {
    UNROLLED for (int k = 0; k < 9; k++)
        if (include_centre || k != 4)
            candidates &=
                compare_greater(value, LOAD(vf32, position + (k / 3 - 1) * columns + k % 3 - 1));
    return candidates;
}

INLINE unsigned find_maxima(const float *const *samples, int position, int columns,
                            int layer_stride, float min_response) {
    vf32 value = LOAD(vf32, samples[1] + position);
    unsigned candidates = compare_neighbours(compare_greater(value, broadcast(min_response)), value,
                                             samples[1] + position, columns, 0);
    for (int map = 0; map < 9 && candidates; map++)
        if (map != 4)
            candidates = compare_neighbours(
                candidates, value, samples[map % 3] + position + (map / 3 - 1) * layer_stride,
                columns, 1);
    return candidates;
}

INLINE int find_peaks_body(const float *previous, const float *current, const float *next,
                           int layers, int rows, int columns, float min_response, float *peaks) {
    const float *const samples[3] = {previous, current, next};
    int layer_stride = rows * columns, peak_count = 0;
    for (int layer = 1; layer < layers - 1; layer++)
        for (int y = 1; y < rows - 1; y++)
            for (int left = 1; left < columns - 1; left += LANES) {
                int start = layer * layer_stride + y * columns + left;
                unsigned lanes = find_maxima(samples, start, columns, layer_stride, min_response);
                lanes &= (1u << MIN(LANES, columns - 1 - left)) - 1;
                for (; lanes; lanes &= lanes - 1) {
                    int i = __builtin_ctz(lanes), position = start + i;
                    const float *v = current + position;
                    float *peak = peaks + 5 * peak_count++;
                    peak[0] = (float)(left + i) + interpolate_peak(v[-1], *v, v[1]);
                    peak[1] = (float)y + interpolate_peak(v[-columns], *v, v[columns]);
                    peak[2] = interpolate_peak(previous[position], *v, next[position]);
                    peak[3] =
                        (float)layer + interpolate_peak(v[-layer_stride], *v, v[layer_stride]);
                    peak[4] = *v;
                }
            }
    return peak_count;
}

KERNEL(int, return, find_peaks,
       (const float *previous, const float *current, const float *next, int layers, int rows,
        int columns, float min_response, float *peaks),
       (previous, current, next, layers, rows, columns, min_response, peaks))
