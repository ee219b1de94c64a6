#include "backends/conformance/inputs.h"

#include "core/parameters.h"
#include "core/random.h"
#include "core/shape.h"

#define BLOCKS_DRAWN 61 // then a tensor repeats them in a random order, since drawing one takes many tries

typedef struct {
    float least, most;
    bool is_mask;
    bool is_encoded;     // its blocks are what a quantizer makes: ggml's integer dots overflow on an input of -128
    int64_t index_limit; // 0 if the values are no indices
} contents;

static contents wanted_by(const tw_graph *graph, const tw_tensor *node, int slot) {
    const contents usual = {.least = -1, .most = 1}, positive = {.least = 0.5f, .most = 2};
    const contents mask = {.least = -1, .most = 1, .is_mask = true};
    const int64_t *first = graph->tensors[node->src[0]].ne;
    switch (node->op) {
    case TW_OP_SQRT:
    case TW_OP_LOG:
    case TW_OP_DIV:
        return positive;
    case TW_OP_GET_ROWS:
        return slot == 1 ? (contents){.index_limit = first[1]} : (contents){.least = -99, .most = 99};
    case TW_OP_SET_ROWS:
        return slot == 1 ? (contents){.index_limit = node->ne[1]} : usual;
    case TW_OP_ADD_ID:
        return slot == 2 ? (contents){.index_limit = graph->tensors[node->src[1]].ne[1]} : usual;
    case TW_OP_MUL_MAT:
    case TW_OP_MUL_MAT_ID:
        return slot == 2 ? (contents){.index_limit = first[2]}
                         : (contents){.least = -1, .most = 1, .is_encoded = slot == 1};
    case TW_OP_SSM_SCAN:
        return slot == 6 ? (contents){.index_limit = first[3]} : slot == 3 ? (contents){.least = -1} : usual;
    case TW_OP_GATED_DELTA_NET: // with long keys or growing gates, the state would explode
        return slot == 1 ? (contents){.least = -0.2f, .most = 0.2f} : slot == 3 ? (contents){.least = -1} : usual;
    case TW_OP_RWKV_WKV7: // likewise with long vectors of its own
        return slot == 4 || slot == 5 ? (contents){.least = -0.1f, .most = 0.1f} : usual;
    case TW_OP_SOLVE_TRI:
    case TW_OP_CROSS_ENTROPY_LOSS: // whose terms must not cancel, like those of SUM
    case TW_OP_SUM:
        return positive;
    case TW_OP_OPT_STEP_ADAMW:
    case TW_OP_OPT_STEP_SGD:
        return slot < 2 ? usual : (contents){.least = 0.1f, .most = 0.9f};
    case TW_OP_GET_ROWS_BACK:
        return slot == 1 ? (contents){.index_limit = node->ne[1]} : usual;
    case TW_OP_TOP_K_MASK: // Picks and cells may be out of range.
        return slot == 0 || slot == 2 ? mask : (contents){.least = -3, .most = slot == 1 ? 12 : 44};
    case TW_OP_ROPE:
    case TW_OP_ROPE_BACK:
        return slot == 1 ? (contents){.least = 0, .most = 500} : slot == 2 ? positive : usual;
    case TW_OP_SOFT_MAX:
        return slot == 1 ? mask : usual;
    case TW_OP_FLASH_ATTN_EXT:
        if (slot == TW_ATTENTION_KV_ROWS) {
            return (contents){.index_limit = graph->tensors[node->src[1]].ne[1]};
        }
        return slot == 3 ? mask : usual;
    default:
        return (contents){.least = -4, .most = 4}; // past the knees of the activations
    }
}

tw_row tw_row_in(uint8_t *memory, const tw_tensor *tensor, int64_t index) {
    uint64_t offset = tensor->offset;
    for (int dim = 1; dim < TW_MAX_DIMS; index /= tensor->ne[dim++]) {
        offset += (uint64_t)(index % tensor->ne[dim]) * tensor->nb[dim];
    }
    return (tw_row){memory + offset, tensor->nb[0], (tw_type)tensor->type};
}

// Random bytes try every field of a format without knowing it. Only those with a sensible scale are kept, and with a
// small mean. A matrix of large means has nearly equal rows, whose products may all cancel and leave only rounding.
static void draw_block(uint8_t *block, tw_type type, bool is_encoded, uint64_t *state) {
    const tw_type_info *info = tw_known_type(type);
    float values[TW_LARGEST_BLOCK];
    for (float power = 0, mean = 0; !(power > 0.1f && power < 2 && mean * mean < power / 4);) {
        for (uint32_t i = 0; i < info->block_bytes; i++) {
            block[i] = (uint8_t)tw_random(state);
        }
        tw_codecs[type].decode(block, values);
        power = tw_dot(values, values, info->block_elements) / (float)info->block_elements;
        mean = 0;
        for (uint32_t i = 0; power < 2 && i < info->block_elements; i++) {
            mean += values[i] / (float)info->block_elements;
        }
    }
    if (is_encoded && tw_codecs[type].encode) {
        tw_codecs[type].encode(values, block);
    }
}

