/* Dense Lucas-Kanade flow on one level of a pyramid.
 *
 * With g the gradient of the first frame, e the error after warping the second by the flow f, and
 * <.> a blur, each iteration solves
 *   (<g g'> + s I) f_new = <g (g'f - e)> + s f.
 * The regularization s keeps textureless areas at the flow that the coarser level found. */
#include "pixel_groups.h"

/* Scratch plane indices: three inputs of the blur, three for the tensor <g g'> + s I, and four for
 * the stacked second frame. */
enum { UNBLURRED = 0, TENSOR = 3, STACKED = 6 };

typedef struct {
    grey_image first;
    flow_field flow;
    float *planes;
} flow_context;

INLINE ptrdiff_t get_scratch_stride(const flow_context *ctx) {
    return ctx->flow.stride + MAX_LANES;
}

INLINE float *get_scratch_row(const flow_context *ctx, int plane, int y) {
    return ctx->planes + ((ptrdiff_t)plane * (ctx->flow.height + 1) + y) * get_scratch_stride(ctx) +
           MAX_LANES;
}

INLINE void replicate_border(const flow_context *ctx, int planes, int y) {
    for (int plane = 0; plane < planes; plane++) {
        float *row = get_scratch_row(ctx, UNBLURRED + plane, y), *end = row + ctx->flow.width;
        row[-2] = row[-1] = row[0], end[1] = end[0] = end[-1];
    }
}

/* The state of a separable blur with weights 1 2 2 2 1, which slides down a plane. */
typedef struct {
    vf32 rows[5];
} blur_window;

INLINE vf32 apply_blur_taps(const vf32 *v) { return (v[0] + v[4]) + 2 * (v[1] + v[2] + v[3]); }

/* Reads row y + 2, and returns the blurred row y. The first call must have y = -4. */
INLINE vf32 advance_blur(blur_window *w, const flow_context *ctx, int plane, int x, int y) {
    const float *row =
        get_scratch_row(ctx, UNBLURRED + plane, MAX(0, MIN(y + 2, ctx->flow.height - 1))) + x;
    vf32 values[5];
    UNROLLED for (int k = 0; k < 5; k++) values[k] = LOAD(vf32, row + k - 2);
    UNROLLED for (int k = 0; k < 4; k++) w->rows[k] = w->rows[k + 1];
    w->rows[4] = apply_blur_taps(values);
    return apply_blur_taps(w->rows) / 64;
}

INLINE vf32 sum_products(vf32 a[2][2], vf32 b[2][2]) {
    return (a[0][0] * b[0][0] + a[0][1] * b[0][1]) + (a[1][0] * b[1][0] + a[1][1] * b[1][1]);
}

INLINE void compute_tensor(const flow_context *ctx, float regularization) {
    for (int y = 0; y < ctx->flow.height; y++) {
        for (int x = 0; x < ctx->flow.width; x += LANES) {
            pixel_groups g = load_pixel_groups(&ctx->first, x, y);
            STORE(get_scratch_row(ctx, UNBLURRED, y) + x, sum_products(g.dx, g.dx) / 4);
            STORE(get_scratch_row(ctx, UNBLURRED + 1, y) + x, sum_products(g.dx, g.dy) / 4);
            STORE(get_scratch_row(ctx, UNBLURRED + 2, y) + x, sum_products(g.dy, g.dy) / 4);
        }
        replicate_border(ctx, 3, y);
    }
    for (int k = 0; k < 3; k++)
        for (int x = 0; x < ctx->flow.width; x += LANES) {
            blur_window w = {0};
            for (int y = -4; y < ctx->flow.height; y++) {
                vf32 blurred = advance_blur(&w, ctx, k, x, y) + (k == 1 ? 0 : regularization);
                if (y >= 0) STORE(get_scratch_row(ctx, TENSOR + k, y) + x, blurred);
            }
        }
}

/* Packs each pixel and the two below it into one word, so that one quad holds all the pixels that a
 * warped group reads. */
INLINE void stack_rows(const flow_context *ctx, grey_image second) {
    for (int y = 0; y < second.height - 2; y++) {
        const uint8_t *row = second.data + y * second.stride;
        float *out = get_scratch_row(ctx, STACKED, 2 * y);
        for (int x = 0; x < second.width; x += LANES) {
            vi32 stack = {0};
            UNROLLED for (int k = 0; k < 3; k++)
                stack |= load_u8_as_i32(row + k * second.stride + x) << 8 * k;
            STORE(out + x, stack);
        }
    }
}

/* Bilinearly samples the second frame at the four pixels of each group, from the 3 x 3 pixels at
 * `offsets` in `stacked`. */
