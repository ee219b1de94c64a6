// Matmuls of floats. Many inputs meet a strip that has been transposed, and few meet its rows where they lie.
#pragma once

#include "backends/cpu/vector/lanes.h"

#define FLOAT_TILE 6
#define FEW 4

// Elements `start` to `start + depth` of each row become that many columns, rounded up to LANES. Missing rows are
// zeros.
static void transpose_strip(const tw_row *rows, int64_t count, int64_t start, int64_t depth, column *strip) {
    for (int panel = 0; panel < PANELS; panel++, rows += LANES, count -= LANES) {
        for (int64_t i = 0; i < depth; i += LANES) {
            floats square[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                square[lane] = lane < count ? get(rows[lane], start + i, start + depth) : splat(0);
            }
            transpose(square);
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                strip[i + lane].panels[panel] = square[lane];
            }
        }
    }
}

// The inverse, for rows of `width` floats that follow each other.
static void untranspose_strip(const column *strip, int64_t count, int64_t width, float *rows) {
    for (int panel = 0; panel < PANELS; panel++, rows += LANES * width, count -= LANES) {
        for (int64_t i = 0; count > 0 && i < width; i += LANES) {
            floats square[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                square[lane] = strip[i + lane].panels[panel];
            }
            transpose(square);
            for (int lane = 0; lane < TW_MIN(count, LANES); lane++) {
                put(tw_packed_row(rows + lane * width), i, width, square[lane]);
            }
        }
    }
}

INLINE column get_column(tw_row row, int64_t first, int64_t end) {
    column values = {0};
    for (int panel = 0; panel < PANELS && first + panel * LANES < end; panel++) {
        values.panels[panel] = get(row, first + panel * LANES, end);
    }
    return values;
}

INLINE void put_column(tw_row row, int64_t first, int64_t end, column values) {
    for (int panel = 0; panel < PANELS && first + panel * LANES < end; panel++) {
        put(row, first + panel * LANES, end, values.panels[panel]);
    }
}

INLINE void multiply_float_tile(const column *strip, int64_t depth, const float *const *inputs, int count,
                                int64_t start, int64_t stride, column *sums) {
    floats held[FLOAT_TILE * PANELS];
    UNROLLED for (int i = 0; i < count * PANELS; i++) {
        held[i] = sums[i / PANELS].panels[i % PANELS];
    }
    for (int64_t k = 0, at = start; k < depth; k++, at += stride) {
        UNROLLED for (int i = 0; i < count * PANELS; i++) {
            held[i] = fused(strip[k].panels[i % PANELS], splat(inputs[i / PANELS][at]), held[i]);
        }
    }
    UNROLLED for (int i = 0; i < count * PANELS; i++) {
        sums[i / PANELS].panels[i % PANELS] = held[i];
    }
}

// sums[i] += strip[k] * inputs[i][start + k * stride]. An odd count is rounded up, for `inputs` and `sums` alike.
static void multiply_float_strip(const column *strip, int64_t depth, const float *const *inputs, int64_t count,
                                 int64_t start, int64_t stride, column *sums) {
    int64_t i = 0;
    for (; i + FLOAT_TILE - 1 <= count; i += FLOAT_TILE) {
        multiply_float_tile(strip, depth, inputs + i, FLOAT_TILE, start, stride, sums + i);
    }
    if (count - i > 2) {
        multiply_float_tile(strip, depth, inputs + i, 4, start, stride, sums + i);
    } else if (i < count) {
        multiply_float_tile(strip, depth, inputs + i, 2, start, stride, sums + i);
    }
}

// What to prefetch while reading rows: for the one at `index`, as many bytes from `start + index * step`.
typedef struct {
    uintptr_t start;
    size_t step;
} prefetch_plan;

static bool has_interleaved_heads(const tw_operand *tensor) {
    return tensor->ne[2] > 1 && tensor->nb[2] < tensor->nb[1];
}

