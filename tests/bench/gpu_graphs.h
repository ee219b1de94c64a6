// The work of a language model, as graphs for an engine. Weights and caches come in enough copies that a GPU's own
// caches cannot hold them, as they could not hold a model's.
#pragma once

#include "tests/core/random_graph.h"

typedef struct {
    int layers, width, feed_forward, heads, kv_heads, head_width, vocabulary, context, batch;
    uint64_t streamed_bytes; // that the copies of one operand add up to, at least
} tw_model_shape;

typedef struct {
    tw_random_graph built;
    int copies;
    double bytes;      // of weights and caches that one copy reads
    double operations; // likewise; a multiplication and an addition are two
} tw_job;

tw_job tw_matmul_job(const tw_model_shape *model, const char *type, int depth, int outputs, int tokens);
tw_job tw_attention_job(const tw_model_shape *model, int tokens);

// One token through all layers of a Llama and its output matrix, with the cache full.
tw_job tw_decode_job(const tw_model_shape *model, const char *type);
