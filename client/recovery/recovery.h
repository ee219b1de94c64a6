// Recovery rebuilds the devices' state when a worker loses it, so that the program reads the same bytes as if nothing
// had happened. On the client's disk it keeps a checkpoint, which is the state of all devices at one point, and a
// journal of the requests that came since.
//
// Why a replay gives the same bytes:
//
// 1. There is one order. Every request of the program passes the submit lock, where it gets a serial number and is
//    queued. So each device executes its commands in the order of their serials, and the journal has that order too.
// 2. Devices are deterministic. What a device holds depends only on its own commands and on the deliveries, or copied
//    bytes, that it receives. The client gives each copy a new slot number, which its Send and its Receive both name,
//    so no result depends on when a delivery arrives. An all-reduce names its terms by their slots too, in the order in
//    which they are added. An engine adds in a fixed order, whichever thread does the work, and so computes the same
//    bits from the same inputs. A device that returns with another engine causes a warning.
// 3. A checkpoint is a consistent cut. It is begun under the submit lock, and is put off while a Send lacks its Receive
//    or a write or definition is half queued. The parts of an all-reduce are queued without giving up that lock. Each
//    device takes its snapshot at that point of its stream, however far behind the program it is. Nothing is in flight
//    across the cut.
// 4. A checkpoint is complete. For each buffer it has the size, the value that it was last cleared to, the parts of
//    model files that were uploaded, and every other byte that a command may have changed. Only scratch space, which
//    no later command reads, is left out (shadow.h). It also has the definitions of the programs.
// 5. All devices go back. A rebuild rewinds the survivors too. They keep the buffers that nothing has touched since the
//    checkpoint, and the rest are made anew from it. The client uses new connections, and each worker makes a new token
//    that its senders must show, so no old reply or delivery is accepted. Nothing is applied twice, and the survivors
//    send their activations again.
// 6. Reads keep their places. A read changes nothing, so it is not in the journal. One that was not answered is queued
//    again between the entries that its serial lies between. A long read arrives in parts, so the bytes that had come
//    already are skipped.
//
// By 3, 4 and 5 the devices start from the state that they had at the cut. By 1 and 2 they then pass through the same
// states as before, and by 6 each read sees the state that it would have seen.
//
// States, which only next_state() in recovery.c decides:
//
//   PROTECTED     Requests are recorded, and checkpoints are taken.
//   PAUSED        A session is about to move off a live worker. The program's requests wait at the submit lock for a
//                 last checkpoint, so that the rebuild which follows has nothing to replay.
//   REBUILDING    A session is lost or moves. All that hold state start over, and the program's requests wait.
//   UNPROTECTED   Something prevents any rebuild for good. The user has been warned, and a loss is final.
//   STOPPED       The program is exiting.
//
// A session that holds no state has no part in any of this. At its first trouble, or at a rebuild, it falls dormant.
// The next request for it starts a rebuild, which wakes it.
//
// Invariant: unless the program exits, REBUILDING ends only when every device has replayed everything, or every session
// has failed. Either way no request is left waiting. A loss during a rebuild starts it again from the same checkpoint
// and journal.
//
// One thread, the checkpointer, does the work. The program's threads only hand it their requests, and a standby has a
// thread of its own that touches nothing else (failover.h).
#pragma once

#include "client/application.h"
#include "client/devices/routes.h"
#include "client/worker_list.h"
#include "core/model_listing.h"

typedef struct tw_recovery tw_recovery;

typedef struct {
    const tw_settings *settings;
    tw_platform platform;
    tw_device_table *devices;
    tw_route_table *routes;
    tw_mutex *submit_lock;
    tw_model_lister *list_model;
    const tw_application *application;
    const tw_worker_list *spares;

    // The checkpointer calls this whenever the health has changed.
    void (*on_health)(void *context, const tw_health *health);
    void *context;
} tw_recovery_setup;

// Call this before the first session is opened.
TW_MUST_CHECK bool tw_recovery_start(tw_recovery **recovery, const tw_recovery_setup *setup, tw_error *error);

// Gives up a rebuild that is under way, and ends the checkpointer. Close the sessions next, and then free it.
void tw_recovery_stop(tw_recovery *self);
void tw_recovery_free(tw_recovery *self);

// ---- With the submit lock held

// Waits, and gives up the lock meanwhile, until no rebuild is under way and the checkpointer has caught up. If
// `session` is not NULL, it is then ready for a request. With `may_skip`, this returns false rather than wake it.
bool tw_recovery_await_turn(tw_recovery *self, tw_session *session, bool may_skip);

// A session has been added to the device table.
void tw_recovery_add_session(tw_recovery *self, const tw_session *session);

// The program is about to begin a micro-batch of a prompt. This gives up the lock for a moment, so that a checkpoint
// can begin here.
void tw_recovery_offer_cut(tw_recovery *self);

// The request is about to be queued for the device.
void tw_recovery_record(tw_recovery *self, uint32_t device, tw_request *request);

// ---- For the sessions' callbacks of the same names

void tw_recovery_on_disconnect(tw_recovery *self, tw_session *session, const tw_error *cause, int64_t silence);
void tw_recovery_on_resume(tw_recovery *self, const tw_session *session);
TW_MUST_CHECK bool tw_recovery_on_loss(tw_recovery *self, tw_session *session);
void tw_recovery_on_bulletin(tw_recovery *self, tw_session *session);
