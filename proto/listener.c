#include "proto/listener.h"

#include <errno.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <string.h>

#include "core/file.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "proto/watchdog.h"

#define QUEUED_MESSAGES 16 // per peer and direction
#define HANDSHAKE_MS 10000
#define FAREWELL_MS 1000

// The frames of a request of the ZeroMQ Authentication Protocol (RFC 27).
enum {
    ZAP_VERSION,
    ZAP_REQUEST,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_IDENTITY,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAMES,
};

struct tw_listener {
    void *context;
    void *router;

    // The doorman's thread owns the ZAP socket, if there is a key, and the watchdog's monitor.
    pthread_t doorman_thread;
    bool has_doorman;
    void *doorman;
    tw_watchdog watchdog;
    uint8_t admitted_key[TW_KEY_BYTES];
    tw_address address;
};

// False once the context ends.
static bool judge_one_caller(const tw_listener *listener) {
    char frames[ZAP_FRAMES][64] = {0};
    int sizes[ZAP_FRAMES] = {0};
    size_t count = 0;
    do {
        const size_t frame = TW_MIN(count, ZAP_KEY);
        sizes[frame] = zmq_recv(listener->doorman, frames[frame], sizeof frames[frame] - 1, 0);
        if (sizes[frame] < 0 && errno != EINTR) {
            return false;
        }
        count += sizes[frame] >= 0;
    } while (count == 0 || tw_frames_more(listener->doorman));

    const bool admitted = count == ZAP_FRAMES && strcmp(frames[ZAP_MECHANISM], "CURVE") == 0 &&
                          sizes[ZAP_KEY] == TW_KEY_BYTES &&
                          CRYPTO_memcmp(frames[ZAP_KEY], listener->admitted_key, TW_KEY_BYTES) == 0;
    if (!admitted) {
        tw_log(TW_LOG_WARN, "refused %s, which does not hold the cluster key", frames[ZAP_ADDRESS]);
    }
    const char *const reply[] = {"1.0", frames[ZAP_REQUEST], admitted ? "200" : "400", "", "", ""};
    for (size_t i = 0; i < TW_COUNT(reply); i++) {
        zmq_send(listener->doorman, reply[i], strlen(reply[i]), i + 1 < TW_COUNT(reply) ? ZMQ_SNDMORE : 0);
    }
    return true;
}

static void close_doormans_sockets(tw_listener *listener) {
    tw_watchdog_close(&listener->watchdog);
    if (listener->doorman) {
        zmq_close(listener->doorman);
    }
}

static void *keep_the_door(void *argument) {
    tw_listener *listener = argument;
    for (int64_t next_inspection = 0;;) {
        zmq_pollitem_t items[] = {{listener->watchdog.monitor, 0, ZMQ_POLLIN, 0},
                                  {listener->doorman, 0, ZMQ_POLLIN, 0}};
        const long timeout = tw_watchdog_is_busy(&listener->watchdog) ? tw_poll_timeout(next_inspection) : -1;
        if ((zmq_poll(items, listener->doorman ? 2 : 1, timeout) < 0 && errno != EINTR) ||
            (items[1].revents && !judge_one_caller(listener))) {
            break;
        }
        tw_watchdog_follow_events(&listener->watchdog);
        if (tw_now() >= next_inspection) {
            tw_watchdog_inspect(&listener->watchdog);
            next_inspection = tw_now() + TW_WATCH_INTERVAL;
        }
    }
    close_doormans_sockets(listener);
    return NULL;
}

static bool require_key(tw_listener *listener, const tw_key *key, tw_error *error) {
    memcpy(listener->admitted_key, key->caller.public_key, TW_KEY_BYTES);
    const int yes = 1;
    return tw_socket_create(&listener->doorman, listener->context, ZMQ_REP, error) &&
           ((zmq_setsockopt(listener->router, ZMQ_CURVE_SERVER, &yes, sizeof yes) == 0 &&
             zmq_setsockopt(listener->router, ZMQ_CURVE_SECRETKEY, key->listener.secret_key, TW_KEY_BYTES) == 0 &&
             zmq_bind(listener->doorman, "inproc://zeromq.zap.01") == 0) ||
            tw_fail_errno(error, "cannot set up encryption"));
}