static void fill_blocks(uint8_t *memory, const tw_tensor *leaf, bool is_encoded, uint64_t *state) {
    const tw_type_info *type = tw_known_type((tw_type)leaf->type);
    _Alignas(float) uint8_t drawn[BLOCKS_DRAWN][TW_LARGEST_BLOCK];
    for (size_t i = 0; i < BLOCKS_DRAWN; i++) {
        draw_block(drawn[i], (tw_type)leaf->type, is_encoded, state);
    }
    for (int64_t row = 0; row < tw_elements(leaf) / leaf->ne[0]; row++) {
        const tw_row blocks = tw_row_in(memory, leaf, row);
        for (int64_t i = 0; i < tw_extent(leaf, type, 0); i++) {
            memcpy(tw_block_at(blocks, i), drawn[tw_random(state) % BLOCKS_DRAWN], type->block_bytes);
        }
    }
}

// The indices in a row differ, and a mask never hides a whole row.
static void fill_row(tw_row row, int64_t width, contents wanted, uint64_t *state) {
    const int64_t start = (int64_t)(tw_random(state) >> 32) + width;
    for (int64_t i = 0; i < width; i++) {
        const uint64_t bits = tw_random(state);
        float value = wanted.least + (wanted.most - wanted.least) * (float)(bits >> 40) * 0x1p-24f;
        if (wanted.index_limit) {
            value = (float)((start - i) % wanted.index_limit);
        } else if (wanted.is_mask && i > 0 && bits % 4 == 0) {
            value = -INFINITY;
        }
        if (row.type == TW_TYPE_I64) {
            *(int64_t *)tw_block_at(row, i) = (int64_t)value;
        } else {
            tw_set(row, i, value);
        }
    }
}

static void fill_bytes(uint8_t *memory, const tw_tensor *leaf, uint64_t *state) {
    for (int64_t i = 0; i < tw_elements(leaf); i++) {
        memcpy(tw_block_at(tw_row_in(memory, leaf, i / leaf->ne[0]), i % leaf->ne[0]), &(uint64_t){tw_random(state)},
               tw_known_type((tw_type)leaf->type)->block_bytes);
    }
}

static void fill_leaf(uint8_t *memory, const tw_tensor *leaf, contents wanted, uint64_t *state) {
    if (leaf->type == TW_TYPE_I8 || leaf->type == TW_TYPE_I16) {
        fill_bytes(memory, leaf, state);
        return;
    }
    if (tw_codecs[leaf->type].decode) {
        fill_blocks(memory, leaf, wanted.is_encoded, state);
        return;
    }
    for (int64_t row = 0; row < tw_elements(leaf) / leaf->ne[0]; row++) {
        fill_row(tw_row_in(memory, leaf, row), leaf->ne[0], wanted, state);
    }
}

// Each list ends in padding, the longer the later its sequence, and has some more within. The mask hides it, as
// llama.cpp's does.
static void pad_kv_rows(uint8_t *memory, const tw_tensor *kv_rows, const tw_tensor *mask) {
    const int64_t keys = kv_rows->ne[0], rows_each = mask->ne[1] * mask->ne[2];
    for (int64_t sequence = 0; sequence < kv_rows->ne[1]; sequence++) {
        for (int64_t key = 1; key < keys; key++) {
            if (key % 11 != 5 && key < keys - keys * (sequence + 1) / 5) {
                continue;
            }
            tw_set(tw_row_in(memory, kv_rows, sequence), key, -1);
            for (int64_t row = 0; row < rows_each; row++) {
                tw_set(tw_row_in(memory, mask, sequence % mask->ne[3] * rows_each + row), key, -INFINITY);
            }
        }
    }
}

void tw_fill_leaves(uint8_t *memory, const tw_graph *graph, uint64_t seed) {
    for (const tw_tensor *node = graph->tensors; node < graph->tensors + graph->count; node++) {
        for (int slot = 0; slot < TW_MAX_SOURCES; slot++) {
            if (node->src[slot] != TW_NO_TENSOR && graph->tensors[node->src[slot]].op == TW_OP_NONE) {
                fill_leaf(memory, &graph->tensors[node->src[slot]], wanted_by(graph, node, slot), &seed);
            }
        }
        if (node->op == TW_OP_FLASH_ATTN_EXT && node->src[TW_ATTENTION_KV_ROWS] != TW_NO_TENSOR) {
            pad_kv_rows(memory, &graph->tensors[node->src[TW_ATTENTION_KV_ROWS]], &graph->tensors[node->src[3]]);
        }
    }
}

void tw_skip_some_experts(uint8_t *memory, const tw_graph *graph) {
    for (const tw_tensor *node = graph->tensors; node < graph->tensors + graph->count; node++) {
        if (node->op != TW_OP_MUL_MAT_ID && node->op != TW_OP_ADD_ID) {
            continue;
        }
        const tw_tensor *ids = &graph->tensors[node->src[2]];
        for (int64_t token = 0; token < ids->ne[1]; token++) {
            for (int64_t i = 0; i < ids->ne[0]; i++) {
                if (token == 2 || (token + i) % 3 == 1) {
                    tw_set(tw_row_in(memory, ids, token), i, TW_SKIPPED_ID);
                }
            }
        }
    }
}
