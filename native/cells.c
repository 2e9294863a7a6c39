/* Orientation histograms of a flow field and its image, for each cell. */
#include "orientation.h"
#include "pixel_groups.h"

/* A cell's side in flow vectors, so that a cell is one quad wide. */
enum { CELL_VECTORS = CELL_SIZE / 2 };
enum { HIST_FLOW, HIST_FLOW_CHANGE, HIST_X_GRADIENT, HIST_Y_GRADIENT, HIST_IMAGE };

typedef struct {
    grey_image first, second;
    flow_field flow, previous_flow;
} cell_inputs;

/* Central differences; the component across the border is zero. */
INLINE void add_flow_gradient(const flow_field *flow, int plane, int x, int y, vf32 *sums) {
    const float *centre = get_field_row(flow, plane, y) + x;
    int row_offset = y > 0 && y < flow->height - 1 ? flow->stride : 0;
    vi32 inside = (iota(x) > 0) & (iota(x) < flow->width - 1);
    add_to_histogram(apply_mask(LOAD(vf32, centre + 1) - LOAD(vf32, centre - 1), inside),
                     LOAD(vf32, centre + row_offset) - LOAD(vf32, centre - row_offset), 4, sums);
}

INLINE void add_image_gradient(const cell_inputs *in, int x, int y, vf32 *sums, vf32 *change) {
    pixel_groups g = load_pixel_groups(&in->first, x, y),
                 next = load_pixel_groups(&in->second, x, y);
    UNROLLED for (int j = 0; j < 2; j++) {
        int inside = -(2 * y + j > 0 && 2 * y + j < in->first.height - 1);
        UNROLLED for (int i = 0; i < 2; i++) {
            add_to_histogram(g.dx[j][i], apply_mask(g.dy[j][i], (vi32){0} + inside), 4, sums);
            *change += abs_f32(next.grey[j][i] - g.grey[j][i]);
        }
    }
}

INLINE void add_row(const cell_inputs *in, int kind, int x, int y, vf32 *sums, vf32 *change) {
    if (kind == HIST_IMAGE) add_image_gradient(in, x, y, sums, change);
    else if (kind >= HIST_X_GRADIENT)
        add_flow_gradient(&in->flow, kind - HIST_X_GRADIENT, x, y, sums);
    else {
        vf32 motion[2];
        UNROLLED for (int plane = 0; plane < 2; plane++) {
            motion[plane] = LOAD(vf32, get_field_row(&in->flow, plane, y) + x);
            if (kind == HIST_FLOW_CHANGE)
                motion[plane] -= LOAD(vf32, get_field_row(&in->previous_flow, plane, y) + x);
        }
        add_to_histogram(motion[0], motion[1], 4, sums);
    }
}

/* Lane k of quad p of the result is the sum of the lanes in quad p of bins[k]. */
INLINE vf32 sum_cells(const vf32 *bins) {
    vf32 transposed[4];
    transpose_bins(bins, transposed);
    return (transposed[0] + transposed[1]) + (transposed[2] + transposed[3]);
}

INLINE void compute_flow_cells_body(const grey_image *first, const grey_image *second,
                                    const flow_field *flow, const flow_field *previous_flow,
                                    flow_cell *cells) {
    const cell_inputs in = {*first, *second, *flow, *previous_flow};
    for (int top = 0; top < in.flow.height; top += CELL_VECTORS)
        for (int x = 0; x < in.flow.width; x += LANES) {
            vf32 means[HISTOGRAM_COUNT][2], change = {0}, boundaries = {0};
            UNROLLED for (int kind = 0; kind < HISTOGRAM_COUNT; kind++) {
                vf32 sums[BIN_COUNT] = {0};
                _Pragma("GCC unroll 1") for (int y = top; y < top + CELL_VECTORS; y++)
                    add_row(&in, kind, x, y, sums, &change);
                float scale = 1.0f / (kind == HIST_IMAGE ? CELL_SIZE * CELL_SIZE
                                                         : CELL_VECTORS * CELL_VECTORS);
                UNROLLED for (int q = 0; q < 2; q++)
                    means[kind][q] = sum_cells(sums + 4 * q) * scale;
                if (kind == HIST_X_GRADIENT || kind == HIST_Y_GRADIENT)
                    boundaries += means[kind][0] + means[kind][1];
            }
            vf32 activity = sum_cells((vf32[4]){change / (CELL_SIZE * CELL_SIZE), boundaries});
            for (int p = 0; p < QUADS && x + CELL_VECTORS * p < in.flow.width; p++, cells++) {
                UNROLLED for (int k = 0; k < 2 * HISTOGRAM_COUNT; k++)
                    STORE(cells->bins[k / 2] + k % 2 * 4, extract_quad(&means[k / 2][k % 2], p));
                cells->change = activity[4 * p], cells->boundaries = activity[4 * p + 1];
            }
        }
}

KERNEL(void, , compute_flow_cells,
       (const grey_image *first, const grey_image *second, const flow_field *flow,
        const flow_field *previous_flow, flow_cell *cells),
       (first, second, flow, previous_flow, cells))
