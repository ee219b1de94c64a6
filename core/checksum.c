#include "core/checksum.h"

#include <string.h>

#include "core/map.h"

// Each step can be undone, so a change of one word always shows. The rotation carries high bits back into the low ones.
static uint64_t absorb(uint64_t sum, const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    sum += word * UINT64_C(0xbf58476d1ce4e5b9);
    return (sum << 29 | sum >> 35) * UINT64_C(0x9e3779b97f4a7c15);
}

// The four sums do not wait for each other, so the processor works on them side by side.
uint64_t tw_checksum(const void *data, size_t size) {
    const uint8_t *bytes = data;
    uint64_t a = 1, b = 2, c = 3, d = 4;
    size_t left = size;
    for (; left >= 32; bytes += 32, left -= 32) {
        a = absorb(a, bytes);
        b = absorb(b, bytes + 8);
        c = absorb(c, bytes + 16);
        d = absorb(d, bytes + 24);
    }
    const uint64_t sums[] = {a, b, c, d, size};
    return tw_hash(tw_hash(0, sums, sizeof sums), bytes, left);
}
