// What a program demands of whichever device serves it: the ops, forms and types that it has used. They are numbered as
// in the vocabulary of the first device. Streams that stand in for each other share one object, so a successor is
// always checked against the latest demands. Any thread may call any function.
#pragma once

#include "core/graph.h"

typedef struct tw_demands tw_demands;

// NULL when memory runs out. The caller is the first holder. Releasing accepts NULL.
TW_MUST_CHECK tw_demands *tw_demands_new(void);
tw_demands *tw_demands_hold(tw_demands *self);
void tw_demands_release(tw_demands *self);

// Call these before the commands that use the type or the graph are submitted. `vocabulary` is that of the first
// device.
void tw_demands_add_type(tw_demands *self, uint32_t type);
void tw_demands_add_graph(tw_demands *self, const tw_vocabulary *vocabulary, const tw_graph *graph);

bool tw_demands_have_type(const tw_demands *self, uint32_t type);

// Whether the op has been used. If so, a device must understand `params` of its parameters, and have `forms` of it.
bool tw_demands_have_op(const tw_demands *self, uint32_t op, uint32_t *params, uint32_t *forms);

// Whether a graph has used a quantized tensor that is not weights, such as a quantized KV cache.
bool tw_demands_have_quantized_state(const tw_demands *self);

// The latest successor may lack ops and types that have not been used yet. The program should not start to use them.
void tw_demands_withdraw_op(tw_demands *self, uint32_t op, bool is_withdrawn);
void tw_demands_withdraw_type(tw_demands *self, uint32_t type, bool is_withdrawn);
bool tw_demands_allow_op(const tw_demands *self, uint32_t op);
bool tw_demands_allow_type(const tw_demands *self, uint32_t type);

// The same four for the AllReduce command, which workers of the first release lack.
void tw_demands_add_all_reduce(tw_demands *self);
bool tw_demands_have_all_reduce(const tw_demands *self);
void tw_demands_withdraw_all_reduce(tw_demands *self, bool is_withdrawn);
bool tw_demands_allow_all_reduce(const tw_demands *self);
