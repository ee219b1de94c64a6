#include "client/plan/stopwatch.h"

#include "core/clock.h"

#define FEWEST_RUNS 3
#define MOST_RUNS 25

bool tw_time_action(tw_timed_action *act, void *context, int64_t patience, tw_run_times *times, tw_error *error) {
    int64_t sorted[MOST_RUNS];
    size_t count = 0;
    const int64_t deadline = tw_now() + patience;
    do {
        const int64_t start = tw_now();
        if (!act(context, error)) {
            return false;
        }
        const int64_t taken = tw_now() - start;
        size_t at = count++;
        for (; at && sorted[at - 1] > taken; at--) {
            sorted[at] = sorted[at - 1];
        }
        sorted[at] = taken;
    } while (count < MOST_RUNS && (count < FEWEST_RUNS || tw_now() < deadline));
    const int64_t median = sorted[(count - 1) / 2];
    *times = (tw_run_times){(double)sorted[0] / TW_SECOND, (double)median / TW_SECOND};
    return true;
}
