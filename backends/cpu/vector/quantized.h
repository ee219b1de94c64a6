// Matmuls with quantized weights, by integer dots on inputs that are rounded to 8 bits. One input meets the weights as
// they are decoded; for more, a strip is decoded once into the first-level cache. Both ways give the same bits.
#pragma once

#include "backends/cpu/vector/formats.h"

#define STEPS (SMALL / 4)
#define CHUNK_PARTS 8   // of a strip that are decoded at a time; a multiple of every format's
#define LOOK_AHEAD 3072 // bytes

// 32 inputs, with what each group of weights needs to know about them.
typedef struct {
    int8_t levels[SMALL];
    float scale;
    float totals[2];   // for the offset
    int32_t starts[2]; // of the sums, which makes up for the centre
} input_part;

// 32 weights in each row of a panel.
typedef struct {
    words levels[STEPS];
    floats scales[2], offsets[2];
} weight_part;

// Narrow sums have no room for whole bytes, so those are two planes of four bits: 16 * (high - 8) + low.
INLINE int planes_of(format f) {
    return HAS_NARROW_SUMS && f.centre == WIDE ? 2 : 1;
}

INLINE int centre_of(format f, int plane) {
    return f.centre != WIDE ? f.centre : HAS_SIGNED_LEVELS || plane > 0 ? 0 : HAS_NARROW_SUMS ? 8 : WIDE;
}

// Puts inputs into the order of the weights' levels.
INLINE void spread_out(int8_t levels[SMALL], int spread) {
    int8_t orders[2][16];
    UNROLLED for (int i = 0; i < 32; i++) {
        orders[i / 16][i % 16] = (int8_t)weight_at(i < 16 ? 2 : 4, i % 16 / 4, i % 4);
    }
    UNROLLED for (int half = 0; half < SMALL; half += 16) {
        const words ordered = shuffle(repeated(levels + half), repeated(orders[spread == 4]));
        memcpy(levels + half, &ordered, 16);
    }
}

static void round_inputs(format f, tw_row row, int64_t start, input_part *part) {
    floats values[SMALL / LANES], peaks = {0}, sums[4] = {0};
    UNROLLED for (int i = 0; i < SMALL / LANES; i++) {
        values[i] = get(row, start + i * LANES, start + SMALL);
        peaks = larger(peaks, larger(values[i], -values[i]));
    }
    const float peak = largest_of(peaks), inverse = peak > 1e-30f ? 127 / peak : 0;
    UNROLLED for (int i = 0; i < SMALL / LANES; i++) {
        const floats shifted = fused(values[i], splat(inverse), splat(ROUNDER)), whole = shifted - ROUNDER;
        to_signed_bytes(&part->levels[i * LANES], (ints)((words)shifted - (words)splat(ROUNDER)));
        sums[i * LANES / 16] += whole;
        sums[i * LANES / 16 + 2] += choose(((lane_numbers() + i * LANES) & 2 * f.spread) != 0, whole, splat(0));
    }
    if (f.spread > 1) {
        spread_out(part->levels, f.spread);
    }
    float totals[4]; // of each half, and then of what the second narrow sum gets from each
    sum_four(sums, totals);
    if (isnan(totals[0] + totals[1])) {
        *part = (input_part){.scale = NAN};
        return;
    }
    if (f.group == SMALL) {
        totals[0] += totals[1];
        totals[2] += totals[3];
    }
    part->scale = peak / 127;
    for (int group = 0; group < 2; group++) {
        const int32_t all = -centre_of(f, 0) * (int32_t)totals[group];
        part->totals[group] = totals[group] * part->scale;
        part->starts[group] = all;
        if (HAS_NARROW_SUMS) {
            const int32_t second = -centre_of(f, 0) * (int32_t)totals[group + 2];
            part->starts[group] = (int32_t)((uint32_t)second << 16 | (uint16_t)(all - second));
        }
    }
}

INLINE void decode_part(format f, const uint8_t *block, int index, int plane, weight_part *part) {
    const int groups = SMALL / f.group;
    words levels[STEPS]; // With no store between them, steps can share what they have looked up.
    UNROLLED for (int step = 0; step < STEPS; step++) {
        levels[step] = levels_of(f.type, block, index * SMALL + 4 * step);
    }
    UNROLLED for (int step = 0; step < STEPS; step++) {
        part->levels[step] = planes_of(f) == 1 ? levels[step] : levels[step] >> (plane ? 0 : 4) & 15 * EACH_BYTE;
    }
    UNROLLED for (int group = 0; group < groups; group++) {
        const floats scale = scale_of(f.type, block, index * groups + group);
        part->scales[group] = plane + 1 < planes_of(f) ? scale * 16 : scale;
        if (f.has_offset) {
            const floats offset = offset_of(f.type, block, index * groups + group);
            part->offsets[group] = f.centre ? fused(scale, splat((float)f.centre), offset) : offset;
        }
    }
}

