// Decides when a session should move to another worker, and which workers may take it. There are three reasons:
//
//   ABSENCE      Its worker has been away for TENSORWIRE_FAILOVER seconds, or refuses us because it has been drained.
//   DRAIN        Its worker asks us to leave.
//   HOMECOMING   It has moved, and the worker that the user named may be back.
//
// All three are one operation. A standby gets the new worker ready without disturbing anything, and the next rebuild
// hands that worker to the session. A session moves as a whole, so its number, its routes and the commands in the
// journal all stay valid. A worker that takes it beside one of its own simply has two of our sessions.
//
// Only the checkpointer calls these functions, and never with the submit lock.
#pragma once

#include "client/application.h"
#include "client/recovery/manifest.h"
#include "client/recovery/outages.h"

typedef struct tw_failover tw_failover;

typedef struct {
    const tw_settings *settings;
    const tw_runtime *runtime;
    const tw_application *application;
    const tw_worker_list *spares;
    tw_device_table *devices;
    const tw_shadow *shadow;
    tw_outages *outages;

    // Another thread calls this when tw_failover_turn() has more to do.
    void (*wake)(void *context);
    void *context;
} tw_failover_setup;

// NULL when memory runs out. Stop it before the sessions are closed, and then release it with free().
TW_MUST_CHECK tw_failover *tw_failover_new(const tw_failover_setup *setup);
void tw_failover_stop(tw_failover *self);

// Why a session cannot move now; or NULL. A live worker can give a new checkpoint, so fewer things stop a move from
// one.
typedef struct {
    const char *from_absent;
    const char *from_live;
} tw_move_obstacles;

typedef struct {
    int64_t due;       // when to take another turn
    bool can_replace;  // A worker is ready to take over from one that is away.
    bool can_relocate; // A worker is ready to take over from one that still serves.
} tw_failover_news;

tw_failover_news tw_failover_turn(tw_failover *self, tw_move_obstacles obstacles);

// Whether some worker is being prepared for the session, or is ready.
bool tw_failover_is_under_way(const tw_failover *self, const tw_session *session);

// Why no worker has taken over from the absent one; or "" if none was tried.
const char *tw_failover_problem(const tw_failover *self, const tw_session *session);

// The session's commands keep crashing on its worker, so that one is no candidate for some minutes. Returns false if
// the session has never moved, and so there is no sign that another worker would do better.
TW_MUST_CHECK bool tw_failover_bar(tw_failover *self, tw_session *session);

// If a worker is ready, this gives it to the session, which must have been reset, and returns the manifest of what it
// holds. The old worker gets its goodbye at a later turn. Returns NULL otherwise.
TW_MUST_CHECK tw_manifest *tw_failover_hand_over(tw_failover *self, tw_session *session);
