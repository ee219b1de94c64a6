#include "client/recovery/inbox.h"

#define URGENT_BYTES (4 * TW_MIB)

// Weights come as fast as the program can read them, so they have a lower limit. For everything else, the disk would
// have to stand still for many micro-batches.
#define MOST_WEIGHT_BYTES (32 * TW_MIB)
#define MOST_BYTES (256 * TW_MIB)

void tw_inbox_add(tw_inbox *self, tw_request *request) {
    request->holders++;
    *(self->first ? &self->last->label.next : &self->first) = request;
    self->last = request;
    self->bytes += tw_request_memory(request);
    if (request->kind == TW_REQUEST_UPLOAD && request->upload.is_weights) {
        self->weight_bytes += tw_request_memory(request);
    }
}

bool tw_inbox_is_urgent(const tw_inbox *self) {
    return self->bytes >= URGENT_BYTES;
}

bool tw_inbox_is_full(const tw_inbox *self) {
    return self->weight_bytes >= MOST_WEIGHT_BYTES || self->bytes >= MOST_BYTES;
}

tw_inbox tw_inbox_take(tw_inbox *self) {
    const tw_inbox taken = *self;
    self->first = NULL;
    return taken;
}

void tw_inbox_settle(tw_inbox *self, const tw_inbox *taken) {
    self->bytes -= taken->bytes;
    self->weight_bytes -= taken->weight_bytes;
}

tw_request *tw_inbox_pop(tw_inbox *self) {
    tw_request *request = self->first;
    self->first = request ? request->label.next : NULL;
    return request;
}
