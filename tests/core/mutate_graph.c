#include "tests/core/mutate_graph.h"

#include "tests/suite.h"

#define MAX_CHANGES 3

enum {
    OP,
    TYPE,
    FLAGS,
    USES,
    SOURCE,
    VIEW,
    USAGE,
    BUFFER,
    OFFSET,
    SLACK,
    SIZE,
    STRIDE,
    PARAMETER,
    FIELD_COUNT
};

static uint64_t pick(uint64_t *state, uint64_t count) {
    return tw_random(state) % count;
}

// Wraps around on purpose. Narrower fields keep the low bits.
static uint64_t mutated(uint64_t *state, uint64_t value, uint64_t neighbour) {
    static const uint64_t EXTREMES[] = {
        0, 1, INT32_MAX, UINT64_C(1) << 31, UINT32_MAX, UINT64_C(1) << 32, INT64_MAX, UINT64_C(1) << 63, UINT64_MAX};
    switch (pick(state, 8)) {
    case 0:
        return value + 1;
    case 1:
        return value - 1;
    case 2:
        return value * 2;
    case 3:
        return value / 2;
    case 4:
        return 0;
    case 5:
        return neighbour;
    case 6:
        return value ^ UINT64_C(1) << pick(state, 64);
    default:
        return EXTREMES[pick(state, TW_COUNT(EXTREMES))];
    }
}

#define MUTATE(field)                                                                                                  \
    (tensor->field = (__typeof__(tensor->field))mutated(state, (uint64_t)tensor->field, (uint64_t)other->field))

static void mutate_field(tw_graph *graph, uint64_t *state) {
    tw_tensor *tensor = &graph->tensors[pick(state, graph->count)];
    const tw_tensor *other = &graph->tensors[pick(state, graph->count)];
    const uint64_t dim = pick(state, TW_MAX_DIMS);
    // Most ops use only their first few sources and parameters.
    const uint64_t slot = pick(state, pick(state, 4) ? 2 : TW_MAX_SOURCES);
    const uint64_t param = pick(state, pick(state, 2) ? 4 : TW_MAX_PARAMS);
    // Sizes, strides and parameters come up more often, since most rules are about them.
    const uint64_t field = pick(state, 2) ? pick(state, FIELD_COUNT) : SIZE + pick(state, FIELD_COUNT - SIZE);
    switch (field) {
    case OP:
        tensor->op = (uint32_t)mutated(state, tensor->op, pick(state, TW_KNOWN_OPS));
        break;
    case TYPE:
        tensor->type = (uint32_t)mutated(state, tensor->type, pick(state, TW_KNOWN_TYPES));
        break;
    case FLAGS:
        MUTATE(flags);
        break;
    case USES:
        MUTATE(uses);
        break;
    case SOURCE:
        MUTATE(src[slot]);
        break;
    case VIEW:
        MUTATE(view);
        break;
    case USAGE:
        MUTATE(usage);
        break;
    case BUFFER:
        MUTATE(buffer);
        break;
    case OFFSET:
        MUTATE(offset);
        break;
    case SLACK:
        MUTATE(slack);
        break;
    case SIZE:
        MUTATE(ne[dim]);
        break;
    case STRIDE:
        MUTATE(nb[dim]);
        break;
    default:
        MUTATE(params[param]);
        break;
    }
}

void tw_mutate_graph(tw_graph *graph, uint64_t seed) {
    const uint64_t changes = pick(&seed, 2) ? 1 : 1 + pick(&seed, MAX_CHANGES);
    for (uint64_t change = 0; change < changes; change++) {
        mutate_field(graph, &seed);
    }
}
