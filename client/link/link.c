#include "client/link/link.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/link/greeting.h"
#include "client/link/pump.h"
#include "client/link/stream.h"
#include "client/link/trace.h"
#include "client/recovery/recovery.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "core/thread.h"

#define CONNECT_TIMEOUT (5 * TW_SECOND)
#define STARTING_GRACE (1500 * TW_MILLISECOND) // a worker started a moment ago may not have its port or key yet
#define HOLD_TIME (3 * TW_MILLISECOND)         // matters only when the program neither waits nor computes more

static tw_link *_Atomic links[TW_MAX_WORKERS + 2];

tw_link *tw_link_by_number(uint32_t number) {
    return number <= TW_MAX_WORKERS ? links[number] : NULL;
}

// ---- Flushing and waiting

static void set_hold_timer(tw_link *link, int64_t delay) {
    timerfd_settime(link->hold_timer, 0, &(struct itimerspec){.it_value = tw_timespec(delay)}, NULL);
}

void tw_link_hold(tw_link *link) {
    if (!link->holding) {
        link->holding = true;
        set_hold_timer(link, HOLD_TIME);
    }
}

void tw_link_flush(tw_link *link) {
    pthread_mutex_lock(&link->lock);
    const bool was_holding = link->holding;
    if (was_holding) {
        link->holding = false;
        set_hold_timer(link, 0);
        for (size_t i = 0; i < link->stream_count; i++) {
            tw_stream_release_held(link->streams[i]);
        }
    }
    pthread_mutex_unlock(&link->lock);
    if (was_holding) {
        eventfd_write(link->wake_fd, 1);
    }
}

void tw_links_flush(void) {
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        tw_link_flush(link);
    }
}

void tw_link_raise(tw_link *link, uint64_t *counter) {
    pthread_mutex_lock(&link->lock);
    ++*counter;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_broadcast(&link->changed);
}

bool tw_link_wait(tw_link *link, const uint64_t *counter, uint64_t target, tw_error *error) {
    pthread_mutex_lock(&link->lock);
    if (*counter < target && !link->failed) {
        pthread_mutex_unlock(&link->lock);
        const int64_t start = tw_now();
        tw_links_flush();
        pthread_mutex_lock(&link->lock);
        while (*counter < target && !link->failed) {
            pthread_cond_wait(&link->changed, &link->lock);
        }
        tw_trace_client_wait(link->address.text, start, tw_now());
    }
    const bool reached = *counter >= target;
    if (!reached) {
        *error = link->failure;
    }
    pthread_mutex_unlock(&link->lock);
    return reached;
}

bool tw_link_wait_unless_halted(tw_link *link, const uint64_t *counter, uint64_t target) {
    pthread_mutex_lock(&link->lock);
    if (*counter < target) {
        pthread_mutex_unlock(&link->lock);
        tw_links_flush();
        pthread_mutex_lock(&link->lock);
    }
    while (*counter < target && !link->failed && !link->halted) {
        pthread_cond_wait(&link->changed, &link->lock);
    }
    const bool going = !link->failed && !link->halted;
    pthread_mutex_unlock(&link->lock);
    return going;
}

void tw_link_post(tw_link *link, const Tw__Envelope *envelope, const void *payload, size_t payload_size) {
    const size_t envelope_size = tw__envelope__get_packed_size(envelope);
    tw_note *note = tw_alloc(sizeof *note + envelope_size + payload_size);
    if (!note) {
        tw_link_fail_for_memory(link);
        return;
    }
    *note = (tw_note){.envelope_size = tw__envelope__pack(envelope, note->bytes), .payload_size = payload_size};
    if (payload_size) {
        memcpy(note->bytes + envelope_size, payload, payload_size);
    }
    pthread_mutex_lock(&link->lock);
    if (link->failed) {
        free(note);
    } else {
        tw_list_push(&link->notes, &note->item);
    }
    pthread_mutex_unlock(&link->lock);
    eventfd_write(link->wake_fd, 1);
}

// ---- Failure

// Returns whether this was the link's first failure.
static bool mark_failed(tw_link *link, const tw_error *failure, bool log) {
    pthread_mutex_lock(&link->lock);
    const bool first = !link->failed;
    if (first) {
        if (log && link->welcomed) {
            tw_log(TW_LOG_ERROR, "%s", failure->message);
        }
        link->failed = true;
        link->failure = *failure;
        pthread_cond_broadcast(&link->changed);
    }
    pthread_mutex_unlock(&link->lock);
    eventfd_write(link->wake_fd, 1);
    return first;
}

// A worker that this one sends to would wait for good. No route is requested once the link has failed.
static void fail_receivers(const tw_link *link) {
    tw_link *receiver;
    for (uint32_t number = 1; (receiver = tw_link_by_number(number)); number++) {
        if (link->routes[number].requested) {
            tw_link_share_failure(receiver, &link->failure);
        }
    }
}

void tw_link_share_failure(tw_link *link, const tw_error *failure) {
    if (mark_failed(link, failure, false)) {
        fail_receivers(link);
    }
}

void tw_link_fail(tw_link *link, const tw_error *cause) {
    tw_error failure = *cause;
    tw_error_prefix(&failure, "worker %s", link->address.text);
    if (mark_failed(link, &failure, true)) {
        fail_receivers(link);
    }
}

void tw_link_fail_for_memory(tw_link *link) {
    tw_link_fail(link, &(tw_error){TW_EXHAUSTED, "the client is out of memory"});
}

