#include "worker/front/front.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "worker/front/monitor.h"
#include "worker/front/session.h"

#define MESSAGES_PER_TURN 32
#define DRAIN_TIME (10 * TW_SECOND)
#define MOST_AWAY 8 // an executor takes memory that no usage table shows, and a slot
// A session takes two. The others are left for clients that reconnect, and for those that must be told of the shortage.
#define DESCRIPTORS_TO_ADMIT 4
#define SHUTTING_DOWN "the worker is shutting down"

typedef struct {
    tw_surroundings surroundings;
    tw_monitor *monitor;
    int signals;
    tw_arena arena;

    uint8_t instance[TW_TOKEN_BYTES];
    tw_address advertised;
    bool keeps_weights;

    tw_session *slots[TW_MAX_CLIENTS];
    uint64_t clients_seen;
    int64_t drain_deadline; // 0 until asked to stop
} front;

static void refuse(front *self, const tw_peer *peer, const char *reason) {
    Tw__Failure failure = TW__FAILURE__INIT;
    failure.message = (char *)reason;
    failure.interrupted = true;
    tw_listener_tell(self->surroundings.listener, peer, &TW_ENVELOPE(FAILURE, failure, &failure));
}

static bool assign_slot(front *self, const tw_peer *peer, const char *name, const Tw__Hello *hello, tw_error *error) {
    if (!tw_check_protocols(hello->protocol, hello->release, TW_PROTOCOL, TW_VERSION, error)) {
        return false;
    }
    if (self->drain_deadline) {
        return tw_fail(error, TW_UNAVAILABLE, SHUTTING_DOWN);
    }
    Tw__Welcome welcome = TW__WELCOME__INIT;
    welcome.protocol = TW_PROTOCOL;
    welcome.release = TW_VERSION;
    welcome.devices = self->surroundings.launcher.survey.device_count;
    welcome.instance = (ProtobufCBinaryData){TW_TOKEN_BYTES, self->instance};
    welcome.advertised = self->advertised.text;
    welcome.keeps_weights = self->keeps_weights;
    welcome.clock = tw_now();
    uint32_t vacant = TW_MAX_CLIENTS;
    for (uint32_t slot = TW_MAX_CLIENTS; slot-- > 0;) {
        if (!self->slots[slot]) {
            vacant = slot;
        } else if (tw_session_take_back(self->slots[slot], peer, hello, welcome)) {
            return true;
        }
    }
    if (hello->resume) {
        return tw_fail(error, TW_NOT_FOUND, "it has been restarted, or has given up this client's session");
    }
    if (vacant == TW_MAX_CLIENTS) {
        return tw_fail(error, TW_EXHAUSTED, "the worker is at its limit of %d clients", TW_MAX_CLIENTS);
    }
    if (!tw_check_descriptors(DESCRIPTORS_TO_ADMIT, error)) {
        return false;
    }
    self->clients_seen++;
    return tw_session_start(&self->slots[vacant], &self->surroundings, vacant, peer, name, hello, welcome, error);
}

static void greet(front *self, const tw_peer *peer, const Tw__Hello *hello, tw_frames *frames) {
    const char *origin = zmq_msg_gets(&frames->envelope, "Peer-Address");
    origin = origin ? origin : "nowhere";
    origin += strncmp(origin, "::ffff:", 7) == 0 ? 7 : 0;
    char name[96];
    tw_format(name, sizeof name, "client %" PRIu64 " from %s", self->clients_seen + 1, origin);
    tw_error error;
    if (!assign_slot(self, peer, name, hello, &error)) {
        self->surroundings.tally.refused_sessions++;
        tw_log(TW_LOG_WARN, "refused %s: %s", name, error.message);
        refuse(self, peer, error.message);
    }
}

static tw_session *find_session(front *self, bool (*knows)(tw_session *, const tw_peer *), const tw_peer *peer) {
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        if (self->slots[slot] && knows(self->slots[slot], peer)) {
            return self->slots[slot];
        }
    }
    return NULL;
}

static void admit_sender(front *self, const tw_peer *peer, const Tw__Envelope *probe) {
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        if (self->slots[slot] && tw_session_admit_sender(self->slots[slot], peer, probe->probe)) {
            return;
        }
    }
    refuse(self, peer, "no session has that token");
}