INLINE void warp_groups(const float *stacked, const int32_t *offsets, vf32 fraction_x,
                        vf32 fraction_y, vf32 warped[2][2]) {
    vu8 columns[4];
    UNROLLED for (int k = 0; k < 4; k++) {
        const void *addresses[QUADS];
        UNROLLED for (int quad = 0; quad < QUADS; quad++)
            addresses[quad] = stacked + offsets[4 * quad + k];
        columns[k] = gather_quads(addresses);
    }
    transpose_quads(columns, 4);
    vf32 interpolated[3][2];
    UNROLLED for (int j = 0; j < 3; j++) {
        vf32 row[3];
        UNROLLED for (int i = 0; i < 3; i++) row[i] = to_f32((vi32)columns[i] >> 8 * j & 255);
        UNROLLED for (int i = 0; i < 2; i++)
            interpolated[j][i] = row[i] + fraction_x * (row[i + 1] - row[i]);
    }
    UNROLLED for (int j = 0; j < 2; j++)
        UNROLLED for (int i = 0; i < 2; i++)
            warped[j][i] =
                interpolated[j][i] + fraction_y * (interpolated[j + 1][i] - interpolated[j][i]);
}

/* Computes the right-hand side g (g'f - e) for one row of groups. A group that would leave the
 * frame is clamped to its edge. */
INLINE void compute_rhs_row(const flow_context *ctx, int y) {
    vf32 warp_x[MAX_FLOW_WIDTH / 2 / LANES], warp_y[MAX_FLOW_WIDTH / 2 / LANES];
    int32_t offsets[MAX_FLOW_WIDTH / 2] __attribute__((aligned(CACHE_LINE)));
    vf32 max_x = broadcast((float)ctx->first.width - 2.001f);
    vf32 max_y = broadcast((float)ctx->first.height - 2.001f);
    for (int x = 0, i = 0; x < ctx->flow.width; x += LANES, i++) {
        vf32 target_x = to_f32(2 * iota(x)) + LOAD(vf32, get_field_row(&ctx->flow, 0, y) + x);
        vf32 target_y = (float)(2 * y) + LOAD(vf32, get_field_row(&ctx->flow, 1, y) + x);
        warp_x[i] = max_f32(min_f32(target_x, max_x), broadcast(0));
        warp_y[i] = max_f32(min_f32(target_y, max_y), broadcast(0));
        STORE(offsets + x,
              to_i32(warp_y[i]) * (int)(2 * get_scratch_stride(ctx)) + to_i32(warp_x[i]));
    }
    for (int x = 0, i = 0; x < ctx->flow.width; x += LANES, i++) {
        vf32 warped[2][2], rhs[2][2];
        warp_groups(get_scratch_row(ctx, STACKED, 0), offsets + x,
                    warp_x[i] - to_f32(to_i32(warp_x[i])), warp_y[i] - to_f32(to_i32(warp_y[i])),
                    warped);
        /* Halved here and below, because the central differences are twice the gradient. */
        vf32 half_u = (warp_x[i] - to_f32(2 * iota(x))) / 2;
        vf32 half_v = (warp_y[i] - (float)(2 * y)) / 2;
        pixel_groups g = load_pixel_groups(&ctx->first, x, y);
        UNROLLED for (int j = 0; j < 2; j++)
            UNROLLED for (int k = 0; k < 2; k++)
                rhs[j][k] =
                    g.dx[j][k] * half_u + g.dy[j][k] * half_v - (warped[j][k] - g.grey[j][k]);
        STORE(get_scratch_row(ctx, UNBLURRED, y) + x, sum_products(g.dx, rhs) / 2);
        STORE(get_scratch_row(ctx, UNBLURRED + 1, y) + x, sum_products(g.dy, rhs) / 2);
    }
    replicate_border(ctx, 2, y);
}

INLINE void solve_flow(const flow_context *ctx, float regularization) {
    for (int x = 0; x < ctx->flow.width; x += LANES) {
        blur_window blur_x = {0}, blur_y = {0};
        vi32 inside = iota(x) < ctx->flow.width;
        for (int y = -4; y < ctx->flow.height; y++) {
            vf32 r = advance_blur(&blur_x, ctx, 0, x, y), s = advance_blur(&blur_y, ctx, 1, x, y);
            if (y < 0) continue;
            float *u = get_field_row(&ctx->flow, 0, y) + x,
                  *v = get_field_row(&ctx->flow, 1, y) + x;
            vf32 a = LOAD(vf32, get_scratch_row(ctx, TENSOR, y) + x);
            vf32 b = LOAD(vf32, get_scratch_row(ctx, TENSOR + 1, y) + x);
            vf32 d = LOAD(vf32, get_scratch_row(ctx, TENSOR + 2, y) + x),
                 scale = 1 / (a * d - b * b);
            r += regularization * LOAD(vf32, u), s += regularization * LOAD(vf32, v);
            STORE(u, apply_mask((d * r - b * s) * scale, inside));
            STORE(v, apply_mask((a * s - b * r) * scale, inside));
        }
    }
}

INLINE void refine_flow_body(const grey_image *first, const grey_image *second, int iterations,
                             float regularization, const flow_field *flow, float *scratch) {
    const flow_context ctx = {*first, *flow, scratch};
    compute_tensor(&ctx, regularization);
    stack_rows(&ctx, *second);
    for (int iteration = 0; iteration < iterations; iteration++) {
        for (int y = 0; y < ctx.flow.height; y++) compute_rhs_row(&ctx, y);
        solve_flow(&ctx, regularization);
    }
}

KERNEL(void, , refine_flow,
       (const grey_image *first, const grey_image *second, int iterations, float regularization,
        const flow_field *flow, float *scratch),
       (first, second, iterations, regularization, flow, scratch))
