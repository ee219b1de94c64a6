// A real device queue on a real channel, with the fake engine behind it and the rig in place of the front.
//
// All is on one thread: the linker sends the device queue here whenever it would sleep, and the channel ends once the
// rig has nothing more to move. So runs repeat exactly, and none can hang.
#pragma once

#include "core/memory.h"
#include "proto/protocol.h"
#include "tests/worker/fake_engine.h"
#include "worker/usage_table.h"

#define TW_RIG_DEVICE 2 // The worker's device that serves the session's only one. The others have no engine.

typedef struct {
    bool whole_writes;
    bool other_ggml;          // the client's is not the engine's
    const char *cache_folder; // or NULL
} tw_rig_setup;

typedef struct {
    uint64_t completed;
    size_t refusals;
    char last_refusal[192];
    tw_bytes read; // their payloads, up to the size of the device
} tw_rig_replies;

// There is one rig. Closing it checks that the device queue gave all of its memory back.
void tw_rig_open(const tw_rig_setup *setup);
void tw_rig_close(void);

// Queues a batch or a delivery. Like the front, drops any other envelope, and any that is malformed.
void tw_rig_put_packed(const void *envelope, size_t envelope_size, const void *payload, size_t payload_size);
void tw_rig_put(const Tw__Envelope *envelope, const void *payload, size_t payload_size);

// Queues a batch of one command.
void tw_rig_command_packed(const void *command, size_t command_size, const void *payload, size_t payload_size);
void tw_rig_command(const Tw__Command *command, const void *payload, size_t payload_size);

// Serves what is queued, once. False, with the device queue's exit reason, if a command failed or waited in vain.
bool tw_rig_serve(tw_error *error);

const tw_rig_replies *tw_rig_get_replies(void);
const tw_usage_table *tw_rig_usage_table(void);
