// What a client has said about itself, in its Hello and its latest ClientState. The texts are kept escaped and cut, so
// they are safe to log and to pass on. Starts zeroed.
#pragma once

#include "proto/protocol.h"

#define TW_CLIENT_STATES (TW__CLIENT_STATE__STATE__FAILED + 1)

typedef struct {
    char release[36];
    bool can_move;
    Tw__ClientState__State state;
    char detail[512];
    uint64_t refused_drain;
    char refusal[512];
} tw_client_state;

void tw_client_state_take_hello(tw_client_state *self, const Tw__Hello *hello);
void tw_client_state_take(tw_client_state *self, const Tw__ClientState *message);

// Whether the client can be expected to move its work for the drain with that number.
bool tw_client_state_will_move(const tw_client_state *self, uint64_t drain);

// Fills in all but the name. `status` then points into `self`. `drain` is the one under way, or 0.
void tw_client_state_describe(tw_client_state *self, uint64_t drain, Tw__ClientStatus *status);