bool tw_link_lose(tw_link *link, tw_loss loss, const tw_error *cause) {
    link->loss = loss;
    link->loss_cause = *cause;
    if (!link->session || tw_link_by_number(link->number) != link || !tw_recovery_request_rebuild()) {
        tw_link_fail(link, cause);
    }
    return false;
}

void tw_link_set_halted(tw_link *link, bool halted) {
    pthread_mutex_lock(&link->lock);
    link->halted = halted;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_broadcast(&link->changed);
    eventfd_write(link->wake_fd, 1);
}

bool tw_link_is_stopping(tw_link *link) {
    pthread_mutex_lock(&link->lock);
    const bool stopping = link->halted || link->failed;
    pthread_mutex_unlock(&link->lock);
    return stopping;
}

bool tw_link_check(tw_link *link, tw_error *error) {
    pthread_mutex_lock(&link->lock);
    const bool failed = link->failed;
    if (failed) {
        *error = link->failure;
    }
    pthread_mutex_unlock(&link->lock);
    return !failed;
}

// ---- Opening and closing

static bool connect_to_worker(tw_link *link, tw_error *error) {
    const int64_t deadline = tw_now() + STARTING_GRACE;
    for (int64_t pause = 20 * TW_MILLISECOND;
         !tw_dial(link, &link->address, TW_MIN(link->settings->timeout, CONNECT_TIMEOUT), error); pause *= 2) {
        if ((error->code != TW_NOT_FOUND && error->code != TW_DENIED) || tw_now() + pause > deadline) {
            return false;
        }
        tw_sleep(pause);
    }
    return true;
}

bool tw_link_start_pump(tw_link *link, tw_error *error) {
    assert(!link->has_pump && !link->is_closed);
    link->has_pump = tw_thread_start(&link->pump, tw_pump_run, link, error);
    return link->has_pump;
}

void tw_link_join_pump(tw_link *link) {
    if (link->has_pump) {
        pthread_join(link->pump, NULL);
        link->has_pump = false;
    }
}

static void stop_pump(tw_link *link) {
    mark_failed(link, &(tw_error){TW_UNAVAILABLE, "the program is exiting"}, false);
    tw_link_join_pump(link);
    tw_pump_close(link);
}

static void discard(tw_link *link) {
    tw_connection_close(&link->connection);
    tw_context_destroy(link->context);
    for (size_t i = 0; i < link->stream_count; i++) {
        free(link->streams[i]);
    }
    close(link->wake_fd);
    close(link->hold_timer);
    free(link);
}

static bool greet(tw_link *link, tw_error *error) {
    link->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    link->hold_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!((link->wake_fd >= 0 && link->hold_timer >= 0) || tw_fail_errno(error, "cannot create a timer")) ||
        !tw_random_bytes(link->ticket, sizeof link->ticket, error) || !tw_context_create(&link->context, error) ||
        !connect_to_worker(link, error) || !tw_link_start_pump(link, error)) {
        return tw_fail_within(error, "worker %s", link->address.text);
    }
    link->counts.waits++;
    if (!tw_link_wait(link, &link->welcomed, 1, error)) {
        stop_pump(link);
        return false;
    }
    return true;
}

bool tw_link_open(tw_link **link, const tw_address *address, const tw_settings *settings, const char *ggml,
                  tw_error *error) {
    uint32_t number = 1;
    for (; (*link = tw_link_by_number(number)); number++) {
        if (strcmp((*link)->address.text, address->text) == 0) {
            return true;
        }
    }
    if (number > TW_MAX_WORKERS) {
        return tw_fail(error, TW_EXHAUSTED, "%s is past the limit of %d workers", address->text, TW_MAX_WORKERS);
    }
    tw_link *self = tw_new(tw_link);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->number = number;
    self->address = *address;
    self->settings = settings;
    tw_format(self->ggml, sizeof self->ggml, "%s", ggml);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    if (!greet(self, error)) {
        discard(self);
        return false;
    }
    for (uint32_t other = 1; (*link = tw_link_by_number(other)); other++) {
        if (memcmp((*link)->instance, self->instance, TW_TOKEN_BYTES) == 0) {
            tw_log(TW_LOG_WARN, "%s is the same worker as %s; using it once", address->text, (*link)->address.text);
            stop_pump(self);
            discard(self);
            return true;
        }
    }
    tw_recovery_enter();
    links[number] = self;
    tw_recovery_adopt(self);
    tw_recovery_leave();
    *link = self;
    return true;
}

static void log_counts(const tw_link *link) {
    const tw_link_counts *counts = &link->counts;
    tw_log(TW_LOG_INFO,
           "worker %s: messages=%" PRIu64 " waits=%" PRIu64 " sent=%" PRIu64 " received=%" PRIu64 " runs=%" PRIu64
           " graphs=%" PRIu64 " patches=%" PRIu64 " graph_bytes=%" PRIu64 " queries=%" PRIu64 " hashed=%" PRIu64
           " relayed=%" PRIu64,
           link->address.text, counts->messages, counts->waits, counts->bytes_sent, counts->bytes_received,
           counts->runs, counts->graphs, counts->patches, counts->graph_bytes, counts->queries, counts->bytes_hashed,
           counts->bytes_relayed);
}

void tw_links_close(void) {
    tw_recovery_stop();
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        stop_pump(link);
    }
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        tw_context_destroy(link->context);
        log_counts(link);
    }
}
