#include "client/plan/tensor_split.h"

#include <math.h>

// llama.cpp cuts a matrix only at multiples of about this many columns, and attention only between groups of heads.
#define CUT_WIDTH 128

// Besides the network's time, an all-reduce costs a device this much for stopping and starting again, and this much for
// each worker that it exchanges parts with. They were measured with CPUs.
#define STOP_SECONDS 100e-6
#define EXCHANGE_SECONDS 40e-6

#define STARTS 4 // The search begins with each of so many of the fastest devices.

size_t tw_position_in_split(const tw_tensor_split *split, size_t device) {
    size_t position = 0;
    while (position < split->count && split->devices[position] != device) {
        position++;
    }
    return position;
}

uint64_t tw_total_shares(const tw_tensor_split *split) {
    uint64_t total = 0;
    for (size_t i = 0; i < split->count; i++) {
        total += split->shares[i];
    }
    return total;
}

// ---- What a split costs

// The parts into which half a layer can be cut, and how much of the layer's work and bytes it has.
typedef struct {
    uint64_t pieces;
    double work, bytes;
} half_layer;

static half_layer attention_of(const tw_model *model, const tw_demand *demand, size_t index) {
    const tw_model_layer *layer = &model->layers[index];
    if (!layer->kv_heads || !layer->weights) {
        return (half_layer){1, 0, 0};
    }
    const double weights = fmin((double)model->embedding * (double)(model->key_length + model->value_length) *
                                    (double)(layer->heads + layer->kv_heads),
                                (double)(layer->weights - layer->expert_weights));
    const double cache = (double)(demand->layers[index].bytes - layer->bytes);
    return (half_layer){
        .pieces = TW_MAX(TW_MIN(layer->kv_heads, layer->heads * model->key_length / CUT_WIDTH), 1),
        .work = weights / tw_active_part(model, layer->weights, layer->expert_weights),
        .bytes =
            (weights / (double)layer->weights * (double)layer->bytes + cache) / (double)demand->layers[index].bytes,
    };
}

// llama.cpp rounds each boundary down, and begins with another device in each layer so that this evens out.
static void cut(const tw_tensor_split *split, size_t layer, uint64_t pieces, double parts[TW_LLAMA_DEVICES]) {
    const uint64_t total = tw_total_shares(split);
    uint64_t so_far = 0, boundary = 0;
    for (size_t turn = 0; total && turn < split->count; turn++) {
        const size_t i = (layer + turn) % split->count;
        so_far += split->shares[i];
        const uint64_t end = pieces * so_far / total;
        parts[i] = (double)(end - boundary) / (double)pieces;
        boundary = end;
    }
}

static void add_half(const tw_problem *problem, tw_tensor_split *split, size_t layer, half_layer half) {
    double parts[TW_LLAMA_DEVICES] = {0}, slowest[TW_GOALS] = {0};
    cut(split, layer, half.pieces, parts);
    for (size_t i = 0; i < split->count; i++) {
        split->bytes[i] += (uint64_t)(parts[i] * half.bytes * (double)problem->demand->layers[layer].bytes);
        for (tw_goal goal = 0; goal < TW_GOALS; goal++) {
            slowest[goal] = fmax(slowest[goal], parts[i] * tw_layer_time(problem, goal, split->devices[i], layer));
        }
    }
    for (tw_goal goal = 0; goal < TW_GOALS; goal++) {
        split->time[goal] += half.work * slowest[goal];
    }
}

// An output matrix that is a copy of the embeddings is not cut, so every device has all of it.
static void add_output(const tw_tensor_problem *given, tw_tensor_split *split) {
    const tw_problem *problem = given->problem;
    const size_t layer = problem->demand->layer_count;
    if (!given->model->has_tied_output) {
        add_half(problem, split, layer, (half_layer){TW_MAX(given->model->vocabulary, 1), 1, 1});
        return;
    }
    for (tw_goal goal = 0; goal < TW_GOALS; goal++) {
        double slowest = 0;
        for (size_t i = 0; i < split->count; i++) {
            slowest = fmax(slowest, tw_layer_time(problem, goal, split->devices[i], layer));
        }
        split->time[goal] += slowest;
    }
    for (size_t i = 0; i < split->count; i++) {
        split->bytes[i] += problem->demand->layers[layer].bytes;
    }
}

