// All that the client needs of the outside world. Because it is passed in, the simulation can replace it.
#pragma once

#include "client/disk.h"
#include "core/runtime.h"
#include "proto/transport.h"

typedef struct {
    const tw_runtime *runtime;
    const tw_transport *transport;
    const tw_disk *disk;
} tw_platform;

#define TW_SYSTEM_PLATFORM ((tw_platform){&tw_system_runtime, &tw_zeromq_transport, &tw_system_disk})
