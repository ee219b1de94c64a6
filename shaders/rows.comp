// Ops that go over a whole row before they write: norms, totals, CUMSUM, SOFT_MAX and ARGMAX. A thread group takes a
// row.
#include "shaders/lib/all.glsl"
#include "shaders/lib/scores.glsl"

// A thread group beyond the last row has an `end` of 0.
FN float sum_of(Row row, uint end) {
    float sum = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        sum += get(row, i);
    }
    return thread_group_sum(sum, args.row_threads);
}

FN void norm(Place at, uint end) {
    const Row row = row_of(1, at), result = row_of(TW_RESULT, at);
    const Row factors = tiled_row(TW_NORM_FACTOR, at), addends = tiled_row(TW_NORM_ADDEND, at);
    const float width = float(args.shape[0]), centre = OP == TW_OP_NORM ? sum_of(row, end) / width : 0.0f;
    float squares = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        const float apart = get(row, i) - centre;
        squares += apart * apart;
    }
    squares = thread_group_sum(squares, args.row_threads);
    const float epsilon = float_param(0);
    const float scale = 1.0f / (OP == TW_OP_L2_NORM ? max(sqrt(squares), epsilon) : sqrt(squares / width + epsilon));

    // A load cannot overtake a store, so several loads go first and wait together.
    for (uint first = thread_group_rank(); first < end; first += TW_ITEMS_PER_THREAD * args.row_threads) {
        float values[TW_ITEMS_PER_THREAD];
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            const uint i = first + n * args.row_threads < end ? first + n * args.row_threads : first;
            values[n] = (get(row, i) - centre) * scale;
            if (has(TW_NORM_FACTOR)) {
                values[n] *= get(factors, wrapped(i, extent(TW_NORM_FACTOR, 0)));
            }
            if (has(TW_NORM_ADDEND)) {
                values[n] += get(addends, wrapped(i, extent(TW_NORM_ADDEND, 0)));
            }
        }
        UNROLL for (uint n = 0; n < TW_ITEMS_PER_THREAD; n++) {
            if (first + n * args.row_threads < end) {
                set(result, first + n * args.row_threads, values[n]);
            }
        }
    }
}

FN float score_at(Row scores, Row mask, float slope, uint i) {
    return get(scores, i) * float_param(0) + (has(2) ? slope * get(mask, i) : 0.0f);
}

FN void soft_max(Place at, uint end) {
    const Row scores = row_of(1, at), mask = tiled_row(2, at), result = row_of(TW_RESULT, at);
    const float slope = alibi_slope(at.i2), sink = sink_of(3, at.i2);
    float own_peak = sink, total = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        const float score = score_at(scores, mask, slope, i), peak = max(own_peak, score);
        total = total * exp(own_peak - peak) + exp(score - peak);
        own_peak = peak;
    }
    const float peak = thread_group_max(own_peak, args.row_threads);
    total = thread_group_sum(total * exp(own_peak - peak), args.row_threads) + (has(3) ? exp(sink - peak) : 0.0f);
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        set(result, i, exp(score_at(scores, mask, slope, i) - peak) / total);
    }
}

// Of equal values the last wins. Thread groups compare floats, so its position goes in two exact pieces.
FN uint argmax(Row row, uint end) {
    float best = uintBitsToFloat(MINUS_INFINITY_BITS);
    uint position = 0;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        const float value = get(row, i);
        position = value >= best ? i : position;
        best = value >= best ? value : best;
    }
    position = best == thread_group_max(best, args.row_threads) ? position : 0u;
    const uint upper = uint(thread_group_max(float(position >> 16), args.row_threads));
    return upper << 16 |
           uint(thread_group_max(position >> 16 == upper ? float(position & 0xffff) : 0.0f, args.row_threads));
}

SHARED(float, stretch_totals, TW_WIDE_THREADS);

// Each thread takes one stretch of the row, and starts from the totals of the stretches before it.
FN void cumulative_sum(Place at, uint end) {
    const Row row = row_of(1, at), result = row_of(TW_RESULT, at);
    const uint stretch = (args.shape[0] + args.row_threads - 1) / args.row_threads;
    const uint first = min(thread_group_rank() * stretch, end), last = min(first + stretch, end);
    float sum = 0.0f;
    for (uint i = first; i < last; i++) {
        sum += get(row, i);
    }
    stretch_totals[thread_index()] = sum;
    barrier();
    sum = 0.0f;
    for (uint earlier = thread_index() - thread_group_rank(); earlier < thread_index(); earlier++) {
        sum += stretch_totals[earlier];
    }
    for (uint i = first; i < last; i++) {
        sum += get(row, i);
        set(result, i, sum);
    }
}

FN void main() {
    const uint row = thread_group_index(workgroup_index()), end = row < row_count() ? args.shape[0] : 0u;
    const Place at = place_in_shape(min(row, row_count() - 1));
    const bool writes_total = row < row_count() && thread_group_rank() == 0;
    if (OP == TW_OP_SOFT_MAX) {
        soft_max(at, end);
    } else if (OP == TW_OP_CUMSUM) {
        cumulative_sum(at, end);
    } else if (OP == TW_OP_ARGMAX) {
        const uint position = argmax(row_of(1, at), end);
        if (writes_total) {
            store4(block_at(row_at(TW_RESULT, 0, 0, 0), at.i1), position);
        }
    } else if (OP == TW_OP_SUM_ROWS || OP == TW_OP_MEAN) {
        const float sum = sum_of(row_of(1, at), end);
        if (writes_total) {
            set(row_of(TW_RESULT, at), 0, OP == TW_OP_MEAN ? sum / float(args.shape[0]) : sum);
        }
    } else {
        norm(at, end);
    }
}
