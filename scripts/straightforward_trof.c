/* The reference for bench_trof.py: unoptimised TRoF at the thesis's settings.
 * One integral video per block, eight reads per box, and SURF's Haar wavelets at every sample. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { OCTAVES = 4, LAYERS = 4, STEP = 4, POINTS = 3000 };
typedef struct { int x, y, t, size; float response; } point;

static int W, H, T;
static uint32_t *sums;
#define AT(x, y, t) sums[((size_t)(t) * (H + 1) + (y)) * (W + 1) + (x)]

static inline float sum_box(int x0, int x1, int y0, int y1, int t0, int t1) {
    return (float)(AT(x1, y1, t1) - AT(x0, y1, t1) - AT(x1, y0, t1) + AT(x0, y0, t1) -
                   AT(x1, y1, t0) + AT(x0, y1, t0) + AT(x1, y0, t0) - AT(x0, y0, t0));
}

static float compute_determinant(int x, int y, int t, int size) {
    int l = size / 3, r = size / 2, h = l / 2;
    if (x < r || y < r || t < r || x + r >= W || y + r >= H || t + r >= T) return 0;
#define FLAT(c) c - l + 1, c + l
#define WHOLE(c) c - r, c + r + 1
#define MIDDLE(c) c - h, c + h + 1
#define LOW(c) c - l, c
#define HIGH(c) c + 1, c + l + 1
    float n = 1.0f / size / size / size, m = 0.9f * n;
    float xx = n * (sum_box(WHOLE(x), FLAT(y), FLAT(t)) - 3 * sum_box(MIDDLE(x), FLAT(y), FLAT(t)));
    float yy = n * (sum_box(FLAT(x), WHOLE(y), FLAT(t)) - 3 * sum_box(FLAT(x), MIDDLE(y), FLAT(t)));
    float tt = n * (sum_box(FLAT(x), FLAT(y), WHOLE(t)) - 3 * sum_box(FLAT(x), FLAT(y), MIDDLE(t)));
    float xy = m * (sum_box(LOW(x), LOW(y), FLAT(t)) + sum_box(HIGH(x), HIGH(y), FLAT(t)) -
                    sum_box(LOW(x), HIGH(y), FLAT(t)) - sum_box(HIGH(x), LOW(y), FLAT(t)));
    float xt = m * (sum_box(LOW(x), FLAT(y), LOW(t)) + sum_box(HIGH(x), FLAT(y), HIGH(t)) -
                    sum_box(LOW(x), FLAT(y), HIGH(t)) - sum_box(HIGH(x), FLAT(y), LOW(t)));
    float yt = m * (sum_box(FLAT(x), LOW(y), LOW(t)) + sum_box(FLAT(x), HIGH(y), HIGH(t)) -
                    sum_box(FLAT(x), LOW(y), HIGH(t)) - sum_box(FLAT(x), HIGH(y), LOW(t)));
    return fabsf(xx * (yy * tt - yt * yt) - xy * (xy * tt - yt * xt) + xt * (xy * yt - yy * xt));
}

static int detect_points(int octave, point *points, float *maps) {
    int step = STEP << octave, nx = W / step, ny = H / step, nt = T / step, point_count = 0;
#define MAP(s, t, y, x) maps[(((size_t)(s) * nt + (t)) * ny + (y)) * nx + (x)]
#define SIZE(s) (3 + (6 << octave) * ((s) + 1))
    for (int s = 0; s < LAYERS; s++)
        for (int t = 0; t < nt; t++)
            for (int y = 0; y < ny; y++)
                for (int x = 0; x < nx; x++)
                    MAP(s, t, y, x) = compute_determinant(x * step, y * step, t * step, SIZE(s));
    for (int s = 1; s < LAYERS - 1; s++)
        for (int t = 1; t < nt - 1; t++)
            for (int y = 1; y < ny - 1; y++)
                for (int x = 1; x < nx - 1; x++) {
                    float value = MAP(s, t, y, x);
                    int n = 0;
                    while (n < 81 && (n == 40 || value > MAP(s + n / 27 - 1, t + n / 9 % 3 - 1,
                                                             y + n / 3 % 3 - 1, x + n % 3 - 1)))
                        n++;
                    if (n == 81) points[point_count++] = (point){x * step, y * step, t * step, SIZE(s), value};
                }
    return point_count;
}

static int clamp(int value, int high) { return value < 0 ? 0 : value > high ? high : value; }

/* Sums a box on the plane of axes a and b, one voxel thick on the third. */
static float sum_plane_box(const point *p, int a, int b, int a0, int a1, int b0, int b1) {
    int centre[3] = {p->x, p->y, p->t}, limit[3] = {W, H, T};
    int low[3] = {p->x, p->y, p->t}, high[3] = {p->x + 1, p->y + 1, p->t + 1};
    low[a] = clamp(centre[a] + a0, limit[a]), high[a] = clamp(centre[a] + a1, limit[a]);
    low[b] = clamp(centre[b] + b0, limit[b]), high[b] = clamp(centre[b] + b1, limit[b]);
    return sum_box(low[0], high[0], low[1], high[1], low[2], high[2]);
}

