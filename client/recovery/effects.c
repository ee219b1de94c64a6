#include "client/recovery/effects.h"

typedef struct {
    tw_effects *effects;
    const tw_graph *graph;
    const tw_vocabulary *vocabulary;
    const tw_op *ops;
    struct fate {
        uint32_t uses;   // within the graph
        bool is_changed; // so far, in place
    } * fates;
} analysis;

static tw_extent extent_of(const analysis *self, const tw_tensor *tensor) {
    tw_extent extent = {tensor->buffer, tensor->offset, 0, tensor->usage};
    return tw_tensor_span(tensor, &self->vocabulary->types[tensor->type], &extent.size) ? extent : (tw_extent){0};
}

static bool add(analysis *self, tw_effect effect) {
    tw_effects *effects = self->effects;
    tw_effect *grown = tw_grow(effects->all, &effects->capacity, effects->count + 1, sizeof *grown);
    if (grown) {
        effects->all = grown;
        grown[effects->count++] = effect;
    }
    return grown != NULL;
}

static int32_t root_of(const analysis *self, int32_t index) {
    const int32_t viewed = self->graph->tensors[index].view;
    return viewed == TW_NO_TENSOR ? index : viewed;
}

static bool is_leaf(const analysis *self, int32_t index) {
    return self->ops[self->graph->tensors[index].op] == TW_OP_NONE;
}

// The rows can be told beforehand if their indices are an input as it was written.
static tw_effect effect_of(const analysis *self, const tw_tensor *node) {
    tw_effect effect = {.target = extent_of(self, node)};
    if (self->ops[node->op] != TW_OP_SET_ROWS || node->src[1] == TW_NO_TENSOR) {
        return effect;
    }
    const tw_tensor *indices = &self->graph->tensors[node->src[1]];
    const int32_t root = root_of(self, node->src[1]);
    const uint64_t row_size = effect.target.size - (uint64_t)(node->ne[1] - 1) * node->nb[1];
    if (node->ne[2] == 1 && node->ne[3] == 1 && row_size <= node->nb[1] && is_leaf(self, root) &&
        !self->fates[root].is_changed && indices->ne[1] * indices->ne[2] * indices->ne[3] == 1) {
        effect.stride = node->nb[1];
        effect.indices = extent_of(self, indices);
        effect.index_width = self->vocabulary->types[indices->type].block_bytes;
    }
    return effect;
}

static bool can_be_seen(const analysis *self, int32_t index) {
    const tw_tensor *node = &self->graph->tensors[index];
    const bool is_view = tw_op_is_view(self->ops[node->op]);
    if (node->usage != TW_USAGE_COMPUTE || is_leaf(self, root_of(self, index))) {
        return !is_view;
    }
    return (node->flags & TW_TENSOR_OUTPUT) || node->uses == 0 || node->uses != self->fates[index].uses;
}

static bool add_node(analysis *self, int32_t index) {
    const tw_tensor *node = &self->graph->tensors[index];
    const tw_op op = self->ops[node->op];
    if (can_be_seen(self, index) && !add(self, effect_of(self, node))) {
        return false;
    }
    self->fates[root_of(self, index)].is_changed |= !tw_op_is_view(op);
    // Nothing says what a foreign op does, but it will hardly change weights.
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        const tw_tensor *source = node->src[slot] == TW_NO_TENSOR ? NULL : &self->graph->tensors[node->src[slot]];
        if (source && (tw_op_changes_sources(op) || (op == TW_KNOWN_OPS && source->usage != TW_USAGE_WEIGHTS))) {
            self->fates[root_of(self, node->src[slot])].is_changed = true;
            if (!add(self, (tw_effect){.target = extent_of(self, source)})) {
                return false;
            }
        }
    }
    return true;
}

static bool note_buffer(tw_effects *effects, uint64_t buffer) {
    return tw_effects_use_buffer(effects, buffer) || tw_bytes_append(&effects->buffers, &buffer, sizeof buffer);
}

static int compare(const void *left, const void *right) {
    const tw_effect *a = left, *b = right;
    const uint64_t keys[][2] = {
        {b->stride, a->stride},
        {a->indices.buffer, b->indices.buffer},
        {a->indices.start, b->indices.start},
        {a->indices.size, b->indices.size},
        {a->index_width, b->index_width},
        {a->target.size, b->target.size},
    };
    for (size_t i = 0; i < TW_COUNT(keys); i++) {
        if (keys[i][0] != keys[i][1]) {
            return keys[i][0] < keys[i][1] ? -1 : 1;
        }
    }
    return 0;
}

bool tw_effects_are_alike(const tw_effect *a, const tw_effect *b) {
    return compare(a, b) == 0;
}

bool tw_effects_find(tw_effects *effects, const tw_graph *graph, const tw_vocabulary *vocabulary, const tw_op *ops) {
    analysis self = {effects, graph, vocabulary, ops, tw_alloc_zeroed(graph->count, sizeof(struct fate))};
    bool going = self.fates != NULL;
    for (int32_t index = 0; going && index < (int32_t)graph->count; index++) {
        for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
            const int32_t source = graph->tensors[index].src[slot];
            if (source != TW_NO_TENSOR && source != index) {
                self.fates[source].uses++;
            }
        }
    }
    for (int32_t index = 0; going && index < (int32_t)graph->count; index++) {
        const tw_tensor *tensor = &graph->tensors[index];
        going = note_buffer(effects, tensor->buffer) &&
                (is_leaf(&self, index) || tw_tensor_is_empty(tensor) || add_node(&self, index));
    }
    free(self.fates);
    if (effects->count) {
        qsort(effects->all, effects->count, sizeof *effects->all, compare);
    }
    return going;
}

bool tw_effects_use_buffer(const tw_effects *effects, uint64_t buffer) {
    for (size_t i = 0; i < effects->buffers.size / sizeof buffer; i++) {
        if (((const uint64_t *)effects->buffers.data)[i] == buffer) {
            return true;
        }
    }
    return false;
}

void tw_effects_free(tw_effects *effects) {
    free(effects->all);
    tw_bytes_free(&effects->buffers);
    *effects = (tw_effects){0};
}
