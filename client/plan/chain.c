#include "client/plan/chain.h"

#include <assert.h>
#include <math.h>

#include "core/memory.h"

static size_t row_length(const tw_problem *problem) {
    return problem->demand->layer_count + 2;
}

tw_chains *tw_chains_new(const tw_problem *problem) {
    tw_chains *chains = tw_alloc(sizeof *chains + TW_MAX_CHAIN_NODES * row_length(problem) * sizeof(tw_chain_cell));
    if (chains) {
        *chains = (tw_chains){.problem = problem};
    }
    return chains;
}

// ---- Memory

static bool share_offload_hosts(tw_chains *chains) {
    const tw_problem *problem = chains->problem;
    bool has_experts = false, shared = false;
    for (size_t layer = 0; layer < problem->demand->layer_count; layer++) {
        has_experts |= problem->demand->layers[layer].expert_bytes > 0;
    }
    for (size_t offload_host = 0; has_experts && offload_host < problem->device_count; offload_host++) {
        size_t users = 0;
        for (size_t device = 0; device < problem->device_count; device++) {
            users += problem->devices[device].offload_host == offload_host && chains->room[device];
        }
        for (size_t device = 0; users && device < problem->device_count; device++) {
            if (problem->devices[device].offload_host == offload_host) {
                chains->expert_room[device] = chains->room[offload_host] / users;
            }
        }
        shared |= users && chains->room[offload_host];
        chains->room[offload_host] = users ? 0 : chains->room[offload_host];
    }
    return shared;
}

bool tw_chains_prepare(tw_chains *chains, bool output_at_home, bool offloads_experts) {
    const tw_problem *problem = chains->problem;
    const tw_demand *demand = problem->demand;
    for (size_t device = 0; device < problem->device_count; device++) {
        const uint64_t memory = problem->devices[device].memory;
        chains->room[device] = memory - TW_MIN(memory, demand->scratch);
        chains->expert_room[device] = 0;
    }
    const uint64_t at_home = output_at_home ? demand->layers[demand->layer_count].bytes : 0;
    if (at_home > chains->room[TW_HOST]) {
        return false;
    }
    chains->room[TW_HOST] -= at_home;
    chains->output_at_home = output_at_home;
    return !offloads_experts || share_offload_hosts(chains);
}

// ---- Orders

void tw_chains_in_order(tw_chains *chains, const size_t *devices, size_t count) {
    assert(count <= TW_LLAMA_DEVICES);
    for (size_t i = 1; i <= count; i++) {
        chains->nodes[i] = (tw_chain_node){devices[i - 1], 0, i};
    }
    chains->node_count = count + 1;
}

// A node for each set of devices and each last member of it.
void tw_chains_in_any_order(tw_chains *chains, const size_t *devices, size_t count) {
    assert(count <= TW_MAX_FREE_ORDER);
    size_t starts[(1 << TW_MAX_FREE_ORDER) + 1] = {0};
    chains->node_count = 1;
    for (size_t set = 1; set < (size_t)1 << count; set++) {
        starts[set] = chains->node_count;
        for (size_t i = 0; i < count; i++) {
            const size_t rest = set & ~((size_t)1 << i);
            if (rest != set) {
                chains->nodes[chains->node_count++] = (tw_chain_node){devices[i], starts[rest], starts[rest + 1]};
            }
        }
    }
}

// ---- Solving

static tw_chain_cell *row_of(tw_chains *chains, size_t node) {
    return &chains->cells[node * row_length(chains->problem)];
}

// The layers that the chain has to place.
static size_t chain_end(const tw_chains *chains) {
    return chains->problem->demand->layer_count + !chains->output_at_home;
}

static double crossing_time(const tw_chains *chains, size_t from, size_t to, size_t layer, double limit) {
    const tw_crossing crossing = tw_cross(chains->problem, chains->problem->goal, from, to, layer);
    return crossing.stalls || crossing.busy > limit ? INFINITY : crossing.time;
}