// The heads of a cache lie side by side, and memory is slow for one head's short and distant rows. So all heads go
// through a band of `count` rows in turn, and meanwhile each fetches one unbroken share of the next band.
static prefetch_plan plan_band_prefetch(const tw_operand *tensor, const uint8_t *first_row, int64_t head,
                                        int64_t count) {
    if (has_interleaved_heads(tensor)) {
        const size_t share = tensor->nb[2], own = (size_t)head * share;
        return (prefetch_plan){(uintptr_t)first_row - own + (size_t)count * (tensor->nb[1] + own), share};
    }
    return (prefetch_plan){(uintptr_t)first_row + (tensor->nb[1] > TW_KIB ? TW_KIB : STRIP * tensor->nb[1]),
                           tensor->nb[1]};
}

// The addresses to prefetch while reading the STRIP rows from `first` on.
INLINE void list_prefetches(prefetch_plan ahead, int64_t first, uintptr_t *addresses) {
    for (int i = 0; i < STRIP; i++) {
        addresses[i] = ahead.start + (size_t)(first + i) * ahead.step;
    }
}

INLINE void prefetch(const uintptr_t *ahead, int index, size_t offset) {
    __builtin_prefetch((const void *)(ahead[index] + offset), 0, 2);
}

// Eight sums at a time: of `count` inputs with the rest as rows.
INLINE void dot_rows_as(tw_type type, const uint8_t *const *rows, const uintptr_t *ahead, int64_t depth,
                        const float *const *inputs, int count, column *sums) {
    const int height = 8 / count;
    for (int first = 0; first < STRIP; first += height) {
        floats held[8] = {0};
        int64_t k = 0;
        for (; k + LANES <= depth; k += LANES) {
            if ((size_t)k * float_size(type) % CACHE_LINE == 0) {
                UNROLLED for (int i = 0; i < height; i++) {
                    prefetch(ahead, first + i, (size_t)k * float_size(type));
                }
            }
            UNROLLED for (int i = 0; i < 8; i++) {
                held[i] = fused(load_as(type, rows[first + i % height], k), load(inputs[i / height] + k), held[i]);
            }
        }
        if (k < depth) {
            UNROLLED for (int i = 0; i < 8; i++) {
                const tw_row row = {(uint8_t *)rows[first + i % height], float_size(type), type};
                const tw_row input = tw_packed_row(inputs[i / height]);
                held[i] = fused(get_slowly(row, k, depth - k), get_slowly(input, k, depth - k), held[i]);
            }
        }
        float totals[8];
        sum_four(held, totals);
        sum_four(held + 4, totals + 4);
        UNROLLED for (int i = 0; i < count; i++) {
            memcpy((float *)&sums[i] + first, &totals[i * height], (size_t)height * sizeof(float));
        }
    }
}

INLINE void dot_rows_of(tw_type type, const uint8_t *const *rows, const uintptr_t *ahead, int64_t depth,
                        const float *const *inputs, int64_t count, column *sums) {
    if (count == 1) {
        dot_rows_as(type, rows, ahead, depth, inputs, 1, sums);
    } else if (count == 2) {
        dot_rows_as(type, rows, ahead, depth, inputs, 2, sums);
    } else {
        dot_rows_as(type, rows, ahead, depth, inputs, FEW, sums);
    }
}

// Sets sums[i] to the dots of input i with STRIP packed rows. There are up to FEW inputs, and 3 are rounded up.
static void dot_rows(tw_type type, const uint8_t *const *rows, const uintptr_t *ahead, int64_t depth,
                     const float *const *inputs, int64_t count, column *sums) {
    if (type == TW_TYPE_F32) {
        dot_rows_of(TW_TYPE_F32, rows, ahead, depth, inputs, count, sums);
    } else if (type == TW_TYPE_F16) {
        dot_rows_of(TW_TYPE_F16, rows, ahead, depth, inputs, count, sums);
    } else if (type == TW_TYPE_BF16) {
        dot_rows_of(TW_TYPE_BF16, rows, ahead, depth, inputs, count, sums);
    } else {
        dot_rows_of(TW_TYPE_F8_E4M3, rows, ahead, depth, inputs, count, sums);
    }
}
