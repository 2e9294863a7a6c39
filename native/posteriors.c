/* PCA projection, posteriors and the sufficient statistics of a Fisher vector (Moreira 3.1.2). */
#include "vectors.h"

/* A tile of the product, TILE_ROWS rows by two vectors, stays in registers. */
enum { TILE_ROWS = VECTOR_BYTES == 64 ? 8 : 4 };
/* Relative to a point's most likely Gaussian. A smaller posterior would be lost to single-precision
 * rounding when added to the largest. Few Gaussians exceed it. */
static const float MIN_LOG_POSTERIOR = -17;

/* Rounds `count` up to a multiple of TILE_ROWS. */
INLINE void multiply_matrix(const float *rows, ptrdiff_t stride, int count, packed_matrix matrix,
                            float *product) {
    int width = matrix.panels * PANEL_WIDTH;
    for (int left = 0; left < width; left += 2 * LANES) {
        const float *panel = matrix.data +
                             (ptrdiff_t)left / PANEL_WIDTH * PANEL_WIDTH * matrix.depth +
                             left % PANEL_WIDTH;
        for (int top = 0; top < count; top += TILE_ROWS) {
            vf32 sums[TILE_ROWS][2] = {0};
            for (int k = 0; k < matrix.depth; k++) {
                vf32 a = LOAD(vf32, panel + k * PANEL_WIDTH);
                vf32 b = LOAD(vf32, panel + k * PANEL_WIDTH + LANES);
                UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
                    float factor = rows[(top + r) * stride + k];
                    sums[r][0] += factor * a, sums[r][1] += factor * b;
                }
            }
            UNROLLED for (int r = 0; r < 2 * TILE_ROWS; r++)
                STORE(product + (top + r / 2) * width + left + r % 2 * LANES, sums[r / 2][r % 2]);
        }
    }
}

INLINE void project_rows_body(const float *rows, ptrdiff_t stride, int count, const float *centre,
                              const packed_matrix *basis, float *points, float *scratch) {
    int depth = basis->depth;
    for (ptrdiff_t top = 0; top < count; top += BATCH_ROWS) {
        int batch_count = MIN(BATCH_ROWS, count - top);
        for (int r = 0; r < batch_count; r++)
#pragma omp simd
            for (int k = 0; k < depth; k++)
                scratch[r * depth + k] = rows[(top + r) * stride + k] - centre[k];
        multiply_matrix(scratch, depth, batch_count, *basis,
                        points + top * basis->panels * PANEL_WIDTH);
    }
}

KERNEL(void, , project_rows,
       (const float *rows, ptrdiff_t stride, int count, const float *centre,
        const packed_matrix *basis, float *points, float *scratch),
       (rows, stride, count, centre, basis, points, scratch))

/* exp(x) for -80 < x <= 0: a power of two, times a Taylor series in the remainder. */
INLINE vf32 compute_exp(vf32 x) {
    vi32 exponent = to_i32(x * 1.44269504f - 0.5f);
    vf32 remainder = (x - to_f32(exponent) * 0.693359375f) + to_f32(exponent) * 2.12194440e-4f;
    vf32 series = broadcast(1.0f / 5040);
    static const float COEFFICIENTS[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLLED for (int k = 0; k < 7; k++) series = series * remainder + COEFFICIENTS[k];
    return series * (vf32)((exponent + 127) << 23);
}

/* Converts `logs` to unnormalised posteriors and stores their normalisation factor in `scale`.
 * Lists the Gaussians above MIN_LOG_POSTERIOR in `active`, and returns their count. */
INLINE int find_active_gaussians(float *logs, int gaussian_count, int *active, float *scale) {
    vf32 lane_maxima = LOAD(vf32, logs);
    for (int g = LANES; g < gaussian_count; g += LANES)
        lane_maxima = max_f32(LOAD(vf32, logs + g), lane_maxima);
    float maximum = lane_maxima[0], partial_sums[MAX_LANES] = {0};
    UNROLLED for (int k = 1; k < LANES; k++) maximum = MAX(maximum, lane_maxima[k]);
    int count = 0;
    for (int first = 0; first < gaussian_count; first += 64) {
        uint64_t bits = 0;
        for (int g = first; g < MIN(first + 64, gaussian_count); g += LANES) {
            vf32 relative = LOAD(vf32, logs + g) - maximum, cutoff = broadcast(MIN_LOG_POSTERIOR);
            vf32 posterior = apply_mask(compute_exp(max_f32(relative, cutoff)), relative > cutoff);
            bits |= (uint64_t)compare_greater(relative, cutoff) << (g - first);
            STORE(logs + g, posterior);
            STORE(partial_sums + g % MAX_LANES,
                  LOAD(vf32, partial_sums + g % MAX_LANES) + posterior);
        }
        for (; bits; bits &= bits - 1) active[count++] = first + __builtin_ctzll(bits);
    }
    *scale = 1 / reduce_sum(partial_sums);
    /* Only a NaN has no active Gaussian, and it must propagate to the sums. */
    if (!count) active[count++] = 0;
    return count;
}

INLINE void accumulate_statistics_body(const float *points, ptrdiff_t stride, int count,
                                       const packed_matrix *density, float *sums, float *scratch) {
    int dimensions = density->depth / 2, length = ROUND_UP(density->depth, MAX_LANES);
    int gaussian_count = density->panels * PANEL_WIDTH;
    float *powers = scratch, *logs = powers + BATCH_ROWS * length;
    int *active = (int *)(logs + BATCH_ROWS * gaussian_count);
    for (ptrdiff_t top = 0; top < count; top += BATCH_ROWS) {
        int batch_count = MIN(BATCH_ROWS, count - top);
        for (int r = 0; r < batch_count; r++) {
            const float *x = points + (top + r) * stride;
            float *row_powers = powers + r * length;
            row_powers[0] = 1;
#pragma omp simd
            for (int k = 0; k < dimensions; k++)
                row_powers[1 + k] = x[k], row_powers[1 + dimensions + k] = x[k] * x[k];
        }
        multiply_matrix(powers, length, batch_count, *density, logs);
        for (int r = 0; r < batch_count; r++) {
            float scale, *posteriors = logs + r * gaussian_count, *row_powers = powers + r * length;
            int active_count = find_active_gaussians(posteriors, gaussian_count, active, &scale);
            for (int i = 0; i < active_count; i++) {
                float posterior = posteriors[active[i]] * scale, *row = sums + active[i] * length;
                for (int k = 0; k < length; k += LANES)
                    STORE(row + k, LOAD(vf32, row + k) + posterior * LOAD(vf32, row_powers + k));
            }
        }
    }
}

KERNEL(void, , accumulate_statistics,
       (const float *points, ptrdiff_t stride, int count, const packed_matrix *density, float *sums,
        float *scratch),
       (points, stride, count, density, sums, scratch))
