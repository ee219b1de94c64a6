// Attention for VARIANT queries, at most 8, which is as fast as the cache can be read. For each block of keys the
// threads form thread groups three times: to score a key, to weigh a query's scores, and to add up a value.
#include "shaders/lib/all.glsl"
#include "shaders/lib/attention.glsl"

CONSTANT uint SCORERS = 4;
CONSTANT uint KEYS_EACH = TW_KEY_BLOCK * SCORERS / TW_THREADS;
CONSTANT uint QUERIES_EACH = (VARIANT + SCORERS - 1) / SCORERS;
CONSTANT uint WEIGHERS = 16;
CONSTANT uint FOURS = TW_WIDEST_ROW_HEAD / 4;

SHARED(vec4, queries, VARIANT * FOURS);
SHARED(float, weights, VARIANT * TW_KEY_BLOCK); // scores at first
SHARED(float, peaks, VARIANT);
SHARED(float, totals, VARIANT);
SHARED(float, shrinkage, VARIANT);
SHARED(float, shares, 8 * TW_THREADS);

Eight sums[VARIANT];

FN void start(Task task) {
    const uint eights = parts_of(extent(QUERIES, 0), 8u);
    for (uint i = thread_index(); i < VARIANT * eights; i += THREADS) {
        const uint n = i / eights, eight = i % eights;
        const Eight values = eight_floats(row_of(QUERIES, query_of(task, n)), 8 * eight, extent(QUERIES, 0));
        queries[n * FOURS + 2 * eight] = values.low;
        queries[n * FOURS + 2 * eight + 1] = values.high;
    }
    if (thread_index() < VARIANT) {
        peaks[thread_index()] = first_peak(task, query_of(task, thread_index()));
        totals[thread_index()] = first_total(task);
    }
    UNROLL for (uint n = 0; n < VARIANT; n++) {
        sums[n] = eight_zeros();
    }
}

// Each thread of a thread group multiplies some of the elements, and masks some of the queries.
FN void score(Task task, Row keys, uint block) {
    const uint member = thread_index() % SCORERS, first = thread_index() / SCORERS * KEYS_EACH;
    float masks[KEYS_EACH * QUERIES_EACH], products[KEYS_EACH * VARIANT];
    uint rows[KEYS_EACH], ends[KEYS_EACH];
    UNROLL for (uint k = 0; k < KEYS_EACH; k++) {
        rows[k] = has(KV_ROWS) ? read_listed_row(task, block + first + k) : block + first + k;
        if (has(KV_ROWS) && member == 0) {
            listed_rows[first + k] = rows[k];
        }
        float seen = 0.0f;
        UNROLL for (uint q = 0; q < QUERIES_EACH; q++) {
            const Row mask = tiled_row(MASK, query_of(task, min(q * SCORERS + member, VARIANT - 1)));
            masks[k * QUERIES_EACH + q] = unless_padding(rows[k], mask_at(mask, task, block + first + k));
            seen = is_hidden(masks[k * QUERIES_EACH + q]) ? seen : 1.0f;
        }
        ends[k] = thread_group_max(seen, SCORERS) != 0.0f ? extent(KEYS, 0) : 0u;
        UNROLL for (uint n = 0; n < VARIANT; n++) {
            products[k * VARIANT + n] = 0.0f;
        }
    }
    for (uint i = 8 * member; i < extent(KEYS, 0); i += 8 * SCORERS) {
        UNROLL for (uint k = 0; k < KEYS_EACH; k++) {
            const Eight key = load_eight(rows_further(keys, KEYS, rows[k]), i, ends[k]);
            UNROLL for (uint n = 0; n < VARIANT; n++) {
                const uint at = n * FOURS + i / 4;
                products[k * VARIANT + n] += dot_eight(key, make_eight(queries[at], queries[at + 1]));
            }
        }
    }
    UNROLL for (uint k = 0; k < KEYS_EACH; k++) {
        UNROLL for (uint q = 0; q < QUERIES_EACH; q++) {
            const uint mine = q * SCORERS + member;
            float product = 0.0f;
            UNROLL for (uint n = q * SCORERS; n < min((q + 1) * SCORERS, VARIANT); n++) {
                const float whole = thread_group_sum(products[k * VARIANT + n], SCORERS);
                product = n == mine ? whole : product;
            }
            if (mine < VARIANT) {
                weights[mine * TW_KEY_BLOCK + first + k] =
                    score_of(product, masks[k * QUERIES_EACH + q], alibi_slope(query_of(task, mine).i2));
            }
        }
    }
}

