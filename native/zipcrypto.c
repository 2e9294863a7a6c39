/* PKWARE's traditional zip cipher (APPNOTE.TXT, section 6.1). Each byte depends on the previous
 * one, so there is nothing to vectorise. */
#include "dispatch.h"

enum { KEY_MULTIPLIER = 134775813 };

static inline void update_keys(const uint32_t *crc_table, uint32_t keys[3], uint8_t plaintext) {
    keys[0] = crc_table[(keys[0] ^ plaintext) & 0xFF] ^ keys[0] >> 8;
    keys[1] = (keys[1] + (keys[0] & 0xFF)) * KEY_MULTIPLIER + 1;
    keys[2] = crc_table[(keys[2] ^ keys[1] >> 24) & 0xFF] ^ keys[2] >> 8;
}

void run_zipcrypto(const uint32_t *crc_table, uint32_t *keys, uint8_t *data, size_t length,
                   int is_ciphertext) {
    uint32_t state[3] = {keys[0], keys[1], keys[2]};
    for (size_t i = 0; i < length; i++) {
        uint32_t seed = (state[2] | 2) & 0xFFFF;
        if (is_ciphertext) data[i] ^= (uint8_t)(seed * (seed ^ 1) >> 8);
        update_keys(crc_table, state, data[i]);
    }
    for (int i = 0; i < 3; i++) keys[i] = state[i];
}
