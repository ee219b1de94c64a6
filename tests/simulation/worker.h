// A worker in the simulation. Its sessions, routes, channels and device queues are the product's. In place of processes
// it has threads, and the linker sends the channel's two ways of waking and sleeping here.
#pragma once

#include "tests/simulation/network.h"

typedef enum {
    TW_SIM_NO_CACHE,
    TW_SIM_CACHE,
    TW_SIM_FULL_CACHE,
    TW_SIM_CACHE_KINDS,
} tw_sim_cache;

typedef struct {
    uint32_t host;
    uint32_t device_count;
    tw_sim_cache cache;
    const char *cache_folder;
    uint64_t memory;        // of each device, for each session
    bool has_snapshot_room; // If not, it tells its clients that it has no memory to spare.
} tw_sim_worker_setup;

// One life of a worker.
typedef struct tw_sim_worker tw_sim_worker;

tw_sim_worker *tw_sim_worker_start(const tw_sim_worker_setup *setup);

// The first is what SIGTERM does, and returns when the worker has exited. The second is as tw_sim_crash().
void tw_sim_worker_stop(tw_sim_worker *self);
void tw_sim_worker_crash(tw_sim_worker *self, bool silent);

// What `tensorwire drain` asks for. The other function says whether every client has left since.
void tw_sim_worker_drain(tw_sim_worker *self, bool undo);
bool tw_sim_worker_is_empty(const void *worker);

// Sends a signal to each of its executors. SIGSTOP and SIGCONT suspend and resume them, and any other ends them.
void tw_sim_worker_signal_executors(tw_sim_worker *self, int signal);

// Frees all workers that have been started. Call this once the simulation has ended.
void tw_sim_workers_free(void);
