// FLASH_ATTN_EXT. The queries that share a head of the cache go through it together, a block of keys at a time. Where
// queries are few, the cache is split as well, by its length alone. Each part leaves its sums in the scratch, and a
// second kernel merges them. A key is a column of the mask, and lies in the row of the cache that tw_cpu_cache_row
// gives.
#pragma once

#include <float.h>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/floats.h"

#define MAX_WIDTH 640 // of a head; a multiple of STRIP
#define MANY 64       // queries in a task
#define KEYS (STRIP > 16 ? 96 : 48)
#define ENOUGH_TASKS 128
#define MAX_SPLITS 1024
#define LEAST_SPLIT 96 // keys
#define NO_PEAK (-FLT_MAX)

typedef struct {
    int64_t sharers; // heads of queries, for one of the cache
    int64_t queries; // for one head of the cache, token by token
    int64_t together, query_groups;
    int64_t splits, split_length;
} division;

// Followed by the weighted sum of values.
typedef struct {
    float peak, total;
    float sums[];
} partial;

typedef struct {
    tw_job *job;
    const tw_operand *node;
    int64_t count, sequence, head; // the head of the cache
    int64_t first_key, end_key, split_length;
    tw_row keys, values; // the first rows
    tw_row queries[MANY], masks[MANY];
    float slopes[MANY];
    partial *results[MANY];
} query_group;

static division divide(const tw_operand *node) {
    const tw_operand *queries = node->src[0], *keys = node->src[1];
    division self = {.sharers = queries->ne[2] / keys->ne[2]};
    self.queries = self.sharers * queries->ne[1];
    self.together = self.queries <= 2 * FEW ? FEW : MANY;
    self.query_groups = divide_up(self.queries, self.together) * keys->ne[2] * queries->ne[3];
    const int64_t most = self.together == FEW ? MAX_SPLITS : divide_up(ENOUGH_TASKS, self.query_groups);
    self.split_length = divide_up(TW_MAX(LEAST_SPLIT, divide_up(tw_cpu_count_keys(node), most)), KEYS) * KEYS;
    self.splits = divide_up(tw_cpu_count_keys(node), self.split_length);
    return self;
}

static size_t partial_size(const tw_operand *node) {
    return sizeof(partial) + (size_t)node->ne[0] * sizeof(float);
}

static partial *partial_at(const tw_job *job, const division *plan, tw_place at, int64_t split) {
    const tw_operand *queries = job->nodes[0]->src[0];
    const int64_t row = (at.i3 * queries->ne[1] + at.i1) * queries->ne[2] + at.i2;
    return (partial *)(job->scratch + (size_t)(row * plan->splits + split) * partial_size(job->nodes[0]));
}

INLINE tw_row row_of_cache(const query_group *self, int source, int64_t index) {
    tw_row row = source == 1 ? self->keys : self->values;
    row.data += (size_t)index * self->node->src[source]->nb[1];
    return row;
}

// Neighbouring tasks read neighbouring heads: see plan_band_prefetch.
static void form_query_group(tw_job *job, const division *plan, int64_t task, query_group *self) {
    const tw_operand *node = job->nodes[0], *queries = node->src[0], *keys = node->src[1];
    const int64_t each = divide_up(plan->queries, plan->together), split = task / plan->query_groups;
    const int64_t first = task % each * plan->together, shared = task % plan->query_groups / each;
    self->job = job;
    self->node = node;
    self->sequence = shared / keys->ne[2];
    self->head = shared % keys->ne[2];
    self->split_length = plan->split_length;
    self->count = TW_MIN(plan->together, plan->queries - first);
    self->first_key = split * plan->split_length;
    self->end_key = TW_MIN(self->first_key + plan->split_length, tw_cpu_count_keys(node));
    tw_place at = {0, self->head * plan->sharers, self->sequence};
    self->keys = tw_shared_row(keys, 0, queries, at);
    self->values = tw_shared_row(node->src[2], 0, queries, at);
    for (int64_t i = 0, first_head = at.i2; i < self->count; i++) {
        at = (tw_place){(first + i) / plan->sharers, first_head + (first + i) % plan->sharers, at.i3};
        const tw_bias bias = tw_cpu_bias(node, 3, at);
        self->queries[i] = tw_row_of(queries, at);
        self->masks[i] = bias.mask;
        self->slopes[i] = bias.slope;
        self->results[i] = partial_at(job, plan, at, split);
    }
}

