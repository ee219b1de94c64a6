// Each probe looks for a pointer that ggml's public calls reveal at the place where abi.h expects it.
#include "backends/ggml/bridge/api.h"

#define GRAPH_SIZE 8

// Room for ggml to read past the end of a struct that has grown.
#define PADDED(type)                                                                                                   \
    struct {                                                                                                           \
        struct type object;                                                                                            \
        void *padding[32];                                                                                             \
    }

static bool graph_matches(struct ggml_context *context) {
    struct ggml_tensor *leaf = tw_ggml.new_tensor_1d(context, GGML_TYPE_F32, 3);
    struct ggml_tensor *node = tw_ggml.add(context, leaf, leaf);
    struct ggml_cgraph *graph = tw_ggml.new_graph_custom(context, GRAPH_SIZE, false);
    tw_ggml.build_forward_expand(graph, node);

    // ggml lays out the struct and its arrays back to back.
    struct ggml_tensor **nodes = tw_ggml.graph_nodes(graph);
    return tw_ggml.get_name(node) == node->name && node->src[1] == leaf && node->ne[0] == 3 &&
           node->flags == GGML_TENSOR_FLAG_COMPUTE && (void *)nodes == graph + 1 && graph->nodes == nodes &&
           graph->n_nodes == 1 && graph->leafs == nodes + GRAPH_SIZE &&
           (void *)graph->use_counts == graph->leafs + GRAPH_SIZE &&
           (void *)graph->slot_tensors > (void *)graph->use_counts &&
           (void *)graph->slot_is_used == graph->slot_tensors + graph->slot_count && graph->uid == 0 &&
           tw_ggml_use_count(graph, leaf) == 2;
}

static bool graphs_match(void) {
    struct ggml_context *context = tw_ggml.init((struct ggml_init_params){.mem_size = 64 * TW_KIB, .no_alloc = true});
    const bool matches = context && graph_matches(context);
    tw_ggml.free(context);
    return matches;
}

static bool buffers_match(void) {
    ggml_backend_buffer_type_t type = tw_ggml.backend_cpu_buffer_type();
    ggml_backend_buffer_t buffer = tw_ggml.backend_buft_alloc_buffer(type, 192);
    const bool matches = buffer && buffer->type == type && buffer->size == 192 &&
                         buffer->context == tw_ggml.backend_buffer_get_base(buffer);
    tw_ggml.backend_buffer_free(buffer);
    return matches;
}

// A back pointer follows each table of calls, so its place gives the table's length.
static bool call_tables_match(void) {
    struct ggml_backend_reg registry;
    PADDED(ggml_backend_device) device = {.object.reg = &registry};
    PADDED(ggml_backend_buffer_type) buffer_type = {.object.device = &device.object};
    PADDED(ggml_backend) backend = {.object.device = &device.object};
    return tw_ggml.backend_dev_backend_reg(&device.object) == &registry &&
           tw_ggml.backend_buft_get_device(&buffer_type.object) == &device.object &&
           tw_ggml.backend_get_device(&backend.object) == &device.object;
}

bool tw_ggml_probe(tw_error *error) {
    const char *differing = !call_tables_match() ? "backends"
                            : !buffers_match()   ? "buffers"
                            : !graphs_match()    ? "tensors or graphs"
                                                 : NULL;
    return !differing || tw_fail(error, TW_UNSUPPORTED,
                                 "ggml %s lays out its %s in a way that Tensorwire " TW_VERSION
                                 " does not know (it is tested with ggml 0.12 to 0.21); upgrade the older of the two",
                                 tw_ggml.version(), differing);
}
