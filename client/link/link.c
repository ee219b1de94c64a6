#include "client/link/link.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/link/pump.h"
#include "client/link/stream.h"
#include "client/link/trace.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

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

static bool connect_once(tw_link *link, bool *worth_retrying, tw_error *error) {
    tw_keyring keyring = {.insecure = link->settings->insecure};
    char path[PATH_MAX];
    *worth_retrying = false;
    // Without a key file, dialling still tells "nothing listens there" from "it wants a key".
    if (!keyring.insecure &&
        (!tw_key_path(path, NULL, error) || (!tw_keyring_load(&keyring, path, error) && error->code != TW_NOT_FOUND))) {
        return false;
    }
    const bool connected = tw_connection_open(&link->connection, link->context, &link->address, &keyring, 0,
                                              TW_MIN(link->settings->timeout, CONNECT_TIMEOUT), error);
    *worth_retrying = !connected && (error->code == TW_NOT_FOUND || error->code == TW_DENIED);
    return connected;
}

static bool connect_to_worker(tw_link *link, tw_error *error) {
    const int64_t deadline = tw_now() + STARTING_GRACE;
    bool worth_retrying;
    for (int64_t pause = 20 * TW_MILLISECOND; !connect_once(link, &worth_retrying, error); pause *= 2) {
        if (!worth_retrying || tw_now() + pause > deadline) {
            return false;
        }
        tw_sleep(pause);
    }
    return true;
}

// Signals are the program's business, so the pump takes none.
static bool start_pump(tw_link *link, tw_error *error) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&link->pump, NULL, tw_pump_run, link);
    const bool started = errno == 0 || tw_fail_errno(error, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void stop_pump(tw_link *link) {
    mark_failed(link, &(tw_error){TW_UNAVAILABLE, "the program is exiting"}, false);
    pthread_join(link->pump, NULL);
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

static bool greet(tw_link *link, const char *ggml, tw_error *error) {
    link->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    link->hold_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!((link->wake_fd >= 0 && link->hold_timer >= 0) || tw_fail_errno(error, "cannot create a timer")) ||
        !tw_context_create(&link->context, error) || !connect_to_worker(link, error) || !start_pump(link, error)) {
        return tw_fail_within(error, "worker %s", link->address.text);
    }
    Tw__Hello hello = TW__HELLO__INIT;
    hello.protocol = TW_PROTOCOL;
    hello.release = TW_VERSION;
    hello.ggml = (char *)ggml;
    link->greeted_at = tw_now();
    link->counts.waits++;
    tw_link_post(link, &TW_ENVELOPE(HELLO, hello, &hello), NULL, 0);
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
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    if (!greet(self, ggml, error)) {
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
    links[number] = self;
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
    tw_link *link;
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        stop_pump(link);
    }
    for (uint32_t number = 1; (link = tw_link_by_number(number)); number++) {
        tw_context_destroy(link->context);
        log_counts(link);
    }
}
