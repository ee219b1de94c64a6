// Tiled attention in floats.
#include "shaders/lib/all.glsl"
#include "shaders/lib/attention.glsl"

CONSTANT uint LEFT_ROWS = TW_KEY_BLOCK;
CONSTANT uint RIGHT_ROWS = TW_TILE_QUERIES;
CONSTANT uint SLAB_ROWS = TW_TILE_QUERIES;

#include "shaders/lib/tile_floats.glsl"

#include "shaders/lib/attention_tiles.glsl"
