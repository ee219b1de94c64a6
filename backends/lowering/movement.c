// Ops that copy, gather and scatter elements.
#include "backends/lowering/builder.h"

static void add_move(tw_builder *builder, tw_op op, const tw_tensor *to, const tw_tensor *from, const tw_tensor *ids) {
    const tw_type_info *type = tw_known_type((tw_type)to->type);
    const bool encodes = to->type != from->type && tw_is_quantized(to);
    tw_launch *launch =
        tw_add_launch(builder, encodes ? TW_KERNEL_ENCODE : TW_KERNEL_MOVE, op, tw_step_result(builder));
    tw_bind(builder, launch, TW_RESULT, to);
    tw_bind(builder, launch, 1, from);
    tw_bind(builder, launch, 2, ids);
    tw_share_items(builder, launch, tw_extent(to, type, 0), op == TW_OP_SET_ROWS ? from : to);
    launch->work *= type->block_elements;
    if (to->type == from->type) {
        launch->arguments.operands[TW_RESULT].ne[0] /= type->block_elements;
        launch->arguments.operands[1].ne[0] /= type->block_elements;
        launch->arguments.extras[TW_EXTRA_BLOCK_BYTES] = type->block_bytes;
    }
}

// What the encoder cannot read as it is goes through floats of the result's shape.
static void add_copy(tw_builder *builder, const tw_tensor *to, const tw_tensor *from) {
    tw_tensor floats;
    if (to->type != from->type && tw_is_quantized(to) && (tw_is_quantized(from) || to->ne[0] != from->ne[0])) {
        floats = tw_scratch_tensor(builder, TW_TYPE_F32, to->ne[0], to->ne[1], to->ne[2], to->ne[3]);
        add_move(builder, TW_OP_CPY, &floats, from, NULL);
        tw_next_phase(builder);
        from = &floats;
    }
    add_move(builder, TW_OP_CPY, to, from, NULL);
}

tw_tensor tw_add_floats_of(tw_builder *builder, const tw_tensor *tensor) {
    const int64_t *ne = tensor->ne;
    const tw_tensor floats = tw_scratch_tensor(builder, TW_TYPE_F32, ne[0], ne[1], ne[2], ne[3]);
    add_move(builder, TW_OP_CPY, &floats, tensor, NULL);
    return floats;
}

void tw_lower_move(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    if (node->op == TW_OP_CPY || node->op == TW_OP_DUP || node->op == TW_OP_CONT) {
        add_copy(builder, node, tw_source(builder, node, 0));
    } else {
        add_move(builder, (tw_op)node->op, node, tw_source(builder, node, 0), tw_source(builder, node, 1));
    }
}

void tw_lower_concat(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    const int32_t along = node->params[0];
    tw_tensor part = *node;
    for (int slot = 0; slot < 2; slot++) {
        const tw_tensor *source = tw_source(builder, node, slot);
        part.ne[along] = source->ne[along];
        add_copy(builder, &part, source);
        part.offset += (uint64_t)tw_extent(&part, tw_known_type((tw_type)node->type), along) * part.nb[along];
    }
}

// Where rows of the window overlap, only one of their changes may count, as in ggml's GPU backends.
void tw_lower_patch(tw_builder *builder) {
    const tw_tensor *node = tw_step_result(builder);
    const tw_tensor *base = tw_source(builder, node, 0), *addend = tw_source(builder, node, 1);
    if (base->buffer != node->buffer || base->offset != node->offset) {
        add_copy(builder, node, base);
        tw_next_phase(builder);
    }
    tw_tensor window = *node;
    memcpy(window.ne, addend->ne, sizeof window.ne);
    window.offset += (uint64_t)node->params[3];
    window.nb[0] = tw_known_type((tw_type)node->type)->block_bytes;
    for (int dim = 1; dim < TW_MAX_DIMS; dim++) {
        window.nb[dim] = (uint64_t)node->params[dim - 1];
    }
    if (node->op == TW_OP_SET) {
        add_copy(builder, &window, addend);
        return;
    }
    tw_launch *launch = tw_add_launch(builder, TW_KERNEL_ELEMENTWISE, TW_OP_ADD, node);
    tw_bind(builder, launch, TW_RESULT, &window);
    tw_bind(builder, launch, 1, &window);
    tw_bind(builder, launch, 2, addend);
    tw_share_items(builder, launch, window.ne[0], &window);
}
