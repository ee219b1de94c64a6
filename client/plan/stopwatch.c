#include "client/plan/stopwatch.h"

#include "core/clock.h"

#define MOST_RUNS 25

bool tw_time_action(tw_timed_action *act, void *context, size_t least, int64_t patience, double *seconds,
                    tw_error *error) {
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
    } while (count < MOST_RUNS && (count < least || tw_now() < deadline));
    const int64_t median = sorted[(count - 1) / 2];
    *seconds = (double)median / TW_SECOND;
    return true;
}
