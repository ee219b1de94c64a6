// What ggml's graphs hold beyond their public calls.
#pragma once

#include "backends/ggml/bridge/api.h"

// Room for a graph that borrows its nodes.
typedef struct {
    uint64_t words[16];
} tw_ggml_fragment;

// The fragment has the use counts of `whole`, if that is not NULL. A `uid` other than 0 promises backends that the
// graph is the same whenever it recurs.
void tw_ggml_fragment_init(tw_ggml_fragment *fragment, const struct ggml_cgraph *whole, struct ggml_tensor **nodes,
                           int count, uint64_t uid);

static inline struct ggml_cgraph *tw_ggml_graph_of(tw_ggml_fragment *fragment) {
    return (struct ggml_cgraph *)fragment;
}

uint64_t tw_ggml_graph_uid(const struct ggml_cgraph *graph);

// How often the tensor is a source in the whole graph, of which this one may be a fragment.
int32_t tw_ggml_use_count(const struct ggml_cgraph *graph, const struct ggml_tensor *tensor);

// The graph must have been made with room for one more tensor.
void tw_ggml_set_use_count(struct ggml_cgraph *graph, struct ggml_tensor *tensor, int32_t uses);

// For tw_ggml_bind(): tensors and graphs have no table of calls to probe, so their layouts must be the known ones.
TW_MUST_CHECK bool tw_ggml_check_graphs(tw_error *error);
