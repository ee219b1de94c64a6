// An entry is what recovery keeps of a request.
#pragma once

#include "client/session/request.h"

typedef struct {
    uint64_t serial; // its place in the program's order, across all devices, from 1
    uint32_t device;
    tw_request_kind kind;
    bool has_sequel;
    uint64_t delivery_cost;
    size_t command_size;
    size_t payload_size;
    const uint8_t *bytes; // the command, then the payload
    tw_upload upload;     // This comes last, because most entries have none and are stored without it.
} tw_entry;

// The entry points into the request.
static inline tw_entry tw_entry_of(const tw_request *request) {
    return (tw_entry){
        .serial = request->label.serial,
        .device = request->label.device,
        .kind = request->kind,
        .has_sequel = request->kind == TW_REQUEST_ALL_REDUCE && request->has_sequel,
        .delivery_cost = tw_takes_deliveries(request->kind) ? request->delivery_cost : 0,
        .command_size = request->command_size,
        .payload_size = request->payload_size,
        .bytes = request->bytes,
        .upload = request->kind == TW_REQUEST_UPLOAD ? request->upload : (tw_upload){.end = 0},
    };
}