// Adds one part of each input, times that part of each panel, to `sums[input].panels[panel]`.
INLINE void multiply_part(format f, int plane, const weight_part *weights, int panels, const input_part *const *inputs,
                          int count, int64_t part, column *sums) {
    UNROLLED for (int group = 0; group < SMALL / f.group; group++) {
        ints dots[TILE][PANELS];
        UNROLLED for (int i = 0; i < count * panels; i++) {
            dots[i / panels][i % panels] =
                (ints){0} + (centre_of(f, plane) ? inputs[i / panels][part].starts[group] : 0);
        }
        UNROLLED for (int step = group * f.group / 4; step < (group + 1) * f.group / 4; step++) {
            UNROLLED for (int i = 0; i < count * panels; i++) {
                ints *sum = &dots[i / panels][i % panels];
                *sum = dot(*sum, weights[i % panels].levels[step], inputs[i / panels][part].levels, step);
            }
        }
        UNROLLED for (int at = 0; at < count; at++) {
            const floats scale = splat(inputs[at][part].scale), total = splat(inputs[at][part].totals[group]);
            UNROLLED for (int panel = 0; panel < panels; panel++) {
                const floats whole = to_floats(widen_sums(dots[at][panel]));
                const floats sum = fused(whole, weights[panel].scales[group] * scale, sums[at].panels[panel]);
                sums[at].panels[panel] = f.has_offset ? fused(weights[panel].offsets[group], total, sum) : sum;
            }
        }
    }
}

INLINE void look_ahead(const uint8_t *bytes, size_t start, size_t end, size_t distance) {
    UNROLLED for (size_t at = start; at < end; at += CACHE_LINE) {
        __builtin_prefetch(bytes + at + distance);
    }
}

INLINE floats multiply_panel(format f, const uint8_t *block, const input_part *input, int64_t parts, floats so_far) {
    column sums = {{so_far}};
    const size_t size = f.bytes * LANES;
    for (int64_t first = 0; first < parts; first += f.parts, block += size) {
        UNROLLED for (int index = 0; index < f.parts; index++) {
            look_ahead(block, size * (size_t)index / (size_t)f.parts, size * (size_t)(index + 1) / (size_t)f.parts,
                       size + LOOK_AHEAD);
            __asm__ volatile("" ::: "memory"); // or the compiler gathers the prefetches, which then wait for each other
            UNROLLED for (int plane = 0; plane < planes_of(f); plane++) {
                weight_part weights;
                decode_part(f, block, index, plane, &weights);
                multiply_part(f, plane, &weights, 1, &input, 1, first + index, &sums);
            }
        }
    }
    return sums.panels[0];
}

// Writes every PANELSth part.
INLINE void decode_panel(format f, const uint8_t *block, int64_t parts, weight_part *to) {
    for (int64_t first = 0; first < parts; first += f.parts, block += f.bytes * LANES) {
        UNROLLED for (int i = 0; i < f.parts * planes_of(f); i++, to += PANELS) {
            decode_part(f, block, i / planes_of(f), i % planes_of(f), to);
        }
    }
}

// The weights to fetch while a strip is multiplied, so that memory and arithmetic take their time together.
typedef struct {
    uintptr_t panels[PANELS];
    size_t part_bytes; // of a panel; 0 if there are none
} next_strip;

INLINE void multiply_tile(format f, const weight_part *strip, int64_t parts, const input_part *chunk,
                          const int64_t *rows, int count, next_strip next, column *sums) {
    const input_part *inputs[TILE];
    UNROLLED for (int i = 0; i < count; i++) {
        inputs[i] = chunk + rows[i] * parts;
    }
    column held[TILE]; // which nothing else can point at, so they stay in registers
    UNROLLED for (int i = 0; i < count * PANELS; i++) {
        held[i / PANELS].panels[i % PANELS] = sums[i / PANELS].panels[i % PANELS];
    }
    size_t fetched = 0;
    for (int64_t part = 0; part < parts; part++) {
        for (; fetched < (size_t)(part + 1) * next.part_bytes; fetched += CACHE_LINE) {
            UNROLLED for (int panel = 0; panel < PANELS; panel++) {
                __builtin_prefetch((const void *)(next.panels[panel] + fetched));
            }
        }
        UNROLLED for (int plane = 0; plane < planes_of(f); plane++, strip += PANELS) {
            multiply_part(f, plane, strip, PANELS, inputs, count, part, held);
        }
    }
    UNROLLED for (int i = 0; i < count * PANELS; i++) {
        sums[i / PANELS].panels[i % PANELS] = held[i / PANELS].panels[i % PANELS];
    }
}

