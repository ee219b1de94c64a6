#include "tests/backends/product_graph.h"

#include <stdlib.h>

#include "core/random.h"
#include "core/sketch.h"
#include "core/text.h"

#define PATTERNS 8

typedef struct {
    tw_random_graph *out;
    tw_vocabulary vocabulary;
    uint64_t state;
    int tokens;
    int32_t values[PATTERNS + 2]; // each is [64, tokens]
    size_t value_count;
} builder;

static uint64_t pick(builder *build, uint64_t count) {
    return tw_random(&build->state) % count;
}

static tw_tensor *at(const builder *build, int32_t index) {
    return &build->out->graph.tensors[index];
}

// With `per_token`, the number of tokens is the shape's last dimension. The sources end with TW_NO_TENSOR.
static int32_t add(builder *build, const char *op, const char *shape, bool per_token, const int32_t *sources) {
    char text[64];
    tw_format(text, sizeof text, "%s,%d", shape, per_token ? build->tokens : 1);
    const tw_sketch sketch = tw_sketch_node(&build->vocabulary, op, text);
    tw_tensor *added = tw_graph_add(&build->out->graph);
    if (!added) {
        abort();
    }
    *added = sketch.tensors[0];
    added->offset = build->out->sizes[1];
    build->out->sizes[1] += (sketch.sizes[TW_SKETCH_BUFFER] / 64 + 1) * 64;
    for (size_t slot = 0; sources[slot] != TW_NO_TENSOR; slot++) {
        at(build, added->src[slot] = sources[slot])->uses++;
    }
    if (tw_op_is_view(added->op)) {
        added->view = at(build, sources[0])->view == TW_NO_TENSOR ? sources[0] : at(build, sources[0])->view;
        added->offset = at(build, sources[0])->offset;
    }
    return (int32_t)build->out->graph.count - 1;
}

#define LEAF(shape, per_token) add(build, "NONE", shape, per_token, (int32_t[]){TW_NO_TENSOR})
#define NODE(op, shape, ...) add(build, op, shape, true, (int32_t[]){__VA_ARGS__, TW_NO_TENSOR})

static int32_t product(builder *build, int32_t input) {
    return NODE("MUL_MAT", "64", LEAF("q8_0:64,64", false), input);
}

static int32_t gated_product(builder *build, int32_t input) {
    const int32_t gate = product(build, input), value = product(build, input);
    return NODE("GLU.REGLU", "64", gate, value);
}

static int32_t experts(builder *build, int32_t input) {
    const int32_t weights = LEAF("q8_0:64,32,3", false), ids = LEAF("i32:2", true);
    const int32_t rows = NODE("RESHAPE", "64,1", input);
    return NODE("RESHAPE", "64", NODE("MUL_MAT_ID", "32,2", weights, rows, ids));
}

static int32_t overwrite(builder *build, int32_t input) {
    const int32_t negated = NODE("UNARY.NEG", "64", input);
    at(build, negated)->offset = at(build, input)->offset;
    return negated;
}

void tw_product_graph_init(tw_random_graph *random, uint64_t seed) {
    static int32_t (*const MAKERS[])(builder *, int32_t) = {product, product, gated_product, experts, overwrite};
    *random = (tw_random_graph){0};
    builder self = {.out = random, .state = seed, .tokens = seed % 2 ? 1 : 11}, *build = &self;
    tw_vocabulary_init(&self.vocabulary);
    self.values[self.value_count++] = LEAF("64", true);
    self.values[self.value_count++] = LEAF("64", true);
    while (self.value_count < TW_COUNT(self.values)) {
        // The first few values are the likeliest inputs, so that they are shared, and errors do not pile up.
        const int32_t input = self.values[pick(build, self.value_count / 3 + 2)];
        const int32_t value = MAKERS[pick(build, TW_COUNT(MAKERS))](build, input);
        at(build, value)->flags = TW_TENSOR_OUTPUT;
        self.values[self.value_count++] = value;
    }
}