// Tries every stage that starts at `first`. Experts go to the offload host only when they must, the earliest first.
static void extend(tw_chains *chains, size_t node, size_t first, double start, double limit) {
    const tw_problem *problem = chains->problem;
    const tw_layer *layers = problem->demand->layers;
    const size_t device = chains->nodes[node].device, last = chain_end(chains);
    const uint64_t room = chains->room[device], expert_room = chains->expert_room[device];
    tw_chain_cell *row = row_of(chains, node);
    uint64_t bytes = 0, offloaded = 0;
    double time = 0;
    size_t end = first, offloaded_end = first;
    while (end < last) {
        bytes += layers[end].bytes;
        time += tw_layer_time(problem, problem->goal, device, end++);
        for (; expert_room && bytes - offloaded > room && offloaded_end < end; offloaded_end++) {
            offloaded += layers[offloaded_end].expert_bytes;
            time += tw_offload_time(problem, problem->goal, device, offloaded_end);
            chains->steps += 4;
        }
        // An offload host may be the faster of the two, so with one the time can fall again.
        if (bytes - offloaded > room || offloaded > expert_room || (time > limit && !expert_room)) {
            break;
        }
        if (time <= limit && start + time < row[end].time) {
            row[end].time = start + time;
            row[end].first = (uint16_t)first;
            row[end].offloaded_end = (uint16_t)offloaded_end;
        }
    }
    chains->steps += end - first;
}

static void solve_host(tw_chains *chains, double limit) {
    const size_t required = chains->problem->host_layers;
    tw_chain_cell *row = row_of(chains, 0);
    for (size_t end = 0; end <= chain_end(chains); end++) {
        row[end] = (tw_chain_cell){.time = end ? INFINITY : 0};
    }
    extend(chains, 0, 0, 0, limit);
    for (size_t end = 0; required != TW_ANY_COUNT && end <= chain_end(chains); end++) {
        row[end].time = end == required ? row[end].time : INFINITY;
    }
}

static void solve_node(tw_chains *chains, size_t index, double limit) {
    const tw_chain_node *node = &chains->nodes[index];
    const size_t last = chain_end(chains), output = chains->problem->demand->layer_count;
    tw_chain_cell *row = row_of(chains, index);
    double arrivals[TW_MAX_LAYERS + 2];
    for (size_t layer = 0; layer <= last; layer++) {
        row[layer].time = arrivals[layer] = INFINITY;
    }
    for (size_t before = node->after_first; before < node->after_end; before++) {
        const size_t from = chains->nodes[before].device;
        const double to_inner = crossing_time(chains, from, node->device, 0, limit);
        const double to_output = crossing_time(chains, from, node->device, output, limit);
        const tw_chain_cell *earlier = row_of(chains, before);
        for (size_t layer = 0; layer < last; layer++) {
            const double arrival = earlier[layer].time + (layer == output ? to_output : to_inner);
            if (arrival < arrivals[layer]) {
                arrivals[layer] = arrival;
                row[layer].before = (uint16_t)before;
            }
        }
        chains->steps += last;
    }
    for (size_t first = 0; first < last; first++) {
        if (arrivals[first] < INFINITY) {
            extend(chains, index, first, arrivals[first], limit);
        }
    }
}

static void trace_back(tw_chains *chains, size_t node, size_t end, tw_placement *placement) {
    if (end == 0) {
        return;
    }
    const tw_chain_cell *row = row_of(chains, node);
    trace_back(chains, row[row[end].first].before, row[end].first, placement);
    placement->stages[placement->count++] =
        (tw_stage){chains->nodes[node].device, row[end].first, end, row[end].offloaded_end};
}

bool tw_chains_solve(tw_chains *chains, double limit, tw_placement *placement) {
    const tw_problem *problem = chains->problem;
    const size_t end = chain_end(chains);
    if (chains->output_at_home && tw_layer_time(problem, problem->goal, TW_HOST, end) > limit) {
        return false;
    }
    solve_host(chains, limit);
    size_t best = 0;
    double least = chains->output_at_home ? INFINITY : row_of(chains, 0)[end].time;
    for (size_t node = 1; node < chains->node_count; node++) {
        solve_node(chains, node, limit);
        const double time =
            row_of(chains, node)[end].time + crossing_time(chains, chains->nodes[node].device, TW_HOST, end, limit);
        best = time < least ? node : best;
        least = TW_MIN(time, least);
    }
    if (least == INFINITY) {
        return false;
    }
    placement->count = 0;
    trace_back(chains, best, end, placement);
    if (chains->output_at_home) {
        placement->stages[placement->count++] = (tw_stage){TW_HOST, end, end + 1, end};
    }
    return true;
}
