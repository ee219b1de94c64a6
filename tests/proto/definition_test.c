#include "proto/definition.h"

#include "core/graph_notation.h"
#include "proto/convert.h"
#include "tests/core/checks.h"
#include "tests/core/mutate_graph.h"
#include "tests/core/random_graph.h"
#include "tests/suite.h"

#define RANDOM_GRAPHS 300

static tw_coder coder;
static tw_error error;

// The size of the graph's definition, or 0 unless every byte of the graph comes back.
static size_t round_trip(const tw_graph *graph, const tw_graph *base) {
    tw_bytes definition = {0};
    tw_graph decoded = {0};
    const bool same = tw_definition_encode(&coder, &definition, graph, base, &error) &&
                      tw_definition_decode(&coder, &decoded, base, definition.data, definition.size, &error) &&
                      decoded.count == graph->count &&
                      memcmp(decoded.tensors, graph->tensors, graph->count * sizeof(tw_tensor)) == 0;
    const size_t size = same ? definition.size : 0;
    tw_bytes_free(&definition);
    tw_graph_free(&decoded);
    return size;
}

static tw_graph random_graph(uint64_t seed) {
    tw_random_graph random;
    TW_INSIST(tw_random_graph_init(&random, seed));
    return random.graph;
}

static tw_parsed_graph parse(const char *op, const char *node) {
    static tw_vocabulary vocabulary;
    tw_vocabulary_init(&vocabulary);
    return tw_notation_parse(&vocabulary, op, node);
}

static void random_graphs_survive_the_round_trip(void) {
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        tw_graph graph = random_graph(seed);
        CU_ASSERT(round_trip(&graph, NULL) > 0);
        tw_graph_free(&graph);
    }
}

static void random_patches_survive_the_round_trip(void) {
    size_t patches = 0;
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        tw_graph base = random_graph(seed), graph = random_graph(seed);
        tw_mutate_graph(&graph, seed);
        if (tw_graph_can_patch(&base, &graph)) {
            CU_ASSERT(round_trip(&graph, &base) > 0 && round_trip(&base, &graph) > 0);
            patches++;
        }
        tw_graph_free(&base);
        tw_graph_free(&graph);
    }
    CU_ASSERT(patches > RANDOM_GRAPHS / 5 && patches < RANDOM_GRAPHS);
}

static void extreme_measures_survive_in_graphs_and_patches(void) {
    static const char *const NODES[] = {
        "4,3 < 4,3/4,5000000000 4,3",                // a stride over 4 GiB, and so offsets over it
        "4,0 < 4,0 4",                               // no rows
        "5000000000 < 5000000000 1",                 // more elements than 32 bits count
        "4 < 4 4 | -2147483648 0 2147483647 0 -1.5", // parameters with gaps
    };
    tw_parsed_graph plain = parse("ADD", "4,3 < 4,3 4,3");
    const tw_graph base = tw_parsed_as_graph(&plain);
    for (size_t i = 0; i < TW_COUNT(NODES); i++) {
        tw_parsed_graph parsed = parse("ADD", NODES[i]);
        const tw_graph graph = tw_parsed_as_graph(&parsed);
        parsed.tensors[0].slack = 5 * TW_GIB;
        CU_ASSERT(round_trip(&graph, &base) > 0);
        memset(parsed.tensors[0].name, '\xff', TW_MAX_NAME - 1);
        CU_ASSERT(round_trip(&graph, NULL) > 0);
    }
}

// Many different layers in a row.
static tw_graph long_graph(void) {
    tw_graph graph = {0};
    for (uint64_t layer = 0; layer < 50; layer++) {
        tw_graph part = random_graph(layer);
        const int32_t first = (int32_t)graph.count;
        for (size_t i = 0; i < part.count; i++) {
            tw_tensor *tensor = tw_graph_add(&graph);
            TW_INSIST(tensor != NULL);
            *tensor = part.tensors[i];
            tensor->view += tensor->view == TW_NO_TENSOR ? 0 : first;
            for (size_t slot = 0; slot < TW_MAX_SOURCES; slot++) {
                tensor->src[slot] += tensor->src[slot] == TW_NO_TENSOR ? 0 : first;
            }
        }
        tw_graph_free(&part);
    }
    return graph;
}

static void a_patch_is_far_smaller_than_its_graph(void) {
    tw_graph base = long_graph(), graph = long_graph();
    // As when the context grows.
    for (size_t i = 0; i < graph.count; i += 8) {
        graph.tensors[i].ne[1] += 256;
        graph.tensors[i].offset += 4096;
    }
    const size_t patch_size = round_trip(&graph, &base);
    CU_ASSERT(patch_size > 0 && patch_size < round_trip(&graph, NULL) / 50);
    tw_graph_free(&base);
    tw_graph_free(&graph);
}

