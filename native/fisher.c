/* The Fisher vector. With z = (x - mean) / sigma, posterior p and the Gaussian's weight w, the
 * gradients are sum(p z) / sqrt(w) for the means and sum(p (z^2 - 1)) / sqrt(2 w) for the
 * sigmas. */
#include "vectors.h"

INLINE float sum_absolute(const float *values, int count) {
    float partial_sums[MAX_LANES] = {0};
    int vectorized_count = count / MAX_LANES * MAX_LANES;
    for (int i = 0; i < vectorized_count; i += MAX_LANES)
        UNROLLED for (int k = 0; k < MAX_LANES; k += LANES)
            STORE(partial_sums + k,
                  LOAD(vf32, partial_sums + k) + abs_f32(LOAD(vf32, values + i + k)));
    float total = reduce_sum(partial_sums);
    for (int i = vectorized_count; i < count; i++) total += fabsf(values[i]);
    return total;
}

/* Takes signed square roots, scaled so that their squares sum to `squared_norm`. */
INLINE void apply_power_norm(float *values, int count, float squared_norm) {
    float total = sum_absolute(values, count), scale = squared_norm / MAX(total, 1e-12f);
#pragma omp simd
    for (int i = 0; i < count; i++)
        values[i] = copysignf(sqrtf(fabsf(values[i]) * scale), values[i]);
}

INLINE void compute_fisher_vector_body(const float *sums, const float *weights, const float *means,
                                       const float *inverse_sigmas, int gaussian_count,
                                       int dimensions, float occupancy_weight, float *vector) {
    int gradient_length = gaussian_count * dimensions;
    for (int g = 0; g < gaussian_count; g++, sums += 1 + 2 * dimensions) {
        float count = sums[0], scale = 1 / sqrtf(weights[g]);
#pragma omp simd
        for (int k = 0; k < dimensions; k++) {
            int index = g * dimensions + k;
            float first_moment = sums[1 + k], centred = first_moment - count * means[index];
            float squared = sums[1 + dimensions + k] - means[index] * (first_moment + centred);
            float inverse_sigma = inverse_sigmas[index];
            vector[index] = centred * inverse_sigma * scale;
            vector[gradient_length + index] =
                (squared * inverse_sigma * inverse_sigma - count) * (scale * 0.70710678f);
        }
        vector[2 * gradient_length + g] = count;
    }
    apply_power_norm(vector, 2 * gradient_length, 1 - occupancy_weight);
    apply_power_norm(vector + 2 * gradient_length, gaussian_count, occupancy_weight);
}

KERNEL(void, , compute_fisher_vector,
       (const float *sums, const float *weights, const float *means, const float *inverse_sigmas,
        int gaussian_count, int dimensions, float occupancy_weight, float *vector),
       (sums, weights, means, inverse_sigmas, gaussian_count, dimensions, occupancy_weight, vector))
