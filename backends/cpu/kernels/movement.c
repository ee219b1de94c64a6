// Ops that copy, gather and scatter elements.
#include "backends/cpu/kernels/kernels.h"

#define PIECE_LENGTH (64 * TW_SPAN_LENGTH)

static int64_t pieces_in_row(const tw_operand *node) {
    return (node->ne[0] + PIECE_LENGTH - 1) / PIECE_LENGTH;
}

int64_t tw_cpu_count_pieces(const tw_operand *node) {
    return tw_row_count(node) * pieces_in_row(node);
}

tw_piece tw_cpu_piece_of(const tw_operand *node, int64_t task) {
    const int64_t first = task % pieces_in_row(node) * PIECE_LENGTH;
    return (tw_piece){task / pieces_in_row(node), first, TW_MIN(first + PIECE_LENGTH, node->ne[0])};
}

// Copies elements from the `start`th of the whole tensor on, through as many rows as it takes.
static void gather(const tw_operand *source, int64_t start, int64_t count, tw_row to, int64_t to_start) {
    int64_t row = start / source->ne[0], column = start % source->ne[0];
    tw_place at = tw_place_of(source, row);
    for (int64_t done = 0, length; done < count; done += length, column = 0) {
        length = TW_MIN(count - done, source->ne[0] - column);
        tw_copy_elements(to, to_start + done, tw_row_of(source, at), column, length);
        row++;
        at = ++at.i1 < source->ne[1] ? at : tw_place_of(source, row);
    }
}

// CPY, DUP and CONT keep the order of the elements, whatever the two shapes.
void tw_cpu_copy(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *source = node->src[0];
    const tw_piece piece = tw_cpu_piece_of(node, task);
    const tw_row result = tw_row_of(node, tw_place_of(node, piece.row));
    const int64_t start = piece.row * node->ne[0];
    if (source->type == node->type) {
        gather(source, start + piece.first, piece.end - piece.first, result, piece.first);
        return;
    }
    for (int64_t i = piece.first; i < piece.end; i += TW_SPAN_LENGTH) {
        float values[TW_SPAN_LENGTH];
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, piece.end - i);
        gather(source, start + i, length, tw_packed_row(values), 0);
        tw_store(result, i, length, values);
    }
}

void tw_cpu_repeat(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *source = node->src[0];
    const tw_place at = tw_place_of(node, task);
    for (int64_t i = 0; i < node->ne[0]; i += source->ne[0]) {
        tw_copy_elements(tw_row_of(node, at), i, tw_tiled_row(source, at), 0, source->ne[0]);
    }
}

void tw_cpu_concat(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *first = node->src[0], *second = node->src[1];
    const tw_place at = tw_place_of(node, task);
    const int32_t along = node->params[0];
    int64_t in_second[TW_MAX_DIMS] = {0, at.i1, at.i2, at.i3};
    const bool starts_in_first = in_second[along] < first->ne[along];
    if (starts_in_first) {
        tw_copy_elements(tw_row_of(node, at), 0, tw_row_of(first, at), 0, first->ne[0]);
    }
    if (!starts_in_first || along == 0) {
        in_second[along] -= first->ne[along];
        tw_copy_elements(tw_row_of(node, at), -in_second[0],
                         tw_row_at(second, in_second[1], in_second[2], in_second[3]), 0, second->ne[0]);
    }
}

// Where a coordinate of the padded tensor lies in the source; negative in a margin of zeros.
static int64_t unpadded(const tw_operand *node, size_t dim, int64_t i) {
    const int64_t size = node->src[0]->ne[dim], shifted = i - node->params[2 * dim];
    const bool wraps_around = node->params[8];
    return wraps_around ? (shifted % size + size) % size : shifted < size ? shifted : -1;
}

void tw_cpu_pad(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_place from = {unpadded(node, 1, at.i1), unpadded(node, 2, at.i2), unpadded(node, 3, at.i3)};
    for (int64_t i = 0; i < node->ne[0]; i++) {
        const int64_t i0 = unpadded(node, 0, i);
        const bool inside = i0 >= 0 && from.i1 >= 0 && from.i2 >= 0 && from.i3 >= 0;
        tw_set(tw_row_of(node, at), i, inside ? tw_get(tw_row_of(node->src[0], from), i0) : 0);
    }
}

// ACC adds to a window of the first source, and SET replaces it. One task, because the rows of the window may overlap.
void tw_cpu_patch(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *addend = node->src[1];
    const uint64_t size = tw_known_type(node->type)->block_bytes;
    gather(node->src[0], task, node->ne[0] * tw_row_count(node), (tw_row){node->data, size, node->type}, 0);
    if (addend->ne[0] == 0 || tw_row_count(addend) == 0) {
        return;
    }
    const tw_operand window = {
        .data = node->data + node->params[3],
        .type = node->type,
        .nb = {size, (uint64_t)node->params[0], (uint64_t)node->params[1], (uint64_t)node->params[2]},
    };
    for (int64_t row = 0; row < tw_row_count(addend); row++) {
        const tw_place at = tw_place_of(addend, row);
        const tw_row sums = tw_row_of(&window, at), terms = tw_row_of(addend, at);
        if (node->op == TW_OP_SET) {
            tw_copy_elements(sums, 0, terms, 0, addend->ne[0]);
            continue;
        }
        for (int64_t i = 0; i < addend->ne[0]; i++) {
            tw_set(sums, i, tw_get(sums, i) + tw_get(terms, i));
        }
    }
}

void tw_cpu_get_rows(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *table = node->src[0];
    const tw_piece piece = tw_cpu_piece_of(node, task);
    const tw_place at = tw_place_of(node, piece.row);
    int64_t id;
    if (tw_get_index(job, tw_row_at(node->src[1], at.i2, at.i3, 0), at.i1, table->ne[1], &id)) {
        tw_copy_elements(tw_row_of(node, at), piece.first, tw_row_at(table, id, at.i2, at.i3), piece.first,
                         piece.end - piece.first);
    }
}

// A task is a whole table, so that the last of several rows with one id always wins.
void tw_cpu_set_rows(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *rows = node->src[0];
    const int64_t i2 = task % node->ne[2], i3 = task / node->ne[2];
    const tw_row ids = tw_tiled_row(node->src[1], (tw_place){i2, i3, 0});
    for (int64_t i = 0, id; i < rows->ne[1] && tw_get_index(job, ids, i, node->ne[1], &id); i++) {
        tw_copy_elements(tw_row_at(node, id, i2, i3), 0, tw_row_at(rows, i, i2, i3), 0, node->ne[0]);
    }
}
