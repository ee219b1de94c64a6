// Chooses devices, their order and their layers. A pure function: no clock, no chance, no input but the problem.
#pragma once

#include "client/plan/problem.h"
#include "core/error.h"

typedef enum {
    TW_BEST,         // exact for up to 8 devices beside the host, or in a given order; otherwise TW_GOOD
    TW_GOOD,         // greedy orders, then improved one move at a time
    TW_ANY_THAT_FITS // fits whenever TW_BEST does
} tw_effort;

typedef struct {
    bool fits;
    tw_placement placement;
    uint64_t steps; // a measure of the solver's own work
} tw_solution;

// False only when memory runs out.
TW_MUST_CHECK bool tw_solve(const tw_problem *problem, tw_effort effort, tw_solution *solution, tw_error *error);
