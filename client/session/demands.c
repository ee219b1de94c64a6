#include "client/session/demands.h"

#include <stdatomic.h>

#include "core/forms.h"
#include "core/memory.h"

typedef struct {
    _Atomic uint32_t known;  // 0 until the op is used, and then 1 + its tw_op
    _Atomic uint32_t params; // a bit for each one that has been set
    _Atomic uint32_t forms;
    _Atomic bool is_withdrawn;
} op_demand;

struct tw_demands {
    _Atomic size_t holders;
    op_demand ops[TW_MAX_OPS];
    _Atomic uint32_t used_types[TW_MAX_TYPES];
    _Atomic bool withdrawn_types[TW_MAX_TYPES];
    _Atomic uint32_t has_quantized_state;
    _Atomic bool has_all_reduce;
    _Atomic bool is_all_reduce_withdrawn;
};

tw_demands *tw_demands_new(void) {
    return tw_demands_hold(tw_new(tw_demands));
}

tw_demands *tw_demands_hold(tw_demands *self) {
    if (self) {
        self->holders++;
    }
    return self;
}

void tw_demands_release(tw_demands *self) {
    if (self && --self->holders == 0) {
        free(self);
    }
}

// The bits are nearly always set already, and looking costs far less than an atomic write.
static void add_bits(_Atomic uint32_t *bits, uint32_t added) {
    if (added & ~*bits) {
        *bits |= added;
    }
}

void tw_demands_add_type(tw_demands *self, uint32_t type) {
    add_bits(&self->used_types[type], true);
}

// A successor restates nodes for itself, so a hint or a precision that any device can do without is no demand.
static void add_node(tw_demands *self, const tw_vocabulary *vocabulary, const tw_graph *graph, tw_tensor node) {
    op_demand *demand = &self->ops[node.op];
    if (!demand->known) {
        demand->known = 1 + (uint32_t)tw_find_known_op(vocabulary->ops[node.op].name);
    }
    const tw_op known = (tw_op)(demand->known - 1);
    if (node.src[0] != TW_NO_TENSOR) {
        tw_simplify_params(known, node.params, vocabulary->types[graph->tensors[node.src[0]].type].name, 0, 0);
    }
    uint32_t params = 0;
    for (size_t at = 0; at < TW_MAX_PARAMS; at++) {
        params |= (uint32_t)(node.params[at] != 0) << at;
    }
    add_bits(&demand->params, params);
    add_bits(&demand->forms, tw_node_forms(known, &node, graph->tensors, vocabulary));
}

void tw_demands_add_graph(tw_demands *self, const tw_vocabulary *vocabulary, const tw_graph *graph) {
    for (size_t i = 0; i < graph->count; i++) {
        const tw_tensor *tensor = &graph->tensors[i];
        tw_demands_add_type(self, tensor->type);
        add_bits(&self->has_quantized_state, vocabulary->types[tensor->type].block_elements > 1 &&
                                                 tensor->usage != TW_USAGE_WEIGHTS && tensor->buffer != TW_NO_BUFFER);
        if (tensor->op != TW_OP_NONE) {
            add_node(self, vocabulary, graph, *tensor);
        }
    }
}

bool tw_demands_have_type(const tw_demands *self, uint32_t type) {
    return self->used_types[type];
}

bool tw_demands_have_op(const tw_demands *self, uint32_t op, uint32_t *params, uint32_t *forms) {
    const op_demand *demand = &self->ops[op];
    const uint32_t set = demand->params;
    *params = set ? (uint32_t)(32 - __builtin_clz(set)) : 0;
    *forms = demand->forms;
    return demand->known;
}

bool tw_demands_have_quantized_state(const tw_demands *self) {
    return self->has_quantized_state;
}

void tw_demands_add_all_reduce(tw_demands *self) {
    self->has_all_reduce = true;
}

bool tw_demands_have_all_reduce(const tw_demands *self) {
    return self->has_all_reduce;
}

void tw_demands_withdraw_all_reduce(tw_demands *self, bool is_withdrawn) {
    self->is_all_reduce_withdrawn = is_withdrawn;
}

bool tw_demands_allow_all_reduce(const tw_demands *self) {
    return self->has_all_reduce || !self->is_all_reduce_withdrawn;
}

void tw_demands_withdraw_op(tw_demands *self, uint32_t op, bool is_withdrawn) {
    self->ops[op].is_withdrawn = is_withdrawn;
}

void tw_demands_withdraw_type(tw_demands *self, uint32_t type, bool is_withdrawn) {
    self->withdrawn_types[type] = is_withdrawn;
}

bool tw_demands_allow_op(const tw_demands *self, uint32_t op) {
    return self->ops[op].known || !self->ops[op].is_withdrawn;
}

bool tw_demands_allow_type(const tw_demands *self, uint32_t type) {
    return self->used_types[type] || !self->withdrawn_types[type];
}
