// ROPE turns pairs of elements of each head by angles that grow with the token's position, and ROPE_BACK turns
// them back. A task is one token.
#include "backends/cpu/kernels/kernels.h"

#define ROW_CLASSES 16

// YaRN keeps the angles of fast pairs, compresses those of slow pairs, and blends between `first` and `last`.
typedef struct {
    float compression, blend, first, last, magnitude;
} yarn;

// The pair that turns that often over the context that the model was trained on.
static float pair_turning(const tw_operand *node, float turns) {
    const float context = (float)node->params[TW_ROPE_CONTEXT], base = tw_float_param(node, TW_ROPE_BASE);
    return (float)node->params[TW_ROPE_DIMS] * logf(context / (turns * 2 * (float)M_PI)) / (2 * logf(base));
}

static yarn yarn_of(const tw_operand *node) {
    yarn found = {
        .compression = tw_float_param(node, TW_ROPE_COMPRESSION),
        .blend = tw_float_param(node, TW_ROPE_BLEND),
        .magnitude = tw_float_param(node, TW_ROPE_MAGNITUDE),
    };
    if (found.blend != 0) {
        const float first = pair_turning(node, tw_float_param(node, TW_ROPE_FAST_TURNS));
        const float last = pair_turning(node, tw_float_param(node, TW_ROPE_SLOW_TURNS));
        const bool is_exact = node->params[TW_ROPE_EXACT_BOUNDS];
        found.first = fmaxf(is_exact ? first : floorf(first), 0);
        found.last = fminf(is_exact ? last : ceilf(last), (float)node->params[TW_ROPE_DIMS] - 1);
        found.magnitude *= 1 + 0.1f * logf(1 / found.compression);
    }
    return found;
}

static float compress(const yarn *scaling, int64_t pair, float angle) {
    const float slowness = ((float)pair - scaling->first) / fmaxf(scaling->last - scaling->first, 0.001f);
    const float kept = (1 - fminf(fmaxf(slowness, 0), 1)) * scaling->blend;
    return scaling->compression * angle * (1 - kept) + angle * kept;
}

// Which of the token's positions turns a pair, and whether the pair is the first of a section.
static int axis_of(const tw_operand *node, int64_t pair, bool *starts_section) {
    const int32_t *sections = &node->params[TW_ROPE_SECTIONS];
    int64_t place = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
    if (node->params[TW_ROPE_MODE] == TW_ROPE_INTERLEAVED) {
        return place / 3 < sections[place % 3] ? (int)(place % 3) : 3;
    }
    int axis = 0;
    while (place >= sections[axis]) {
        place -= sections[axis++];
    }
    *starts_section = place == 0;
    return axis;
}

