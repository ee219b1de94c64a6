#include "core/graph_notation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

#define ALIGNMENT 64

static uint32_t known(int index, const char *name) {
    if (index < 0) {
        fprintf(stderr, "a line of graph notation names '%s', which is not in the vocabulary\n", name);
        abort();
    }
    return (uint32_t)index;
}

// Reads up to four numbers with commas between them, and returns how many there were. `text` may be NULL.
static int read_numbers(const char *text, int64_t *numbers) {
    int count = 0;
    while (text && count < TW_MAX_DIMS) {
        char *end;
        numbers[count++] = strtoll(text, &end, 10);
        text = *end == ',' ? end + 1 : NULL;
    }
    return count;
}

static void read_tensor(tw_parsed_graph *parsed, const tw_vocabulary *vocabulary, char *token, tw_tensor *tensor) {
    const char *type_name = strchr(token, ':') ? strsep(&token, ":") : "f32";
    const char *shape = strsep(&token, "/");
    int64_t ne[TW_MAX_DIMS] = {1, 1, 1, 1}, nb[TW_MAX_DIMS] = {0};
    read_numbers(shape, ne);
    const int given_strides = read_numbers(token, nb);

    tw_tensor_init(tensor);
    tensor->type = known(tw_vocabulary_find_type(vocabulary, type_name), type_name);
    const tw_type_info *type = &vocabulary->types[tensor->type];
    uint64_t stride = type->block_bytes;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor->ne[dim] = ne[dim];
        tensor->nb[dim] = dim < given_strides ? (uint64_t)nb[dim] : stride;
        stride = tensor->nb[dim] * ((uint64_t)ne[dim] / (dim == 0 ? type->block_elements : 1));
    }

    uint64_t span, *size = &parsed->sizes[TW_NOTATION_BUFFER];
    tensor->buffer = TW_NOTATION_BUFFER;
    tensor->offset = (*size / ALIGNMENT + 1) * ALIGNMENT;
    *size = tensor->offset + (tw_tensor_span(tensor, type, &span) ? span : 0);
}

static void read_parameter(const char *token, int32_t *parameter) {
    const float real = strtof(token, NULL);
    if (strchr(token, '.')) {
        memcpy(parameter, &real, sizeof real);
    } else {
        *parameter = (int32_t)strtol(token, NULL, 10);
    }
}

void tw_notation_append(tw_parsed_graph *parsed, const tw_vocabulary *vocabulary, const char *op, const char *text) {
    char copy[256], *rest;
    tw_tensor node;
    tw_format(copy, sizeof copy, "%s", text);
    read_tensor(parsed, vocabulary, strtok_r(copy, " <", &rest), &node);
    node.op = known(tw_vocabulary_find_op(vocabulary, op), op);

    char *token = strtok_r(NULL, " <", &rest);
    for (int slot = 0; token && *token != '|' && slot < TW_MAX_SOURCES; slot++, token = strtok_r(NULL, " ", &rest)) {
        if (*token == '@') {
            node.src[slot] = (int32_t)strtol(token + 1, NULL, 10);
            parsed->tensors[node.src[slot]].uses++;
        } else if (*token != '-') {
            node.src[slot] = (int32_t)parsed->count;
            read_tensor(parsed, vocabulary, token, &parsed->tensors[parsed->count++]);
        }
    }
    for (int index = 0; index < TW_MAX_PARAMS && (token = strtok_r(NULL, " ", &rest)); index++) {
        read_parameter(token, &node.params[index]);
    }
    parsed->tensors[parsed->count++] = node;
}

tw_parsed_graph tw_notation_parse(const tw_vocabulary *vocabulary, const char *op, const char *text) {
    tw_parsed_graph parsed = {0};
    tw_notation_append(&parsed, vocabulary, op, text);
    return parsed;
}
