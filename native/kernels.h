/* The interface between Python and the C kernels. cffi parses this file, so it holds only
 * declarations. Kernels allocate nothing and rely on the shape checks in sensiscan/kernels/. */

/* SIMD levels. Every kernel is compiled once for each level, and all levels give bit-identical
 * results. */
enum { LEVEL_BASELINE, LEVEL_AVX2, LEVEL_AVX512 };
int detect_simd_level(void);

/* CACHE_LINE and MAX_LANES are the bytes and the 32-bit lanes in the widest vector. Kernels process
 * whole vectors, so a "padded" length is a multiple of one of these, and buffers have MARGIN_BYTES
 * readable bytes before and after. */
enum { CACHE_LINE = 64, MAX_LANES = 16, MARGIN_BYTES = 256 };

/* Filter taps for resampling along one axis. Each of `count` output pixels has a row of `stride`
 * words: the first source index, the number of source pixels, and their weights, which sum to
 * WEIGHT_SUM. Each weight is stored in both 16-bit halves of its word. */
enum { WEIGHT_SUM = 256 };
typedef struct {
    const uint32_t *rows;
    int count, stride;
} tap_table;

/* Resamples vertically, then horizontally, and maps each value through `lookup_table` unless it is
 * NULL. No buffer needs padding or a margin. `scratch` has 2 * CACHE_LINE bytes for each padded
 * column of `source` or `target`, whichever is wider, plus CACHE_LINE. */
void resample_plane(int level, const uint8_t *source, ptrdiff_t stride, int width,
                    const tap_table *vertical, const tap_table *horizontal,
                    const uint8_t *lookup_table, uint8_t *target, uint8_t *scratch);

/* A ring buffer of the latest frames. Frame t is in slot t % slots, stored row-major and then
 * transposed, with both dimensions padded. Time is mirrored before frame 0 and after the last
 * frame. */
typedef struct {
    uint8_t *pixels;
    int width, height, slots, slot_bytes, frames;
} video_volume;

/* Stores `frame` at index `video->frames`. The caller increments that count. */
void push_frame(int level, const video_volume *video, const uint8_t *frame);

/* Computes a descriptor of the cube around each point (x, y, t, side), on the first `planes` of its
 * xy, xt and yt planes. A plane gives 4 x 4 cells of four values, or of eight for
 * FORM_SIGNED_HOG. */
enum { FORM_SURF, FORM_HOG, FORM_SIGNED_HOG };
enum { MIN_CUBE_SIDE = 21, MAX_CUBE_SIDE = 512 };
void describe_cubes(int level, const video_volume *video, const double *points, int count,
                    int planes, int form, float *descriptors);

/* One plane of an integral video: the sums over frames 0..frames-1. Each of its height + 1 rows is
 * deinterleaved by x % GRID_STEP into runs of `columns` (padded) words, because the detector visits
 * every GRID_STEP-th column. Sums wrap at 32 bits, which keeps every box of fewer than 2^24 voxels
 * exact. */
enum { GRID_STEP = 4 };
typedef struct {
    uint32_t *sums;
    int width, height, columns, frames;
} integral_plane;

/* Adds the video's next frame, which may be a mirrored one. `scratch` has (GRID_STEP + 1) * columns
 * words. */
void integrate_frame(int level, integral_plane *plane, const video_volume *video,
                     uint32_t *scratch);

/* |det H| for filters of several sizes, at every step-th row, column and frame; `step` is GRID_STEP
 * times a power of two. Time sample m is frame (m - 1) * step, and is written to responses[m %
 * sample_slots] as layers x rows x columns. Nothing is written where a filter extends outside the
 * frame. `sums` must start zeroed, with size / step + 2 slots for each size, each of FILTER_COUNT x
 * rows x the integral plane's columns. */
enum { FILTER_COUNT = 6 };
typedef struct {
    const int *sizes;
    uint32_t *sums;
    float *responses;
    int layers, step, sample_slots;
} octave_filters;

/* Must be called once for every plane of the integral video, in order. */
void update_hessian(int level, const integral_plane *plane, const octave_filters *filters);

/* Finds the local maxima above `min_response` in x, y, t and scale. Each of the three time samples
 * is layers x rows x columns. Writes the interpolated (column, row, time offset, layer, response)
 * of each and returns their count. `peaks` has capacity for rows x columns x layers / 4. */
int find_peaks(int level, const float *previous, const float *current, const float *next,
               int layers, int rows, int columns, float min_response, float *peaks);

/* Strides are padded. A flow field has one vector for every 2 x 2 pixels, stored as an x plane and
 * then a y plane. */
enum { MAX_FLOW_WIDTH = 2048 };
typedef struct {
    uint8_t *data;
    int width, height, stride;
} grey_image;
typedef struct {
    float *data;
    int width, height, stride;
} flow_field;

/* Blurs with weights 1 4 6 4 1, and keeps every second row and column. */
void pyramid_down(int level, const grey_image *source, const grey_image *target);

/* The flow kernels' `scratch` has FLOW_SCRATCH_PLANES * (stride + MAX_LANES) * (height + 1) words,
 * with the flow field's stride and height. */
enum { FLOW_SCRATCH_PLANES = 10 };

/* Upsamples a flow field to the next finer pyramid level, and doubles its vectors. */
void upsample_flow(int level, const flow_field *coarse, const flow_field *fine, float *scratch);

/* Refines the optical flow from `first` to `second`, in pixels, by Lucas-Kanade iterations. */
void refine_flow(int level, const grey_image *first, const grey_image *second, int iterations,
                 float regularization, const flow_field *flow, float *scratch);

/* Multiplies the flow by `time_scale`, and subtracts its dominant affine motion. */
void remove_camera_motion(int level, const flow_field *flow, float time_scale, float *scratch);