// A hidden slot of the cache may hold anything.
INLINE floats score_of(const tw_operand *node, floats dots, floats mask, floats slope) {
    const float cap = tw_float_param(node, 2);
    floats scores = dots * tw_float_param(node, 0);
    scores = cap != 0 ? cap * (2 * sigmoid(scores * (2 / cap)) - 1) : scores;
    return choose(mask == -INFINITY, mask, fused(mask, slope, scores));
}

// ---- Many queries, one to a lane

typedef struct {
    column peak, total;
    column queries[MAX_WIDTH], sums[MAX_WIDTH + 1];
    column masks[KEYS];
} query_strip;

// Loads the masks of a block, and says whether any query of the strip sees any key. Padding is hidden from all.
static bool find_visible(const query_group *self, int64_t first, int64_t key, int64_t keys, const int64_t *cache_rows,
                         column *masks, bool *visible) {
    const int64_t count = TW_MIN(STRIP, self->count - first);
    if (self->masks[0].data) {
        transpose_strip(self->masks + first, count, key, keys, masks);
    } else {
        memset(masks, 0, KEYS * sizeof *masks);
    }
    bool any = false;
    for (int64_t i = 0; i < keys; i++) {
        floats most = splat(-INFINITY);
        if (cache_rows[i] < 0) {
            masks[i] = (column){{most, most}};
        }
        UNROLLED for (int panel = 0; panel < PANELS; panel++) {
            most = larger(most, first_lanes(masks[i].panels[panel], count - panel * LANES, -INFINITY));
        }
        const bool is_seen = largest_of(most) != -INFINITY;
        visible[i] |= is_seen;
        any |= is_seen;
    }
    return any;
}

// Turns dots into weights relative to the highest score so far, and shrinks the earlier sums to match.
static void weigh_block(const query_group *self, int64_t first, query_strip *strip, int64_t keys, column *scores) {
    for (int panel = 0; panel < PANELS; panel++) {
        const floats slope = load(&self->slopes[first + panel * LANES]);
        floats peak = strip->peak.panels[panel], total = {0};
        for (int64_t i = 0; i < keys; i++) {
            scores[i].panels[panel] =
                score_of(self->node, scores[i].panels[panel], strip->masks[i].panels[panel], slope);
            peak = larger(peak, scores[i].panels[panel]);
        }
        for (int64_t i = 0; i < keys; i++) {
            total += scores[i].panels[panel] = exponential(scores[i].panels[panel] - peak);
        }
        const floats kept = exponential(strip->peak.panels[panel] - peak);
        strip->peak.panels[panel] = peak;
        strip->total.panels[panel] = fused(strip->total.panels[panel], kept, total);
        for (int64_t i = 0, width = self->node->ne[0]; i < width; i++) {
            strip->sums[i].panels[panel] *= kept;
        }
    }
}