// `chunk` holds `parts` parts of each row of input. An odd count is rounded up, for `rows` and `sums` alike.
INLINE void multiply_strip(format f, const weight_part *strip, int64_t parts, const input_part *chunk,
                           const int64_t *rows, int64_t count, next_strip next, column *sums) {
    // A tile of two waits for its own sums, so eight rows are two tiles of four.
    for (int64_t left = count + count % 2, taken; left; left -= taken, rows += taken, sums += taken) {
        taken = left == 8 ? 4 : TW_MIN(left, TILE);
        if (taken == TILE) { // NOLINT(bugprone-branch-clone): with some instruction sets TILE is 4
            multiply_tile(f, strip, parts, chunk, rows, TILE, next, sums);
        } else if (taken == 4) {
            multiply_tile(f, strip, parts, chunk, rows, 4, next, sums);
        } else {
            multiply_tile(f, strip, parts, chunk, rows, 2, next, sums);
        }
        next.part_bytes = 0;
    }
}

// For inputs that may not be rounded: turns a decoded strip into a column of floats for each of its weights.
static void expand_strip(format f, const weight_part *strip, int64_t parts, column *to) {
    const int planes = planes_of(f);
    for (int64_t i = 0; i < parts * planes * PANELS; i++) {
        const int plane = (int)(i / PANELS % planes);
        column *own = to + i / PANELS / planes * SMALL;
        for (int step = 0; step < STEPS; step++) {
            const int group = 4 * step >= f.group;
            const floats offset = f.has_offset ? strip[i].offsets[group] : splat(0);
            UNROLLED for (int byte = 0; byte < 4; byte++) {
                const words on_top = strip[i].levels[step] << (24 - 8 * byte);
                const ints level = HAS_SIGNED_LEVELS ? (ints)on_top >> 24 : (ints)(on_top >> 24);
                floats *weights = &own[weight_at(f.spread, step, byte)].panels[i % PANELS];
                *weights =
                    fused(to_floats(level - centre_of(f, plane)), strip[i].scales[group], plane ? *weights : offset);
            }
        }
    }
}

// ---- What is compiled for each format

typedef floats panel_multiplier(const uint8_t *block, const input_part *input, int64_t parts, floats so_far);
typedef void panel_decoder(const uint8_t *block, int64_t parts, weight_part *to);
typedef void strip_multiplier(const weight_part *strip, int64_t parts, const input_part *chunk, const int64_t *rows,
                              int64_t count, next_strip next, column *sums);

#define FORMAT(type, layout, ...)                                                                                      \
    { TW_TYPE_##type, sizeof(layout), __VA_ARGS__ }
#define DEFINE(type, ...)                                                                                              \
    static floats multiply_panel_##type(const uint8_t *block, const input_part *input, int64_t parts, floats so_far) { \
        return multiply_panel((format)FORMAT(type, __VA_ARGS__), block, input, parts, so_far);                         \
    }                                                                                                                  \
    static void decode_panel_##type(const uint8_t *block, int64_t parts, weight_part *to) {                            \
        decode_panel((format)FORMAT(type, __VA_ARGS__), block, parts, to);                                             \
    }                                                                                                                  \
    static void multiply_strip_##type(const weight_part *strip, int64_t parts, const input_part *chunk,                \
                                      const int64_t *rows, int64_t count, next_strip next, column *sums) {             \
        multiply_strip((format)FORMAT(type, __VA_ARGS__), strip, parts, chunk, rows, count, next, sums);               \
    }
#define LIST(type, ...)                                                                                                \
    [TW_TYPE_##type] = {FORMAT(type, __VA_ARGS__), multiply_panel_##type, decode_panel_##type, multiply_strip_##type},

FORMATS(DEFINE)

typedef struct {
    format traits;
    panel_multiplier *multiply_panel;
    panel_decoder *decode_panel;
    strip_multiplier *multiply_strip;
} format_kernels;

static const format_kernels BY_FORMAT[TW_KNOWN_TYPES] = {FORMATS(LIST)};