// `position` counts the pairs of one message.
static void dispatch(front *self, const tw_peer *peer, tw_frames *frames, size_t position) {
    tw_error error;
    const bool allowed = position < TW_MAX_DEVICES ||
                         tw_fail(&error, TW_EXHAUSTED, "a message may hold at most %d envelopes", TW_MAX_DEVICES);
    const Tw__Envelope *envelope = allowed ? tw_frames_decode(frames, &self->arena, &error) : NULL;
    const Tw__Envelope__BodyCase kind = envelope ? envelope->body_case : TW__ENVELOPE__BODY__NOT_SET;
    tw_session *session = find_session(self, tw_session_has_client, peer);
    if (!session && (!envelope || kind == TW__ENVELOPE__BODY_DELIVERY)) {
        session = find_session(self, tw_session_has_sender, peer);
    }
    self->surroundings.tally.received_bytes += zmq_msg_size(&frames->payload);
    if (kind == TW__ENVELOPE__BODY_STATUS_REQUEST) {
        tw_monitor_answer(self->monitor, self->surroundings.listener, peer);
    } else if (session && !envelope) {
        tw_session_end(session, error.message);
    } else if (session) {
        // A draining worker finishes the batches that it has, and takes no more.
        if (!self->drain_deadline || kind != TW__ENVELOPE__BODY_BATCH) {
            tw_session_receive(session, peer, envelope, frames);
        }
    } else if (kind == TW__ENVELOPE__BODY_HELLO) {
        greet(self, peer, envelope->hello, frames);
    } else if (kind == TW__ENVELOPE__BODY_PROBE) {
        admit_sender(self, peer, envelope);
    } else if (kind != TW__ENVELOPE__BODY_DELIVERY) {
        refuse(self, peer, envelope ? "this connection has no session" : error.message);
    }
}

static void receive_messages(front *self) {
    tw_listener *listener = self->surroundings.listener;
    tw_frames frames;
    tw_frames_init(&frames);
    tw_peer peer;
    for (int turn = 0; turn < MESSAGES_PER_TURN && tw_listener_receive_from(listener, &peer); turn++) {
        for (size_t position = 0; tw_listener_receive_frames(listener, &frames); position++) {
            if (position <= TW_MAX_DEVICES) {
                dispatch(self, &peer, &frames, position);
            }
        }
    }
    tw_frames_close(&frames);
}

static void take_signals(front *self) {
    struct signalfd_siginfo signal;
    while (read(self->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD) {
            continue;
        }
        tw_log(TW_LOG_INFO, self->drain_deadline ? "stopping now" : "finishing the work in hand, then stopping");
        self->drain_deadline = tw_now() + (self->drain_deadline ? 0 : DRAIN_TIME);
    }
}

// Returns when the session next needs attention.
static int64_t attend(front *self, size_t slot, bool was_woken, bool signalled, bool tick) {
    tw_session *session = self->slots[slot];
    if (tick) {
        tw_session_tick(session);
    } else if (signalled) {
        tw_session_watch_executor(session);
    }
    const int64_t due = tw_session_transfer(session, was_woken);
    if (self->drain_deadline &&
        (tw_session_is_idle(session) || tw_session_away_since(session) || tw_now() >= self->drain_deadline)) {
        tw_session_interrupt(session, SHUTTING_DOWN);
    }
    // A message that arrives after the port has closed resets its connection, and the kernel then drops whatever it has
    // not yet delivered. So a worker that is stopping lets the client hang up first.
    const bool awaits_hangup = tw_now() < self->drain_deadline && tw_session_awaits_hangup(session);
    if (tw_session_is_over(session) && !awaits_hangup) {
        tw_session_free(session);
        self->slots[slot] = NULL;
    }
    return due;
}

// Clients that are away never keep others out.
static void limit_absences(front *self) {
    tw_session *longest = NULL;
    int away = 0, vacant = 0;
    for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
        tw_session *session = self->slots[slot];
        vacant += !session;
        if (session && tw_session_away_since(session)) {
            away++;
            longest = longest && tw_session_away_since(longest) < tw_session_away_since(session) ? longest : session;
        }
    }
    if (longest && (away > MOST_AWAY || vacant < MOST_AWAY)) {
        tw_session_end(longest, NULL);
    }
}