static void attend_many(query_group *self) {
    const int64_t depth = self->node->src[0]->ne[0], width = self->node->ne[0], used = divide_up(self->count, STRIP);
    const int64_t key_stride = divide_up(depth, LANES) * LANES, value_stride = divide_up(width, LANES) * LANES;
    query_strip strips[MANY / STRIP];
    float key_room[KEYS * MAX_WIDTH], value_room[KEYS * MAX_WIDTH];
    const float *key_rows[KEYS + 1], *value_columns[MAX_WIDTH + 1];
    for (int64_t i = 0; i <= width; i++) {
        value_columns[i] = value_room + TW_MIN(i, width - 1);
    }
    memset(self->slopes + self->count, 0, (size_t)(MANY - self->count) * sizeof(float));
    for (int64_t i = 0; i < used; i++) {
        transpose_strip(self->queries + i * STRIP, self->count - i * STRIP, 0, depth, strips[i].queries);
        memset(strips[i].sums, 0, (size_t)(width + 1) * sizeof(column));
        strips[i].peak = (column){{splat(NO_PEAK), splat(NO_PEAK)}};
        strips[i].total = (column){0};
    }
    for (int64_t key = self->first_key; key < self->end_key; key += KEYS) {
        const int64_t keys = TW_MIN(KEYS, self->end_key - key);
        bool visible[KEYS] = {0}, sees[MANY / STRIP];
        int64_t cache_rows[KEYS];
        for (int64_t i = 0; i < keys; i++) {
            cache_rows[i] = tw_cpu_cache_row(self->job, self->sequence, key + i);
        }
        for (int64_t i = 0; i < used; i++) {
            sees[i] = find_visible(self, i * STRIP, key, keys, cache_rows, strips[i].masks, visible);
        }
        if (!memchr(visible, true, KEYS)) {
            continue;
        }
        const int64_t stand_in = (const bool *)memchr(visible, true, KEYS) - visible;
        for (int64_t i = 0; i < keys; i++) {
            key_rows[i] = key_rows[i + 1] = key_room + i * key_stride;
            const int64_t source = cache_rows[visible[i] ? i : stand_in];
            copy_as_floats(key_room + i * key_stride, row_of_cache(self, 1, source), depth);
            copy_as_floats(value_room + i * value_stride, row_of_cache(self, 2, source), width);
        }
        for (int64_t i = 0; i < used; i++) {
            if (sees[i]) {
                column scores[KEYS + 1] = {0};
                multiply_float_strip(strips[i].queries, depth, key_rows, keys, 0, 1, scores);
                weigh_block(self, i * STRIP, &strips[i], keys, scores);
                multiply_float_strip(scores, keys, value_columns, width, 0, value_stride, strips[i].sums);
            }
        }
    }
    for (int64_t i = 0; i < self->count; i++) {
        const query_strip *strip = &strips[i / STRIP];
        partial *result = self->results[i];
        result->peak = ((const float *)&strip->peak)[i % STRIP];
        result->total = ((const float *)&strip->total)[i % STRIP];
        for (int64_t at = 0; at < width; at++) {
            result->sums[at] = ((const float *)&strip->sums[at])[i % STRIP];
        }
    }
}

// ---- Few queries, with lanes along a head

typedef struct {
    float peak;
    column total;
    column sums[MAX_WIDTH / STRIP];
} running_sums;

// Points at the rows of STRIP keys: where they lie if they are halves in whole strips, or else as floats in `room`.
static tw_type find_rows(const query_group *self, int source, const int64_t *cache_rows, const uint8_t **rows,
                         float *room) {
    const tw_operand *cache = self->node->src[source];
    const int64_t width = cache->ne[0], stride = divide_up(width, STRIP) * STRIP;
    const bool in_place = cache->type == TW_TYPE_F16 && cache->nb[0] == sizeof(uint16_t) && width == stride;
    for (int i = 0; i < STRIP; i++) {
        const tw_row row = row_of_cache(self, source, cache_rows[i]);
        rows[i] = in_place ? row.data : (const uint8_t *)(room + i * stride);
        if (!in_place) {
            store(room + (i + 1) * stride - LANES, splat(0));
            copy_as_floats(room + i * stride, row, width);
        }
    }
    return in_place ? TW_TYPE_F16 : TW_TYPE_F32;
}

// What to prefetch while reading the STRIP keys from `first` on. Listed rows are shared out among the heads just as
// plan_band_prefetch shares out neighbouring ones. A bad row gives an address that is only prefetched.
static void list_key_prefetches(const query_group *self, int source, int64_t first, uintptr_t *ahead) {
    const tw_operand *cache = self->node->src[source], *kv_rows = self->node->src[TW_ATTENTION_KV_ROWS];
    if (!kv_rows) {
        const uint8_t *band = row_of_cache(self, source, self->first_key).data;
        list_prefetches(plan_band_prefetch(cache, band, self->head, self->split_length), first - self->first_key,
                        ahead);
        return;
    }
    const int32_t *list = (const int32_t *)tw_row_at(kv_rows, self->sequence, 0, 0).data;
    uintptr_t start = (uintptr_t)row_of_cache(self, source, 0).data;
    int64_t key = first + STRIP, share = 0, shares = 1;
    if (has_interleaved_heads(cache)) {
        const int64_t passed = self->head * self->split_length + first - self->first_key;
        start -= (size_t)self->head * cache->nb[2];
        shares = cache->ne[2];
        key = self->first_key + self->split_length + passed / shares;
        share = passed % shares;
    }
    for (int i = 0; i < STRIP; i++) {
        const int32_t row = list[TW_MIN(key, kv_rows->ne[0] - 1)];
        ahead[i] = start + (size_t)TW_MAX(row, 0) * cache->nb[1] + (size_t)share * cache->nb[2];
        if (++share == shares) {
            share = 0;
            key++;
        }
    }
}

