// Ops that compute each element of the result from the same place in their sources, or from none.
#include <math.h>
#include <string.h>

#include "core/rules/rules.h"

#define ADAMW_SETTINGS 7
#define SGD_SETTINGS 2

static const char *sources_match_result(const tw_node *node, int first, int end) {
    for (int slot = first; slot < end; slot++) {
        TW_DEMAND(!node->src[slot] || tw_same_shape(node->src[slot], node->result),
                  "the sources and the result must have the same shape");
    }
    return NULL;
}

const char *tw_rule_same_shape(const tw_node *node) {
    return sources_match_result(node, 0, 2);
}

const char *tw_rule_broadcast(const tw_node *node) {
    TW_DEMAND(tw_tiles(node->src[1], node->src[0]), "whole copies of the second source must make up the first");
    return sources_match_result(node, 0, 1);
}

const char *tw_rule_add_id(const tw_node *node) {
    const tw_tensor *rows = node->src[0], *biases = node->src[1], *ids = node->src[2];
    TW_DEMAND(biases->ne[0] == rows->ne[0], "the biases must be as long as the rows");
    TW_DEMAND(ids->ne[0] == rows->ne[1] && ids->ne[1] == rows->ne[2], "each row must have an id");
    return sources_match_result(node, 0, 1);
}

const char *tw_rule_add_scalar(const tw_node *node) {
    TW_DEMAND(tw_is_vector(node->src[1], 1), "the second source must be a scalar");
    return sources_match_result(node, 0, 1);
}

// With one source, the two halves of each row are the value and the gate.
const char *tw_rule_gated_unit(const tw_node *node) {
    if (node->src[1]) {
        return tw_rule_same_shape(node);
    }
    TW_DEMAND(tw_has_rows_of(node->result, node->src[0]->ne[0] / 2, node->src[0]), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_group_norm(const tw_node *node) {
    const int64_t groups = node->params[0], channels = node->result->ne[2];
    TW_DEMAND(tw_between(groups, 1, INT32_MAX - channels), "the number of groups must be positive and in range");
    return tw_rule_same_shape(node);
}

const char *tw_rule_diagonal_mask(const tw_node *node) {
    const int64_t past = node->params[0], rows = node->result->ne[1];
    TW_DEMAND(tw_between(past, 0, INT32_MAX - rows), "the number of past tokens must be in range");
    return tw_rule_same_shape(node);
}

const char *tw_rule_triangle(const tw_node *node) {
    TW_DEMAND(tw_between(node->params[0], 0, TW_TRIANGLE_STRICT | TW_TRIANGLE_LOWER),
              "the kind of triangle must be a known one");
    TW_DEMAND(node->result->ne[0] == node->result->ne[1], "the matrices must be square");
    return tw_rule_same_shape(node);
}

const char *tw_rule_arange(const tw_node *node) {
    struct {
        float start, stop, step;
    } range;
    memcpy(&range, node->params, sizeof range);
    TW_DEMAND(range.step != 0, "the step must not be 0");
    // In single precision, as the kernels count the steps.
    const float steps = ceilf((range.stop - range.start) / range.step);
    TW_DEMAND(steps >= 1 && steps <= (float)TW_MAX_ELEMENTS && tw_is_vector(node->result, (int64_t)steps),
              TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_timestep_embedding(const tw_node *node) {
    const int64_t width = node->params[0], timesteps = node->src[0]->ne[0];
    TW_DEMAND(tw_has_shape(node->result, width, timesteps, 1, 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_loss_back(const tw_node *node) {
    TW_DEMAND(tw_is_vector(node->src[0], 1), "the gradient of the loss must be a scalar");
    return sources_match_result(node, 1, 3);
}

const char *tw_rule_adamw(const tw_node *node) {
    TW_DEMAND(tw_elements(node->src[4]) == ADAMW_SETTINGS, "there must be 7 settings");
    return sources_match_result(node, 0, 4);
}

const char *tw_rule_sgd(const tw_node *node) {
    TW_DEMAND(tw_elements(node->src[2]) == SGD_SETTINGS, "there must be 2 settings");
    return sources_match_result(node, 0, 2);
}
