#include "tests/core/long_graph.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/graph_notation.h"

#define ALIGNMENT 256

int32_t tw_append_parsed_node(tw_random_graph *into, const char *op, const int32_t *sources, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    tw_vocabulary vocabulary;
    tw_vocabulary_init(&vocabulary);
    const tw_parsed_graph parsed = tw_notation_parse(&vocabulary, op, text);
    tw_tensor *added = tw_graph_add(&into->graph), *tensors = into->graph.tensors;
    if (!added) {
        abort();
    }
    *added = parsed.tensors[0];
    for (size_t slot = 0; sources[slot] != TW_NO_TENSOR; slot++) {
        tensors[added->src[slot] = sources[slot]].uses++;
    }
    if (tw_op_is_view(added->op) || added->op == TW_OP_SET_ROWS) {
        const int32_t shown = added->src[added->op == TW_OP_SET_ROWS ? 2 : 0];
        added->view = tensors[shown].view == TW_NO_TENSOR ? shown : tensors[shown].view;
        added->offset = tensors[shown].offset;
    } else {
        added->offset = into->sizes[1];
        into->sizes[1] += (parsed.sizes[TW_NOTATION_BUFFER] / ALIGNMENT + 1) * ALIGNMENT;
    }
    return (int32_t)into->graph.count - 1;
}
