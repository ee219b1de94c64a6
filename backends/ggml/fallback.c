#include "backends/ggml/fallback.h"

#include "backends/ggml/bridge/dialect.h"

// An older backend may accept CONCAT whatever its type, and then write a whole block for each quantized element.
static bool is_beyond_all_backends(uint32_t op, const struct ggml_tensor *node) {
    return op == TW_OP_CONCAT && tw_ggml.blck_size(node->type) > 1 && !tw_ggml_is_at_least(TW_GGML_RELEASE(0, 16));
}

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

bool tw_ggml_gpu_supports(ggml_backend_t backend, uint32_t op, const struct ggml_tensor *node) {
    return !is_beyond_all_backends(op, node) && tw_ggml_backend_supports(backend, node);
}

bool tw_ggml_cpu_supports(const tw_device *device, uint32_t op, const struct ggml_tensor *node) {
    // ggml accepts these, and then aborts.
    const bool copies = op == TW_OP_CPY || op == TW_OP_DUP || op == TW_OP_CONT;
    if (copies && node->type != node->src[0]->type && node->type != GGML_TYPE_F32 &&
        tw_ggml.blck_size(node->src[0]->type) > 1) {
        return false;
    }
    const int minor = first_release_for(op, node);
    return (!minor || tw_ggml_is_at_least(TW_GGML_RELEASE(0, minor))) && !is_beyond_all_backends(op, node) &&
           tw_ggml_backend_supports(device->cpu, node);
}
