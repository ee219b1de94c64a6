// Small things that every module uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TW_MUST_CHECK __attribute__((warn_unused_result))
#define TW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TW_EXPORT __attribute__((visibility("default")))

#define TW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TW_MAX(a, b) ((a) > (b) ? (a) : (b))

#define TW_KIB ((size_t)1024)
#define TW_MIB (1024 * TW_KIB)
#define TW_GIB (1024 * TW_MIB)

// Whether [start, start + size) lies within [0, limit), without overflow.
static inline bool tw_range_fits(uint64_t start, uint64_t size, uint64_t limit) {
    return start <= limit && size <= limit - start;
}
