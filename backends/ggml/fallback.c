#include "backends/ggml/fallback.h"

#include "backends/ggml/bridge/dialect.h"
#include "backends/ggml/bridge/graph.h"
#include "core/text.h"

#define STAGING_ALIGNMENT 64
#define OPERANDS (TW_MAX_SOURCES + 1) // the sources, then the result

// A newer client may use forms that an older CPU backend claims, and then aborts on or misreads. Returns the release
// (0.x) that learned this node's form, or 0.
static int first_release_for(uint32_t op, const struct ggml_tensor *node) {
    const struct ggml_tensor *source = node->src[0];
    switch (op) {
    case TW_OP_FILL:
        return node->type != GGML_TYPE_F32 ? 14 : 0;
    case TW_OP_SET_ROWS:
    case TW_OP_CONV_2D_DW:
        return source->type != GGML_TYPE_F32 ? 16 : 0;
    case TW_OP_CONCAT:
        return tw_ggml.blck_size(source->type) > 1 ? 16 : 0;
    case TW_OP_NORM:
    case TW_OP_L2_NORM:
        return source->nb[0] != sizeof(float) ? 16 : 0;
    case TW_OP_IM2COL:
    case TW_OP_IM2COL_3D:
        return node->type == GGML_TYPE_F16 && source->type != GGML_TYPE_F16 ? 17 : 0;
    default:
        return 0;
    }
}

bool tw_ggml_cpu_supports(const tw_device *device, uint32_t op, const struct ggml_tensor *node) {
    // ggml accepts these, and then aborts.
    const bool copies = op == TW_OP_CPY || op == TW_OP_DUP || op == TW_OP_CONT;
    if (copies && node->type != node->src[0]->type && node->type != GGML_TYPE_F32 &&
        tw_ggml.blck_size(node->src[0]->type) > 1) {
        return false;
    }
    const int minor = first_release_for(op, node);
    return (!minor || tw_ggml_is_at_least(TW_GGML_RELEASE(0, minor))) && tw_ggml_backend_supports(device->cpu, node);
}

static size_t staged_size(const struct ggml_tensor *tensor) {
    return tensor ? GGML_PAD(tw_ggml.nbytes(tensor), (size_t)STAGING_ALIGNMENT) : 0;
}

static bool reserve_staging(tw_device *device, size_t size, tw_error *error) {
    if (!device->staging || tw_ggml.backend_buffer_get_size(device->staging) < size) {
        tw_ggml.backend_buffer_free(device->staging);
        device->staging = tw_ggml.backend_buft_alloc_buffer(tw_ggml.backend_cpu_buffer_type(), TW_MAX(size, 1));
    }
    return device->staging ||
           tw_fail(error, TW_EXHAUSTED, "there is no %s of memory to run a node on the CPU", tw_size_text(size).text);
}

bool tw_ggml_compute_staged(tw_device *device, uint32_t op, struct ggml_tensor *node, tw_error *error) {
    struct ggml_tensor *originals[OPERANDS];
    size_t size = 0;
    for (size_t i = 0; i < OPERANDS; i++) {
        originals[i] = i < TW_MAX_SOURCES ? node->src[i] : node;
        size += staged_size(originals[i]);
    }
    if (!reserve_staging(device, size, error)) {
        return false;
    }
    tw_ggml_wait(device);

    // A result that is a view, or has gaps, is only partly written: the rest must survive the trip.
    const bool keeps_old_bytes = node->view_src || !tw_ggml.is_contiguous(node);
    struct ggml_tensor copies[OPERANDS];
    struct ggml_tensor *result = &copies[TW_MAX_SOURCES];
    char *memory = tw_ggml.backend_buffer_get_base(device->staging);
    for (size_t i = 0; i < OPERANDS; memory += staged_size(originals[i++])) {
        if (originals[i]) {
            copies[i] = *originals[i];
            copies[i].buffer = device->staging;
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
    if (tw_ggml.backend_graph_compute_async(device->cpu, tw_ggml_graph_of(&fragment)) != GGML_STATUS_SUCCESS) {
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
