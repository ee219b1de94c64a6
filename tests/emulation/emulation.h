// What the parts of the emulated runtime share.
#pragma once

#include "core/base.h"
#include "shaders/lib/arguments.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    unsigned gpus, lanes;
    bool reverses, is_unified, garbles_peers, logs;
} tw_emulation_settings;

extern tw_emulation_settings tw_emulation;

#define TW_DEMAND(rule) ((rule) ? (void)0 : tw_emulation_abort(#rule, __func__))
__attribute__((noreturn)) void tw_emulation_abort(const char *rule, const char *function);

// ---- runtime.c

// Whether this call is to fail. With a name, it is logged.
bool tw_emulation_fails(const char *name);

int tw_emulation_current_gpu(void);

#define TW_PINNED (-1)
#define TW_NOWHERE (-2)

// The GPU that holds all of these bytes, or one of the two above.
int tw_emulation_owner(const void *start, size_t size);

// ---- blocks.c. One kernel runs at a time.

typedef struct {
    void (*function)(tw_kernel_arguments arguments, uint32_t first_workgroup);
    tw_kernel_arguments arguments;
    uint32_t first_workgroup, blocks, threads;
} tw_emulated_launch;

void tw_emulation_run(const tw_emulated_launch *launch);

// For the running thread.
typedef struct {
    unsigned x;
} tw_emulated_index;

extern tw_emulated_index tw_emulated_block, tw_emulated_thread;

void tw_emulation_barrier(void);
float tw_emulation_shuffle(float value, unsigned mask);

#ifdef __cplusplus
}
#endif
