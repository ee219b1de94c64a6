// State-space models and linear attention. A result holds the outputs of all tokens, and then the new states.
#include "core/rules/rules.h"

#define WRONG_STATE "each head of each sequence must have a square state"

const char *tw_rule_ssm_conv(const tw_node *node) {
    const tw_tensor *inputs = node->src[0], *kernel = node->src[1];
    const int64_t channels = inputs->ne[1], tokens = inputs->ne[0] - kernel->ne[0] + 1;
    TW_DEMAND(inputs->ne[3] == 1 && tw_has_shape(kernel, kernel->ne[0], channels, 1, 1),
              "each channel must have a kernel");
    TW_DEMAND(tw_has_shape(node->result, channels, tokens, inputs->ne[2], 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_ssm_scan(const tw_node *node) {
    const tw_tensor *states = node->src[0], *inputs = node->src[1], *steps = node->src[2], *decay = node->src[3];
    const tw_tensor *into_state = node->src[4], *out_of_state = node->src[5], *ids = node->src[6];
    const int64_t heads = inputs->ne[1], tokens = inputs->ne[2], sequences = inputs->ne[3];
    const int64_t depth = states->ne[0], groups = into_state->ne[1];
    const int64_t state_size = depth * states->ne[1] * states->ne[2], snapshots = TW_MAX(node->params[0], 1);
    TW_DEMAND(node->params[0] >= 0, "the number of snapshots must not be negative");
    TW_DEMAND(states->ne[1] == inputs->ne[0] && states->ne[2] == heads, "each input must have a row of state");
    // Kernels lay out the new states with the stride of the old ones, even if there is only one of those.
    TW_DEMAND(sequences == 1 || states->nb[3] == (uint64_t)state_size * sizeof(float), "the states must be adjacent");
    TW_DEMAND(tw_has_shape(steps, heads, tokens, sequences, 1), "each head of each token must have a time step");
    TW_DEMAND(tw_has_shape(decay, 1, heads, 1, 1) || tw_has_shape(decay, depth, heads, 1, 1),
              "each head must have one decay, or one for each element of a row of state");
    TW_DEMAND(tw_has_shape(into_state, depth, groups, tokens, sequences) && tw_same_shape(into_state, out_of_state),
              "each token must have projections into and out of the state");
    TW_DEMAND(tw_divides(groups, heads), "the heads must divide among the groups");
    TW_DEMAND(tw_is_vector(ids, sequences), "each sequence must have the id of a state");
    TW_DEMAND(tw_is_vector(node->result, tw_elements(inputs) + tw_times(tw_times(state_size, sequences), snapshots)),
              TW_WRONG_RESULT);
    return NULL;
}

// The sources in `slots` are [head size, heads, tokens], with the tokens of all sequences in one span.
static const char *linear_attention_fits(const tw_node *node, const int *slots, size_t count, const tw_tensor *state) {
    const tw_tensor *first = node->src[0];
    const int64_t size = first->ne[0], heads = first->ne[1], tokens = first->ne[2], sequences = state->ne[1];
    for (size_t i = 0; i < count; i++) {
        TW_DEMAND(tw_has_shape(node->src[slots[i]], size, heads, tokens, 1),
                  "the sources must agree on the heads and the tokens");
    }
    TW_DEMAND(tw_divides(sequences, tokens), "the tokens must divide among the sequences");
    TW_DEMAND(tw_elements(state) == tw_times(size * heads * sequences, size), WRONG_STATE);
    TW_DEMAND(tw_has_shape(node->result, size * heads, tokens + size * sequences, 1, 1), TW_WRONG_RESULT);
    return NULL;
}

const char *tw_rule_wkv6(const tw_node *node) {
    static const int PER_TOKEN[] = {0, 1, 2, 4};
    const tw_tensor *keys = node->src[0], *bonus = node->src[3];
    // To place this weight, llama.cpp asks about it among operands of made-up sizes.
    TW_DEMAND(node->is_query || (bonus->type == TW_TYPE_F32 && tw_elements(bonus) == keys->ne[0] * keys->ne[1]),
              "each channel must have an f32 bonus for the current token");
    return linear_attention_fits(node, PER_TOKEN, TW_COUNT(PER_TOKEN), node->src[5]);
}

const char *tw_rule_wkv7(const tw_node *node) {
    static const int PER_TOKEN[] = {0, 1, 2, 3, 4, 5};
    return linear_attention_fits(node, PER_TOKEN, TW_COUNT(PER_TOKEN), node->src[6]);
}

const char *tw_rule_gated_linear(const tw_node *node) {
    static const int PER_TOKEN[] = {0, 1, 2, 3};
    return linear_attention_fits(node, PER_TOKEN, TW_COUNT(PER_TOKEN), node->src[4]);
}

// How many snapshots of the state the result holds, or less than 1 if the state does not fit the op's revision.
static int64_t delta_net_snapshots(const tw_node *node) {
    const tw_tensor *values = node->src[2], *state = node->src[5];
    const int64_t size = values->ne[0], heads = values->ne[1], sequences = values->ne[3];
    const int64_t state_size = tw_times(size * heads, size);
    const uint32_t revision = node->vocabulary->ops[TW_OP_GATED_DELTA_NET].revision;
    switch (revision == 2 && node->params[0] ? 3 : revision) {
    case 1:
        return tw_elements(state) == tw_times(state_size, sequences) ? 1 : 0;
    case 2:
        return tw_has_shape(state, state_size, state->ne[1], sequences, 1) ? state->ne[1] : 0;
    case 3:
    case 4:
        return tw_has_shape(state, size, size, heads, sequences) ? node->params[0] : 0;
    default:
        return 0;
    }
}

// Queries and keys may have fewer heads and sequences than the values.
static bool serves_values(const tw_tensor *tensor, const tw_tensor *values) {
    return tensor->ne[0] == values->ne[0] && tensor->ne[2] == values->ne[2] && tw_divides(tensor->ne[3], values->ne[3]);
}

const char *tw_rule_delta_net(const tw_node *node) {
    const tw_tensor *values = node->src[2], *gates = node->src[3], *rates = node->src[4];
    const int64_t size = values->ne[0], heads = values->ne[1], tokens = values->ne[2], sequences = values->ne[3];
    const int64_t snapshots = delta_net_snapshots(node);
    TW_DEMAND(serves_values(node->src[0], values) && serves_values(node->src[1], values),
              "queries and keys must fit the values");
    TW_DEMAND(tw_has_rows_of(gates, 1, values) || tw_same_shape(gates, values),
              "each head of each token must have one gate, or one for each element");
    TW_DEMAND(tw_has_rows_of(rates, 1, values), "each head of each token must have a learning rate");
    TW_DEMAND(snapshots >= 1, WRONG_STATE ", and at least one snapshot");
    TW_DEMAND(
        tw_has_shape(node->result, size * heads, tokens * sequences + tw_times(size * sequences, snapshots), 1, 1),
        TW_WRONG_RESULT);
    return NULL;
}
