// Checks one node against the signature and the rule of its op.
#pragma once

#include "core/graph.h"

// Every tensor up to `index` must have passed the generic checks of core/rules/validate.c.
TW_MUST_CHECK bool tw_check_node(const tw_graph *graph, int32_t index, const tw_vocabulary *vocabulary, bool is_query,
                                 tw_error *error);

// Checks that rows are whole blocks, and that each block is aligned for its type.
TW_MUST_CHECK bool tw_check_blocks(const tw_tensor *tensor, const tw_type_info *type, tw_error *error);