static bool decode(const tw_graph *base, const void *data, size_t size) {
    tw_graph graph = {0};
    const bool decoded = tw_definition_decode(&coder, &graph, base, data, size, &error);
    tw_graph_free(&graph);
    return decoded;
}

static bool decode_message(const tw_graph *base, const ProtobufCMessage *message) {
    uint8_t packed[1024], frame[1024];
    const size_t size = protobuf_c_message_pack(message, packed);
    return decode(base, frame, tw_compress(&coder, frame, sizeof frame, packed, size));
}

static void a_patch_must_fit_its_base(void) {
    static struct {
        int64_t changes[4];
        size_t count;
        const char *refusal;
    } cases[] = {
        {{0}, 1, "does not fit tensor 1"},
        {{0, 3, 1}, 3, "does not fit tensor 1"},
        {{INT64_C(1) << 27, 1, 0}, 3, "does not fit tensor 0"},
        {{0, 0, 0}, 3, "longer than its base"},
    };
    tw_parsed_graph parsed = parse("SQR", "4 < 4");
    const tw_graph base = tw_parsed_as_graph(&parsed);
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        Tw__Patch patch = TW__PATCH__INIT;
        patch.changes = cases[i].changes;
        patch.n_changes = cases[i].count;
        CU_ASSERT(tw_failed_with(decode_message(&base, &patch.base), &error, TW_INVALID, cases[i].refusal));
    }
}

static void a_tensor_must_fit_the_model(void) {
    static int64_t zeros[TW_MAX_NAME];
    tw_parsed_graph parsed = parse("SQR", "4 < 4");
    const tw_graph graph = tw_parsed_as_graph(&parsed);
    tw_graph_message storage;
    TW_REQUIRE(tw_graph_to_message(&storage, &graph, &error));
    Tw__Tensor *node = storage.message.tensors[1];
    node->ne = zeros;
    node->nb = (uint64_t *)zeros;
    node->src = (uint32_t *)zeros;
    node->params = (int32_t *)zeros;
    node->name.data = (uint8_t *)zeros;
    const struct {
        size_t *length;
        size_t wrong;
    } lists[] = {{&node->n_ne, TW_MAX_DIMS - 1},
                 {&node->n_nb, TW_MAX_DIMS + 1},
                 {&node->n_src, TW_MAX_SOURCES + 1},
                 {&node->n_params, TW_MAX_PARAMS + 1},
                 {&node->name.len, TW_MAX_NAME}};
    for (size_t i = 0; i < TW_COUNT(lists); i++) {
        const size_t right = *lists[i].length;
        *lists[i].length = lists[i].wrong;
        CU_ASSERT(tw_failed_with(decode_message(NULL, &storage.message.base), &error, TW_INVALID, "wrong length"));
        *lists[i].length = right;
    }
    node->view = 3;
    CU_ASSERT(tw_failed_with(decode_message(NULL, &storage.message.base), &error, TW_INVALID, "not in the graph"));
    tw_graph_message_free(&storage);
}

static void limits_are_checked_before_anything_is_allocated(void) {
    // A zstd frame's magic number, a descriptor for a size of four bytes, and that size: 1 GiB.
    static const uint8_t HUGE_FRAME[] = {0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0, 0x40, 0, 0, 0};
    CU_ASSERT(tw_failed_with(decode(NULL, HUGE_FRAME, sizeof HUGE_FRAME), &error, TW_EXHAUSTED,
                             "a graph of 1.0 GiB is past the limit of 128.0 MiB"));
    CU_ASSERT(tw_failed_with(decode(NULL, "plain text", 10), &error, TW_INVALID, "not a zstd frame"));

    Tw__Graph message = TW__GRAPH__INIT;
    tw_graph graph = {0};
    message.n_tensors = TW_MAX_GRAPH_TENSORS + 1;
    CU_ASSERT(tw_failed_with(tw_graph_from_message(&graph, &message, &error), &error, TW_EXHAUSTED,
                             "a graph of 524289 tensors is past the limit of 524288"));
}

TW_SUITE(TW_TEST(random_graphs_survive_the_round_trip), TW_TEST(random_patches_survive_the_round_trip),
         TW_TEST(extreme_measures_survive_in_graphs_and_patches), TW_TEST(a_patch_is_far_smaller_than_its_graph),
         TW_TEST(a_patch_must_fit_its_base), TW_TEST(a_tensor_must_fit_the_model),
         TW_TEST(limits_are_checked_before_anything_is_allocated))
