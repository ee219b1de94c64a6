// The solver's inner step: dynamic programming for the placement with the shortest pass.
#pragma once

#include "client/plan/problem.h"

#define TW_MAX_FREE_ORDER 8 // devices whose every order can be tried

// A device as the latest of a chain. It may follow any of a range of earlier nodes; node 0 is the host.
typedef struct {
    size_t device, after_first, after_end;
} tw_chain_node;

typedef struct {
    double time; // the least for the layers before this one, if the node's stage ends here
    uint16_t first, offloaded_end;
    uint16_t before; // the node to come from, if the node's stage starts here
} tw_chain_cell;

#define TW_MAX_CHAIN_NODES (1 + (TW_MAX_FREE_ORDER << (TW_MAX_FREE_ORDER - 1)))

typedef struct {
    const tw_problem *problem;
    uint64_t steps; // work done so far

    bool output_at_home;
    uint64_t room[TW_MAX_PLAN_DEVICES];        // for layers
    uint64_t expert_room[TW_MAX_PLAN_DEVICES]; // its share of its offload host

    tw_chain_node nodes[TW_MAX_CHAIN_NODES];
    size_t node_count;
    tw_chain_cell cells[]; // a row for each node
} tw_chains;

// Release it with free(). NULL when memory runs out.
TW_MUST_CHECK tw_chains *tw_chains_new(const tw_problem *problem);

// Settles the two choices that would make stages share memory. With `offloads_experts`, offload hosts get no layers,
// and are divided equally among their devices. False if the problem rules that out, or if it would change nothing.
bool tw_chains_prepare(tw_chains *chains, bool output_at_home, bool offloads_experts);

// Allows any of these devices: in the order given, or in any.
void tw_chains_in_order(tw_chains *chains, const size_t *devices, size_t count);
void tw_chains_in_any_order(tw_chains *chains, const size_t *devices, size_t count);

// No device or link may be busy for longer than `limit`, and no crossing may stall. False if nothing fits.
bool tw_chains_solve(tw_chains *chains, double limit, tw_placement *placement);
