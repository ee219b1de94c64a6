// Times the solver on large seeded clusters, and sets its way with large clusters against the exact one on small ones.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/plan/solver.h"
#include "core/clock.h"
#include "tests/client/random_cluster.h"

#define SEEDS 40

static tw_random_cluster cluster;

// Infinite if it does not fit.
static double solve(tw_effort effort, double *slowest) {
    tw_solution solution;
    tw_error error;
    const int64_t start = tw_read_clock(CLOCK_THREAD_CPUTIME_ID);
    if (!tw_solve(&cluster.problem, effort, &solution, &error)) {
        abort();
    }
    *slowest = fmax(*slowest, (double)(tw_read_clock(CLOCK_THREAD_CPUTIME_ID) - start) / TW_SECOND);
    return solution.fits ? tw_predict(&cluster.problem, cluster.problem.goal, &solution.placement).total : INFINITY;
}

int main(void) {
    for (tw_goal goal = 0; goal < TW_GOALS; goal++) {
        double large = 0, exact = 0, ignored = 0, worst = 1, sum = 0;
        int fitting = 0, missed = 0;
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            tw_draw_cluster(&cluster, seed, 64, 128, goal);
            solve(TW_BEST, &large);
            tw_draw_cluster(&cluster, seed, 8, 128, goal);
            const double best = solve(TW_BEST, &exact), good = solve(TW_GOOD, &ignored);
            missed += isfinite(best) && !isfinite(good);
            if (isfinite(good)) {
                fitting++;
                sum += good / best;
                worst = fmax(worst, good / best);
            }
        }
        printf("{\"for\": \"%s\", \"seeds\": %d, \"large\": %f, \"exact\": %f, \"mean\": %f, \"worst\": %f, "
               "\"missed\": %d}\n",
               goal == TW_FOR_PROMPT ? "prompt" : "decode", SEEDS, large, exact, sum / fitting, worst, missed);
    }
    return EXIT_SUCCESS;
}
