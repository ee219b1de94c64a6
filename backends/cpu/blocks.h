// The layout of a block in each quantized format. Scales are halves.
#pragma once

#include "backends/cpu/formats.h"

#define SMALL 32 // elements in a block
#define LARGE TW_LARGEST_BLOCK

static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t TWICE_E2M1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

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