INLINE void blend_as(tw_type type, const uint8_t *const *rows, const uintptr_t *ahead, int64_t width,
                     const column *weights, int count, running_sums *queries) {
    for (int64_t start = 0; start < width; start += STRIP) {
        floats held[FEW * PANELS];
        UNROLLED for (int i = 0; i < count * PANELS; i++) {
            held[i] = queries[i / PANELS].sums[start / STRIP].panels[i % PANELS];
        }
        for (int key = 0; key < STRIP; key++) {
            prefetch(ahead, key, (size_t)start * float_size(type));
            UNROLLED for (int i = 0; i < count * PANELS; i++) {
                const floats weight = splat(((const float *)&weights[i / PANELS])[key]);
                held[i] = fused(load_as(type, rows[key], start + i % PANELS * LANES), weight, held[i]);
            }
        }
        UNROLLED for (int i = 0; i < count * PANELS; i++) {
            queries[i / PANELS].sums[start / STRIP].panels[i % PANELS] = held[i];
        }
    }
}

INLINE void blend_of(tw_type type, const uint8_t *const *rows, const uintptr_t *ahead, int64_t width,
                     const column *weights, int64_t count, running_sums *queries) {
    if (count == 1) {
        blend_as(type, rows, ahead, width, weights, 1, queries);
    } else {
        blend_as(type, rows, ahead, width, weights, FEW, queries);
    }
}

static void weigh_keys(const query_group *self, int64_t query, const column *masks, column *scores,
                       running_sums *so_far) {
    floats peaks = splat(so_far->peak);
    UNROLLED for (int i = 0; i < PANELS; i++) {
        scores->panels[i] = score_of(self->node, scores->panels[i], masks->panels[i], splat(self->slopes[query]));
        peaks = larger(peaks, scores->panels[i]);
    }
    const float peak = largest_of(peaks);
    if (peak > so_far->peak) {
        const floats kept = exponential(splat(so_far->peak - peak));
        for (int i = 0; i < PANELS; i++) {
            so_far->total.panels[i] *= kept;
            for (int64_t at = 0; at < divide_up(self->node->ne[0], STRIP); at++) {
                so_far->sums[at].panels[i] *= kept;
            }
        }
        so_far->peak = peak;
    }
    UNROLLED for (int i = 0; i < PANELS; i++) {
        so_far->total.panels[i] += scores->panels[i] = exponential(scores->panels[i] - so_far->peak);
    }
}

// Loads the masks of STRIP keys, and lists their rows with a visible one in the place of each that is hidden from all.
static bool list_visible(const query_group *self, int64_t first, column *masks, int64_t *cache_rows) {
    int32_t is_padding[STRIP];
    for (int i = 0; i < STRIP; i++) {
        cache_rows[i] = first + i < self->end_key ? tw_cpu_cache_row(self->job, self->sequence, first + i) : -1;
        is_padding[i] = cache_rows[i] < 0;
    }
    column most = {{splat(-INFINITY), splat(-INFINITY)}};
    for (int64_t query = 0; query < self->count; query++) {
        UNROLLED for (int i = 0; i < PANELS; i++) {
            const int64_t start = first + i * LANES;
            const bool is_masked = self->masks[query].data && start < self->end_key;
            const floats mask = is_masked ? get(self->masks[query], start, self->end_key) : splat(0);
            masks[query].panels[i] = choose((ints)load(is_padding + i * LANES) != 0, splat(-INFINITY), mask);
            most.panels[i] = larger(most.panels[i], masks[query].panels[i]);
        }
    }
    const float *highest = (const float *)&most;
    int stand_in = 0;
    while (stand_in < STRIP && highest[stand_in] == -INFINITY) {
        stand_in++;
    }
    for (int i = 0; i < STRIP && stand_in < STRIP; i++) {
        cache_rows[i] = cache_rows[highest[i] != -INFINITY ? i : stand_in];
    }
    return stand_in < STRIP;
}

