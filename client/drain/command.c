// `tensorwire drain`. The worker and its clients do the moving. This only starts it, watches it, and undoes it if it
// cannot succeed, so it may be interrupted at any time.
#include "client/drain/command.h"

#include <stdio.h>

#include "client/status/inquiry.h"
#include "core/log.h"
#include "core/memory.h"

#define POLL_INTERVAL (100 * TW_MILLISECOND)
// A client that waits for a worker cannot move, but a dropped link or a restart may be over in this time.
#define LONGEST_STALL (5 * TW_SECOND)

typedef struct {
    tw_keyring keyring;
    tw_inquiry inquiry;
    tw_worker_row row; // from the latest answer
    const char *name;
} drainer;

// Sends `request`, or a status request if that is NULL. These functions log why they return false.
static bool ask(drainer *self, Tw__Drain *request) {
    tw_inquire_once(&self->inquiry, request, &self->row);
    if (self->row.state == TW_WORKER_OLD) {
        tw_log(TW_LOG_ERROR, "worker %s is of a release that cannot be drained; upgrade it", self->name);
    } else if (!tw_row_has_report(&self->row)) {
        tw_log(TW_LOG_ERROR, "worker %s: %s", self->name, self->row.cause);
    } else if (self->row.state == TW_WORKER_STOPPING) {
        tw_log(TW_LOG_ERROR, "worker %s is already shutting down", self->name);
    } else {
        return true;
    }
    return false;
}

static bool send_drain(drainer *self, bool undo) {
    Tw__Drain request = TW__DRAIN__INIT;
    request.undo = undo;
    return ask(self, &request);
}

static bool is_stalled(const tw_client_row *client) {
    return client->health.state == TW_STATE(WAITING) || client->health.state == TW_STATE(FAILED);
}

static bool any_is_stalled(const tw_worker_row *row) {
    bool any = false;
    for (size_t i = 0; i < row->listed_client_count; i++) {
        any |= is_stalled(&row->client_list[i]);
    }
    return any;
}

// Logs each client that will not move, and returns their number. Refusals and stalls count only if asked for.
static size_t name_obstacles(const tw_worker_row *row, bool with_refusals, bool with_stalls) {
    size_t count = 0;
    for (const tw_client_row *client = row->client_list; client < row->client_list + row->listed_client_count;
         client++) {
        if (!client->can_move) {
            tw_log(TW_LOG_ERROR, "%s (Tensorwire %s) cannot move: it is of the first release, or has recovery off",
                   client->name, client->release);
        } else if (with_refusals && *client->refusal) {
            tw_log(TW_LOG_ERROR, "%s cannot move: %s", client->name, client->refusal);
        } else if (with_stalls && is_stalled(client)) {
            tw_log(TW_LOG_ERROR, "%s cannot move, because its state is %s%s%s", client->name,
                   tw_health_word(&client->health), *client->health.detail ? ": " : "", client->health.detail);
        } else {
            continue;
        }
        count++;
    }
    return count;
}

static bool await_departures(drainer *self) {
    size_t announced = 0;
    int64_t last_unstalled = tw_now();
    while (self->row.state != TW_WORKER_DRAINED) {
        if (self->row.state != TW_WORKER_DRAINING) {
            tw_log(TW_LOG_ERROR, "someone else has undone the drain of worker %s", self->name);
            return false;
        }
        last_unstalled = any_is_stalled(&self->row) ? last_unstalled : tw_now();
        if (name_obstacles(&self->row, true, tw_now() - last_unstalled > LONGEST_STALL)) {
            if (send_drain(self, true)) {
                tw_log(TW_LOG_ERROR, "worker %s was not drained, and takes work again", self->name);
            }
            return false;
        }
        if (announced != self->row.listed_client_count) {
            announced = self->row.listed_client_count;
            printf("Waiting for %zu client%s to move.\n", announced, announced == 1 ? "" : "s");
            fflush(stdout);
        }
        tw_sleep(POLL_INTERVAL);
        if (!ask(self, NULL)) {
            return false;
        }
    }
    return true;
}

static bool drain(drainer *self) {
    if (!ask(self, NULL)) {
        return false;
    }
    // A refusal from an earlier drain does not count, because the client tries again for this one.
    if (name_obstacles(&self->row, false, false)) {
        tw_log(TW_LOG_ERROR, "worker %s was left as it is; stop those clients first", self->name);
        return false;
    }
    return send_drain(self, false) && await_departures(self);
}

static int perform(drainer *self, const tw_settings *settings, bool undo) {
    tw_error error;
    if (settings->insecure) {
        tw_log(TW_LOG_WARN, "--insecure: the worker's answers are plain text, and anyone could have sent them");
    }
    if (!tw_settings_load_keys(settings, &self->keyring, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return TW_EXIT_BAD_SETUP;
    }
    if (!tw_context_create(&self->inquiry.context, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    if (!(undo ? send_drain(self, true) : drain(self))) {
        return tw_row_is_unreachable(&self->row) ? TW_EXIT_WORKER_LOST : EXIT_FAILURE;
    }
    printf("%s %s.\n", self->name, undo ? "takes work again" : "is drained, and it is safe to switch it off");
    return EXIT_SUCCESS;
}

int tw_drain_worker(const tw_address *worker, const tw_settings *settings, bool undo) {
    drainer *self = tw_new(drainer);
    if (!self) {
        tw_log(TW_LOG_ERROR, "out of memory");
        return EXIT_FAILURE;
    }
    self->name = worker->text;
    self->inquiry = (tw_inquiry){.keyring = &self->keyring, .address = worker, .timeout = settings->timeout};
    const int status = perform(self, settings, undo);
    tw_inquiry_close(&self->inquiry);
    tw_context_destroy(self->inquiry.context);
    free(self);
    return status;
}
