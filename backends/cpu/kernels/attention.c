// SOFT_MAX and FLASH_ATTN_EXT. Both scale their scores by parameter 0, and add a mask that ALiBi (parameter 1) tilts
// for each head. A head's sink is one more score, which takes its share of the weight and has no value.
#include "backends/cpu/kernels/kernels.h"

// Heads up to a power of two take slopes in a geometric series, and the others those halfway between.
static float alibi_slope(float max_bias, int64_t head, int64_t heads) {
    if (!(max_bias > 0)) {
        return 1;
    }
    const int64_t regular = INT64_C(1) << ilogb((double)heads);
    const float steps = head < regular ? (float)(head + 1) : (float)(head - regular) + 0.5f;
    return exp2f(-max_bias * steps / (float)regular);
}

tw_bias tw_cpu_bias(const tw_operand *node, int mask_slot, tw_place at) {
    const tw_operand *mask = node->src[mask_slot], *sinks = node->src[mask_slot + 1];
    return (tw_bias){
        .mask = mask ? tw_tiled_row(mask, at) : (tw_row){0},
        .slope = alibi_slope(tw_float_param(node, 1), at.i2, node->src[0]->ne[2]),
        .sink = sinks ? tw_get(tw_row_at(sinks, 0, 0, 0), at.i2) : -INFINITY,
    };
}

static float bias_at(const tw_bias *terms, int64_t key) {
    return terms->mask.data ? terms->slope * tw_get(terms->mask, key) : 0;
}

void tw_cpu_soft_max(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const tw_place at = tw_place_of(node, task);
    const tw_row result = tw_row_of(node, at), scores = tw_row_of(node->src[0], at);
    const tw_bias terms = tw_cpu_bias(node, 1, at);
    const float scale = tw_float_param(node, 0);
    float peak = terms.sink;
    for (int64_t i = 0; i < node->ne[0]; i++) {
        peak = fmaxf(peak, tw_get(scores, i) * scale + bias_at(&terms, i));
    }
    double total = expf(terms.sink - peak);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        total += expf(tw_get(scores, i) * scale + bias_at(&terms, i) - peak);
    }
    for (int64_t i = 0; i < node->ne[0]; i++) {
        tw_set(result, i, expf(tw_get(scores, i) * scale + bias_at(&terms, i) - peak) / (float)total);
    }
}

static float score_of(const tw_operand *node, tw_row query, tw_row key) {
    const int64_t width = node->src[0]->ne[0];
    float score = 0;
    for (int64_t start = 0; start < width; start += TW_SPAN_LENGTH) {
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, width - start);
        float query_room[TW_SPAN_LENGTH], key_room[TW_SPAN_LENGTH];
        score += tw_dot(tw_load(query, start, length, query_room), tw_load(key, start, length, key_room), length);
    }
    score *= tw_float_param(node, 0);
    const float cap = tw_float_param(node, 2);
    return cap != 0 ? cap * tanhf(score / cap) : score;
}

// sums = sums * kept + value * weight
static void blend(float *sums, int64_t width, float kept, tw_row value, float weight) {
    for (int64_t start = 0; start < width; start += TW_SPAN_LENGTH) {
        const int64_t length = TW_MIN(TW_SPAN_LENGTH, width - start);
        float room[TW_SPAN_LENGTH];
        const float *decoded = tw_load(value, start, length, room);
        for (int64_t i = 0; i < length; i++) {
            sums[start + i] = sums[start + i] * kept + decoded[i] * weight;
        }
    }
}

// One pass over the keys. Weights are relative to the highest score so far, and shrink when a higher one comes.
void tw_cpu_flash_attention(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0], *queries = node->src[0], *keys = node->src[1], *values = node->src[2];
    const tw_place at = tw_place_of(queries, task);
    const tw_row query = tw_row_of(queries, at);
    const tw_bias terms = tw_cpu_bias(node, 3, at);
    tw_row key = tw_shared_row(keys, 0, queries, at), value = tw_shared_row(values, 0, queries, at);
    uint8_t *const first_key = key.data, *const first_value = value.data;
    float *sums = memset(tw_row_at(node, at.i2, at.i1, at.i3).data, 0, (size_t)node->ne[0] * sizeof(float));
    float peak = terms.sink, total = node->src[4] ? 1 : 0;
    for (int64_t i = 0; i < tw_cpu_count_keys(node); i++) {
        const int64_t row = tw_cpu_cache_row(job, at.i3, i);
        const float masking = bias_at(&terms, i);
        if (row < 0 || masking == -INFINITY) {
            continue; // such a slot of the cache may hold anything
        }
        key.data = first_key + (uint64_t)row * keys->nb[1];
        value.data = first_value + (uint64_t)row * values->nb[1];
        const float score = score_of(node, query, key) + masking;
        const float kept = score > peak ? expf(peak - score) : 1, weight = score > peak ? 1 : expf(score - peak);
        blend(sums, node->ne[0], kept, value, weight);
        total = total * kept + weight;
        peak = TW_MAX(peak, score);
    }
    for (int64_t i = 0; total != 0 && i < node->ne[0]; i++) {
        sums[i] /= total;
    }
}
