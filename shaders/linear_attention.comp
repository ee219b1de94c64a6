// RWKV_WKV6, RWKV_WKV7 and GATED_LINEAR_ATTN, as backends/cpu/kernels/linear_attention.c defines them. The shape is
// [size, size, heads, sequences]. A thread group takes the line of a state that belongs to one element of the values
// through all the tokens, and keeps it in the result.
#include "shaders/lib/all.glsl"

FN void main() {
    const bool is_7 = OP == TW_OP_RWKV_WKV7, is_6 = OP == TW_OP_RWKV_WKV6;
    const uint wanted = thread_group_index(workgroup_index()), line = min(wanted, row_count() - 1);
    const Place at = place_in_shape(line);
    // A thread without work has an `end` of 0.
    const uint size = args.shape[0], end = wanted == line ? size : 0u, rank = thread_group_rank();
    const uint heads = args.shape[2], tokens = extent(1, 2) / args.shape[3];

    // The line is a row of the state in RWKV 7, and a column otherwise.
    const uint64_t start = is_7 ? uint64_t(line) * size : uint64_t(line - at.i1) * size + at.i1;
    Row before = packed_from(TW_LINEAR_STATES, start);
    Row state = packed_from(TW_RESULT, uint64_t(row_count()) * tokens + start);
    before.stride = state.stride = is_7 ? uint64_t(4) : uint64_t(4) * size;

    for (uint token = at.i3 * tokens; token < (at.i3 + 1) * tokens; token++) {
        const uint64_t head = (uint64_t(token) * heads + at.i2) * size;
        const Row query = packed_from(TW_LINEAR_QUERIES, head), key = packed_from(TW_LINEAR_KEYS, head);
        const Row kept = packed_from(TW_LINEAR_KEPT, head), bonus = packed_from(TW_LINEAR_BONUS, uint64_t(at.i2) * size);
        const Row recall = packed_from(TW_LINEAR_RECALL, head), restore = packed_from(TW_LINEAR_RESTORE, head);
        const float value = get(packed_from(TW_LINEAR_VALUES, head), at.i1);
        float recalled = 0.0f, answer = 0.0f;
        if (is_7) {
            for (uint i = rank; i < end; i += args.row_threads) {
                recalled += get(before, i) * get(recall, i);
            }
            recalled = thread_group_sum(recalled, args.row_threads);
        }
        for (uint i = rank; i < end; i += args.row_threads) {
            const float old = get(before, i), entering = get(key, i) * value;
            const float next = old * get(kept, i) + entering + (is_7 ? recalled * get(restore, i) : 0.0f);
            answer += (is_6 ? old + entering * get(bonus, i) : next) * get(query, i);
            set(state, i, next);
        }
        answer = thread_group_sum(answer, args.row_threads);
        if (rank == 0 && end != 0) {
            set(packed_from(TW_RESULT, head), at.i1, is_7 || is_6 ? answer : answer * float_param(0));
        }
        before = state;
    }
}