static void take_worse(tw_hop *worst, tw_hop hop) {
    *worst = (tw_hop){fmax(worst->latency, hop.latency), fmax(worst->seconds_per_byte, hop.seconds_per_byte)};
}

// The stages are those of client/cluster/schedule.h, and each is as slow as its worst link.
static double time_all_reduce(const tw_tensor_problem *given, const tw_tensor_split *split, double bytes) {
    const tw_problem *problem = given->problem;
    tw_hop across = {0}, within = {0};
    double workers = 0;
    for (size_t i = 0; i < split->count; i++) {
        bool is_leader = true;
        for (size_t j = 0; j < i; j++) {
            const bool is_beside = given->sites[split->devices[i]].worker == given->sites[split->devices[j]].worker;
            take_worse(is_beside ? &within : &across,
                       problem->hops[split->devices[i] * problem->device_count + split->devices[j]]);
            is_leader &= !is_beside;
        }
        workers += is_leader;
    }
    const double trip = across.latency + (workers - 1) * EXCHANGE_SECONDS;
    const double sending = (workers - 1) * bytes * across.seconds_per_byte;
    return STOP_SECONDS + 2 * (within.latency + bytes * within.seconds_per_byte) +
           fmin(trip + sending, 2 * trip + sending * 2 / workers);
}

// Every device gets the inputs, and each returns a part of the logits. They all share the client's link.
static double time_with_client(const tw_problem *problem, const tw_tensor_split *split, tw_goal goal) {
    double time = 0, latency = 0;
    for (size_t i = 0; i < split->count; i++) {
        const tw_crossing in = tw_cross(problem, goal, TW_HOST, split->devices[i], 0);
        const tw_crossing out = tw_cross(problem, goal, split->devices[i], TW_HOST, problem->demand->layer_count + 1);
        time += in.busy + out.busy / (double)split->count;
        latency = fmax(latency, in.time - in.busy + out.time - out.busy);
    }
    return time + latency;
}

// Works out the rest from the devices and their shares. Unlike those of a layer split, a prompt's passes do not
// overlap.
static void predict(const tw_tensor_problem *given, tw_tensor_split *split) {
    const tw_problem *problem = given->problem;
    const tw_demand *demand = problem->demand;
    // ggml sets room aside for the steps of its own way to sum, although it never uses that.
    const double summed_bytes = demand->activation_bytes * (double)demand->tokens[TW_FOR_PROMPT];
    for (size_t i = 0; i < split->count; i++) {
        split->bytes[i] = demand->scratch + (uint64_t)(ceil(log2((double)split->count)) * summed_bytes *
                                                       (double)TW_MAX(given->model->experts_used, 1));
    }
    split->time[TW_FOR_DECODE] = split->time[TW_FOR_PROMPT] = 0;
    for (size_t layer = 0; layer < demand->layer_count; layer++) {
        const half_layer attention = attention_of(given->model, demand, layer);
        const uint64_t pieces = TW_MAX(given->model->layers[layer].feed_forward / CUT_WIDTH, 1);
        add_half(problem, split, layer, attention);
        add_half(problem, split, layer, (half_layer){pieces, 1 - attention.work, 1 - attention.bytes});
    }
    add_output(given, split);
    for (tw_goal goal = 0; goal < TW_GOALS; goal++) {
        split->all_reduce_time[goal] =
            time_all_reduce(given, split, demand->activation_bytes * (double)demand->tokens[goal]);
        split->time[goal] +=
            2 * (double)demand->layer_count * split->all_reduce_time[goal] + time_with_client(problem, split, goal);
        split->time[goal] *= (double)demand->passes[goal];
    }
}

static bool fits(const tw_problem *problem, const tw_tensor_split *split) {
    bool all = true;
    for (size_t i = 0; i < split->count; i++) {
        all &= split->bytes[i] <= problem->devices[split->devices[i]].memory;
    }
    return all;
}

// ---- Searching

