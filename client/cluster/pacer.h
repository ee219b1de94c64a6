// Keeps the program from running far ahead of the devices during a prompt.
//
// llama.cpp would queue a whole long prompt in a moment. A checkpoint can begin only where the program is, so none
// would fall within that prompt. The pacer therefore follows each micro-batch with a question, and waits for the
// answers to earlier ones. Enough micro-batches stay under way to keep every device of a pipeline busy.
//
// It waits just before a micro-batch's first input, so that is where checkpoints fall. The compute buffers have just
// been reset there, and no mask or activation needs to be saved.
//
// Any thread may call these functions, without the submit lock.
#pragma once

#include "client/session/queue.h"

typedef struct tw_pacer tw_pacer;

// How the pacer reaches the devices, which are numbered from 0.
typedef struct {
    uint32_t (*count)(void *context);
    void (*submit)(void *context, uint32_t device, tw_request *request); // NULL means that memory has run out
    bool (*wait)(void *context, uint32_t device, tw_fence fence);        // false if the device's session has failed
    void *context;
} tw_paced_devices;

// NULL when memory runs out. Free it once the sessions have been closed. Freeing accepts NULL.
TW_MUST_CHECK tw_pacer *tw_pacer_new(tw_paced_devices devices, const tw_runtime *runtime);
void tw_pacer_free(tw_pacer *self);

// Call the first before a device is given an input of a prompt, and the second after it has been given any run. The
// first returns whether a micro-batch begins there.
bool tw_pacer_before_input(tw_pacer *self, uint32_t device);
void tw_pacer_after_run(tw_pacer *self, uint32_t device);
