#include "core/sketch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

#define ALIGNMENT 64

static uint32_t known(int index, const char *name) {
    if (index < 0) {
        fprintf(stderr, "a sketch names '%s', which is not in the vocabulary\n", name);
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

static void read_tensor(tw_sketch *sketch, const tw_vocabulary *vocabulary, char *word, tw_tensor *tensor) {
    const char *type_name = strchr(word, ':') ? strsep(&word, ":") : "f32";
    const char *shape = strsep(&word, "/");
    int64_t ne[TW_MAX_DIMS] = {1, 1, 1, 1}, nb[TW_MAX_DIMS] = {0};
    read_numbers(shape, ne);
    const int given_strides = read_numbers(word, nb);

    tw_tensor_init(tensor);
    tensor->type = known(tw_vocabulary_find_type(vocabulary, type_name), type_name);
    const tw_type_info *type = &vocabulary->types[tensor->type];
    uint64_t stride = type->block_bytes;
    for (int dim = 0; dim < TW_MAX_DIMS; dim++) {
        tensor->ne[dim] = ne[dim];
        tensor->nb[dim] = dim < given_strides ? (uint64_t)nb[dim] : stride;
        stride = tensor->nb[dim] * ((uint64_t)ne[dim] / (dim == 0 ? type->block_elements : 1));
    }

    uint64_t span, *size = &sketch->sizes[TW_SKETCH_BUFFER];
    tensor->buffer = TW_SKETCH_BUFFER;
    tensor->offset = (*size / ALIGNMENT + 1) * ALIGNMENT;
    *size = tensor->offset + (tw_tensor_span(tensor, type, &span) ? span : 0);
}

static void read_parameter(const char *word, int32_t *parameter) {
    const float real = strtof(word, NULL);
    if (strchr(word, '.')) {
        memcpy(parameter, &real, sizeof real);
    } else {
        *parameter = (int32_t)strtol(word, NULL, 10);
    }
}

void tw_sketch_add(tw_sketch *sketch, const tw_vocabulary *vocabulary, const char *op, const char *text) {
    char copy[256], *rest;
    tw_tensor node;
    tw_format(copy, sizeof copy, "%s", text);
    read_tensor(sketch, vocabulary, strtok_r(copy, " <", &rest), &node);
    node.op = known(tw_vocabulary_find_op(vocabulary, op), op);

    char *word = strtok_r(NULL, " <", &rest);
    for (int slot = 0; word && *word != '|' && slot < TW_MAX_SOURCES; slot++, word = strtok_r(NULL, " ", &rest)) {
        if (*word == '@') {
            node.src[slot] = (int32_t)strtol(word + 1, NULL, 10);
            sketch->tensors[node.src[slot]].uses++;
        } else if (*word != '-') {
            node.src[slot] = (int32_t)sketch->count;
            read_tensor(sketch, vocabulary, word, &sketch->tensors[sketch->count++]);
        }
    }
    for (int index = 0; index < TW_MAX_PARAMS && (word = strtok_r(NULL, " ", &rest)); index++) {
        read_parameter(word, &node.params[index]);
    }
    sketch->tensors[sketch->count++] = node;
}

tw_sketch tw_sketch_node(const tw_vocabulary *vocabulary, const char *op, const char *text) {
    tw_sketch sketch = {0};
    tw_sketch_add(&sketch, vocabulary, op, text);
    return sketch;
}