static void attend_few(const query_group *self) {
    const int64_t depth = self->node->src[0]->ne[0], width = self->node->ne[0];
    float query_room[FEW][MAX_WIDTH], room[STRIP * MAX_WIDTH];
    const float *queries[FEW];
    running_sums so_far[FEW];
    for (int i = 0; i < FEW; i++) {
        queries[i] = query_room[i];
        copy_as_floats(query_room[i], self->queries[TW_MIN(i, self->count - 1)], depth);
        memset(&so_far[i], 0, offsetof(running_sums, sums) + (size_t)divide_up(width, STRIP) * sizeof(column));
        so_far[i].peak = NO_PEAK;
    }
    column masks[FEW], scores[FEW] = {0};
    for (int64_t first = self->first_key, cache_rows[STRIP]; first < self->end_key; first += STRIP) {
        if (!list_visible(self, first, masks, cache_rows)) {
            continue;
        }
        const uint8_t *rows[STRIP];
        uintptr_t ahead[STRIP];
        list_key_prefetches(self, 1, first, ahead);
        dot_rows(find_rows(self, 1, cache_rows, rows, room), rows, ahead, depth, queries, self->count, scores);
        for (int64_t i = 0; i < self->count; i++) {
            weigh_keys(self, i, &masks[i], &scores[i], &so_far[i]);
        }
        list_key_prefetches(self, 2, first, ahead);
        if (find_rows(self, 2, cache_rows, rows, room) == TW_TYPE_F16) {
            blend_of(TW_TYPE_F16, rows, ahead, width, scores, self->count, so_far);
        } else {
            blend_of(TW_TYPE_F32, rows, ahead, width, scores, self->count, so_far);
        }
    }
    for (int64_t i = 0; i < self->count; i++) {
        self->results[i]->peak = so_far[i].peak;
        self->results[i]->total = sum_of(so_far[i].total.panels[0] + so_far[i].total.panels[1]);
        memcpy(self->results[i]->sums, so_far[i].sums, (size_t)width * sizeof(float));
    }
}

// ---- The two kernels

static void attend(tw_job *job, int64_t task) {
    const division plan = divide(job->nodes[0]);
    query_group self;
    form_query_group(job, &plan, task, &self);
    if (plan.together == FEW) {
        attend_few(&self);
    } else {
        attend_many(&self);
    }
}

// A task is a row of the result.
static void merge_attention(tw_job *job, int64_t task) {
    const tw_operand *node = job->nodes[0];
    const division plan = divide(node);
    const tw_place row = tw_place_of(node, task), at = {row.i2, row.i1, row.i3};
    const float sink = tw_cpu_bias(node, 3, at).sink;
    float peak = fmaxf(sink, NO_PEAK), shares[MAX_SPLITS];
    for (int64_t split = 0; split < plan.splits; split++) {
        peak = fmaxf(peak, partial_at(job, &plan, at, split)->peak);
    }
    float total = node->src[4] ? expf(sink - peak) : 0;
    for (int64_t split = 0; split < plan.splits; split++) {
        const partial *part = partial_at(job, &plan, at, split);
        shares[split] = expf(part->peak - peak);
        total += part->total * shares[split];
    }
    const tw_row result = tw_row_of(node, row);
    for (int64_t i = 0, width = node->ne[0]; i < width; i += LANES) {
        floats sums = {0};
        for (int64_t split = 0; split < plan.splits; split++) {
            const tw_row part = tw_packed_row(partial_at(job, &plan, at, split)->sums);
            sums = fused(get(part, i, width), splat(shares[split]), sums);
        }
        put(result, i, width, total != 0 ? sums / total : sums);
    }
}

static void assign_attention(tw_job *job) {
    const tw_operand *node = job->nodes[0], *keys = node->src[1], *values = node->src[2];
    if (keys->ne[0] == 0 || keys->ne[0] > MAX_WIDTH || values->ne[0] > MAX_WIDTH || keys->ne[2] != values->ne[2]) {
        return;
    }
    const division plan = divide(node);
    job->prepare = attend;
    job->preparations = plan.query_groups * plan.splits;
    job->scratch_size = (uint64_t)(tw_row_count(node) * plan.splits) * partial_size(node);
    job->kernel = merge_attention;
}
