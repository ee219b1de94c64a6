#include "proto/diagnosis.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

// From ZMTP 3: a signature of 10 bytes, two of version, then the name of the security mechanism.
#define GREETING_BYTES 32
#define MECHANISM_OFFSET 12
static const uint8_t GREETING_START[] = {0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f, 3};

static const struct timeval PATIENCE = {.tv_sec = 2};

static void explain_mechanism(const char *mechanism, const tw_keyring *keyring, tw_error *error) {
    const bool wants_key = strcmp(mechanism, "CURVE") == 0;
    if (wants_key && keyring->insecure) {
        tw_error_set(error, TW_DENIED, "it requires the cluster key, and this side runs with --insecure");
    } else if (wants_key && keyring->count == 0) {
        tw_error_set(error, TW_DENIED, "it requires the cluster key, and there is no key file %s; copy the worker's",
                     keyring->path);
    } else if (wants_key) {
        tw_error_set(error, TW_DENIED, "it refused the key in %s; copy the worker's key file there", keyring->path);
    } else if (!keyring->insecure) {
        tw_error_set(
            error, TW_DENIED,
            "it runs with --insecure; restart it without, or accept plain text with: tensorwire run --insecure");
    } else {
        tw_error_set(error, TW_UNAVAILABLE, "what listens there speaks ZeroMQ, but is not a Tensorwire worker");
    }
}

void tw_diagnose(const struct addrinfo *target, const tw_keyring *keyring, tw_error *error) {
    const int fd = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        tw_error_set_errno(error, "cannot connect");
        return;
    }
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &PATIENCE, sizeof PATIENCE);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &PATIENCE, sizeof PATIENCE);
    char greeting[GREETING_BYTES + 1] = {0};
    if (connect(fd, target->ai_addr, target->ai_addrlen) != 0) {
        if (errno == ECONNREFUSED) {
            tw_error_set(error, TW_NOT_FOUND, "nothing listens there (connection refused)");
        } else {
            errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
            tw_error_set_errno(error, "cannot connect");
        }
    } else if (send(fd, GREETING_START, sizeof GREETING_START, MSG_NOSIGNAL) > 0 &&
               recv(fd, greeting, GREETING_BYTES, MSG_WAITALL) == GREETING_BYTES &&
               (uint8_t)greeting[0] == GREETING_START[0]) {
        explain_mechanism(greeting + MECHANISM_OFFSET, keyring, error);
    } else {
        tw_error_set(error, TW_UNAVAILABLE,
                     "what listens there is not a Tensorwire worker; if it is llama.cpp's own rpc-server, run "
                     "rpc-worker in its place");
    }
    close(fd);
}
