// Parameter words and their values, where both the rules and the kernels need them.
#pragma once

// The words of ROPE.
enum {
    TW_ROPE_DIMS = 1,
    TW_ROPE_MODE = 2,
    TW_ROPE_CONTEXT = 4,
    TW_ROPE_BASE, // this one and the next five are floats
    TW_ROPE_COMPRESSION,
    TW_ROPE_BLEND,
    TW_ROPE_MAGNITUDE,
    TW_ROPE_FAST_TURNS,
    TW_ROPE_SLOW_TURNS,
    TW_ROPE_SECTIONS, // one for each axis
    TW_ROPE_OFFSET = 15
};

// Its modes.
enum {
    TW_ROPE_ADJACENT = 0,
    TW_ROPE_HALVES = 2,
    TW_ROPE_IN_SECTIONS = 8,
    TW_ROPE_VISION = 24,
    TW_ROPE_INTERLEAVED = 40
};

#define TW_ROPE_AXES 4 // the positions that a token has in the modes with sections

enum {
    TW_POOL_MAX,
    TW_POOL_AVERAGE
};

enum {
    TW_SCALE_NEAREST,
    TW_SCALE_BILINEAR,
    TW_SCALE_BICUBIC,
    TW_SCALE_ALIGN_CORNERS = 1 << 8,
    TW_SCALE_ANTIALIAS = 1 << 9
};