/* Means over a square of CELL_SIZE pixels: five orientation histograms (of the flow, its change
 * over time, the gradients of its x and y planes, and the image gradient), the absolute change in
 * brightness, and the strength of the motion boundaries. */
enum { CELL_SIZE = 8, BIN_COUNT = 8, HISTOGRAM_COUNT = 5 };
typedef struct {
    float bins[HISTOGRAM_COUNT][BIN_COUNT], change, boundaries;
} flow_cell;

/* `flow` is from `first` to `second`, and `previous_flow` is from the preceding frame to
 * `first`. */
void compute_flow_cells(int level, const grey_image *first, const grey_image *second,
                        const flow_field *flow, const flow_field *previous_flow, flow_cell *cells);

/* Computes descriptors of up to `max_count` of the most active blocks of 2 x 2 cells, and as many
 * of 4 x 4, over BLOCK_DEPTH grids of rows x columns cells. Returns the descriptor count. `scratch`
 * has 4 words for each cell. */
enum { BLOCK_DEPTH = 3, MAX_BLOCK_COUNT = 1000, BLOCK_LENGTH = 484 };
int describe_blocks(int level, const flow_cell *const *grids, int rows, int columns, int max_count,
                    float *descriptors, float *scratch);

/* A matrix of `depth` rows, packed as consecutive `panels` of PANEL_WIDTH columns each. */
enum { PANEL_WIDTH = 32, BATCH_ROWS = 48 };
typedef struct {
    const float *data;
    int depth, panels;
} packed_matrix;

/* Computes (row - centre) x basis for each of `count` rows, which are `stride` floats apart.
 * `points` has capacity for a multiple of BATCH_ROWS rows, and `scratch` for BATCH_ROWS input
 * rows. */
void project_rows(int level, const float *rows, ptrdiff_t stride, int count, const float *centre,
                  const packed_matrix *basis, float *points, float *scratch);

/* `density` maps the powers [1, x, x^2] of a point to the log density of each Gaussian. Adds the
 * powers, times the posterior, to that Gaussian's padded row of `sums`. `scratch` has capacity for
 * BATCH_ROWS + 2 padded rows of powers and as many rows of `density`. */
void accumulate_statistics(int level, const float *points, ptrdiff_t stride, int count,
                           const packed_matrix *density, float *sums, float *scratch);

/* Computes the normalised Fisher vector from unpadded `sums`: the gradients for the means, then for
 * the standard deviations, then the Gaussians' occupancies, which get `occupancy_weight` of the
 * squared norm. */
void compute_fisher_vector(int level, const float *sums, const float *weights, const float *means,
                           const float *inverse_sigmas, int gaussian_count, int dimensions,
                           float occupancy_weight, float *vector);

/* Up to 64 byte patterns, none of which starts with FILTER_BYTES zeros. `classes` has 256 words for
 * each index k, with a bit for each pattern that accepts that byte there, and `fitting[n]` a bit for
 * each pattern of at most n bytes. The filters merge the patterns into BUCKET_COUNT buckets:
 * - `filter` has a row of FILTER_ROW_BYTES for each byte value. It is zero, except that byte
 *   2 * FILTER_BYTES - 1 - k has a bit for each bucket that rejects the value at index k.
 * - `nibbles` has two tables of 16 bytes for each k, for the low and the high nibble, with a bit for
 *   each bucket that accepts it. */
enum { BUCKET_COUNT = 8, NIBBLE_FILTER_BYTES = 4, FILTER_BYTES = 8, FILTER_ROW_BYTES = 32 };
enum { MAX_SIGNATURE_BYTES = 16, MAX_SIGNATURE_COUNT = 64 };
typedef struct {
    const uint8_t *filter, *nibbles;
    const uint64_t *classes, *fitting;
} signature_set;

/* Writes the offset and the pattern index of up to `capacity` matches from `start` on, in order and
 * at most one for each offset, and returns their count. `data` needs no margin. */
int find_signatures(int level, const signature_set *set, const uint8_t *data, ptrdiff_t size,
                    ptrdiff_t start, uint32_t *hits, int capacity);

/* Advances the three `keys` of the zip cipher over `data`, which it decrypts in place if it
 * `is_ciphertext`. `crc_table` is the 256-word table of CRC-32. */
void run_zipcrypto(const uint32_t *crc_table, uint32_t *keys, uint8_t *data, size_t length,
                   int is_ciphertext);

/* `codes` maps the next 16 bits to the length of their code, and its symbol in the high byte; 0 is
 * an invalid code. `skips` describes all AC symbols whose codes lie in the next HUFFMAN_WINDOW_BITS. */
enum { HUFFMAN_CODE_COUNT = 65536, HUFFMAN_WINDOW_BITS = 12, HUFFMAN_WINDOW_COUNT = 4096 };
typedef struct {
    uint16_t codes[HUFFMAN_CODE_COUNT], skips[HUFFMAN_WINDOW_COUNT];
} huffman_table;

/* `counts` has the number of `symbols` for each of 16 lengths. Returns whether their codes fit. */
int build_huffman_table(const uint8_t *counts, const uint8_t *symbols, huffman_table *table);

enum { JPEG_COMPONENT_COUNT = 3, JPEG_MARGIN_BYTES = 512 };
typedef struct {
    const huffman_table *dc, *ac;
    int component;
} jpeg_block;

/* Writes the DC coefficient of each of the `blocks` of `unit_count` units. Returns whether the scan
 * holds exactly these. `scratch` has size + JPEG_MARGIN_BYTES bytes. */
int decode_jpeg_dc(const uint8_t *data, ptrdiff_t size, const jpeg_block *blocks, int block_count,
                   int unit_count, int restart_interval, int16_t *values, uint8_t *scratch);
