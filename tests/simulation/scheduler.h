// Runs the simulation's threads one at a time, in an order that the seed decides, on a clock of its own.
//
// A thread is a coroutine. It gives way whenever it waits, and now and then when it takes a lock. When no thread can
// run, the clock jumps to the next deadline, so a timeout of 30 s costs no real time.
#pragma once

#include "core/runtime.h"

// One life of one machine. A thread belongs to the host of the thread that started it.
typedef struct {
    uint32_t number; // 0 for the client
    bool has_crashed;
} tw_sim_host;

extern const tw_runtime tw_sim_runtime;

// Runs `main` as the first thread, and returns once all threads have ended. The result is a hash of every choice that
// was made and every event that was noted, so two runs that differ in anything have different results.
uint64_t tw_sim_run(uint64_t seed, tw_sim_host *host, void *(*main)(void *), void *argument);
void tw_sim_note(uint64_t event);

// Prints the seed and the problem, and ends the process.
__attribute__((noreturn)) void tw_sim_fail(const char *format, ...) TW_PRINTF(1);

// A number from 0 to `limit` - 1; and a time from `least` to `most`, of which every magnitude is equally likely.
uint64_t tw_sim_random(uint64_t limit);
int64_t tw_sim_duration(int64_t least, int64_t most);

int64_t tw_sim_now(void);
tw_sim_host *tw_sim_current_host(void);

// Starts a thread that nobody joins.
void tw_sim_spawn(tw_sim_host *host, const char *name, void *(*run)(void *), void *argument);

// Sleeps until `is_ready` holds or the deadline has come, and returns whether it holds. It may be NULL.
bool tw_sim_block(bool (*is_ready)(const void *), const void *argument, int64_t deadline);

// Says that some `is_ready` may change at that time without any thread having run.
void tw_sim_wake_at(int64_t time);
