// A link is the client's session with one worker. It holds one ordered stream of commands per device.
//
// Any thread may queue requests and wait for counters to rise. One thread per link, the pump, owns the socket: it packs
// requests into batches, and raises the counters as replies come. docs/recovery.md has the states of a link.
//
// Failure is final. From then on requests are dropped, waits fail, and the pump touches no caller's memory.
//
// Links last as long as the process, like the ggml devices that point to them.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/link/request.h"
#include "client/settings.h"
#include "proto/backlog.h"
#include "proto/connection.h"

typedef struct {
    _Atomic uint64_t messages;
    _Atomic uint64_t waits; // for a round trip
    _Atomic uint64_t bytes_sent;
    _Atomic uint64_t bytes_received;
    _Atomic uint64_t runs;
    _Atomic uint64_t graphs;
    _Atomic uint64_t patches;
    _Atomic uint64_t graph_bytes;
    _Atomic uint64_t queries;
    _Atomic uint64_t bytes_hashed;
    _Atomic uint64_t bytes_relayed;
} tw_link_counts;

// What is known about the way from this worker to another.
typedef struct {
    _Atomic bool requested;
    uint64_t decided; // a counter: 0 or 1
    _Atomic bool direct;
} tw_link_route;

typedef enum {
    TW_LINK_GREETING, // for a new session, or a rewound one
    TW_LINK_OPEN,
    TW_LINK_RESUMING,
} tw_link_phase;

// Why a session cannot go on.
typedef enum {
    TW_NOT_LOST,
    TW_LOST_CONTACT, // the worker cannot be reached, or will not do
    TW_INTERRUPTED,  // by something outside
    TW_CRASHED,      // perhaps by the commands themselves
} tw_loss;

typedef struct {
    uint32_t number; // from 1; also names the routes to this worker
    tw_address address;
    const tw_settings *settings;
    char ggml[64];
    uint8_t ticket[TW_TOKEN_BYTES];
    tw_link_counts counts;

    // From the worker's Welcome, and changed only by a rebuild.
    uint64_t welcomed; // a counter: 0 or 1
    uint64_t session;  // 0 if it ends with its connection
    uint8_t token[TW_TOKEN_BYTES];
    uint8_t instance[TW_TOKEN_BYTES];
    tw_address address_for_peers;
    bool keeps_weights;
    uint32_t devices_offered; // a spare may have more than there are streams
    int64_t clock_offset;
    tw_stream *streams[TW_MAX_DEVICES];
    _Atomic size_t stream_count;

    // Guards what follows, the counters that callers wait for, and the callers' side of each stream.
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool failed;
    tw_error failure;
    bool halted;   // for a rebuild; the pump stops, and leaves all as it is
    bool holding;  // requests are queued that the pump may not send yet
    tw_list notes; // envelopes outside any stream
    tw_link_route routes[TW_MAX_WORKERS + 1];

    // The pump's; and while there is none, the rebuild's.
    bool has_pump;
    pthread_t pump;
    void *context;
    int wake_fd;
    int hold_timer;
    tw_address place; // `address`, or that of a spare
    tw_connection connection;
    tw_link_phase phase;
    uint64_t attempt;
    int64_t greeted_at;
    tw_backlog backlog;
    tw_receipts receipts;
    int64_t silence;
    _Atomic int64_t troubled_at; // when the log was told of a loss that has not been made good; or 0
    tw_loss loss;
    tw_error loss_cause;
    bool is_closed;
} tw_link;

// Connects and waits for the worker's Welcome, or returns the link that this worker has already. Its devices may still
// be starting. `ggml` identifies the program's ggml. For one thread at a time.
TW_MUST_CHECK bool tw_link_open(tw_link **link, const tw_address *address, const tw_settings *settings,
                                const char *ggml, tw_error *error);

// NULL past the last.
tw_link *tw_link_by_number(uint32_t number);

// Requests are held for a moment, so that a token's commands leave as one message. This lets them go now.
void tw_link_flush(tw_link *link);
void tw_links_flush(void);

// Call with the lock held, after queueing a request.
void tw_link_hold(tw_link *link);

// Adds 1 to a counter, and wakes those who wait.
void tw_link_raise(tw_link *link, uint64_t *counter);

// Flushes all links and waits until `counter`, which the link's lock guards, reaches `target`.
TW_MUST_CHECK bool tw_link_wait(tw_link *link, const uint64_t *counter, uint64_t target, tw_error *error);

// The same for a rebuild, which must also give up when the link is halted.
TW_MUST_CHECK bool tw_link_wait_unless_halted(tw_link *link, const uint64_t *counter, uint64_t target);

// Queues an envelope outside any stream.
void tw_link_post(tw_link *link, const Tw__Envelope *envelope, const void *payload, size_t payload_size);

// Logs the cause with the worker's address, and fails the link and those that await its deliveries.
void tw_link_fail(tw_link *link, const tw_error *cause);
void tw_link_fail_for_memory(tw_link *link);

// The same for the failure of another link, which has been logged.
void tw_link_share_failure(tw_link *link, const tw_error *failure);

// For the pump: the session is gone. Has the link rebuilt, or else fails it. Returns false, so as to be returned.
bool tw_link_lose(tw_link *link, tw_loss loss, const tw_error *cause);

void tw_link_set_halted(tw_link *link, bool halted);
bool tw_link_is_stopping(tw_link *link); // halted or failed

// The pump greets the worker on the link's connection. It can be joined once the link is stopping.
TW_MUST_CHECK bool tw_link_start_pump(tw_link *link, tw_error *error);
void tw_link_join_pump(tw_link *link);

// False, with the cause, if the link has failed.
TW_MUST_CHECK bool tw_link_check(tw_link *link, tw_error *error);

// At exit: says goodbye to every worker, and logs the counts.
void tw_links_close(void);

// An entry of `notes`.
typedef struct {
    tw_item item;
    size_t envelope_size;
    size_t payload_size;
    uint8_t bytes[]; // the envelope, then the payload
} tw_note;
