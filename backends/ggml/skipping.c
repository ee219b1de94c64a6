#include "backends/ggml/skipping.h"

#include <string.h>

#include "backends/ggml/bridge/dialect.h"

#define IDS 2 // the source of both ops that holds them
#define SKIP (-1)

bool tw_ggml_must_screen_ids(const tw_graph *graph, const tw_tensor *node) {
    if ((node->op != TW_OP_MUL_MAT_ID && node->op != TW_OP_ADD_ID) || tw_ggml_forms() & TW_FORM_SKIPPED_IDS) {
        return false;
    }
    // A chain of views is followed only so far, to keep compiling linear in the size of the graph.
    const tw_tensor *ids = &graph->tensors[node->src[IDS]];
    for (int step = 0; step < 8 && (tw_op_is_view(ids->op) || ids->op == TW_OP_CONT); step++) {
        ids = &graph->tensors[ids->src[0]];
    }
    return ids->op != TW_OP_ARGSORT && ids->op != TW_OP_TOP_K;
}

static int32_t *id_at(uint8_t *bytes, const struct ggml_tensor *ids, int64_t choice, int64_t token) {
    return (int32_t *)(bytes + (size_t)choice * ids->nb[0] + (size_t)token * ids->nb[1]);
}

static size_t row_offset(const struct ggml_tensor *tensor, int64_t choice, int64_t token, int64_t batch) {
    return (size_t)choice * tensor->nb[1] + (size_t)token * tensor->nb[2] + (size_t)batch * tensor->nb[3];
}

static size_t row_size(const struct ggml_tensor *node) {
    return (size_t)node->ne[0] * tw_ggml.type_size(node->type);
}

static size_t count_skips(uint8_t *bytes, const struct ggml_tensor *ids) {
    size_t count = 0;
    for (int64_t token = 0; token < ids->ne[1]; token++) {
        for (int64_t choice = 0; choice < ids->ne[0]; choice++) {
            count += *id_at(bytes, ids, choice, token) == SKIP;
        }
    }
    return count;
}

// GPUs allow a token each expert only once.
static int32_t unused_expert(uint8_t *bytes, const struct ggml_tensor *ids, int64_t token, int64_t experts) {
    for (int32_t expert = 0; expert < experts; expert++) {
        int64_t choice = 0;
        while (choice < ids->ne[0] && *id_at(bytes, ids, choice, token) != expert) {
            choice++;
        }
        if (choice == ids->ne[0]) {
            return expert;
        }
    }
    return 0;
}

// A skipped row of MUL_MAT_ID is zero. One of ADD_ID is its first source, which the result may overwrite. The
// same ids serve every batch.
static void replace(tw_ggml_skips *skips, uint32_t op, struct ggml_tensor *node, uint8_t *changed) {
    const struct ggml_tensor *ids = node->src[IDS];
    const int64_t experts = op == TW_OP_ADD_ID ? node->src[1]->ne[1] : node->src[0]->ne[2];
    uint8_t *row = skips->rows;
    for (int64_t token = 0; token < ids->ne[1]; token++) {
        for (int64_t choice = 0; choice < ids->ne[0]; choice++) {
            if (*id_at(skips->ids, ids, choice, token) != SKIP) {
                continue;
            }
            *id_at(changed, ids, choice, token) = unused_expert(changed, ids, token, experts);
            for (int64_t batch = 0; op == TW_OP_ADD_ID && batch < node->ne[3]; batch++, row += row_size(node)) {
                const size_t offset = row_offset(node->src[0], choice, token, batch);
                tw_ggml.backend_tensor_get(node->src[0], row, offset, row_size(node));
            }
        }
    }
}

bool tw_ggml_replace_skips(tw_ggml_skips *skips, uint32_t op, struct ggml_tensor *node, tw_error *error) {
    struct ggml_tensor *ids = node->src[IDS];
    const size_t size = tw_ggml.nbytes(ids);
    uint8_t *changed = tw_alloc(size);
    if (!changed) {
        return tw_fail_memory(error);
    }
    tw_ggml.backend_tensor_get(ids, changed, 0, size);
    const size_t count = count_skips(changed, ids);
    bool replaced = count == 0;
    if (count && (skips->rows = tw_alloc_zeroed(count, row_size(node) * (size_t)node->ne[3])) &&
        (skips->ids = tw_alloc(size))) {
        memcpy(skips->ids, changed, size);
        replace(skips, op, node, changed);
        tw_ggml.backend_tensor_set(ids, changed, 0, size);
        replaced = true;
    }
    free(changed);
    return replaced || tw_fail_memory(error);
}

void tw_ggml_restore_skips(tw_ggml_skips *skips, struct ggml_tensor *node) {
    struct ggml_tensor *ids = node->src[IDS];
    const uint8_t *row = skips->rows;
    for (int64_t token = 0; skips->ids && token < ids->ne[1]; token++) {
        for (int64_t choice = 0; choice < ids->ne[0]; choice++) {
            const int64_t batches = *id_at(skips->ids, ids, choice, token) == SKIP ? node->ne[3] : 0;
            for (int64_t batch = 0; batch < batches; batch++) {
                tw_ggml.backend_tensor_set(node, row, row_offset(node, choice, token, batch), row_size(node));
                row += row_size(node);
            }
        }
    }
    if (skips->ids) {
        tw_ggml.backend_tensor_set(ids, skips->ids, 0, tw_ggml.nbytes(ids));
    }
    free(skips->ids);
    free(skips->rows);
}
