/* The determinant of the space-time Hessian, from six cuboid filters (Moreira 3.2.1).
 *
 * Each filter is a product of three profiles, one for each axis. With lobe l = size / 3:
 *   flat   +1 over 2l - 1 voxels
 *   slope  -1 over l, 0 on the centre, +1 over l
 *   curve  +1, -2, +1 over l each
 * Applied to an integral, a profile has one weight at each offset where its value changes.
 *
 * Each plane of the integral video is added to all the filters that need it while it is still in
 * the cache, so no earlier plane is kept. */
#include "vectors.h"

enum { FLAT, SLOPE, CURVE };
enum { XX, YY, TT, XY, XT, YT };
static const int PROFILES[FILTER_COUNT][3] = {
    {CURVE, FLAT, FLAT},  {FLAT, CURVE, FLAT},  {FLAT, FLAT, CURVE},
    {SLOPE, SLOPE, FLAT}, {SLOPE, FLAT, SLOPE}, {FLAT, SLOPE, SLOPE},
};
/* Compensates for the box filters' error against true Gaussian derivatives, as in SURF. */
static const float MIXED_WEIGHT = 0.9f;

typedef struct {
    int count, offset[4], weight[4];
} profile;

INLINE profile make_profile(int kind, int lobe) {
    int half = lobe / 2;
    if (kind == FLAT) return (profile){2, {1 - lobe, lobe}, {-1, 1}};
    if (kind == SLOPE) return (profile){4, {-lobe, 0, 1, lobe + 1}, {1, -1, -1, 1}};
    return (profile){4, {-half - lobe, -half, half + 1, half + lobe + 1}, {-1, 3, -3, 1}};
}

/* The positions where the filters of one size fit: `rows` x `columns` words, from (origin,
 * origin). */
typedef struct {
    int size, step, origin, rows, columns;
} sampling_grid;

INLINE ptrdiff_t count_filter_words(const sampling_grid *grid) {
    return (ptrdiff_t)grid->rows * ROUND_UP(grid->columns, MAX_LANES);
}

/* Time is mirrored at the start, so plane -t is the negative of plane t. */
INLINE int get_temporal_weight(int kind, int lobe, int time, int plane) {
    profile t = make_profile(kind, lobe);
    int weight = 0;
    for (int k = 0; k < t.count; k++)
        weight += t.weight[k] * ((time + t.offset[k] == plane) - (time + t.offset[k] == -plane));
    return weight;
}

INLINE void add_plane(const integral_plane *plane, sampling_grid grid, const int *kinds,
                      uint32_t weight, uint32_t *sums) {
    profile x = make_profile(kinds[0], grid.size / 3), y = make_profile(kinds[1], grid.size / 3);
    ptrdiff_t stride = GRID_STEP * plane->columns, x_offsets[4];
    UNROLLED for (int i = 0; i < x.count; i++) {
        int column = grid.origin + x.offset[i];
        x_offsets[i] = column % GRID_STEP * plane->columns + column / GRID_STEP;
    }
    const uint32_t *row = plane->sums + grid.origin * stride;
    for (int r = 0; r < grid.rows; r++, row += grid.step * stride) {
        for (int left = 0; left < grid.columns; left += LANES) {
            vu32 total = {0};
            prefetch(sums + left, PREFETCH_BYTES);
            UNROLLED for (int j = 0; j < y.count; j++) {
                const uint32_t *corners = row + y.offset[j] * stride + left;
                vu32 row_sum = {0};
                UNROLLED for (int i = 0; i < x.count; i++)
                    row_sum += (uint32_t)x.weight[i] * LOAD(vu32, corners + x_offsets[i]);
                total += (uint32_t)y.weight[j] * row_sum;
            }
            STORE(sums + left, LOAD(vu32, sums + left) + weight * total);
        }
        sums += ROUND_UP(grid.columns, MAX_LANES);
    }
}

/* Also zeroes `sums` for the next time sample. */
INLINE void compute_determinants(sampling_grid grid, uint32_t *sums, float *responses,
                                 int columns) {
    float norm = 1.0f / ((float)grid.size * grid.size * grid.size), mixed = norm * MIXED_WEIGHT;
    int column_step = grid.step / GRID_STEP;
    responses += grid.origin / grid.step * (columns + 1);
    for (int y = 0; y < grid.rows;
         y++, responses += columns, sums += ROUND_UP(grid.columns, MAX_LANES))
        for (int left = 0; left < grid.columns; left += LANES) {
            vf32 h[FILTER_COUNT];
            UNROLLED for (int f = 0; f < FILTER_COUNT; f++) {
                uint32_t *filter_sums = sums + f * count_filter_words(&grid) + left;
                h[f] = to_f32(LOAD(vi32, filter_sums)) * (f < XY ? norm : mixed);
                STORE(filter_sums, (vu32){0});
            }
            /* The sign differs between bright and dark blobs, and both are detected. */
            vf32 response = abs_f32(h[XX] * (h[YY] * h[TT] - h[YT] * h[YT]) -
                                    h[XY] * (h[XY] * h[TT] - h[YT] * h[XT]) +
                                    h[XT] * (h[XY] * h[YT] - h[YY] * h[XT]));
            int end = MIN(left + LANES, grid.columns);
            if (column_step == 1 && end == left + LANES) STORE(responses + left, response);
            else
                for (int x = ROUND_UP(left, column_step), output_index = x / column_step; x < end;
                     x += column_step)
                    responses[output_index++] = response[x - left];
        }
}

INLINE void update_hessian_body(const integral_plane *plane, const octave_filters *filters) {
    int step = filters->step, plane_index = plane->frames;
    int rows = (plane->height + step - 1) / step, columns = (plane->width + step - 1) / step;
    uint32_t *next_sums = filters->sums;
    for (int layer = 0; layer < filters->layers; layer++) {
        int size = filters->sizes[layer], radius = size / 2, origin = ROUND_UP(radius, step);
        if (origin + radius >= MIN(plane->width, plane->height)) continue;
        sampling_grid grid = {size, step, origin, (plane->height - 1 - radius - origin) / step + 1,
                              (plane->width - 1 - radius - origin) / GRID_STEP + 1};
        /* The slots are a ring buffer. Time sample 0 completes late, so it has its own slot. */
        int slots = size / step + 1;
        uint32_t *layer_sums = next_sums;
        next_sums += (slots + 1) * FILTER_COUNT * count_filter_words(&grid);

        int first = plane_index > step + radius ? (plane_index - radius - 2) / step + 2 : 0;
        for (int sample = first; (sample - 1) * step - radius <= plane_index; sample++) {
            int time = (sample - 1) * step, slot = sample ? 1 + sample % slots : 0;
            uint32_t *sums = layer_sums + slot * FILTER_COUNT * count_filter_words(&grid);
            UNROLLED for (int f = 0; f < FILTER_COUNT; f++) {
                int weight = get_temporal_weight(PROFILES[f][2], size / 3, time, plane_index);
                if (weight)
                    add_plane(plane, grid, PROFILES[f], weight,
                              sums + f * count_filter_words(&grid));
            }
            if (plane_index == MAX(time + radius + 1, radius - time)) {
                ptrdiff_t map = sample % filters->sample_slots * filters->layers + layer;
                compute_determinants(grid, sums, filters->responses + map * rows * columns,
                                     columns);
            }
        }
    }
}

KERNEL(void, , update_hessian, (const integral_plane *plane, const octave_filters *filters),
       (plane, filters))
