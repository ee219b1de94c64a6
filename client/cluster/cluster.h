// The cluster is the one object behind everything that the client does with workers. It owns the device table with its
// sessions, the routes between them, the submit lock and recovery, and it connects the sessions' callbacks to those.
//
// Every request of the program passes the submit lock, which gives them one order. Requests for one device take effect
// in that order. Submitting never waits for a worker, only for room in a queue, for the pacer or for the end of a
// rebuild. If a request fails, its device's session fails for good, and that shows at the next wait or check.
//
// Locks are taken in this order: a session's I/O lock, the submit lock, the health's or the route table's, a
// session's, a queue's.
#pragma once

#include "client/application.h"
#include "client/devices/table.h"
#include "core/model_listing.h"

typedef struct tw_cluster tw_cluster;

// A row of the cluster's device table. It lasts as long as the cluster.
typedef struct tw_cluster_device tw_cluster_device;

typedef struct {
    const tw_settings *settings; // must outlive the cluster
    tw_platform platform;
    const char *ggml; // identifies the program's ggml, or is ""
    bool recovers;
    tw_model_lister *list_model;       // for recovery
    const tw_application *application; // may be NULL unless it recovers
} tw_cluster_setup;

TW_MUST_CHECK bool tw_cluster_new(tw_cluster **cluster, const tw_cluster_setup *setup, tw_error *error);

// Says goodbye to every worker, and logs the counts. Other threads may go on using the cluster, and find that all its
// sessions have failed. Free it only after closing it, and when there are no such threads.
void tw_cluster_close(tw_cluster *self);
void tw_cluster_free(tw_cluster *self);

// Connects to a worker and adds its devices, which may still be starting. If the cluster has that worker already, under
// any address, this finds its session instead. If the worker cannot be reached, a spare may take its place.
// Only one thread at a time may call it.
TW_MUST_CHECK bool tw_cluster_add_worker(tw_cluster *self, const tw_address *address, tw_session **session,
                                         tw_error *error);

// Devices are numbered from 0 in the order in which they were added. NULL past the last.
tw_cluster_device *tw_cluster_device_at(tw_cluster *self, size_t number);

// Sessions are numbered from 1. NULL past the last.
tw_session *tw_cluster_session_at(const tw_cluster *self, uint32_t number);

const tw_settings *tw_cluster_settings(const tw_cluster_device *device);
const tw_runtime *tw_cluster_runtime(const tw_cluster_device *device);

// ---- Where a device is now

tw_session *tw_cluster_session(const tw_cluster_device *device);
uint32_t tw_cluster_index(const tw_cluster_device *device);      // among its worker's devices
const char *tw_cluster_address(const tw_cluster_device *device); // that worker's address
tw_queue *tw_cluster_queue(const tw_cluster_device *device);

// The description is valid once tw_cluster_await_start() has succeeded.
TW_MUST_CHECK bool tw_cluster_await_start(tw_cluster_device *device, tw_error *error);
const tw_remote_info *tw_cluster_info(const tw_cluster_device *device);

// ---- Submitting and waiting. commands.h, copy.h and group.h build on these.

// Takes over the request, and returns its number if it is a read. NULL means that memory has run out.
uint64_t tw_cluster_submit(tw_cluster_device *device, tw_request *request);

// Submits the devices' parts in an all-reduce, with no other request and no wait between them. A device that has its
// part waits for all the others, so any wait in between could last for ever.
void tw_cluster_submit_together(tw_cluster_device *const *devices, tw_request *const *requests, size_t count);

// The same as tw_cluster_submit(), for a request that is not worth waiting for a worker that holds nothing. Returns
// false if it was dropped.
TW_MUST_CHECK bool tw_cluster_try_submit(tw_cluster_device *device, tw_request *request);

// Sends what all sessions hold, and waits. Returns false, with the cause, if the device's session fails first.
TW_MUST_CHECK bool tw_cluster_wait(tw_cluster_device *device, tw_fence fence, tw_error *error);

// Makes sure that the one device's worker can deliver to the other's. Only the first call for two workers costs a wait.
TW_MUST_CHECK bool tw_cluster_open_route(tw_cluster_device *from, tw_cluster_device *to, tw_error *error);

// Asks for that without waiting, so that many routes can open at once.
void tw_cluster_request_route(tw_cluster_device *from, tw_cluster_device *to);

// Whether deliveries over a route that has been opened pass through this machine.
bool tw_cluster_is_relayed(const tw_cluster_device *from, const tw_cluster_device *to);
