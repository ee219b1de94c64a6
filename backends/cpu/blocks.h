// The layout of a block in each quantized format. Scales are halves.
#pragma once

#include "backends/cpu/formats.h"

#define SMALL 32 // elements in a block
#define LARGE TW_LARGEST_BLOCK

static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t TWICE_E2M1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// The levels of the codebooks by rank, and then their negatives.
static const int8_t IQ2_LEVELS[16] = {8, 25, 43, 0, -8, -25, -43};
static const int8_t IQ3_XXS_LEVELS[16] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
static const int8_t IQ3_S_LEVELS[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

// Element `i` of fields of `bits` bits. Each `span` of bytes holds `span` elements in its lowest bits, then the next.
static inline int field(const uint8_t *bytes, int i, int bits, int span) {
    const int per_span = span * 8 / bits;
    return bytes[i / per_span * span + i % span] >> (i % per_span / span * bits) & ((1 << bits) - 1);
}

typedef struct {
    uint16_t scale;
    uint8_t low[16];
} q4_0, iq4_nl;

typedef struct {
    uint16_t scale, least;
    uint8_t low[16];
} q4_1;

typedef struct {
    uint16_t scale;
    uint8_t high[4], low[16];
} q5_0;

typedef struct {
    uint16_t scale, least;
    uint8_t high[4], low[16];
} q5_1;

typedef struct {
    uint16_t scale;
    int8_t levels[SMALL];
} q8_0;

typedef struct {
    uint8_t exponent;
    uint8_t low[16];
} mxfp4;

typedef struct {
    uint8_t groups[16], low[64];
    uint16_t scale, offset_scale;
} q2_k;

typedef struct {
    uint8_t high[32], low[64], groups_low[8], groups_high[4];
    uint16_t scale;
} q3_k;

typedef struct {
    uint16_t scale, offset_scale;
    uint8_t groups[12];
} k_header;

typedef struct {
    k_header header;
    uint8_t low[128];
} q4_k;

typedef struct {
    k_header header;
    uint8_t high[32], low[128];
} q5_k;

typedef struct {
    uint8_t low[128], high[64];
    int8_t groups[16];
    uint16_t scale;
} q6_k;

typedef struct {
    uint16_t scale;
    uint8_t groups_high[2], groups_low[4], low[128];
} iq4_xs;

// 128 levels of 1 bit, or 64 of 2.
typedef struct {
    uint16_t scale;
    uint8_t low[16];
} q1_0, q2_0;

typedef struct {
    uint8_t scales[4]; // in E4M3, for 16 elements each
    uint8_t low[32];
} nvfp4;

// A byte holds five levels of base 3, and each of the last four bytes holds four.
typedef struct {
    uint8_t trits[52];
    uint16_t scale;
} tq1_0;

typedef struct {
    uint8_t low[64];
    uint16_t scale;
} tq2_0;

// Which byte of TQ1_0 holds element `i`, and the power of 3 that brings its digit to the top.
static inline int trit_byte(int i) {
    return i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48 + i % 4;
}

static inline uint32_t trit_shifter(int i) {
    static const uint8_t POWERS[] = {1, 3, 9, 27, 81};
    return POWERS[i < 160 ? i / 32 : i < 240 ? (i - 160) / 16 : (i - 240) / 4];
}

// ---- Formats with codebooks. `low` and `high` are the bits of the codes, and `groups` has the groups' factors.

// A group's word has 3 high bits for each code, 3 bits of its factor, and the sign of the eighth.
typedef struct {
    uint16_t scale;
    uint8_t low[32];
    uint16_t groups[8];
} iq1_s;

// A code has 3 high bits and the sign of its eighth. A word of `groups` has four factors and a quarter of the scale.
typedef struct {
    uint8_t low[32], high[16];
    uint16_t groups[4];
} iq1_m;

// A word of signs has 7 for each 8 elements, and then the group's factor.
typedef struct {
    uint16_t scale;
    struct {
        uint8_t codes[4], signs[4];
    } groups[8];
} iq2_xxs;

typedef struct {
    uint16_t scale;
    uint8_t codes[64], signs[32];
} iq3_xxs;

// A code has 9 bits, and then 7 signs.
typedef struct {
    uint16_t scale, codes[32];
    uint8_t groups[8];
} iq2_xs;

typedef struct {
    uint16_t scale;
    uint8_t low[32], signs[32], high[8], groups[8];
} iq2_s;

typedef struct {
    uint16_t scale;
    uint8_t low[64], high[8], signs[32], groups[4];
} iq3_s;
