// What a peer may ask for. docs/protocol.md repeats these; each is far above what the largest real models need.
#pragma once

#include "core/base.h"

#define TW_MAX_CLIENTS 64
#define TW_MAX_DEVICES 32 // per worker
#define TW_MAX_WORKERS 128

// Per client and device.
#define TW_MAX_BUFFERS 65536
#define TW_MAX_PROGRAMS 4096
#define TW_MAX_GRAPH_TENSORS (1 << 19)
#define TW_MAX_CACHED_TENSORS (1 << 20)

#define TW_MAX_OPS 512
#define TW_MAX_TYPES 256
