// The device table says which session, and which of its worker's devices, serves each of the program's devices.
//
// A device is a row of this table, and is known by its number, as in "RPC3". Everything above the table names devices
// by that number and looks the worker up when it needs it. The table owns the sessions, which are numbered from 1.
//
// One thread at a time may add to the table, while any thread uses what has been added.
#pragma once

#include "client/session/session.h"

#define TW_MAX_REMOTE_DEVICES (TW_MAX_WORKERS * TW_MAX_DEVICES)

typedef struct tw_device_table tw_device_table;

typedef struct {
    tw_session *session;
    uint32_t index; // among that worker's devices
} tw_device_place;

// NULL when memory runs out. Freeing also frees the sessions.
TW_MUST_CHECK tw_device_table *tw_device_table_new(void);
void tw_device_table_free(tw_device_table *self);

// Adds a row for each of the session's devices. Its number must be the next one.
void tw_device_table_add(tw_device_table *self, tw_session *session);

// NULL past the last.
tw_session *tw_device_table_session(const tw_device_table *self, uint32_t number);

#define TW_FOR_EACH_SESSION(table, name)                                                                               \
    for (tw_session * (name) = tw_device_table_session(table, 1); (name);                                              \
         (name) = tw_device_table_session(table, tw_session_number(name) + 1))

// The same, without the sessions that are dormant.
#define TW_FOR_EACH_ACTIVE_SESSION(table, name) TW_FOR_EACH_SESSION(table, name) if (!tw_session_is_dormant(name))

// A session's devices have consecutive numbers, from this one.
uint32_t tw_device_table_first_of(const tw_device_table *self, const tw_session *session);

uint32_t tw_device_table_count(const tw_device_table *self);
tw_device_place tw_device_table_row(const tw_device_table *self, uint32_t device);
tw_queue *tw_device_table_queue(const tw_device_table *self, uint32_t device);
const tw_remote_info *tw_device_table_info(const tw_device_table *self, uint32_t device);

// Queues a request for the device, without waiting. A NULL request means that memory has run out, and fails the
// session.
tw_queued tw_device_table_push(tw_device_table *self, uint32_t device, tw_request *request);

// Sends what all sessions hold. Do this before any wait, because one device may be waiting for another's results.
void tw_device_table_flush(tw_device_table *self);