// The heads of `to` take the place of the result's for this token.
static void rotate_token(const tw_operand *node, int64_t token, int64_t sequence, const tw_operand *to,
                         tw_turner *turn) {
    const tw_operand *heads = node->src[0], *factors = node->src[2];
    const int32_t mode = node->params[TW_ROPE_MODE], dims = node->params[TW_ROPE_DIMS];
    const int64_t pairs = mode == TW_ROPE_VISION ? dims : dims / 2, offset = node->params[TW_ROPE_OFFSET];
    const int axes = mode == TW_ROPE_ADJACENT || mode == TW_ROPE_HALVES ? 1 : TW_ROPE_AXES;
    const float ratio = powf(tw_float_param(node, TW_ROPE_BASE), -2 / (float)dims);
    const yarn scaling = yarn_of(node);

    float positions[TW_ROPE_AXES] = {0}, angles[TW_ROPE_AXES] = {0};
    for (int axis = 0; axis < axes; axis++) {
        angles[axis] = positions[axis] = tw_get(tw_row_at(node->src[1], 0, 0, 0), axis * node->ne[2] + token);
    }
    const bool are_adjacent = mode == TW_ROPE_ADJACENT;
    tw_turns turns = {.first = offset, .step = are_adjacent ? 2 : 1, .apart = are_adjacent ? 1 : pairs};
    for (int64_t pair = 0; pair < pairs; pair++) {
        bool starts_section = false;
        const int axis = axes > 1 ? axis_of(node, pair, &starts_section) : 0;
        if (starts_section && mode == TW_ROPE_VISION) {
            angles[axis] = positions[axis];
        }
        const float factor = factors ? tw_get(tw_row_at(factors, 0, 0, 0), pair) : 1;
        const float angle = compress(&scaling, pair, angles[axis] / factor) * (node->op == TW_OP_ROPE_BACK ? -1.0f : 1);
        const int64_t at = turns.count++ * turns.step;
        turns.cosines[at] = turns.cosines[at + 1] = cosf(angle) * scaling.magnitude;
        turns.sines[at + 1] = sinf(angle) * scaling.magnitude;
        turns.sines[at] = -turns.sines[at + 1];
        if (turns.count == TW_SPAN_LENGTH / 2 || pair + 1 == pairs) {
            for (int64_t head = 0; head < node->ne[1]; head++) {
                turn(tw_row_at(heads, head, token, sequence), tw_row_at(to, head, 0, 0), &turns);
            }
            turns.first += turns.count * turns.step;
            turns.count = 0;
        }
        for (int each = 0; each < axes; each++) {
            angles[each] *= ratio;
        }
    }
    const int64_t end = offset + 2 * pairs;
    for (int64_t head = 0; 2 * pairs < node->ne[0] && head < node->ne[1]; head++) {
        const tw_row from = tw_row_at(heads, head, token, sequence), result = tw_row_at(to, head, 0, 0);
        tw_copy_elements(result, 0, from, 0, offset);
        tw_copy_elements(result, end, from, end, node->ne[0] - end);
    }
}

static void rotate_into_result(tw_job *job, int64_t task, tw_turner *turn) {
    const tw_operand *node = job->nodes[0];
    const int64_t token = task % node->ne[2], sequence = task / node->ne[2];
    const tw_row first = tw_row_at(node, 0, token, sequence);
    rotate_token(node, token, sequence,
                 &(tw_operand){.data = first.data, .type = first.type, .nb = {first.stride, node->nb[1]}}, turn);
}

int64_t tw_cpu_count_row_classes(const tw_operand *node) {
    return TW_MIN(node->ne[2], ROW_CLASSES);
}

// With SET_ROWS, into a table whose rows hold all the heads of a token. A task has all tokens whose ids leave one
// remainder, so that the last of several with one id always wins.
static void rotate_into_rows(tw_job *job, int64_t task, tw_turner *turn) {
    const tw_operand *node = job->nodes[0], *table = job->nodes[1];
    const tw_row ids = tw_row_at(table->src[1], 0, 0, 0);
    for (int64_t token = 0, id; token < node->ne[2] && tw_get_index(job, ids, token, table->ne[1], &id); token++) {
        if (id % job->tasks != task) {
            continue;
        }
        const tw_row row = tw_row_at(table, id, 0, 0);
        const uint64_t head_stride = row.stride * (uint64_t)node->ne[0];
        rotate_token(node, token, 0, &(tw_operand){.data = row.data, .type = row.type, .nb = {row.stride, head_stride}},
                     turn);
    }
}

void tw_cpu_rope_with(tw_job *job, int64_t task, tw_turner *turn) {
    (job->node_count > 1 ? rotate_into_rows : rotate_into_result)(job, task, turn);
}

static void turn_pairs(tw_row from, tw_row to, const tw_turns *turns) {
    for (int64_t at = 0; at < turns->count * turns->step; at += turns->step) {
        const int64_t first = turns->first + at, second = first + turns->apart;
        const float x = tw_get(from, first), y = tw_get(from, second);
        tw_set(to, first, x * turns->cosines[at] + y * turns->sines[at]);
        tw_set(to, second, y * turns->cosines[at] - x * turns->sines[at]);
    }
}

void tw_cpu_rope(tw_job *job, int64_t task) {
    tw_cpu_rope_with(job, task, turn_pairs);
}
