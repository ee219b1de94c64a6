// What callers queue on a stream. A request belongs to the pump from then on.
#pragma once

#include "client/link/model_file.h"
#include "core/graph.h"
#include "core/list.h"

typedef struct tw_reader tw_reader;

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
    uint64_t next; // the part of `whole` that is left to pack
    uint64_t end;
    tw_file_range source; // without a file, the bytes are the request's payload
    bool is_weights;
    bool is_mask;
    size_t users; // the queue, and each chunk that has been offered
} tw_upload;

typedef enum {
    TW_REQUEST_COMMAND,
    TW_REQUEST_RUN,
    TW_REQUEST_QUESTION,
    TW_REQUEST_READ,
    TW_REQUEST_RECEIVE,
    TW_REQUEST_UPLOAD,
} tw_request_kind;

typedef struct {
    tw_item item;
    tw_request_kind kind;
    uint64_t sequence; // once packed
    union {
        tw_answer *answer;
        struct {
            tw_reader *reader;
            uint8_t *into;
            uint64_t left;
        } read;
        uint64_t delivery_cost;
        tw_upload upload;
    };
    size_t command_size;
    size_t payload_size;
    uint8_t bytes[]; // a packed Commands of one command, then the payload
} tw_request;

static inline uint64_t tw_request_memory(const tw_request *request) {
    return sizeof *request + request->command_size + request->payload_size;
}
