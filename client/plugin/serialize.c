#include "client/plugin/serialize.h"

#include <string.h>

#include "backends/ggml/bridge/graph.h"
#include "client/plugin/buffer.h"
#include "client/plugin/in_place.h"

typedef struct {
    tw_serializer *serializer;
    tw_remote *remote;
    tw_error *error;
} context;

// NULL if the tensor's bytes are not on this device.
static ggml_backend_buffer_t home_of(const context *self, const struct ggml_tensor *tensor) {
    // When splitting by tensor, ggml builds in-place nodes by hand and gives them no buffer.
    if (!tensor->buffer && !tensor->view_src && tensor->src[0] && tensor->src[0]->data == tensor->data) {
        tensor = tensor->src[0];
    }
    ggml_backend_buffer_t buffer = tw_buffer_of(tensor);
    return buffer && tw_buffer_remote(buffer) == self->remote ? buffer : NULL;
}

static bool index_of(context *self, const struct ggml_tensor *tensor, int32_t *index);

// Everything but what makes it a node. This also adds the tensor that it views.
static bool describe(context *self, tw_tensor *tensor, const struct ggml_tensor *from) {
    tw_tensor_init(tensor);
    tensor->flags = (from->flags & GGML_TENSOR_FLAG_INPUT ? TW_TENSOR_INPUT : 0) |
                    (from->flags & GGML_TENSOR_FLAG_OUTPUT ? TW_TENSOR_OUTPUT : 0);
    if (!tw_describe_shape(self->remote, tensor, from, self->error)) {
        return false;
    }
    if (tw_tensor_is_empty(tensor)) {
        return true;
    }
    ggml_backend_buffer_t buffer = home_of(self, from);
    if (!buffer && from->view_src && from->view_src->buffer) {
        return tw_fail(
            self->error, TW_INVALID,
            "llama.cpp has given %s a node that works in place on tensor '%s', whose memory is on %s. It does "
            "that when -ts and -ot disagree about the device of a hybrid or recurrent layer; make them agree",
            tw_remote_name(self->remote), from->view_src->name,
            tw_ggml.backend_buft_name(tw_ggml.backend_buffer_get_type(from->view_src->buffer)));
    }
    if (!buffer || !from->data) {
        return tw_fail(self->error, TW_INVALID, "tensor '%s' is not on %s", from->name, tw_remote_name(self->remote));
    }
    tw_describe_place(tensor, from, buffer);
    const struct ggml_tensor *viewed = from->view_src;
    return !viewed || viewed->view_src || tw_ggml.is_empty(viewed) || index_of(self, viewed, &tensor->view);
}

static bool append(context *self, const tw_tensor *tensor, const struct ggml_tensor *from) {
    tw_graph *graph = &self->serializer->graph;
    if (!tw_check_graph_size(graph->count + 1, self->error)) {
        return false;
    }
    tw_tensor *added = tw_graph_add(graph);
    if (!added || !tw_map_put(&self->serializer->indices, (uintptr_t)from, graph->count - 1)) {
        return tw_fail_memory(self->error);
    }
    *added = *tensor;
    return true;
}

// A tensor that no node so far has made is a leaf, whatever made it: its history may lie on other devices.
static bool index_of(context *self, const struct ggml_tensor *tensor, int32_t *index) {
    uint64_t found;
    if (!tw_map_get(&self->serializer->indices, (uintptr_t)tensor, &found)) {
        tw_tensor leaf;
        if (!describe(self, &leaf, tensor)) {
            return false;
        }
        leaf.flags |= tensor->op == GGML_OP_NONE ? 0 : TW_TENSOR_DERIVED;
        found = self->serializer->graph.count;
        if (!append(self, &leaf, tensor)) {
            return false;
        }
    }
    *index = (int32_t)found;
    return true;
}

static uint64_t slack_of(context *self, const tw_tensor *node, const struct ggml_tensor *from) {
    const uint64_t slack = tw_remote_known_slack(self->remote, from);
    const uint64_t end = slack ? node->offset + tw_ggml.nbytes(from) : 0;
    const uint64_t size = slack ? tw_ggml.backend_buffer_get_size(home_of(self, from)) : 0;
    return TW_MIN(slack, size - TW_MIN(size, end));
}

static bool add_node(context *self, const struct ggml_cgraph *graph, const struct ggml_tensor *from) {
    tw_tensor node;
    if (!describe(self, &node, from)) {
        return false;
    }
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        if (from->src[slot] && from->src[slot] != from && !index_of(self, from->src[slot], &node.src[slot])) {
            return false;
        }
    }
    if (!tw_describe_op(self->remote, &node, self->serializer->graph.tensors, from, self->error)) {
        return false;
    }
    for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
        node.src[slot] = from->src[slot] == from ? (int32_t)self->serializer->graph.count : node.src[slot];
    }
    node.uses = (uint32_t)tw_ggml_use_count(graph, from);
    node.slack = slack_of(self, &node, from);
    return append(self, &node, from);
}

// The scheduler leaves a view in whichever fragment it falls in, even if its bytes are on another device.
static bool matters(context *self, const struct ggml_tensor *node) {
    return node->op != GGML_OP_NONE && (node->flags & GGML_TENSOR_FLAG_COMPUTE) && !tw_ggml.is_empty(node) &&
           (home_of(self, node) || !tw_op_is_view(tw_identify_op(self->remote, node)));
}

bool tw_serialize_graph(tw_serializer *serializer, tw_remote *remote, struct ggml_cgraph *graph, int *next,
                        tw_error *error) {
    context self = {serializer, remote, error};
    serializer->graph.count = 0;
    tw_map_clear(&serializer->indices);
    struct ggml_tensor **nodes = tw_ggml.graph_nodes(graph);
    for (const int count = tw_ggml.graph_n_nodes(graph); *next < count; ++*next) {
        const struct ggml_tensor *node = nodes[*next];
        if (!matters(&self, node)) {
            continue;
        }
        if (tw_works_in_place(remote, node) && home_of(&self, node) && !tw_worker_supports(remote, node)) {
            break;
        }
        if (!add_node(&self, graph, node)) {
            return false;
        }
    }
    const tw_remote_info *info = tw_remote_info_of(remote);
    tw_demands_add_graph(info->demands, &info->vocabulary, &serializer->graph);
    return true;
}
