/* Selects the blocks of cells with the most motion, and computes their descriptors. */
#include "vectors.h"

/* A block is static unless it exceeds both thresholds. */
static const float MIN_CHANGE = 1.5f, MIN_BOUNDARIES = 0.03f;

/* Consecutive histograms of a cell that are normalised together. `noise_floor` is added to the
 * divisor, so that weak histograms keep a small norm. */
typedef struct {
    int first, count;
    float noise_floor;
} column_group;
enum { GROUP_COUNT = 4, QUADRANTS = 4 };
static const column_group COLUMN_GROUPS[GROUP_COUNT] = {
    {0, 1, 0.1f}, {1, 1, 0.1f}, {2, 2, 0.05f}, {4, 1, 2.0f}};
_Static_assert(BLOCK_LENGTH == QUADRANTS * BLOCK_DEPTH * HISTOGRAM_COUNT * BIN_COUNT + GROUP_COUNT,
               "one strength for each column group");

/* Replaces each value by the mean of the four corners of the square of side `distance` whose top
 * left it is. */
INLINE void average_corners(float *values, int count, int columns, int distance) {
    for (int i = 0; i < count - distance * columns - distance; i += LANES) {
        const float *top = values + i, *bottom = top + distance * columns;
        STORE(values + i, ((LOAD(vf32, top) + LOAD(vf32, bottom)) +
                           (LOAD(vf32, top + distance) + LOAD(vf32, bottom + distance))) /
                              4);
    }
}

/* Ranks the moving blocks of `side` cells by descending score, with ties in index order, and
 * returns their count. */
INLINE int rank_blocks(const float *change, const float *boundaries, int rows, int columns,
                       int side, int max_count, float *scores, int *ranked) {
    int moving_count = 0, *indices = (int *)scores + rows * columns;
    for (int y = 0; y <= rows - side; y++)
        for (int index = y * columns; index <= (y + 1) * columns - side; index++) {
            scores[moving_count] = change[index] * boundaries[index], indices[moving_count] = index;
            moving_count += (change[index] > MIN_CHANGE) & (boundaries[index] > MIN_BOUNDARIES);
        }
    /* Ranking by counting is quadratic, so first discard the blocks below a cutoff that is found by
     * binary search on the float's bits. */
    uint32_t cutoff_bits = 0;
    for (uint32_t bit = 1u << 30; bit >= 1u << 18 && moving_count > max_count; bit >>= 1) {
        uint32_t trial_bits = cutoff_bits | bit;
        float threshold = LOAD(float, &trial_bits);
        int above_count = 0;
        for (int i = 0; i < moving_count; i++) above_count += scores[i] >= threshold;
        if (above_count >= max_count) cutoff_bits = trial_bits;
    }
    int kept_count = 0;
    for (int i = 0; i < moving_count; i++) {
        scores[kept_count] = scores[i], indices[kept_count] = indices[i];
        kept_count += scores[i] >= LOAD(float, &cutoff_bits);
    }
    for (int i = 0; i < kept_count; i++) {
        int rank = 0;
        for (int k = 0; k < kept_count; k += LANES) {
            vf32 others = apply_mask(LOAD(vf32, scores + k), iota(k) < kept_count);
            /* An earlier block also wins a tie, so its threshold is one ulp lower. */
            vf32 threshold = (vf32)((vi32)broadcast(scores[i]) + (iota(k) < i));
            rank += __builtin_popcount(compare_greater(others, threshold));
        }
        if (rank < max_count) ranked[rank] = indices[i];
    }
    return MIN(kept_count, max_count);
}

/* Writes the square roots of the L1-normalised histograms, and then the logarithm of the divisor.
 * Each quadrant of a block is the mean of `span` x `span` cells. */
INLINE float *describe_group(const flow_cell *const *grids, int index, int columns, int span,
                             column_group group, float *out) {
    int bin_count = group.count * BIN_COUNT, length = QUADRANTS * BLOCK_DEPTH * bin_count;
    float values[QUADRANTS * BLOCK_DEPTH * 2 * BIN_COUNT], *next = values;
    float partial_sums[MAX_LANES] = {0};
    for (int quadrant = 0; quadrant < QUADRANTS; quadrant++)
        for (int depth = 0; depth < BLOCK_DEPTH; depth++) {
            const flow_cell *first =
                grids[depth] + index + span * (quadrant / 2 * columns + quadrant % 2);
            UNROLLED for (int bin = 0; bin < bin_count; bin += SHORT_LANES, next += SHORT_LANES) {
                short_vf32 sum = {0};
                UNROLLED for (int k = 0; k < span * span; k++) {
                    const flow_cell *cell = first + k / 2 * columns + k % 2;
                    sum += LOAD(short_vf32,
                                cell->bins[group.first + bin / BIN_COUNT] + bin % BIN_COUNT);
                }
                sum *= 1.0f / (QUADRANTS * BLOCK_DEPTH * span * span);
                STORE(next, sum);
                STORE(partial_sums + bin, LOAD(short_vf32, partial_sums + bin) + sum);
            }
        }
    float strength = reduce_sum(partial_sums) + group.noise_floor, scale = 1 / strength;
#pragma omp simd
    for (int i = 0; i < length; i++) out[i] = sqrtf(values[i] * scale);
    out[length] = 0.2f * logf(strength);
    return out + length + 1;
}

INLINE int describe_blocks_body(const flow_cell *const *grids, int rows, int columns, int max_count,
                                float *descriptors, float *scratch) {
    int count = rows * columns, described_count = 0, ranked[2 * MAX_BLOCK_COUNT];
    float *change = scratch, *boundaries = change + count, *scores = boundaries + count;
    for (int i = 0; i < count; i++) {
        float change_sum = 0, boundary_sum = 0;
        for (int depth = 0; depth < BLOCK_DEPTH; depth++)
            change_sum += grids[depth][i].change, boundary_sum += grids[depth][i].boundaries;
        change[i] = change_sum / BLOCK_DEPTH, boundaries[i] = boundary_sum / BLOCK_DEPTH;
    }
    UNROLLED for (int span = 1; span <= 2; span++) {
        /* Both planes in one call: the values that mix them are at indices where no block fits. */
        average_corners(change, 2 * count, columns, span);
        int ranked_count =
            rank_blocks(change, boundaries, rows, columns, 2 * span, 2 * max_count, scores, ranked);
        /* Neighbouring blocks overlap, so if there are many, every second one gives as much
         * information and covers more area. */
        for (int i = 0; i<ranked_count; i += ranked_count> max_count ? 2 : 1, described_count++)
            UNROLLED for (int g = 0; g < GROUP_COUNT; g++)
                descriptors =
                    describe_group(grids, ranked[i], columns, span, COLUMN_GROUPS[g], descriptors);
    }
    return described_count;
}

KERNEL(int, return, describe_blocks,
       (const flow_cell *const *grids, int rows, int columns, int max_count, float *descriptors,
        float *scratch),
       (grids, rows, columns, max_count, descriptors, scratch))
