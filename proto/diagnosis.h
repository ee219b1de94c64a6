// ZeroMQ reports every failed handshake alike, so this asks the listener over plain TCP what it is.
#pragma once

#include <netdb.h>

#include "proto/keys.h"

// Says why a handshake with `target` failed. Sends nothing but ZMTP's public greeting.
void tw_diagnose(const struct addrinfo *target, const tw_keyring *keyring, tw_error *error);
