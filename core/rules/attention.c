// Attention, and the encodings of position that go with it.
#include "core/rules/rules.h"

// `rows` is [_, tokens, heads, sequences]. A mask may be padded, and shared between heads or sequences.
static const char *mask_and_sinks_fit(const tw_tensor *mask, const tw_tensor *sinks, const tw_tensor *rows,
                                      int64_t keys) {
    TW_DEMAND(!mask || (mask->ne[0] >= keys && mask->ne[1] >= rows->ne[1]), "the mask must cover every key and token");
    TW_DEMAND(!mask || tw_batches_tile(mask, rows), "the masks must divide among the heads and sequences");
    TW_DEMAND(!sinks || sinks->ne[0] == rows->ne[2], "each head must have a sink");
    return NULL;
}

const char *tw_rule_soft_max(const tw_node *node) {
    const tw_tensor *scores = node->src[0], *mask = node->src[1];
    TW_DEMAND(tw_same_shape(node->result, scores), TW_WRONG_RESULT);
    TW_DEMAND(!mask || mask->ne[0] == scores->ne[0], "the mask must be as wide as the scores");
    return mask_and_sinks_fit(mask, node->src[2], scores, scores->ne[0]);
}

const char *tw_rule_flash_attention(const tw_node *node) {
    const tw_tensor *queries = node->src[0], *keys = node->src[1], *values = node->src[2];
    const tw_tensor *mask = node->src[3], *kv_rows = node->src[TW_ATTENTION_KV_ROWS];
    TW_DEMAND(tw_is_precision(node->params[TW_ATTENTION_PRECISION]), TW_UNKNOWN_PRECISION);
    TW_DEMAND(keys->ne[0] == queries->ne[0], "keys and queries must have the same length");
    TW_DEMAND(values->ne[1] == keys->ne[1], "each key must have a value");
    TW_DEMAND(tw_batches_tile(keys, queries) && tw_batches_tile(values, queries),
              "the heads of keys and values must divide among those of the queries");
    TW_DEMAND(tw_has_shape(node->result, values->ne[0], queries->ne[2], queries->ne[1], queries->ne[3]),
              TW_WRONG_RESULT);
    TW_DEMAND(!kv_rows || tw_has_shape(kv_rows, kv_rows->ne[0], queries->ne[3], 1, 1),
              "each sequence must have a list of rows");
    TW_DEMAND(!kv_rows || (keys->ne[3] == 1 && values->ne[3] == 1), "the listed rows must lie in one cache");
    TW_DEMAND(!kv_rows || (mask && mask->ne[0] == kv_rows->ne[0]), "the mask must have a column for each listed row");
    return mask_and_sinks_fit(mask, node->src[4], queries, kv_rows ? kv_rows->ne[0] : keys->ne[1]);
}

// Kernels take the remainder by the total, which they hold in an int.
static bool sections_are_usable(const int32_t *sections) {
    int64_t total = 0;
    for (int axis = 0; axis < TW_ROPE_AXES; axis++) {
        if (sections[axis] < 0) {
            return false;
        }
        total += sections[axis];
    }
    return tw_between(total, 1, INT32_MAX);
}

