// Recovery rebuilds the devices' state when a worker loses it, so that the program reads the same bytes as if nothing
// had happened. It keeps a checkpoint, which is the state of all devices at one point, and a journal of what came
// since.
//
// Why a replay gives the same bytes:
//
// 1. There is one order. Every request of the program passes the submit lock, where it gets a serial number and is
//    queued. So each device executes its commands in the order of their serials, and the journal has that order too.
// 2. Devices are deterministic. What a device holds depends only on its own commands and on the deliveries that it
//    receives. Each Receive names the slot that one earlier Send fills, so no result depends on timing. An engine
//    computes the same bits from the same inputs; if a device comes back with another engine, the user is warned.
// 3. A checkpoint is a consistent cut. It is begun under the submit lock, when every Send has its Receive and no write
//    or definition is half queued. Each device takes its snapshot at that point of its stream, however far behind the
//    program it is. Nothing is in flight across the cut.
// 4. A checkpoint is complete. It has each buffer's size and background, the places in model files that were uploaded,
//    the programs, and every block that some command may have changed and a later one can see (shadow.h).
// 5. All devices go back. A rebuild rewinds the survivors too, and they keep only buffers that nothing has touched
//    since the checkpoint. Workers turn down deliveries from before the rewind, and the client drops older replies. So
//    nothing is applied twice, and the survivors send their activations again.
// 6. Reads keep their places. A read changes nothing, so it is not in the journal. One that was not answered is queued
//    again between the entries that its serial lies between, and the bytes that had come already are skipped.
//
// By 3, 4 and 5 the devices start from the state that they had at the cut. By 1 and 2 they then pass through the same
// states as before, and by 6 each read sees the state that it would have seen.
//
// States, which only next_state() in recovery.c decides:
//
//   PROTECTED     Requests are recorded, and checkpoints are taken.
//   REBUILDING    A session is lost. All sessions start over, and the program's requests wait at the submit lock.
//   UNPROTECTED   Something prevents any rebuild, such as a full disk. The user has been warned, and a loss is final.
//   STOPPED       The program is exiting.
//
// Invariant: unless the program exits, REBUILDING ends only when every device has replayed everything, or every session
// has failed. Either way no request is left waiting. A loss during a rebuild starts it again from the same checkpoint
// and journal.
//
// One thread, the checkpointer, does all the work. The program's threads only hand it their requests.
#pragma once

#include "client/devices/routes.h"
#include "core/model_listing.h"

typedef struct tw_recovery tw_recovery;

typedef struct {
    const tw_settings *settings;
    tw_platform platform;
    tw_device_table *devices;
    tw_route_table *routes;
    tw_mutex *submit_lock;
    tw_model_lister *list_model;
} tw_recovery_setup;

// Call this before the first session is opened.
TW_MUST_CHECK bool tw_recovery_start(tw_recovery **recovery, const tw_recovery_setup *setup, tw_error *error);

// Gives up a rebuild that is under way, and ends the checkpointer. Close the sessions next, and then free it.
void tw_recovery_stop(tw_recovery *self);
void tw_recovery_free(tw_recovery *self);

// ---- With the submit lock held

// Waits, and gives up the lock meanwhile, until no rebuild is under way and the checkpointer has caught up.
void tw_recovery_await_turn(tw_recovery *self);

// A session has been added to the device table.
void tw_recovery_add_session(tw_recovery *self, const tw_session *session);

// The request is about to be queued for the device.
void tw_recovery_record(tw_recovery *self, uint32_t device, tw_request *request);

// ---- For the sessions' callbacks of the same names

void tw_recovery_on_disconnect(tw_recovery *self, const tw_session *session, const tw_error *cause, int64_t silence);
void tw_recovery_on_resume(tw_recovery *self, const tw_session *session);
TW_MUST_CHECK bool tw_recovery_on_loss(tw_recovery *self, const tw_session *session);
