// Ops that add up or rank the elements of a tensor or of its rows.
#include "core/rules/rules.h"

#define ROW_TOO_LONG "a position in a row must fit in 32 bits"

enum {
    ASCENDING,
    DESCENDING
};

const char *tw_rule_total(const tw_node *node) {
    TW_DEMAND(!node->src[1] || tw_same_shape(node->src[0], node->src[1]), "the sources must have the same shape");
    TW_DEMAND(tw_is_vector(node->result, 1), "the result must be a scalar");
    return NULL;
}

const char *tw_rule_row_total(const tw_node *node) {
    TW_DEMAND(tw_has_rows_of(node->result, 1, node->src[0]), "the result must have one element for each row");
    return NULL;
}

const char *tw_rule_argmax(const tw_node *node) {
    const tw_tensor *rows = node->src[0];
    TW_DEMAND(tw_is_matrix(rows), "the source must be a matrix");
    TW_DEMAND(rows->ne[0] <= INT32_MAX, ROW_TOO_LONG);
    TW_DEMAND(tw_is_vector(node->result, rows->ne[1]), "the result must have one element for each row");
    return NULL;
}

const char *tw_rule_argsort(const tw_node *node) {
    TW_DEMAND(tw_between(node->params[0], ASCENDING, DESCENDING), "the order must be ascending or descending");
    TW_DEMAND(node->src[0]->ne[0] <= INT32_MAX, ROW_TOO_LONG);
    return tw_rule_same_shape(node);
}

const char *tw_rule_top_k(const tw_node *node) {
    const tw_tensor *rows = node->src[0];
    const int64_t kept = node->result->ne[0];
    TW_DEMAND(kept <= rows->ne[0], "a row must have as many elements as are kept");
    TW_DEMAND(rows->ne[0] <= INT32_MAX, ROW_TOO_LONG);
    TW_DEMAND(tw_has_rows_of(node->result, kept, rows), TW_WRONG_RESULT);
    return NULL;
}
