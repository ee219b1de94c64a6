#include "backends/ggml/bridge/constructors.h"

#include "backends/ggml/bridge/api.h"
#include "core/parameters.h"

typedef union {
    int32_t integer;
    float real;
} parameter;

typedef struct {
    const struct ggml_tensor *node;
    parameter expected[GGML_MAX_OP_PARAMS / sizeof(parameter)];
} sample;

static bool check_samples(struct ggml_context *context, tw_error *error) {
    struct ggml_tensor *rows = tw_ggml.new_tensor_2d(context, GGML_TYPE_F32, 8, 8);
    struct ggml_tensor *mask = tw_ggml.new_tensor_2d(context, GGML_TYPE_F16, 8, 64);
    struct ggml_tensor *position = tw_ggml.new_tensor_1d(context, GGML_TYPE_I32, 1);
    const sample samples[] = {
        {tw_ggml.mul_mat(context, rows, rows), {{0}}},
        {tw_ggml.concat(context, rows, rows, 1), {{1}}},
        {tw_ggml.argsort(context, rows, GGML_SORT_ORDER_DESC), {{1}}},
        {tw_ggml.rms_norm(context, rows, 2), {{.real = 2}}},
        {tw_ggml.scale_bias(context, rows, 2, 3), {{.real = 2}, {.real = 3}}},
        {tw_ggml.soft_max_ext(context, rows, mask, 2, 3), {{.real = 2}, {.real = 3}}},
        {tw_ggml.flash_attn_ext(context, rows, rows, rows, mask, 2, 3, 4), {{.real = 2}, {.real = 3}, {.real = 4}}},
        {tw_ggml.swiglu_oai(context, rows, rows, 2, 3), {{GGML_GLU_OP_SWIGLU_OAI}, {0}, {.real = 2}, {.real = 3}}},
        {tw_ggml.rope_ext(context, rows, position, NULL, 4, TW_ROPE_HALVES, 5, 6, 7, 8, 9, 10, 11),
         {[TW_ROPE_DIMS] = {4},
          [TW_ROPE_MODE] = {TW_ROPE_HALVES},
          [TW_ROPE_CONTEXT] = {5},
          [TW_ROPE_BASE] = {.real = 6},
          [TW_ROPE_COMPRESSION] = {.real = 7},
          [TW_ROPE_BLEND] = {.real = 8},
          [TW_ROPE_MAGNITUDE] = {.real = 9},
          [TW_ROPE_FAST_TURNS] = {.real = 10},
          [TW_ROPE_SLOW_TURNS] = {.real = 11}}},
    };
    for (const sample *next = samples; next < samples + TW_COUNT(samples); next++) {
        for (size_t index = 0; index < TW_COUNT(next->expected); index++) {
            if (next->node->op_params[index] != next->expected[index].integer) {
                return tw_fail(error, TW_UNSUPPORTED, "it has changed parameter %zu of %s", index,
                               tw_ggml.op_name(next->node->op));
            }
        }
    }
    return true;
}

bool tw_ggml_check_constructors(tw_error *error) {
    struct ggml_context *context = tw_ggml.init((struct ggml_init_params){.mem_size = 64 * TW_KIB, .no_alloc = true});
    const bool agreed = check_samples(context, error);
    tw_ggml.free(context);
    return agreed;
}
