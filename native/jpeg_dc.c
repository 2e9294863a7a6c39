/* Decodes only the DC coefficients of a baseline JPEG scan (ITU-T T.81, F.2.2), which are the
 * picture at an eighth of its size. The AC symbols are skipped, several with one table lookup. */

#include "dispatch.h"

enum { MAX_CODE_BITS = 16, BLOCK_COEFFICIENTS = 64, MAX_DC_BITS = 11, ZERO_RUN_SYMBOL = 0xF0 };
enum { MARKER_PREFIX = 0xFF, FIRST_RESTART_MARKER = 0xD0, END_OF_IMAGE_MARKER = 0xD9 };
enum { ENDS_BLOCK = 128, INVALID_ADVANCE = 127, MAX_SKIPPED_BITS = 28 };

/* A skip entry has the number of bits in its low byte, and in its high byte the number of
 * coefficients, plus ENDS_BLOCK. Returns the entry of the one AC symbol whose table entry is `code`. */
static inline unsigned build_skip_entry(unsigned code) {
    unsigned length = code & 0xFF, symbol = code >> 8, size = symbol & 15;
    if (!length) return INVALID_ADVANCE << 8;
    if (!size && symbol != ZERO_RUN_SYMBOL) return length | ENDS_BLOCK << 8;
    return (length + size) | ((symbol >> 4) + 1) << 8;
}

int build_huffman_table(const uint8_t *counts, const uint8_t *symbols, huffman_table *table) {
    unsigned filled = 0;
    for (int length = 1; length <= MAX_CODE_BITS; length++) {
        unsigned span = 1u << (MAX_CODE_BITS - length);
        for (int i = 0; i < counts[length - 1]; i++, filled += span) {
            if (filled + span > HUFFMAN_CODE_COUNT) return 0;
            uint16_t code = (uint16_t)(length | *symbols++ << 8);
            for (unsigned j = 0; j < span; j++) table->codes[filled + j] = code;
        }
    }
    memset(table->codes + filled, 0, (HUFFMAN_CODE_COUNT - filled) * sizeof *table->codes);
    for (unsigned window = 0; window < HUFFMAN_WINDOW_COUNT; window++) {
        unsigned bits = 0, advance = 0;
        while (bits < HUFFMAN_WINDOW_BITS && advance < BLOCK_COEFFICIENTS) {
            unsigned index = window << (MAX_CODE_BITS - HUFFMAN_WINDOW_BITS + bits);
            unsigned code = table->codes[index % HUFFMAN_CODE_COUNT], entry = build_skip_entry(code);
            if (!code || bits + (code & 0xFF) > HUFFMAN_WINDOW_BITS) break;
            bits += entry & 0xFF, advance += entry >> 8;
        }
        table->skips[window] = (uint16_t)(bits ? bits | advance << 8 : INVALID_ADVANCE << 8);
    }
    return 1;
}

typedef struct {
    const uint8_t *next;
    uint64_t bits;
    unsigned count;
} bit_reader;

/* Afterwards, at least 2 * MAX_SKIPPED_BITS bits are valid. */
static inline void refill_bits(bit_reader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, sizeof word);
    reader->bits |= __builtin_bswap64(word) >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= 2 * MAX_SKIPPED_BITS;
}

static inline void skip_bits(bit_reader *reader, unsigned count) {
    reader->bits <<= count & 63;
    reader->count -= count;
}

/* Returns whether the block is valid. */
static inline int skip_ac_coefficients(bit_reader *reader, const huffman_table *table) {
    for (unsigned index = 1;;) {
        refill_bits(reader);
        for (int step = 0; step < 2; step++) {
            unsigned entry = table->skips[reader->bits >> (64 - HUFFMAN_WINDOW_BITS)];
            unsigned next_index = index + (entry >> 8);
            if (next_index < BLOCK_COEFFICIENTS) {
                skip_bits(reader, entry & 0xFF);
                index = next_index;
                continue;
            }
            if (next_index - ENDS_BLOCK < BLOCK_COEFFICIENTS && entry >> 8 >= ENDS_BLOCK) {
                skip_bits(reader, entry & 0xFF);
                return 1;
            }
            /* The code is longer than the window, or the block may end within the window. */
            refill_bits(reader);
            entry = build_skip_entry(table->codes[reader->bits >> (64 - MAX_CODE_BITS)]);
            skip_bits(reader, entry & 0xFF);
            if (entry >> 8 == ENDS_BLOCK) return 1;
            if ((index += entry >> 8) >= BLOCK_COEFFICIENTS) return index == BLOCK_COEFFICIENTS;
            break;
        }
    }
}

/* Copies the bytes up to the next marker without their stuffing, and advances `*data` to the marker's
 * code. Returns the number of bytes, or -1 if there is no marker. */
static ptrdiff_t remove_stuffing(const uint8_t **data, const uint8_t *end, uint8_t *target) {
    for (ptrdiff_t size = 0;;) {
        const uint8_t *prefix = memchr(*data, MARKER_PREFIX, (size_t)(end - *data));
        if (!prefix || prefix + 1 == end) return -1;
        memcpy(target + size, *data, (size_t)(prefix + 1 - *data));
        size += prefix + 1 - *data;
        *data = prefix + 1;
        if (**data) return size - 1;
        ++*data;
    }
}

int decode_jpeg_dc(const uint8_t *data, ptrdiff_t size, const jpeg_block *blocks, int block_count,
                   int unit_count, int restart_interval, int16_t *values, uint8_t *scratch) {
    const uint8_t *end = data + size;
    for (int first = 0, interval = 0; first < unit_count; first += restart_interval, interval++) {
        int is_last = restart_interval >= unit_count - first;
        ptrdiff_t byte_count = remove_stuffing(&data, end, scratch);
        int marker = is_last ? END_OF_IMAGE_MARKER : FIRST_RESTART_MARKER + interval % 8;
        if (byte_count < 0 || *data++ != marker) return 0;
        bit_reader reader = {scratch, 0, 0};
        uint32_t predictors[JPEG_COMPONENT_COUNT] = {0};
        for (int unit = is_last ? unit_count - first : restart_interval; unit > 0; unit--) {
            for (const jpeg_block *block = blocks; block < blocks + block_count; block++) {
                if (reader.next - scratch > byte_count + (ptrdiff_t)sizeof reader.bits) return 0;
                refill_bits(&reader);
                unsigned code = block->dc->codes[reader.bits >> (64 - MAX_CODE_BITS)];
                unsigned bit_count = code >> 8;
                if (!code || bit_count > MAX_DC_BITS) return 0;
                skip_bits(&reader, code & 0xFF);
                /* A difference whose first bit is 0 is negative. */
                uint32_t difference = (uint32_t)(reader.bits >> 1 >> (63 - bit_count));
                difference -= ((1u << bit_count) - 1) & ((uint32_t)(reader.bits >> 63) - 1);
                skip_bits(&reader, bit_count);
                *values++ = (int16_t)(predictors[block->component] += difference);
                if (!skip_ac_coefficients(&reader, block->ac)) return 0;
            }
        }
        if (reader.next - scratch - (ptrdiff_t)(reader.count / 8) != byte_count) return 0;
    }
    return 1;
}