// Each device gets one share, and each further one goes to the device that is then loaded least, for its speed or for
// its memory.
static void deal_shares(const tw_problem *problem, tw_tensor_split *split, uint64_t total, bool is_by_memory) {
    for (size_t i = 0; i < split->count; i++) {
        split->shares[i] = 1;
    }
    for (uint64_t dealt = split->count; dealt < total; dealt++) {
        size_t chosen = 0;
        double least = INFINITY;
        for (size_t i = 0; i < split->count; i++) {
            const tw_plan_device *device = &problem->devices[split->devices[i]];
            const double load = (double)(split->shares[i] + 1) *
                                (is_by_memory ? 1 / (double)device->memory : device->pace[problem->goal]);
            chosen = load < least ? i : chosen;
            least = fmin(load, least);
        }
        split->shares[chosen]++;
    }
}

// Tries equal shares, and shares of whole groups of heads. Keeps the best that fits, and returns the quickest time of
// any.
static double try_devices(const tw_tensor_problem *given, tw_tensor_split split, tw_tensor_split *best) {
    const tw_problem *problem = given->problem;
    const uint64_t groups = attention_of(given->model, problem->demand, given->model->typical_layer).pieces;
    const struct {
        uint64_t total;
        bool is_by_memory;
    } ways[] = {{0, false}, {groups, false}, {groups, true}, {4 * groups, false}, {4 * groups, true}};
    double quickest = INFINITY;
    for (size_t way = 0; way < TW_COUNT(ways); way++) {
        deal_shares(problem, &split, ways[way].total, ways[way].is_by_memory);
        predict(given, &split);
        const double time = split.time[problem->goal];
        quickest = fmin(quickest, time);
        if (fits(problem, &split) && (!best->count || time < best->time[problem->goal])) {
            *best = split;
        }
    }
    return quickest;
}

static bool can_join(const tw_tensor_problem *given, const tw_tensor_split *split, size_t device) {
    const tw_site site = given->sites[device];
    bool can = site.worker && given->problem->devices[device].memory;
    for (size_t i = 0; i < split->count; i++) {
        can &= split->devices[i] != device && (!site.cores || site.cores != given->sites[split->devices[i]].cores);
    }
    return can;
}

// Adds the device that helps most, again and again. It goes on even when none helps, since the split may not fit yet.
static void grow(const tw_tensor_problem *given, tw_tensor_split split, tw_tensor_split *best) {
    for (size_t chosen = 0; split.count < TW_LLAMA_DEVICES; split.devices[split.count++] = chosen) {
        double quickest = INFINITY;
        for (size_t device = 0; device < given->problem->device_count; device++) {
            tw_tensor_split larger = split;
            larger.devices[larger.count++] = device;
            const double time = can_join(given, &split, device) ? try_devices(given, larger, best) : INFINITY;
            chosen = time < quickest ? device : chosen;
            quickest = fmin(time, quickest);
        }
        if (isinf(quickest)) {
            return;
        }
    }
}

static void try_given_order(const tw_tensor_problem *given, tw_tensor_split *best) {
    const tw_problem *problem = given->problem;
    tw_tensor_split split = {0};
    while (split.count < problem->order_count && can_join(given, &split, problem->order[split.count])) {
        split.devices[split.count] = problem->order[split.count];
        split.count++;
    }
    if (split.count > 1 && split.count == problem->order_count) {
        try_devices(given, split, best);
    }
}

static size_t count_faster(const tw_tensor_problem *given, size_t device) {
    const tw_problem *problem = given->problem;
    size_t count = 0;
    for (size_t other = 0; other < problem->device_count; other++) {
        const double lead = problem->devices[device].pace[problem->goal] - problem->devices[other].pace[problem->goal];
        count += can_join(given, &(tw_tensor_split){0}, other) && (lead > 0 || (lead == 0 && other < device));
    }
    return count;
}

tw_tensor_split tw_find_tensor_split(const tw_tensor_problem *given) {
    tw_tensor_split best = {0};
    if (given->problem->order) {
        try_given_order(given, &best);
        return best;
    }
    for (size_t device = 0; device < given->problem->device_count; device++) {
        if (can_join(given, &(tw_tensor_split){0}, device) && count_faster(given, device) < STARTS) {
            grow(given, (tw_tensor_split){.count = 1, .devices = {device}}, &best);
        }
    }
    return best;
}