const char *tw_rule_rope(const tw_node *node) {
    const tw_tensor *heads = node->src[0], *positions = node->src[1], *factors = node->src[2];
    const int64_t mode = node->params[TW_ROPE_MODE], offset = node->params[TW_ROPE_OFFSET], width = heads->ne[0];
    const bool has_sections = mode == TW_ROPE_IN_SECTIONS || mode == TW_ROPE_VISION || mode == TW_ROPE_INTERLEAVED;
    // The vision mode counts pairs where the others count elements.
    const int64_t rotated = (int64_t)node->params[TW_ROPE_DIMS] * (mode == TW_ROPE_VISION ? 2 : 1);
    TW_DEMAND(has_sections || mode == TW_ROPE_ADJACENT || mode == TW_ROPE_HALVES, "the mode must be a known one");
    TW_DEMAND(tw_between(node->params[TW_ROPE_EXACT_BOUNDS], 0, 1), "YaRN's bounds must be rounded or not");
    TW_DEMAND(tw_same_shape(node->result, heads), TW_WRONG_RESULT);
    TW_DEMAND(rotated >= 0 && offset >= 0 && offset + rotated <= width, "the rotated elements must lie in a row");
    TW_DEMAND((rotated | offset | width) % 2 == 0, "a row and its rotated part must be whole pairs");
    TW_DEMAND(mode != TW_ROPE_VISION || rotated == width, "the vision mode must rotate whole rows");
    TW_DEMAND(!has_sections || sections_are_usable(&node->params[TW_ROPE_SECTIONS]),
              "the sections must not be negative, and their total must be positive");
    TW_DEMAND(tw_is_vector(positions, heads->ne[2] * (has_sections ? TW_ROPE_AXES : 1)),
              "each token must have a position on each axis");
    TW_DEMAND(!factors || factors->ne[0] >= rotated / 2, "each rotated pair must have a frequency factor");
    return NULL;
}

const char *tw_rule_lightning_indexer(const tw_node *node) {
    const tw_tensor *queries = node->src[0], *keys = node->src[1], *weights = node->src[2], *mask = node->src[3];
    const int64_t heads = queries->ne[1], tokens = queries->ne[2], sequences = queries->ne[3], cached = keys->ne[2];
    TW_DEMAND(tw_has_shape(keys, queries->ne[0], 1, cached, sequences), "the keys must be one head like the queries");
    TW_DEMAND(tw_has_shape(weights, heads, tokens, 1, sequences), "each head of each token must have a weight");
    TW_DEMAND(tw_has_shape(mask, cached, tokens, 1, mask->ne[3]) && tw_divides(mask->ne[3], sequences),
              "the mask must cover every key and token");
    TW_DEMAND(tw_has_shape(node->result, cached, tokens, 1, sequences), TW_WRONG_RESULT);
    return NULL;
}

// Each row picks some cells of the mask to keep. With `blocks`, a pick names a row of that table of cells instead.
const char *tw_rule_top_k_mask(const tw_node *node) {
    const tw_tensor *mask = node->src[0], *picks = node->src[1];
    const tw_tensor *scores = node->src[2], *blocks = node->src[3], *extra = node->src[4];
    TW_DEMAND(tw_has_rows_of(node->result, mask->ne[0], picks), TW_WRONG_RESULT);
    TW_DEMAND(tw_tiles(mask, node->result), "whole copies of the mask must make up the result");
    TW_DEMAND(!blocks || tw_is_matrix(blocks), "the blocks must be a matrix");
    TW_DEMAND(!scores || tw_has_rows_of(scores, scores->ne[0], picks), "each row must have a list of scores");
    TW_DEMAND(!scores || !blocks || scores->ne[0] == blocks->ne[1], "each block must have a score");
    TW_DEMAND(!extra || tw_has_rows_of(extra, extra->ne[0], picks), "each row must have a list of extra cells");
    return NULL;
}

const char *tw_rule_get_relative(const tw_node *node) {
    const tw_tensor *table = node->src[0];
    const int64_t side = node->result->ne[1];
    TW_DEMAND(tw_has_shape(node->result, table->ne[0], side, side, 1), TW_WRONG_RESULT);
    TW_DEMAND(table->ne[1] == 2 * side - 1, "each distance must have a row");
    return NULL;
}

const char *tw_rule_add_relative(const tw_node *node) {
    const tw_tensor *scores = node->src[0], *across = node->src[1], *down = node->src[2];
    TW_DEMAND(tw_same_shape(across, down), "the terms of both axes must have the same shape");
    TW_DEMAND(tw_has_shape(scores, tw_times(across->ne[0], across->ne[0]), across->ne[1] * across->ne[2], across->ne[3],
                           scores->ne[3]),
              "the scores must cover a square of keys for each query");
    TW_DEMAND(tw_same_shape(node->result, scores), TW_WRONG_RESULT);
    return NULL;
}
