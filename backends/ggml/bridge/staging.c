#include "backends/ggml/bridge/staging.h"

#include "backends/ggml/bridge/graph.h"
#include "core/graph.h"
#include "core/text.h"

#define STAGING_ALIGNMENT 64
#define OPERANDS (TW_MAX_SOURCES + 1) // the sources, then the result

static size_t staged_size(const struct ggml_tensor *tensor) {
    return tensor ? GGML_PAD(tw_ggml.nbytes(tensor), (size_t)STAGING_ALIGNMENT) : 0;
}

static bool reserve_staging(ggml_backend_buffer_t *staging, size_t size, tw_error *error) {
    if (!*staging || tw_ggml.backend_buffer_get_size(*staging) < size) {
        tw_ggml.backend_buffer_free(*staging);
        *staging = tw_ggml.backend_buft_alloc_buffer(tw_ggml.backend_cpu_buffer_type(), TW_MAX(size, 1));
    }
    return *staging ||
           tw_fail(error, TW_EXHAUSTED, "there is no %s of memory to run a node on the CPU", tw_size_text(size).text);
}

bool tw_ggml_compute_staged(ggml_backend_t cpu, ggml_backend_buffer_t *staging, uint32_t op, struct ggml_tensor *node,
                            tw_error *error) {
    struct ggml_tensor *originals[OPERANDS];
    size_t size = 0;
    for (size_t i = 0; i < OPERANDS; i++) {
        originals[i] = i < TW_MAX_SOURCES ? node->src[i] : node;
        size += staged_size(originals[i]);
    }
    if (!reserve_staging(staging, size, error)) {
        return false;
    }

    // A result that is a view, or has gaps, is only partly written: the rest must survive the trip.
    const bool keeps_old_bytes = node->view_src || !tw_ggml.is_contiguous(node);
    struct ggml_tensor copies[OPERANDS];
    struct ggml_tensor *result = &copies[TW_MAX_SOURCES];
    char *memory = tw_ggml.backend_buffer_get_base(*staging);
    for (size_t i = 0; i < OPERANDS; memory += staged_size(originals[i++])) {
        if (originals[i]) {
            copies[i] = *originals[i];
            copies[i].buffer = *staging;
            copies[i].data = memory;
            copies[i].view_src = copies[i].extra = NULL;
            if (staged_size(originals[i]) && (originals[i] != node || keeps_old_bytes)) {
                tw_ggml.backend_tensor_get(originals[i], memory, 0, tw_ggml.nbytes(originals[i]));
            }
        }
    }
    for (size_t i = 0; i < TW_MAX_SOURCES; i++) {
        result->src[i] = originals[i] ? &copies[i] : NULL;
    }

    tw_ggml_fragment fragment;
    tw_ggml_fragment_init(&fragment, NULL, &result, 1, 0);
    if (tw_ggml.backend_graph_compute_async(cpu, tw_ggml_graph_of(&fragment)) != GGML_STATUS_SUCCESS) {
        return tw_fail(error, TW_UNAVAILABLE, "the CPU failed to compute '%s'", node->name);
    }
    for (size_t i = tw_op_changes_sources(op) ? 0 : TW_MAX_SOURCES; i < OPERANDS; i++) {
        if (staged_size(originals[i])) {
            // An optimiser's result is a view of the weights, which it updates through its first source.
            const size_t newest = i == TW_MAX_SOURCES && tw_op_changes_sources(op) ? 0 : i;
            tw_ggml.backend_tensor_set(originals[i], copies[newest].data, 0, tw_ggml.nbytes(originals[i]));
        }
    }
    return true;
}
