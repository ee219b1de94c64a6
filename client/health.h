// How a client as a whole is doing. Its workers are told, and so is `tensorwire health` on its own machine.
#pragma once

#include "proto/protocol.h"

typedef struct {
    Tw__ClientState__State state;
    char detail[512]; // for people: which workers it waits for, why it is unprotected, where work has moved
} tw_health;

#define TW_STATE(name) TW__CLIENT_STATE__STATE__##name
