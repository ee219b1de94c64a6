// What the lowering of each op is made of. Failures are remembered, and looked at once after each step.
#pragma once

#include <string.h>

#include "backends/lowering/lower.h"
#include "core/passes/plan.h"
#include "core/rules/parameters.h"
#include "core/rules/shape.h"

typedef struct {
    const tw_graph *graph;
    const tw_gpu_traits *traits;
    tw_launches *launches;

    const tw_step *step;
    size_t turn;          // of the step's next launch
    size_t stage;         // the first turn since the plan's last barrier
    uint64_t scratch_end; // of what has been taken since then

    // Products in a row often have the same inputs, so the last ones that were quantized stay at the start of scratch.
    struct {
        uint64_t room;
        const tw_tensor *source;      // or NULL
        size_t ready_from, free_from; // turns: the first that may read them, and the first that may replace them
    } levels;

    bool lacks_memory, is_too_large;
    tw_launch spare; // stands in when memory has run out
} tw_builder;

// The `i`th node of the step, its last one, and a node's source or NULL.
const tw_tensor *tw_step_node(const tw_builder *builder, size_t i);
const tw_tensor *tw_step_result(const tw_builder *builder);
const tw_tensor *tw_source(const tw_builder *builder, const tw_tensor *node, int slot);

// What a fused ADD or MUL joins with the node before it.
const tw_tensor *tw_step_term(const tw_builder *builder, size_t i);

// A launch in the current turn, with no operands or groups, which stays where it is until the next call. It has the
// parameters of `node`.
tw_launch *tw_add_launch(tw_builder *builder, tw_gpu_kernel kernel, uint32_t op, const tw_tensor *node);

// The step's next launches wait for those so far.
static inline void tw_next_turn(tw_builder *builder) {
    builder->turn++;
}

// A tensor may be NULL. The second is for an operand that the kernel reads 16 bytes at a time where it can.
void tw_bind(tw_builder *builder, tw_launch *launch, uint32_t slot, const tw_tensor *tensor);
void tw_bind_wide(tw_builder *builder, tw_launch *launch, uint32_t slot, const tw_tensor *tensor);

// The node as the result, and each of its sources as the next operand.
void tw_bind_node(tw_builder *builder, tw_launch *launch, const tw_tensor *node);

void tw_set_shape(tw_builder *builder, tw_launch *launch, int64_t width, const tw_tensor *rows);
void tw_set_groups(tw_builder *builder, tw_launch *launch, int64_t groups);
void tw_set_float_word(tw_launch *launch, size_t word, float value);

// Set the shape, the teams and the groups: for lib/items.glsl, and for a team to each row.
void tw_share_items(tw_builder *builder, tw_launch *launch, int64_t width, const tw_tensor *rows);
void tw_share_rows(tw_builder *builder, tw_launch *launch, const tw_tensor *rows, uint32_t team);

// Bytes of scratch, and a packed tensor in them. They last until the plan's next barrier.
uint64_t tw_take_scratch(tw_builder *builder, uint64_t size);
tw_tensor tw_scratch_tensor(tw_builder *builder, tw_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3);

// Into how many slices of at least `shortest` to cut sums of that length, for so many groups to fill the device.
int64_t tw_count_slices(const tw_builder *builder, int64_t groups, int64_t length, int64_t shortest);

// Each slice is a multiple of `unit` long, so the last ones may be short or empty.
void tw_set_slices(tw_launch *launch, int64_t slices, int64_t length, int64_t unit);

static inline int64_t tw_parts(int64_t whole, int64_t part) {
    return (whole + part - 1) / part;
}

static inline int64_t tw_rows(const tw_tensor *tensor) {
    return tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

// The least power of two that is at least `count`, or else `most`.
static inline uint32_t tw_team_for(int64_t count, uint32_t most) {
    uint32_t team = 1;
    while (team < count && team < most) {
        team *= 2;
    }
    return team;
}

static inline bool tw_is_quantized(const tw_tensor *tensor) {
    return tw_known_type((tw_type)tensor->type)->block_elements > 1;
}

static inline float tw_node_float(const tw_tensor *node, int word) {
    float value;
    memcpy(&value, &node->params[word], sizeof value);
    return value;
}

// ---- Each lowers the current step.

void tw_lower_elementwise(tw_builder *builder);
void tw_lower_rows(tw_builder *builder);
void tw_lower_group_norm(tw_builder *builder);
void tw_lower_sort(tw_builder *builder);
void tw_lower_rope(tw_builder *builder);
void tw_lower_windows(tw_builder *builder);
void tw_lower_scan(tw_builder *builder);
void tw_lower_move(tw_builder *builder);
void tw_lower_concat(tw_builder *builder);
void tw_lower_accumulate(tw_builder *builder);
void tw_lower_product(tw_builder *builder);
void tw_lower_attention(tw_builder *builder);

// A copy in scratch, which is ready in the next turn.
tw_tensor tw_add_floats_of(tw_builder *builder, const tw_tensor *tensor);

// The scratch that the quantized inputs of the graph's largest product take.
uint64_t tw_room_for_levels(const tw_builder *builder);
