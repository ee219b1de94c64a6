// What callers queue on a stream. A request belongs to the pump from then on, and recovery may hold it for reading.
#pragma once

#include <stdatomic.h>

#include "client/link/model_file.h"
#include "core/graph.h"
#include "core/list.h"

typedef struct tw_reader tw_reader;
typedef struct tw_stream tw_stream;

// The worker's answer to an Allocate, a query or a memory command.
typedef struct {
    uint64_t arrived; // a counter: 0 or 1
    char refusal[256];
    Tw__Support support;
    uint64_t slack;
    uint64_t free_bytes;
    uint64_t total_bytes;
} tw_answer;

// Bytes on their way to a region. The pump makes the commands, since it decides between sending and offering them.
typedef struct {
    tw_region whole;
    uint64_t first; // the part of `whole` that this request is about
    uint64_t end;
    tw_file_range source; // without a file, the bytes are the request's payload
    bool is_weights;
    bool is_mask;
} tw_upload;

typedef enum {
    TW_REQUEST_COMMAND,
    TW_REQUEST_RUN,
    TW_REQUEST_QUESTION,
    TW_REQUEST_READ,
    TW_REQUEST_RECEIVE,
    TW_REQUEST_UPLOAD,
    TW_REQUEST_FETCH, // a read for a checkpoint
    TW_REQUEST_RESET, // a Release that is never sent: the buffer stays, but what it holds no longer matters
} tw_request_kind;

typedef struct tw_request {
    tw_item item;
    tw_request_kind kind;
    uint64_t sequence; // once packed
    _Atomic int holders;

    // Set by recovery, in the program's requests.
    uint64_t serial; // their order across all streams, from 1
    tw_stream *stream;
    struct tw_request *next_recorded;

    union {
        struct {
            tw_answer *answer;
            bool allocates;
        };
        struct {
            tw_reader *reader;
            uint8_t *into;
            uint64_t size;
            uint64_t left;
            uint64_t repeated; // bytes that will come a second time, after a rebuild
        } read;
        uint64_t delivery_cost;
        struct {
            tw_upload upload;
            uint64_t next; // of the bytes that are left to pack
            size_t users;  // the queue, and each chunk that has been offered
        };
    };
    size_t command_size;
    size_t payload_size;
    uint8_t bytes[]; // a packed Commands of one command, then the payload
} tw_request;

// Frees it, unless it has another holder.
void tw_request_release(tw_request *request);

static inline uint64_t tw_request_memory(const tw_request *request) {
    return sizeof *request + request->command_size + request->payload_size;
}