static bool run(front *self, tw_error *error) {
    enum {
        PORT,
        SIGNALS,
        FIRST_WAKE_FD
    };
    int64_t next_tick = 0;
    for (int64_t due = 0;;) {
        zmq_pollitem_t items[FIRST_WAKE_FD + TW_MAX_CLIENTS] = {
            [PORT] = {.socket = tw_listener_socket(self->surroundings.listener), .events = ZMQ_POLLIN},
            [SIGNALS] = {.fd = self->signals, .events = ZMQ_POLLIN},
        };
        size_t slots[TW_MAX_CLIENTS];
        int sessions = 0;
        for (size_t slot = 0; slot < TW_MAX_CLIENTS; slot++) {
            if (self->slots[slot]) {
                items[FIRST_WAKE_FD + sessions] =
                    (zmq_pollitem_t){NULL, tw_session_wake_fd(self->slots[slot]), ZMQ_POLLIN, 0};
                slots[sessions++] = slot;
            }
        }
        const int64_t monitor_due = tw_monitor_turn(self->monitor, (uint32_t)sessions, self->drain_deadline != 0);
        if (self->drain_deadline && sessions == 0) {
            return true;
        }
        due = sessions ? TW_MIN(due, next_tick) : INT64_MAX;
        if (zmq_poll(items, FIRST_WAKE_FD + sessions, tw_poll_timeout(TW_MIN(due, monitor_due))) < 0 &&
            errno != EINTR) {
            return tw_fail_errno(error, "cannot wait for messages");
        }
        if (items[PORT].revents) {
            receive_messages(self);
        }
        if (items[SIGNALS].revents) {
            take_signals(self);
        }
        const bool tick = tw_now() >= next_tick;
        next_tick = tick ? tw_now() + TW_HEARTBEAT_INTERVAL : next_tick;
        if (tick) {
            limit_absences(self);
        }
        due = INT64_MAX;
        for (int i = 0; i < sessions; i++) {
            const int64_t session_due =
                attend(self, slots[i], items[FIRST_WAKE_FD + i].revents, items[SIGNALS].revents, tick);
            due = TW_MIN(due, session_due);
        }
    }
}

// ---- Start-up

// Executors inherit the blocked signals, so a Ctrl-C at the terminal reaches only the front, which then drains.
static bool catch_signals(front *self, tw_error *error) {
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGCHLD);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    self->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    return self->signals >= 0 || tw_fail_errno(error, "cannot catch signals");
}

static void allow_many_connections(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool load_keys(tw_keyring *keyring, const tw_options *options, tw_error *error) {
    if (options->insecure) {
        keyring->insecure = true;
        tw_log(TW_LOG_WARN, "--insecure: whoever can connect may use this worker, and all traffic is plain text");
        return true;
    }
    char path[PATH_MAX];
    bool created;
    if (!tw_key_path(path, options->key_file, error) || !tw_key_file_create(path, &created, error)) {
        return false;
    }
    if (created) {
        tw_log(TW_LOG_INFO, "created the cluster key %s; clients and other workers need a copy:", path);
        tw_log(TW_LOG_INFO,
               "  ssh OTHER-MACHINE 'umask 077; mkdir -p .config/tensorwire; cat > .config/tensorwire/key' < '%s'",
               path);
    }
    return tw_keyring_load(keyring, path, error);
}

// The port opens before the survey, which can take seconds, so that an early client waits instead of being refused.
static bool start(front *self, const tw_options *options, char **arguments, tw_error *error) {
    tw_surroundings *around = &self->surroundings;
    self->keeps_weights = options->cache || options->models_folder;
    allow_many_connections();
    if (!tw_launcher_open(&around->launcher, arguments, error) || !catch_signals(self, error) ||
        !tw_monitor_open(&self->monitor, options, &around->tally, error) ||
        !tw_random_bytes(self->instance, sizeof self->instance, error) ||
        !load_keys(&around->keyring, options, error) ||
        !tw_listener_open(&around->listener, options->host, options->port, &around->keyring, error)) {
        return false;
    }
    const tw_address *address = tw_listener_address(around->listener);
    if (options->advertise && !tw_address_parse(&self->advertised, options->advertise, address->port, error)) {
        return tw_fail_within(error, "--advertise");
    }
    if (!tw_context_create(&around->route_context, error) || !tw_launcher_survey(&around->launcher, error)) {
        return false;
    }
    if (!tw_check_descriptors(1 + DESCRIPTORS_TO_ADMIT, error)) {
        return tw_fail_within(error, "no client could be served");
    }
    tw_monitor_ready(self->monitor, around->launcher.usage_table);
    tw_log(TW_LOG_INFO, "listening on %s", address->text);
    return true;
}

bool tw_front_serve(const tw_options *options, char **arguments, tw_error *error) {
    front *self = tw_new(front);
    if (!self) {
        return tw_fail_memory(error);
    }
    self->signals = -1;
    const bool started = start(self, options, arguments, error);
    if (started && !run(self, error)) {
        return false; // sessions are still open, and their executors end with this process
    }
    tw_monitor_close(self->monitor);
    tw_listener_close(self->surroundings.listener);
    tw_context_destroy(self->surroundings.route_context);
    tw_launcher_close(&self->surroundings.launcher);
    tw_arena_free(&self->arena);
    if (self->signals >= 0) {
        close(self->signals);
    }
    free(self);
    return started;
}
