// GATED_DELTA_NET, as backends/cpu/kernels/delta_net.c defines it. The shape is [size, size, heads, sequences], and a
// thread group takes one row of a state through all the tokens. It keeps as much of the row in its registers as they
// hold, which is all of it in today's models, and the rest in the place of the newest snapshot.
#include "shaders/lib/all.glsl"

CONSTANT uint QUERIES = 1;
CONSTANT uint KEYS = 2;
CONSTANT uint VALUES = 3;
CONSTANT uint GATES = 4;
CONSTANT uint RATES = 5;
CONSTANT uint STATES = 6;

FN Row row_for(uint operand, Place at, uint token) {
    return row_at(operand, at.i2 % extent(operand, 1), token, at.i3 / (args.shape[3] / extent(operand, 3)));
}

FN float faded(float state, Row gates, uint i) {
    return state * exp(get(gates, extent(GATES, 0) == 1 ? 0u : i));
}

FN uint snapshot_count() {
    return int_param(0) == 0 ? extent(STATES, 1) : uint(int_param(0));
}

FN Row snapshot(uint row, uint age) {
    const uint slot = int_param(0) == 0 ? snapshot_count() - 1 - age : age;
    return packed_from(TW_RESULT, uint64_t(row_count()) * extent(VALUES, 2) +
                                      (uint64_t(row_count()) * slot + row) * args.shape[0]);
}

FN void main() {
    const uint wanted = thread_group_index(workgroup_index()), row = min(wanted, row_count() - 1);
    const Place at = place_in_shape(row);
    // A thread without work has an `end` of 0.
    const uint end = wanted == row ? args.shape[0] : 0u, rank = thread_group_rank();
    const uint first_in_memory = rank + TW_ITEMS_PER_THREAD * args.row_threads;
    const uint tokens = extent(VALUES, 2), per_token = args.shape[1] * args.shape[2];
    const uint64_t rows_before = uint64_t(int_param(0) == 0 ? snapshot_count() : 1u) * at.i3 * per_token;
    const Row initial = packed_from(STATES, (rows_before + row % per_token) * args.shape[0]);
    const Row newest = snapshot(row, 0);
    float state[TW_ITEMS_PER_THREAD];
    UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
        state[n] = get_before(initial, rank + n * args.row_threads, end);
    }
    for (uint i = first_in_memory; i < end; i += args.row_threads) {
        set(newest, i, get(initial, i));
    }
    for (uint token = 0; token < tokens; token++) {
        const Row query = row_for(QUERIES, at, token), key = row_for(KEYS, at, token),
                  gates = row_for(GATES, at, token);
        float recalled = 0.0f;
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            const uint i = rank + n * args.row_threads;
            if (i < end) {
                state[n] = faded(state[n], gates, i);
                recalled += state[n] * get(key, i);
            }
        }
        for (uint i = first_in_memory; i < end; i += args.row_threads) {
            recalled += faded(get(newest, i), gates, i) * get(key, i);
        }
        const float correction =
            (get(row_for(VALUES, at, token), at.i1) - thread_group_sum(recalled, args.row_threads)) *
            get(row_for(RATES, at, token), 0);

        const uint age = tokens - 1 - token;
        const bool is_kept = age < snapshot_count();
        const Row kept = snapshot(row, is_kept ? age : 0u);
        float answer = 0.0f;
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            const uint i = rank + n * args.row_threads;
            if (i < end) {
                state[n] += correction * get(key, i);
                answer += state[n] * get(query, i);
                if (is_kept) {
                    set(kept, i, state[n]);
                }
            }
        }
        for (uint i = first_in_memory; i < end; i += args.row_threads) {
            const float next = faded(get(newest, i), gates, i) + correction * get(key, i);
            answer += next * get(query, i);
            set(newest, i, next);
            set(kept, i, next);
        }
        answer = thread_group_sum(answer, args.row_threads);
        if (rank == 0 && end != 0) {
            set(packed_from(TW_RESULT, (uint64_t(at.i3) * tokens + token) * per_token), row % per_token,
                answer / sqrt(float(args.shape[0])));
        }
    }
}
