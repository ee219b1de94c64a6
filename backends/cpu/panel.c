#include "backends/cpu/panel.h"

#include <string.h>

#include "backends/cpu/blocks.h"

#define INLINE static inline __attribute__((always_inline))

// Where a block's words start and end. The fields before and after them are halves, or one byte.
static const struct {
    uint8_t start, end;
} WORDS[TW_KNOWN_TYPES] = {
    [TW_TYPE_Q4_0] = {offsetof(q4_0, low), sizeof(q4_0)},
    [TW_TYPE_Q4_1] = {offsetof(q4_1, low), sizeof(q4_1)},
    [TW_TYPE_Q5_0] = {offsetof(q5_0, high), sizeof(q5_0)},
    [TW_TYPE_Q5_1] = {offsetof(q5_1, high), sizeof(q5_1)},
    [TW_TYPE_Q8_0] = {offsetof(q8_0, levels), sizeof(q8_0)},
    [TW_TYPE_IQ4_NL] = {offsetof(iq4_nl, low), sizeof(iq4_nl)},
    [TW_TYPE_MXFP4] = {offsetof(mxfp4, low), sizeof(mxfp4)},
    [TW_TYPE_Q2_K] = {0, offsetof(q2_k, scale)},
    [TW_TYPE_Q3_K] = {0, offsetof(q3_k, scale)},
    [TW_TYPE_Q4_K] = {offsetof(k_header, groups), sizeof(q4_k)},
    [TW_TYPE_Q5_K] = {offsetof(k_header, groups), sizeof(q5_k)},
    [TW_TYPE_Q6_K] = {0, offsetof(q6_k, scale)},
    [TW_TYPE_IQ4_XS] = {offsetof(iq4_xs, groups_low), sizeof(iq4_xs)},
    [TW_TYPE_Q1_0] = {offsetof(q1_0, low), sizeof(q1_0)},
    [TW_TYPE_Q2_0] = {offsetof(q2_0, low), sizeof(q2_0)},
    [TW_TYPE_TQ1_0] = {0, offsetof(tq1_0, scale)},
    [TW_TYPE_TQ2_0] = {0, offsetof(tq2_0, scale)},
    [TW_TYPE_NVFP4] = {0, sizeof(nvfp4)},
    [TW_TYPE_IQ1_S] = {offsetof(iq1_s, low), sizeof(iq1_s)},
    [TW_TYPE_IQ1_M] = {0, sizeof(iq1_m)},
    [TW_TYPE_IQ2_XXS] = {offsetof(iq2_xxs, groups), sizeof(iq2_xxs)},
    [TW_TYPE_IQ2_XS] = {offsetof(iq2_xs, codes), sizeof(iq2_xs)},
    [TW_TYPE_IQ2_S] = {offsetof(iq2_s, low), sizeof(iq2_s)},
    [TW_TYPE_IQ3_XXS] = {offsetof(iq3_xxs, codes), sizeof(iq3_xxs)},
    [TW_TYPE_IQ3_S] = {offsetof(iq3_s, low), sizeof(iq3_s)},
};

typedef struct {
    uint8_t *panel, *first_row;
    size_t lanes, stride, rows;
    bool into_panel;
} transfer;

INLINE void move_fields(transfer all, size_t start, size_t end, size_t size) {
    for (size_t offset = start; offset < end; offset += size) {
        uint8_t *in_panel = all.panel + offset * all.lanes, *in_row = all.first_row + offset;
#pragma GCC unroll 4
        for (size_t lane = 0; lane < all.rows; lane++, in_panel += size, in_row += all.stride) {
            memcpy(all.into_panel ? in_panel : in_row, all.into_panel ? in_row : in_panel, size);
        }
    }
}

INLINE void move_rows(transfer all, tw_panel_shape shape) {
    const size_t bytes = tw_known_type(shape.type)->block_bytes;
    const size_t start = WORDS[shape.type].start, end = WORDS[shape.type].end;
    for (size_t at = 0; at < shape.blocks * bytes; at += bytes) {
        move_fields(all, at, at + start % 2, 1);
        move_fields(all, at + start % 2, at + start, 2);
        move_fields(all, at + start, at + end, 4);
        move_fields(all, at + end, at + bytes, 2);
    }
}

void tw_panel_gather(uint8_t *panel, tw_panel_shape shape, const uint8_t *first_row, size_t stride, size_t rows) {
    move_rows((transfer){panel, (uint8_t *)first_row, shape.lanes, stride, rows, true}, shape);
}

void tw_panel_scatter(const uint8_t *panel, tw_panel_shape shape, uint8_t *first_row) {
    const size_t stride = shape.blocks * tw_known_type(shape.type)->block_bytes;
    move_rows((transfer){(uint8_t *)panel, first_row, shape.lanes, stride, shape.lanes, false}, shape);
}