static bool start_doorman(tw_listener *listener, const tw_keyring *keyring, tw_error *error) {
    if (!tw_watchdog_attach(&listener->watchdog, listener->context, listener->router, error) ||
        (!keyring->insecure && !require_key(listener, &keyring->keys[0], error))) {
        return false;
    }
    errno = pthread_create(&listener->doorman_thread, NULL, keep_the_door, listener);
    listener->has_doorman = errno == 0;
    return listener->has_doorman || tw_fail_errno(error, "cannot start a thread");
}

// ZeroMQ binds to numbers and interface names only.
static bool resolve(char numeric[NI_MAXHOST], const char *host, tw_error *error) {
    struct addrinfo *found;
    const struct addrinfo *chosen;
    if (!tw_address_resolve(&found, &chosen, host, 0, error)) {
        return false;
    }
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
    freeaddrinfo(found);
    return true;
}

static bool bind_port(tw_listener *listener, const char *host, uint16_t port, tw_error *error) {
    char numeric[NI_MAXHOST] = "*";
    // ZeroMQ aborts if it has no descriptor with which to list the network interfaces.
    if (!tw_check_descriptors(2, error) || (host && !resolve(numeric, host, error))) {
        return false;
    }
    // With "*", ZeroMQ takes both families, or IPv4 alone on a machine without IPv6.
    tw_socket_set(listener->router, ZMQ_IPV6, !host || strchr(numeric, ':'));
    tw_address_set(&listener->address, numeric, port);
    char endpoint[sizeof listener->address.text + 8];
    tw_format(endpoint, sizeof endpoint, "tcp://%s", listener->address.text);
    size_t size = sizeof endpoint;
    if (zmq_bind(listener->router, endpoint) != 0 ||
        zmq_getsockopt(listener->router, ZMQ_LAST_ENDPOINT, endpoint, &size) != 0) {
        return tw_fail_errno(error, "cannot listen on %s", listener->address.text);
    }
    tw_address_set(&listener->address, numeric, (uint16_t)strtoul(strrchr(endpoint, ':') + 1, NULL, 10));
    return true;
}

bool tw_listener_open(tw_listener **listener, const char *host, uint16_t port, const tw_keyring *keyring,
                      tw_error *error) {
    tw_listener *self = *listener = tw_new(tw_listener);
    if (!self) {
        return tw_fail_memory(error);
    }
    bool opened =
        tw_context_create(&self->context, error) && tw_socket_create(&self->router, self->context, ZMQ_ROUTER, error);
    if (opened) {
        tw_socket_set(self->router, ZMQ_ROUTER_MANDATORY, 1);
        tw_socket_set(self->router, ZMQ_SNDHWM, QUEUED_MESSAGES);
        tw_socket_set(self->router, ZMQ_RCVHWM, QUEUED_MESSAGES);
        tw_socket_set(self->router, ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS);
        tw_socket_set(self->router, ZMQ_LINGER, FAREWELL_MS);
        opened = start_doorman(self, keyring, error) && bind_port(self, host, port, error);
    }
    if (!opened) {
        tw_listener_close(self);
        *listener = NULL;
    }
    return opened;
}

void tw_listener_close(tw_listener *listener) {
    if (!listener) {
        return;
    }
    if (listener->router) {
        zmq_socket_monitor(listener->router, NULL, 0);
        zmq_close(listener->router);
    }
    if (!listener->has_doorman) {
        close_doormans_sockets(listener);
    }
    tw_context_destroy(listener->context);
    if (listener->has_doorman) {
        pthread_join(listener->doorman_thread, NULL);
    }
    free(listener);
}

const tw_address *tw_listener_address(const tw_listener *listener) {
    return &listener->address;
}

void *tw_listener_socket(const tw_listener *listener) {
    return listener->router;
}

bool tw_listener_receive_from(tw_listener *listener, tw_peer *peer) {
    const int size = zmq_recv(listener->router, peer->bytes, sizeof peer->bytes, ZMQ_DONTWAIT);
    peer->size = (uint8_t)TW_MIN((size_t)size, sizeof peer->bytes);
    return size >= 0;
}

bool tw_listener_receive_frames(tw_listener *listener, tw_frames *frames) {
    if (!tw_frames_more(listener->router) || !tw_frames_receive(frames, listener->router)) {
        return false;
    }
    tw_watchdog_note(&listener->watchdog, &frames->envelope);
    return true;
}

bool tw_listener_send(tw_listener *listener, const tw_peer *peer, tw_frames *frames) {
    return zmq_send(listener->router, peer->bytes, peer->size, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
           tw_frames_send(frames, listener->router, 0);
}

bool tw_peer_equals(const tw_peer *a, const tw_peer *b) {
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}
