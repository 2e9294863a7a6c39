/* Multi-pattern search in three stages. A vector filter on the nibbles of each pattern's first
 * bytes skips most of the data (the baseline has no such instruction and leaves it out). A shift-or
 * filter on whole bytes bounds the time on any data. Then the patterns are compared exactly. */
#include "vectors.h"

typedef VECTOR_OF(uint64_t, 2 * FILTER_BYTES) filter_state;
typedef struct {
    const signature_set *set;
    const uint8_t *data;
    ptrdiff_t size;
    uint32_t *hits;
    int count, capacity;
} signature_search;

/* Compares all patterns with the `length` bytes at `offset`, and records the first that matches. */
INLINE void compare_patterns(signature_search *search, ptrdiff_t offset, int length) {
    uint64_t matches = search->set->fitting[length];
    UNROLLED for (int i = 0; i < length; i++) {
        matches &= search->set->classes[i * 256 + search->data[offset + i]];
        if (i == FILTER_BYTES - 1 && !matches) return;
    }
    if (matches && search->count < search->capacity) {
        uint32_t *hit = search->hits + 2 * search->count++;
        hit[0] = offset, hit[1] = __builtin_ctzll(matches);
    }
}

/* Searches the offsets from `start` up to `end`. Their number is a multiple of FILTER_BYTES, and
 * MAX_SIGNATURE_BYTES more bytes are readable. */
INLINE void search_offsets(signature_search *search, ptrdiff_t start, ptrdiff_t end) {
    const uint8_t *filter = search->set->filter + FILTER_BYTES, *data = search->data + start;
    /* Byte k of `rejected` has a bit for each bucket that cannot match at position + k. */
    filter_state state = {0, 0};
    UNROLLED for (int k = 1; k < FILTER_BYTES; k++)
        state |= LOAD(filter_state, filter + (size_t)data[k - 1] * FILTER_ROW_BYTES - k);
    data = search->data + FILTER_BYTES - 1;
    for (ptrdiff_t position = start; position < end; position += FILTER_BYTES) {
        uint64_t rejected = state[1];
        state = (filter_state){0, 0};
        UNROLLED for (int k = 0; k < FILTER_BYTES; k++)
            state |= LOAD(filter_state, filter + (size_t)data[position + k] * FILTER_ROW_BYTES - k);
        rejected |= state[0];
        if (__builtin_expect(rejected == UINT64_MAX, 1)) continue;
        for (uint64_t passed = ~rejected; passed;) {
            int k = __builtin_ctzll(passed) / 8;
            passed &= ~((uint64_t)0xFF << 8 * k);
            compare_patterns(search, position + k, MAX_SIGNATURE_BYTES);
        }
        if (search->count == search->capacity) return;
    }
}

#ifdef X86
INLINE int has_set_bit(vu8 value) {
#if VECTOR_BYTES == 64
    return _mm512_test_epi8_mask((raw_vector)value, (raw_vector)value) != 0;
#else
    return !_mm256_testz_si256((raw_vector)value, (raw_vector)value);
#endif
}

INLINE vu8 look_up_nibbles(vu8 table, const uint8_t *nibbles) {
    return (vu8)X86(shuffle_epi8)((raw_vector)table, LOAD(raw_vector, nibbles));
}

/* Searches whole batches from `position` on, and returns the first offset that is left. */
INLINE ptrdiff_t search_batches(signature_search *search, ptrdiff_t position, ptrdiff_t end) {
    enum { BATCH_BYTES = 1024, SPLIT_BYTES = BATCH_BYTES + VECTOR_BYTES };
    _Alignas(CACHE_LINE) uint8_t low[SPLIT_BYTES], high[SPLIT_BYTES];
    for (; position + SPLIT_BYTES <= end && search->count < search->capacity;
         position += BATCH_BYTES) {
        vu8 all_bytes = {0};
        for (int i = 0; i < SPLIT_BYTES; i += VECTOR_BYTES) {
            vu8 bytes = LOAD(vu8, search->data + position + i);
            STORE(low + i, bytes & 15), STORE(high + i, bytes >> 4);
            all_bytes |= bytes;
        }
        if (!has_set_bit(all_bytes)) continue;

        vu8 tables[2 * NIBBLE_FILTER_BYTES];
        UNROLLED for (int i = 0; i < 2 * NIBBLE_FILTER_BYTES; i++)
            tables[i] = (vu8)BROADCAST_QUAD(LOAD(__m128i, search->set->nibbles + 16 * i));
        uint32_t passed_vectors = 0;
        for (int i = BATCH_BYTES - VECTOR_BYTES; i >= 0; i -= VECTOR_BYTES) {
            prefetch(search->data + position - i, PREFETCH_BYTES);
            vu8 passed = ~(vu8){0};
            UNROLLED for (int k = 0; k < NIBBLE_FILTER_BYTES; k++)
                passed &= look_up_nibbles(tables[2 * k], low + i + k) &
                          look_up_nibbles(tables[2 * k + 1], high + i + k);
            passed_vectors = 2 * passed_vectors + has_set_bit(passed);
        }
        /* Adding its lowest bit clears a run of set bits, and carries into the bit after it. */
        for (uint64_t runs = passed_vectors, sum; runs; runs &= sum) {
            sum = runs + (runs & -runs);
            search_offsets(search, position + __builtin_ctzll(runs) * VECTOR_BYTES,
                           position + __builtin_ctzll(sum) * VECTOR_BYTES);
        }
    }
    return position;
}
#endif

INLINE int find_signatures_body(const signature_set *set, const uint8_t *data, ptrdiff_t size,
                                ptrdiff_t start, uint32_t *hits, int capacity) {
    signature_search search = {set, data, size, hits, 0, capacity};
    ptrdiff_t offset_count = MAX(0, size - start - MAX_SIGNATURE_BYTES);
    ptrdiff_t end = start + offset_count - offset_count % FILTER_BYTES;
#ifdef X86
    start = search_batches(&search, start, end);
#endif
    if (start < end && search.count < capacity) search_offsets(&search, start, end);
    for (; end + FILTER_BYTES <= size; end++)
        compare_patterns(&search, end, MIN(size - end, MAX_SIGNATURE_BYTES));
    return search.count;
}

KERNEL(int, return, find_signatures,
       (const signature_set *set, const uint8_t *data, ptrdiff_t size, ptrdiff_t start,
        uint32_t *hits, int capacity),
       (set, data, size, start, hits, capacity))
