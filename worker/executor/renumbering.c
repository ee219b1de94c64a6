#include "worker/executor/renumbering.h"

#include <inttypes.h>

#include "core/forms.h"
#include "core/memory.h"
#include "core/text.h"

typedef struct {
    uint32_t own;           // as in the message
    char name[TW_MAX_WORD]; // if the device lacks it
} entry;

typedef struct {
    const char *kind;
    size_t count;
    entry entries[TW_MAX_OPS];
} table;

struct tw_renumbering {
    const tw_vocabulary *own;
    table ops;
    table types;
};

static bool fill(table *self, const uint32_t *items, uint32_t own_count, char *const *names, size_t name_count,
                 tw_error *error) {
    if (self->count > TW_COUNT(self->entries)) {
        return tw_fail(error, TW_EXHAUSTED, "%zu renumbered %ss are past the limit of %zu", self->count, self->kind,
                       TW_COUNT(self->entries));
    }
    for (size_t i = 0, named = 0; i < self->count; i++) {
        entry *next = &self->entries[i];
        next->own = items[i];
        if (next->own > own_count) {
            return tw_fail(error, TW_INVALID, "%s %zu is renumbered to one that is not in the device's list",
                           self->kind, i);
        }
        if (!next->own && named < name_count) {
            tw_escape(next->name, sizeof next->name, names[named++]);
        } else if (!next->own) {
            tw_format(next->name, sizeof next->name, "%zu", i);
        }
    }
    return true;
}

tw_renumbering *tw_renumbering_new(const Tw__Renumber *message, const tw_vocabulary *own, tw_error *error) {
    tw_renumbering *self = tw_new(tw_renumbering);
    if (!self) {
        (void)tw_fail_memory(error);
        return NULL;
    }
    self->own = own;
    self->ops.kind = "op";
    self->ops.count = message->n_ops;
    self->types.kind = "type";
    self->types.count = message->n_types;
    if (!fill(&self->ops, message->ops, own->op_count, message->lacking_ops, message->n_lacking_ops, error) ||
        !fill(&self->types, message->types, own->type_count, message->lacking_types, message->n_lacking_types, error)) {
        free(self);
        return NULL;
    }
    return self;
}

static bool translate(const table *self, uint32_t *number, const tw_tensor *tensor, tw_error *error) {
    if (*number >= self->count) {
        return tw_fail(error, TW_UNSUPPORTED, "tensor '%s': unknown %s %" PRIu32, tensor->name, self->kind, *number);
    }
    const entry *found = &self->entries[*number];
    if (!found->own) {
        return tw_fail(error, TW_UNSUPPORTED,
                       "tensor '%s': this device has taken over from another, and lacks its %s %s", tensor->name,
                       self->kind, found->name);
    }
    *number = found->own - 1;
    return true;
}

bool tw_renumber_region(const tw_renumbering *self, tw_region *region, tw_error *error) {
    return !self || translate(&self->types, &region->tensor.type, &region->tensor, error);
}

bool tw_renumber_graph(const tw_renumbering *self, tw_graph *graph, tw_error *error) {
    for (size_t i = 0; self && i < graph->count; i++) {
        tw_tensor *tensor = &graph->tensors[i];
        if (!translate(&self->types, &tensor->type, tensor, error) ||
            !translate(&self->ops, &tensor->op, tensor, error)) {
            return false;
        }
        // The client has stated the node for the other device, which may have known more hints and precisions.
        if (tensor->src[0] >= 0 && (size_t)tensor->src[0] < i) {
            tw_simplify_params(tensor->op, tensor->params, self->own->types[graph->tensors[tensor->src[0]].type].name,
                               self->own->ops[tensor->op].params, self->own->forms);
        }
    }
    return true;
}
