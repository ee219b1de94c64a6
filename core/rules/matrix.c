// Matmuls, including the small ones with which hyper-connections mix their streams.
#include "core/rules/rules.h"

#define HINT_HADAMARD 1 // lets a kernel transform each row in the result, and never read the first source
#define HYPER_SCALES 3
#define MOST_ITERATIONS 1000 // Models take 20. Each is work that no tensor's size bounds.

#define UNEQUAL_ROWS "the rows of both sources must have the same length"
#define UNEVEN_BATCHES "the matrices of the first source must divide among those of the second"

static bool has_known_precisions(const tw_node *node) {
    return tw_is_precision(node->params[TW_MATMUL_PRECISION]) &&
           tw_is_precision(node->params[TW_MATMUL_INPUT_PRECISION]);
}

const char *tw_rule_mul_mat(const tw_node *node) {
    const tw_tensor *weights = node->src[0], *inputs = node->src[1];
    TW_DEMAND(has_known_precisions(node), TW_UNKNOWN_PRECISION);
    TW_DEMAND(weights->ne[0] == inputs->ne[0], UNEQUAL_ROWS);
    TW_DEMAND(tw_batches_tile(weights, inputs), UNEVEN_BATCHES);
    TW_DEMAND(node->params[TW_MATMUL_HINT] != HINT_HADAMARD || weights->ne[0] == weights->ne[1],
              "a Hadamard matrix must be square");
    TW_DEMAND(tw_has_rows_of(node->result, weights->ne[1], inputs), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_mul_mat_id(const tw_node *node) {
    const tw_tensor *experts = node->src[0], *inputs = node->src[1], *ids = node->src[2];
    const int64_t chosen = ids->ne[0], tokens = inputs->ne[2];
    TW_DEMAND(has_known_precisions(node), TW_UNKNOWN_PRECISION);
    TW_DEMAND(experts->ne[0] == inputs->ne[0], UNEQUAL_ROWS);
    TW_DEMAND(experts->ne[2] > 0 && experts->ne[3] == 1 && inputs->ne[3] == 1,
              "there must be one stack of experts and one of inputs");
    TW_DEMAND(tw_has_shape(ids, chosen, tokens, 1, 1), "each token must have a row of ids");
    TW_DEMAND(tw_divides(inputs->ne[1], chosen), "a token's inputs must divide among its experts");
    TW_DEMAND(tw_has_shape(node->result, experts->ne[1], chosen, tokens, 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_out_prod(const tw_node *node) {
    const tw_tensor *left = node->src[0], *right = node->src[1];
    TW_DEMAND(left->ne[1] == right->ne[1], "both sources must have the same number of rows");
    TW_DEMAND(tw_batches_tile(left, right), UNEVEN_BATCHES);
    TW_DEMAND(tw_has_shape(node->result, left->ne[0], right->ne[0], right->ne[2], right->ne[3]), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_solve_triangle(const tw_node *node) {
    const tw_tensor *triangle = node->src[0], *targets = node->src[1];
    TW_DEMAND(tw_has_rows_of(triangle, targets->ne[1], targets), "each system must have a square matrix of its size");
    TW_DEMAND(tw_same_shape(node->result, targets), TW_WRONG_RESULT);
    return NULL;
}

// A token's mixes are a weight into the layer and one out of it for each stream, then the matrix between the streams.
const char *tw_rule_hyper_mix(const tw_node *node) {
    const tw_tensor *mixes = node->src[0], *scales = node->src[1], *bases = node->src[2];
    const int64_t streams = node->result->ne[0], tokens = mixes->ne[1], width = tw_times(streams + 2, streams);
    TW_DEMAND(tw_has_shape(node->result, streams, streams, tokens, 1), TW_WRONG_RESULT);
    TW_DEMAND(tw_has_shape(mixes, width, tokens, 1, 1) && tw_is_vector(bases, width),
              "the mixes and their bases must fit the number of streams");
    TW_DEMAND(scales->ne[0] >= HYPER_SCALES, "there must be 3 scales");
    TW_DEMAND(tw_between(node->params[1], 1, MOST_ITERATIONS), "there must be 1 to 1000 iterations");
    return NULL;
}

// Parameter 0 holds a scale, which may be anything. If parameter 1 is set, the weights are a gate for each element.
const char *tw_rule_hyper_pre(const tw_node *node) {
    const tw_tensor *inputs = node->src[0], *weights = node->src[1];
    const int64_t width = inputs->ne[0], streams = inputs->ne[1], tokens = inputs->ne[2];
    const int32_t is_gated = node->params[1];
    TW_DEMAND(tw_between(is_gated, 0, 1), "it must be gated or not");
    TW_DEMAND(inputs->ne[3] == 1, "there must be one stack of inputs");
    TW_DEMAND(is_gated || tw_has_shape(weights, streams, tokens, 1, 1), "each stream of each token must have a weight");
    TW_DEMAND(!is_gated || tw_same_shape(weights, inputs), "each input must have a gate");
    TW_DEMAND(tw_has_shape(node->result, width, tokens, 1, 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_hyper_post(const tw_node *node) {
    const tw_tensor *outputs = node->src[0], *residual = node->src[1], *weights = node->src[2], *mix = node->src[3];
    const int64_t width = residual->ne[0], streams = residual->ne[1], tokens = residual->ne[2];
    TW_DEMAND(residual->ne[3] == 1 && tw_has_shape(outputs, width, tokens, 1, 1), "each token must have one output");
    TW_DEMAND(tw_has_shape(weights, streams, tokens, 1, 1) && (!mix || tw_has_shape(mix, streams, streams, tokens, 1)),
              "the weights must fit the number of streams");
    TW_DEMAND(tw_same_shape(node->result, residual), TW_WRONG_RESULT);
    return NULL;
}
