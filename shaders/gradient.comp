// The loss of each row, and the backward ops of whole rows, as backends/cpu/kernels/training.c defines them. A thread
// group takes a row, and one beyond the last row has an `end` of 0.
#include "shaders/lib/all.glsl"

FN float dot_of(Row a, Row b, uint end) {
    float sum = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        sum += get(a, i) * get(b, i);
    }
    return thread_group_sum(sum, args.row_threads);
}

FN float log_sum_exp(Row row, uint end) {
    float peak = -LARGEST, total = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        peak = max(peak, get(row, i));
    }
    peak = thread_group_max(peak, args.row_threads);
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        total += exp(get(row, i) - peak);
    }
    return peak + log(thread_group_sum(total, args.row_threads));
}

FN void rms_norm_back(Row result, Row gradient, Row inputs, uint end) {
    const float width = float(args.shape[0]), scale = 1.0f / sqrt(dot_of(inputs, inputs, end) / width + float_param(0));
    const float along = dot_of(inputs, gradient, end) / width * scale * scale;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        set(result, i, (get(gradient, i) - get(inputs, i) * along) * scale);
    }
}

FN void soft_max_back(Row result, Row gradient, Row shares, uint end) {
    const float mean = dot_of(gradient, shares, end);
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        set(result, i, (get(gradient, i) - mean) * get(shares, i) * float_param(0));
    }
}

// The row's share of the mean.
FN void loss(Row result, Row logits, Row labels, uint end) {
    const float log_total = log_sum_exp(logits, end);
    float sum = 0.0f;
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        sum += (log_total - get(logits, i)) * get(labels, i);
    }
    sum = thread_group_sum(sum, args.row_threads);
    if (thread_group_rank() == 0 && end != 0) {
        set(result, 0, sum / float(row_count()));
    }
}

FN void loss_back(Row result, Row logits, Row labels, uint end) {
    const float log_total = log_sum_exp(logits, end), scale = get(row_at(1, 0, 0, 0), 0) / float(row_count());
    for (uint i = thread_group_rank(); i < end; i += args.row_threads) {
        set(result, i, (exp(get(logits, i) - log_total) - get(labels, i)) * scale);
    }
}

FN void main() {
    const uint row = thread_group_index(workgroup_index()), end = row < row_count() ? args.shape[0] : 0u;
    const Place at = place_in_shape(min(row, row_count() - 1));
    const Row result = row_of(TW_RESULT, at);
    if (OP == TW_OP_RMS_NORM_BACK) {
        rms_norm_back(result, row_of(1, at), row_of(2, at), end);
    } else if (OP == TW_OP_SOFT_MAX_BACK) {
        soft_max_back(result, row_of(1, at), row_of(2, at), end);
    } else if (OP == TW_OP_CROSS_ENTROPY_LOSS) {
        loss(result, row_of(1, at), row_of(2, at), end);
    } else {
        loss_back(result, row_of(2, at), row_of(3, at), end);
    }
}
