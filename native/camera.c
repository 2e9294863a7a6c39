/* Estimates camera motion: an affine fit to a grid of flow vectors, by iteratively reweighted least
 * squares initialised from the median. */
#include "pixel_groups.h"

enum { SPACING = 4, ITERATIONS = 3 };
/* Added to each squared error, in pixels: vectors with smaller errors get about equal weights. */
static const float EPSILON = 0.1f;

/* Arrays of `count` values, padded with zeros: the regressors x, y and 1, then the flow's x and
 * y. */
enum { TERMS = 3, SERIES = TERMS + 2 };
typedef struct {
    float *series[SERIES];
    int count;
} fit_samples;

/* Maps a float's bits to an integer with the same ordering. It is its own inverse. */
#define TO_ORDERED(bits) ((bits) ^ ((bits) >> 31 & INT32_MAX))

/* Binary search for the largest value that has at most half of `values` below it. */
INLINE float find_median(const float *values, int count) {
    int32_t median = INT32_MIN;
    for (int64_t bit = 1LL << 31; bit; bit >>= 1) {
        int32_t trial = (int32_t)(median + bit), below_count = 0;
        vi32 lane_counts = {0};
        for (int i = 0; i < count; i += LANES)
            lane_counts -= (TO_ORDERED(LOAD(vi32, values + i)) < trial) & (iota(i) < count);
        for (int k = 0; k < LANES; k++) below_count += lane_counts[k];
        if (below_count <= count / 2) median = trial;
    }
    median = TO_ORDERED(median);
    return LOAD(float, &median);
}

/* Returns the offset from the centre, in units of the field's width. */
INLINE float normalize_coordinate(const flow_field *flow, int position, int length) {
    return ((float)position - (float)(length - 1) / 2) / (float)flow->width;
}

INLINE fit_samples sample_flow(const flow_field *flow, float time_scale, float *scratch) {
    int rows = (flow->height + 1) / SPACING, columns = (flow->width + 1) / SPACING;
    int length = ROUND_UP(rows * columns, MAX_LANES);
    fit_samples s = {.count = 0};
    memset(scratch, 0, SERIES * length * sizeof *scratch);
    for (int k = 0; k < SERIES; k++) s.series[k] = scratch + k * length;
    for (int y = SPACING / 2; y < flow->height; y += SPACING)
        for (int x = SPACING / 2; x < flow->width; x += SPACING, s.count++) {
            s.series[0][s.count] = normalize_coordinate(flow, x, flow->width);
            s.series[1][s.count] = normalize_coordinate(flow, y, flow->height);
            s.series[2][s.count] = 1;
            for (int plane = 0; plane < 2; plane++)
                s.series[TERMS + plane][s.count] = get_field_row(flow, plane, y)[x] * time_scale;
        }
    return s;
}

INLINE void refit_affine(const fit_samples *s, float affine[2][TERMS]) {
    float partial_sums[TERMS][SERIES][MAX_LANES] = {0};
    for (int i = 0; i < s->count; i += LANES) {
        vf32 v[SERIES], squares = broadcast(EPSILON);
        UNROLLED for (int k = 0; k < SERIES; k++) v[k] = LOAD(vf32, s->series[k] + i);
        UNROLLED for (int plane = 0; plane < 2; plane++) {
            const float *c = affine[plane];
            vf32 error = v[TERMS + plane] - (c[0] * v[0] + c[1] * v[1] + c[2]);
            squares += error * error;
        }
        UNROLLED for (int j = 0; j < TERMS; j++)
            UNROLLED for (int k = 0; k < SERIES; k++) {
                float *partial_sum = partial_sums[j][k] + i % MAX_LANES;
                STORE(partial_sum, LOAD(vf32, partial_sum) + v[j] / squares * v[k]);
            }
    }
    /* Gauss-Jordan elimination; a positive definite matrix needs no pivoting. */
    double sums[TERMS][SERIES];
    for (int j = 0; j < TERMS; j++)
        for (int k = 0; k < SERIES; k++) sums[j][k] = reduce_sum(partial_sums[j][k]);
    for (int pivot = 0; pivot < TERMS; pivot++) {
        if (!(sums[pivot][pivot] > 0)) return;
        for (int j = 0; j < TERMS; j++) {
            double factor = j == pivot ? 0 : sums[j][pivot] / sums[pivot][pivot];
            for (int k = 0; k < SERIES; k++) sums[j][k] -= factor * sums[pivot][k];
        }
    }
    for (int plane = 0; plane < 2; plane++)
        for (int j = 0; j < TERMS; j++)
            affine[plane][j] = (float)(sums[j][TERMS + plane] / sums[j][j]);
}

INLINE void remove_camera_motion_body(const flow_field *field, float time_scale, float *scratch) {
    const flow_field flow = *field;
    fit_samples s = sample_flow(&flow, time_scale, scratch);
    float affine[2][TERMS] = {0};
    for (int plane = 0; plane < 2; plane++)
        affine[plane][2] = find_median(s.series[TERMS + plane], s.count);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) refit_affine(&s, affine);
    for (int plane = 0; plane < 2; plane++)
        for (int y = 0; y < flow.height; y++) {
            const float *c = affine[plane];
            float *row = get_field_row(&flow, plane, y), slope = c[0] / (float)flow.width;
            float intercept = c[0] * normalize_coordinate(&flow, 0, flow.width) +
                              c[1] * normalize_coordinate(&flow, y, flow.height) + c[2];
            for (int x = 0; x < flow.width; x += LANES) {
                vf32 camera_motion = intercept + slope * to_f32(iota(x));
                STORE(row + x, LOAD(vf32, row + x) * time_scale - camera_motion);
            }
        }
}

KERNEL(void, , remove_camera_motion, (const flow_field *flow, float time_scale, float *scratch),
       (flow, time_scale, scratch))
