// A bypass is a TCP connection that carries small deliveries from one executor's device queue straight to another's, in
// one direction. A route would hand each of them through four more threads, which takes longer than a fast network
// does.
//
// The receiver's front dials the sender's port like any other peer, and gives it a new random key within ZeroMQ's
// encryption. It then takes the TCP connection away from ZeroMQ and never sends on it again, so the sender's ZeroMQ has
// no reason to touch it either. Each front hands its end to its executor, and records sealed with that key flow from
// the side that listened to the side that dialled. No second port is needed.
//
// A bypass only speeds up a route, and nothing depends on it:
//
// - Its deliveries are numbered. The sender's front keeps a copy of each, until the heartbeats of the receiver's front
//   say that it has been accepted. Those that stay unacknowledged are sent again by the route, in order.
// - The receiver accepts only the next number, by whichever way it comes, and drops any other.
//
// So each delivery is accepted exactly once, whenever the connection breaks or stalls. This file has what a front and
// its executor share for that.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/list.h"
#include "proto/sealing.h"

#define TW_MAX_BYPASSES 64 // of a session, in each direction

// A receiver acknowledges at once when it has accepted this much, so that the sender's copies stay few.
#define TW_BYPASS_UNACKNOWLEDGED_BYTES TW_MIB

// A part of the channel's shared memory. Each side of a session counts its bypasses from 0.
typedef struct {
    atomic_bool is_paused[TW_MAX_BYPASSES]; // by the outgoing bypass; the front sets it when one has stalled
    _Atomic uint64_t received_bytes;
    struct {
        _Atomic uint32_t offers;                    // counts those that the front has made
        _Atomic uint64_t accepted[TW_MAX_BYPASSES]; // by the incoming bypass, the number of its last delivery
    } queues[TW_MAX_DEVICES];
} tw_bypass_page;

// What a receiver's heartbeats say about its incoming bypasses. The lists are by index.
typedef struct {
    size_t count;
    uint64_t attempts[TW_MAX_BYPASSES]; // of the open connection, or 0
    uint64_t accepted[TW_MAX_BYPASSES];
} tw_bypass_report;

// The front's offer of one end of a bypass to a device queue. It replaces any earlier connection of that bypass.
typedef struct {
    uint32_t epoch;
    uint32_t device;
    uint32_t index;
    bool is_outgoing;
    uint32_t route; // These three are for an outgoing one: where it leads, and its index there.
    uint32_t target_device;
    uint32_t target_index;
    uint8_t key[TW_SEAL_KEY_BYTES];
    int fd;
} tw_bypass_offer;

// Ends the connection and closes the descriptor. Other processes hold descriptors of it too, and closing alone would
// not tell them that it is over.
void tw_hang_up_bypass(int fd);

// A local socket that carries offers. The device queues share the executor's end, and keep each other's offers here.
typedef struct {
    int fd;
    pthread_mutex_t lock;
    tw_list waiting;
} tw_offer_socket;

// The front keeps its own descriptor of the bypass. False if the executor has no room for the offer.
TW_MUST_CHECK bool tw_offer_bypass(const tw_offer_socket *socket, const tw_bypass_offer *offer);

// Returns false if the device has no more offers. The caller must close the offer's descriptor.
TW_MUST_CHECK bool tw_take_bypass_offer(tw_offer_socket *socket, uint32_t device, tw_bypass_offer *offer);

void tw_offer_socket_close(tw_offer_socket *socket);
