#include "proto/definition.h"

#include <string.h>
#include <zstd.h>

#include "core/text.h"
#include "proto/arena.h"
#include "proto/convert.h"

enum {
    MEASURE_NE = 0,
    MEASURE_NB = MEASURE_NE + TW_MAX_DIMS,
    MEASURE_BUFFER = MEASURE_NB + TW_MAX_DIMS,
    MEASURE_OFFSET,
    MEASURE_SLACK,
    MEASURE_PARAMS,
    MEASURE_COUNT = MEASURE_PARAMS + TW_MAX_PARAMS,
};

static void get_measures(uint64_t measures[MEASURE_COUNT], const tw_tensor *tensor) {
    memcpy(&measures[MEASURE_NE], tensor->ne, sizeof tensor->ne);
    memcpy(&measures[MEASURE_NB], tensor->nb, sizeof tensor->nb);
    measures[MEASURE_BUFFER] = tensor->buffer;
    measures[MEASURE_OFFSET] = tensor->offset;
    measures[MEASURE_SLACK] = tensor->slack;
    for (size_t word = 0; word < TW_MAX_PARAMS; word++) {
        measures[MEASURE_PARAMS + word] = (uint32_t)tensor->params[word];
    }
}

static void set_measures(tw_tensor *tensor, const uint64_t measures[MEASURE_COUNT]) {
    memcpy(tensor->ne, &measures[MEASURE_NE], sizeof tensor->ne);
    memcpy(tensor->nb, &measures[MEASURE_NB], sizeof tensor->nb);
    tensor->buffer = measures[MEASURE_BUFFER];
    tensor->offset = measures[MEASURE_OFFSET];
    tensor->slack = measures[MEASURE_SLACK];
    for (size_t word = 0; word < TW_MAX_PARAMS; word++) {
        tensor->params[word] = (int32_t)measures[MEASURE_PARAMS + word];
    }
}

bool tw_graph_can_patch(const tw_graph *base, const tw_graph *graph) {
    bool alike = base->count == graph->count;
    for (size_t i = 0; alike && i < graph->count; i++) {
        alike = memcmp(&base->tensors[i], &graph->tensors[i], TW_TENSOR_STRUCTURE_BYTES) == 0;
    }
    return alike;
}

static bool make_patch(Tw__Patch *patch, const tw_graph *base, const tw_graph *graph, tw_error *error) {
    patch->changes = tw_alloc(graph->count * (1 + MEASURE_COUNT) * sizeof *patch->changes);
    if (!patch->changes) {
        return tw_fail_memory(error);
    }
    for (size_t i = 0; i < graph->count; i++) {
        uint64_t before[MEASURE_COUNT];
        uint64_t after[MEASURE_COUNT];
        get_measures(before, &base->tensors[i]);
        get_measures(after, &graph->tensors[i]);
        int64_t *mask = &patch->changes[patch->n_changes++];
        *mask = 0;
        for (size_t measure = 0; measure < MEASURE_COUNT; measure++) {
            if (after[measure] != before[measure]) {
                *mask |= INT64_C(1) << measure;
                patch->changes[patch->n_changes++] = (int64_t)(after[measure] - before[measure]);
            }
        }
    }
    return true;
}

static bool apply_patch(tw_graph *graph, const tw_graph *base, const Tw__Patch *patch, tw_error *error) {
    if (!tw_graph_copy(graph, base)) {
        return tw_fail_memory(error);
    }
    size_t next = 0;
    for (size_t i = 0; i < graph->count; i++) {
        const uint64_t mask = next < patch->n_changes ? (uint64_t)patch->changes[next++] : UINT64_MAX;
        if (mask >> MEASURE_COUNT || (size_t)__builtin_popcountll(mask) > patch->n_changes - next) {
            return tw_fail(error, TW_INVALID, "the patch does not fit tensor %zu of its base", i);
        }
        uint64_t measures[MEASURE_COUNT];
        get_measures(measures, &graph->tensors[i]);
        for (uint64_t left = mask; left; left &= left - 1) {
            measures[__builtin_ctzll(left)] += (uint64_t)patch->changes[next++];
        }
        set_measures(&graph->tensors[i], measures);
    }
    return next == patch->n_changes || tw_fail(error, TW_INVALID, "the patch is longer than its base");
}

static bool compress_message(tw_coder *coder, tw_bytes *definition, const ProtobufCMessage *message, tw_error *error) {
    const size_t size = protobuf_c_message_get_packed_size(message);
    const size_t room = ZSTD_compressBound(size);
    uint8_t *packed = tw_alloc(size);
    bool done = packed && tw_bytes_extend(definition, room);
    if (done) {
        protobuf_c_message_pack(message, packed);
        definition->size = tw_compress(coder, definition->data, room, packed, size);
        done = definition->size > 0;
    }
    free(packed);
    return done || tw_fail_memory(error);
}

bool tw_definition_encode(tw_coder *coder, tw_bytes *definition, const tw_graph *graph, const tw_graph *base,
                          tw_error *error) {
    if (base) {
        Tw__Patch patch = TW__PATCH__INIT;
        const bool done =
            make_patch(&patch, base, graph, error) && compress_message(coder, definition, &patch.base, error);
        free(patch.changes);
        return done;
    }
    tw_graph_message whole;
    const bool done =
        tw_graph_to_message(&whole, graph, error) && compress_message(coder, definition, &whole.message.base, error);
    tw_graph_message_free(&whole);
    return done;
}

static bool decode_packed(tw_graph *graph, const tw_graph *base, const uint8_t *packed, size_t size, tw_error *error) {
    tw_arena arena = {0};
    const void *message =
        tw_arena_decode(&arena, base ? &tw__patch__descriptor : &tw__graph__descriptor, packed, size, error);
    const bool done =
        message && (base ? apply_patch(graph, base, message, error) : tw_graph_from_message(graph, message, error));
    tw_arena_free(&arena);
    return done;
}

bool tw_definition_decode(tw_coder *coder, tw_graph *graph, const tw_graph *base, const void *data, size_t size,
                          tw_error *error) {
    const unsigned long long packed_size = ZSTD_getFrameContentSize(data, size);
    if (packed_size >= ZSTD_CONTENTSIZE_ERROR) {
        return tw_fail(error, TW_INVALID, "the graph is not a zstd frame with a size");
    }
    if (packed_size > TW_GRAPH_BYTES) {
        return tw_fail(error, TW_EXHAUSTED, "a graph of %s is past the limit of %s", tw_size_text(packed_size).text,
                       tw_size_text(TW_GRAPH_BYTES).text);
    }
    uint8_t *packed = tw_alloc(packed_size);
    if (!packed) {
        return tw_fail_memory(error);
    }
    const bool done = tw_decode(coder, TW__ENCODING__ENCODING_ZSTD, packed, packed_size, data, size, error) &&
                      decode_packed(graph, base, packed, packed_size, error);
    free(packed);
    return done;
}
