// Vector kernels for one instruction set, which take the place of the plain ones where they can.
#pragma once

#include "backends/cpu/job.h"

#define TW_CPU_SETTING "TENSORWIRE_CPU"

typedef struct {
    const char *title;
    size_t lanes; // rows in a panel

    // Gets a job that has its plain kernel, and may give it another. No result may depend on `threads`.
    void (*assign)(tw_job *job, int threads);
} tw_tuning;

extern const tw_tuning tw_avx2, tw_avx512, tw_neon;

// The best that this CPU can run; or NULL. The reference engine is linked with a version that never has one.
TW_MUST_CHECK bool tw_choose_tuning(const tw_tuning **tuning, tw_error *error);
