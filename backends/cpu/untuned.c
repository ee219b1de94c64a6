#include "backends/cpu/tuning.h"

bool tw_choose_tuning(const tw_tuning **tuning, tw_error *error) {
    (void)error;
    *tuning = NULL;
    return true;
}
