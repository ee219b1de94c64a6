// A CPU device and its memory.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/pool.h"
#include "backends/cpu/tuning.h"

typedef struct tw_matrix tw_matrix;

struct tw_device {
    const tw_tuning *tuning; // or NULL
    int threads;
    tw_pool *pool;
    tw_buffer *scratch; // for all programs; or NULL
    uint64_t epoch;     // grows when the scratch moves, or the arrangement of any weights changes
};

struct tw_buffer {
    uint8_t *data;
    uint64_t size;
    tw_matrix *matrices; // see weights.h
    size_t matrix_count, matrix_capacity;
};

TW_MUST_CHECK bool tw_cpu_allocate(tw_device *device, uint64_t size, tw_buffer **buffer, tw_error *error);
void tw_cpu_release(tw_device *device, tw_buffer *buffer);