FN void weigh() {
    const uint n = thread_index() / WEIGHERS, member = thread_index() % WEIGHERS;
    const uint end = n < VARIANT ? (n + 1) * TW_KEY_BLOCK : 0u;
    const float old_peak = n < VARIANT ? peaks[n] : 0.0f;
    float peak = old_peak, total = 0.0f;
    for (uint i = n * TW_KEY_BLOCK + member; i < end; i += WEIGHERS) {
        peak = max(peak, weights[i]);
    }
    peak = thread_group_max(peak, WEIGHERS);
    for (uint i = n * TW_KEY_BLOCK + member; i < end; i += WEIGHERS) {
        weights[i] = weight_of(weights[i], peak);
        total += weights[i];
    }
    total = thread_group_sum(total, WEIGHERS);
    if (n < VARIANT && member == 0) {
        shrinkage[n] = exp(old_peak - peak);
        totals[n] = totals[n] * shrinkage[n] + total;
        peaks[n] = peak;
    }
}

FN void blend(Row values, uint block) {
    UNROLL for (uint n = 0; n < VARIANT; n++) {
        sums[n] = make_eight(sums[n].low * shrinkage[n], sums[n].high * shrinkage[n]);
    }
    for (uint key = thread_group_index(0u); key < TW_KEY_BLOCK; key += THREADS / args.row_threads) {
        float weight[VARIANT];
        bool counts = false;
        UNROLL for (uint n = 0; n < VARIANT; n++) {
            weight[n] = weights[n * TW_KEY_BLOCK + key];
            counts = counts || weight[n] != 0.0f;
        }
        const Eight value = load_eight(rows_further(values, VALUES, cache_row(block, key)), 8 * thread_group_rank(),
                                       counts ? extent(VALUES, 0) : 0u);
        UNROLL for (uint n = 0; n < VARIANT; n++) {
            sums[n] = make_eight(sums[n].low + value.low * weight[n], sums[n].high + value.high * weight[n]);
        }
    }
}

FN void share_four(uint at, vec4 four) {
    shares[at] = four.x;
    shares[at + 1] = four.y;
    shares[at + 2] = four.z;
    shares[at + 3] = four.w;
}

// Adds up the sums of all thread groups.
FN void finish(Task task) {
    ROLLED for (uint n = 0; n < min(VARIANT, query_count() - task.first_query); n++) {
        share_four(8 * thread_index(), sums[0].low);
        share_four(8 * thread_index() + 4, sums[0].high);
        UNROLL for (uint later = 1; later < VARIANT; later++) {
            sums[later - 1] = sums[later];
        }
        barrier();
        for (uint i = thread_index(); i < extent(VALUES, 0); i += THREADS) {
            float sum = 0.0f;
            for (uint at = i; at < 8 * THREADS; at += 8 * args.row_threads) {
                sum += shares[at];
            }
            const Destination destination = open_destination(task, query_of(task, n), peaks[n], totals[n], i == 0);
            set_float(destination.row, i, sum * destination.factor);
        }
        barrier();
    }
}

FN void main() {
    const Task task = task_of(workgroup_index(), VARIANT);
    const Row keys = first_row_of(KEYS, task), values = first_row_of(VALUES, task);
    start(task);
    barrier();
    for (uint block = task.first_key; block < task.end_key; block += TW_KEY_BLOCK) {
        score(task, keys, block);
        barrier();
        weigh();
        barrier();
        blend(values, block);
        barrier();
    }
    finish(task);
}
