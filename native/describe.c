/* The descriptor: 4 x 4 cells of gradient sums on each plane through a point (Moreira 3.2.2). */
#include "orientation.h"
#include "patch.h"

enum { SAMPLES = BAND_COUNT * BAND_WIDTH, STRIP_LENGTH = BAND_COUNT * PADDED_SIDE };
/* The standard deviation of the Gaussian that weights the samples, in samples. */
static const float SIGMA = 6.6f;
/* Prevents a nearly flat patch from being normalised to unit length. */
static const float NORM_EPSILON = 1.0f;

INLINE int count_bins(int form) { return form == FORM_SIGNED_HOG ? 8 : 4; }

/* Sums the Haar responses across a band, for LANES positions along the strip. */
INLINE void sum_gradients(patch means, patch weights, int offset, int form, vf32 *sums) {
    UNROLLED for (int i = 0; i < BAND_WIDTH; i++) {
        const float *left = (const float *)means[i] + offset;
        const float *right = (const float *)means[(i + 1) % BAND_WIDTH] +
                             (i + 1) / BAND_WIDTH * PADDED_SIDE + offset;
        vf32 top_left = LOAD(vf32, left), bottom_left = LOAD(vf32, left + 1);
        vf32 top_right = LOAD(vf32, right), bottom_right = LOAD(vf32, right + 1);
        vf32 weight = LOAD(vf32, (const float *)weights[i] + offset);
        vf32 dx = weight * ((top_right - top_left) + (bottom_right - bottom_left));
        vf32 dy = weight * ((bottom_left - top_left) + (bottom_right - top_right));
        if (form == FORM_SURF)
            sums[0] += dx, sums[1] += dy, sums[2] += abs_f32(dx), sums[3] += abs_f32(dy);
        else add_to_histogram(dx, dy, count_bins(form) - 4, sums);
    }
}

INLINE void describe_patch(patch means, patch weights, int form, float *out) {
    int quad_count = count_bins(form) / 4;
    vf32 transposed[STRIP_LENGTH / LANES][2][4];
    for (int offset = 0; offset < STRIP_LENGTH; offset += LANES) {
        vf32 sums[BIN_COUNT] = {0};
        sum_gradients(means, weights, offset, form, sums);
        UNROLLED for (int q = 0; q < quad_count; q++)
            transpose_bins(sums + 4 * q, transposed[offset / LANES][q]);
    }
    f32x4 cells[BAND_COUNT * BAND_COUNT * 2], squares[BAND_COUNT] = {0};
    UNROLLED for (int index = 0; index < BAND_COUNT * BAND_COUNT; index++)
        UNROLLED for (int q = 0; q < quad_count; q++) {
            f32x4 sum = {0};
            UNROLLED for (int j = 0; j < BAND_WIDTH; j++) {
                int offset = index % BAND_COUNT * PADDED_SIDE + index / BAND_COUNT * BAND_WIDTH + j;
                sum += extract_quad(&transposed[offset / LANES][q][offset % 4], offset % LANES / 4);
            }
            cells[index * quad_count + q] = sum, squares[index % BAND_COUNT] += sum * sum;
        }
    float scale = 1.0f / sqrtf(NORM_EPSILON * NORM_EPSILON + reduce_sum((const float *)squares));
    for (int i = 0; i < BAND_COUNT * BAND_COUNT * quad_count; i++)
        STORE(out + 4 * i, cells[i] * scale);
}

INLINE int round_to_int(double coordinate) { return (int)(coordinate + 0.5); }

INLINE void describe_cubes_body(const video_volume *video, const double *points, int count,
                                int planes, int form, float *descriptors) {
    patch weights __attribute__((aligned(CACHE_LINE))) = {0},
                  means __attribute__((aligned(CACHE_LINE))) = {0};
    float gaussian[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        float distance = ((float)i - (SAMPLES - 1) / 2.0f) / SIGMA;
        gaussian[i] = expf(-0.5f * distance * distance);
    }
    for (int i = 0; i < SAMPLES; i++)
        for (int j = 0; j < SAMPLES; j++)
            weights[i % BAND_WIDTH][i / BAND_WIDTH][j] = gaussian[i] * gaussian[j];

    for (const double *point = points; point < points + 4 * (ptrdiff_t)count; point += 4) {
        /* Each plane is one voxel thick. Its rows follow y in the xy plane, and t in the others. */
        const uint8_t *rows[MAX_CUBE_SIDE + 1], *frames[MAX_CUBE_SIDE + 1];
        const uint8_t *frame = get_frame(video, round_to_int(point[2]));
        axis_boxes x, y, t;
        compute_boxes(&x, point[0], point[3], 0, video->width);
        compute_boxes(&y, point[1], point[3], 0, video->height);
        for (int j = 0; j < y.length; j++) rows[j] = frame + (y.start + j) * get_row_stride(video);
        if (planes > 1) {
            compute_boxes(&t, point[2], point[3], INT32_MIN, INT32_MAX);
            for (int j = 0; j < t.length; j++) frames[j] = get_mirrored_frame(video, t.start + j);
        }
        ptrdiff_t offsets[3] = {0, round_to_int(point[1]) * get_row_stride(video),
                                get_transpose_offset(video) +
                                    round_to_int(point[0]) * get_column_stride(video)};
        for (int j = 0; planes > 1 && j < t.length; j++)
            UNROLLED for (int end = 0; end < 2; end++) {
                prefetch(frames[j], offsets[1] + x.start + end * x.length);
                prefetch(frames[j], offsets[2] + y.start + end * y.length);
            }
        for (int plane = 0; plane < planes; plane++) {
            extract_patch(plane ? frames : rows, offsets[plane], plane == 2 ? &y : &x,
                          plane ? &t : &y, means);
            /* A constant form lets the compiler drop the branches from the inner loop. */
            if (form == FORM_SURF) describe_patch(means, weights, FORM_SURF, descriptors);
            else if (form == FORM_HOG) describe_patch(means, weights, FORM_HOG, descriptors);
            else describe_patch(means, weights, FORM_SIGNED_HOG, descriptors);
            descriptors += BAND_COUNT * BAND_COUNT * count_bins(form);
        }
    }
}

KERNEL(void, , describe_cubes,
       (const video_volume *video, const double *points, int count, int planes, int form,
        float *descriptors),
       (video, points, count, planes, form, descriptors))
