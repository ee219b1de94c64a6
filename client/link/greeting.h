// How a link comes by a session: a new one, a rewound one, or the same one on a new connection.
#pragma once

#include "client/link/stream.h"

#define TW_REDIAL_TIMEOUT (3 * TW_SECOND)

// Without a key file the keyring is empty, and dialling still tells "nothing listens there" from "it wants a key".
TW_MUST_CHECK bool tw_load_client_keys(tw_keyring *keyring, const tw_settings *settings, tw_error *error);

// Makes one try. If it succeeds, the link has the new connection in place of its old one.
TW_MUST_CHECK bool tw_dial(tw_link *link, const tw_address *place, int64_t timeout, tw_error *error);

// Says Hello on a new connection, as the link's phase asks.
void tw_greet(tw_link *link);

// For the pump, when the connection has ended or fallen silent. Dials and greets; or else loses the link.
void tw_reconnect(tw_link *link, const tw_error *trouble);

TW_MUST_CHECK bool tw_take_welcome(tw_link *link, const Tw__Welcome *welcome, tw_error *error);
TW_MUST_CHECK bool tw_take_ready(tw_link *link, const Tw__Ready *ready, tw_error *error);

// How long a worker may be away before its session is given up. With spares, that leaves time to try them.
static inline int64_t tw_longest_absence(const tw_settings *settings) {
    return settings->spares ? settings->timeout / 3 : settings->timeout;
}
