// The machines of one simulated cluster, and the faults that befall them.
#pragma once

#include "tests/simulation/worker.h"

typedef struct {
    uint32_t worker_count; // They are the hosts from 1 on.
    bool has_spare;        // It is the host after those.
    int64_t timeout;       // the client's
    bool has_server;       // The client is one, and so survives any absence.
    bool may_be_fatal;     // Faults may come that the client cannot survive.
    tw_sim_worker_setup workers[TW_SIM_HOSTS];
} tw_sim_site;

void tw_sim_site_start(const tw_sim_site *site);
void tw_sim_site_stop(void);

// Injects up to three faults at nearly the same time, so that some strike during the recovery from others. Returns how
// many, once all of them are over.
size_t tw_sim_inject_faults(void);

// Whether a fault has come after which the client is allowed to fail.
bool tw_sim_had_fatal_fault(void);