static void describe_plane(const point *p, int a, int b, const float *gaussian, float *out) {
    int r = (p->size + 5) / 10;
    for (int k = 0; k < 64; k++) out[k] = 0;
    for (int j = 0; j < 20; j++)
        for (int i = 0; i < 20; i++) {
            int u = (i - 10) * p->size / 10, v = (j - 10) * p->size / 10;
            float weight = gaussian[i] * gaussian[j], *cell = out + 4 * (j / 5 * 4 + i / 5);
            float dx = weight * (sum_plane_box(p, a, b, u, u + r, v - r, v + r) -
                                 sum_plane_box(p, a, b, u - r, u, v - r, v + r));
            float dy = weight * (sum_plane_box(p, a, b, u - r, u + r, v, v + r) -
                                 sum_plane_box(p, a, b, u - r, u + r, v - r, v));
            cell[0] += dx, cell[1] += dy, cell[2] += fabsf(dx), cell[3] += fabsf(dy);
        }
    float squares = 1e-9f;
    for (int k = 0; k < 64; k++) squares += out[k] * out[k];
    for (int k = 0; k < 64; k++) out[k] /= sqrtf(squares);
}

static int compare_responses(const void *a, const void *b) {
    float first = ((const point *)a)->response, second = ((const point *)b)->response;
    return (first < second) - (first > second);
}

/* `integral` is zeroed at its first plane, row and column; `scratch` has a byte for each voxel. */
int extract_trof(const uint8_t *frames, int width, int height, int count, uint32_t *integral,
         float *scratch, float *descriptors) {
    W = width, H = height, T = count, sums = integral;
    for (int t = 1; t <= T; t++)
        for (int y = 1; y <= H; y++) {
            uint32_t row = 0;
            for (int x = 1; x <= W; x++) {
                row += *frames++;
                AT(x, y, t) = row + AT(x, y - 1, t) + AT(x, y, t - 1) - AT(x, y - 1, t - 1);
            }
        }
    point *points = (point *)(scratch + (size_t)W * H * T / 16);
    int point_count = 0;
    for (int octave = 0; octave < OCTAVES; octave++) point_count += detect_points(octave, points + point_count, scratch);
    qsort(points, point_count, sizeof *points, compare_responses);
    point_count = point_count < POINTS ? point_count : POINTS;
    float gaussian[20];
    for (int i = 0; i < 20; i++) gaussian[i] = expf(-(i - 9.5f) * (i - 9.5f) / (2 * 6.6f * 6.6f));
    for (int i = 0; i < point_count; i++, descriptors += 192) {
        describe_plane(points + i, 0, 1, gaussian, descriptors);
        describe_plane(points + i, 0, 2, gaussian, descriptors + 64);
        describe_plane(points + i, 1, 2, gaussian, descriptors + 128);
    }
    return point_count;
}
