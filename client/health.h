// How a client as a whole is doing. Its workers are told, and so is `tensorwire health` on its own machine.
#pragma once

#include "proto/protocol.h"

typedef struct {
    Tw__ClientState__State state;
    char detail[512]; // which worker it waits for or rebuilds, or why it is unprotected or has failed
} tw_health;

#define TW_STATE(name) TW__CLIENT_STATE__STATE__##name
