// Sparse attention: an indexer scores every key cheaply, and a mask then hides all but the best.
#include "backends/cpu/kernels/kernels.h"

// A key's score is the weighted sum of its positive dots with a token's heads, plus the mask.
static float lightning_indexer(const tw_operand *node, tw_place at, int64_t key) {
    const tw_operand *queries = node->src[0];
    const tw_row row = tw_row_at(node->src[1], 0, key, at.i3), weights = tw_row_of(node->src[2], at);
    float score = 0;
    for (int64_t head = 0; head < queries->ne[1]; head++) {
        float dot = 0;
        for (int64_t start = 0; start < queries->ne[0]; start += TW_SPAN_LENGTH) {
            const int64_t length = TW_MIN(TW_SPAN_LENGTH, queries->ne[0] - start);
            float rooms[2][TW_SPAN_LENGTH];
            dot += tw_dot(tw_load(tw_row_at(queries, head, at.i1, at.i3), start, length, rooms[0]),
                          tw_load(row, start, length, rooms[1]), length);
        }
        score += fmaxf(dot, 0) * tw_get(weights, head);
    }
    return score + tw_get(tw_tiled_row(node->src[3], at), key);
}
TW_KERNEL_BY_ELEMENT(lightning_indexer)

// Cells out of range are skipped, as picks are.
static void keep_cell(const tw_operand *node, tw_place at, int64_t cell) {
    if (cell >= 0 && cell < node->ne[0]) {
        tw_set(tw_row_of(node, at), cell, tw_get(tw_tiled_row(node->src[0], at), cell));
    }
}

// A pick is a cell, or with `blocks` a row of cells. With scores, it counts only if its score is above minus infinity.
void tw_cpu_top_k_mask(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *picks = node->src[1];
    const tw_operand *scores = node->src[2], *blocks = node->src[3], *extra = node->src[4];
    const tw_place at = tw_place_of(node, task);
    const int64_t limit = blocks ? blocks->ne[1] : scores ? scores->ne[0] : node->ne[0];
    for (int64_t cell = 0; cell < node->ne[0]; cell++) {
        tw_set(tw_row_of(node, at), cell, -INFINITY);
    }
    for (int64_t i = 0; i < picks->ne[0]; i++) {
        const int64_t pick = tw_get_integer(tw_row_of(picks, at), i);
        const bool is_live = pick >= 0 && pick < limit && (!scores || tw_get(tw_row_of(scores, at), pick) > -INFINITY);
        for (int64_t member = 0; is_live && member < (blocks ? blocks->ne[0] : 1); member++) {
            keep_cell(node, at, blocks ? tw_get_integer(tw_row_at(blocks, pick, 0, 0), member) : pick);
        }
    }
    for (int64_t i = 0; extra && i < extra->ne[0]; i++) {
        keep_cell(node, at, tw_get_integer(tw_row_of(extra, at), i));
    }
}
