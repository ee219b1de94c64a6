// A session's connection to its client. If the client gave a resume token, a new connection can take the place of one
// that has ended, without losing or repeating a message. proto/backlog.h explains how.
#pragma once

#include "worker/front/context.h"

typedef struct tw_client_connection tw_client_connection;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_client_connection *tw_client_connection_new(const tw_front_context *context);
void tw_client_connection_free(tw_client_connection *self);

// Both take the connection that `hello` came through. The first counts messages from 0. The second carries on, and must
// be followed by a Welcome and a flush.
void tw_client_connection_open(tw_client_connection *self, const tw_peer *peer, const Tw__Hello *hello);
TW_MUST_CHECK bool tw_client_connection_resume(tw_client_connection *self, const tw_peer *peer, const Tw__Hello *hello,
                                               tw_error *error);

bool tw_client_connection_has_peer(const tw_client_connection *self, const tw_peer *peer);
bool tw_client_connection_has_token(const tw_client_connection *self, const Tw__Hello *hello);

// Whether `hello` came through a connection that the client has given up since.
bool tw_client_connection_has_replaced(const tw_client_connection *self, const Tw__Hello *hello);

// How long the session is kept without a connection. This is 0 if the client gave no resume token.
int64_t tw_client_connection_grace(const tw_client_connection *self);

// When a send showed that the connection had ended. This is 0 while it is connected.
int64_t tw_client_connection_ended_at(const tw_client_connection *self);

// ---- Receiving

// Counts the envelope, and returns whether the client should get a heartbeat now.
bool tw_client_connection_note_receipt(tw_client_connection *self, const Tw__Envelope *envelope, tw_frames *frames);
uint64_t tw_client_connection_received(const tw_client_connection *self);

// The client has that many of our messages. The count in a batch may be out of date, which `may_be_old` allows.
TW_MUST_CHECK bool tw_client_connection_acknowledge(tw_client_connection *self, uint64_t received, bool may_be_old,
                                                    tw_error *error);

// ---- Sending

// These send envelopes that are not numbered. The first returns false if there is no connection, or no room. The second
// fills in `received`.
bool tw_client_connection_tell(tw_client_connection *self, const Tw__Envelope *envelope);
void tw_client_connection_beat(tw_client_connection *self, Tw__Heartbeat heartbeat);

// These copy a numbered message, and send it as soon as there is room. Call the first only if the backlog is not full.
TW_MUST_CHECK bool tw_client_connection_send(tw_client_connection *self, const void *envelope, size_t envelope_size,
                                             const void *payload, size_t payload_size, tw_error *error);
TW_MUST_CHECK bool tw_client_connection_send_envelope(tw_client_connection *self, const Tw__Envelope *envelope,
                                                      tw_error *error);
bool tw_client_connection_is_full(const tw_client_connection *self);

// Sends as many waiting messages as there is room for.
void tw_client_connection_flush(tw_client_connection *self);
bool tw_client_connection_has_unsent(const tw_client_connection *self);
