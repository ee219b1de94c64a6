#include "client/session/batch.h"

#include <string.h>

#include "core/memory.h"

#define USUAL_COMMAND_BYTES TW_KIB

struct tw_batch {
    uint64_t sequence;
    uint32_t count;
    size_t commands_size;
    size_t payload_size;
    uint8_t commands[TW_ENVELOPE_BYTES - TW_KIB]; // The rest of an envelope is far smaller than a KiB.
    uint8_t envelope[TW_ENVELOPE_BYTES];
    uint8_t payload[TW_CHUNK_BYTES];
};

tw_batch *tw_batch_new(void) {
    return tw_alloc(sizeof(tw_batch));
}

void tw_batch_begin(tw_batch *self, uint64_t sequence) {
    self->sequence = sequence;
    self->count = 0;
    self->commands_size = self->payload_size = 0;
}

uint32_t tw_batch_count(const tw_batch *self) {
    return self->count;
}

uint64_t tw_batch_cost(const tw_batch *self) {
    return tw_cost(self->commands_size, self->payload_size);
}

static bool fits(const tw_batch *self, size_t command_size, size_t payload_size) {
    return self->count < TW_BATCH_COMMANDS && command_size <= sizeof self->commands - self->commands_size &&
           payload_size <= sizeof self->payload - self->payload_size;
}

static uint64_t count_in(tw_batch *self, size_t command_size, size_t payload_size) {
    self->commands_size += command_size;
    self->payload_size += payload_size;
    return self->sequence + self->count++;
}

uint64_t tw_batch_add_request(tw_batch *self, const tw_request *request) {
    if (!fits(self, request->command_size, request->payload_size)) {
        return 0;
    }
    memcpy(self->commands + self->commands_size, request->bytes, request->command_size);
    memcpy(self->payload + self->payload_size, request->bytes + request->command_size, request->payload_size);
    return count_in(self, request->command_size, request->payload_size);
}

bool tw_batch_has_room(const tw_batch *self, size_t payload_size) {
    return fits(self, USUAL_COMMAND_BYTES, payload_size);
}

uint8_t *tw_batch_free_payload(tw_batch *self, size_t *size) {
    *size = sizeof self->payload - self->payload_size;
    return self->payload + self->payload_size;
}

uint64_t tw_batch_add(tw_batch *self, const Tw__Command *command, size_t payload_size) {
    Tw__Commands list = TW__COMMANDS__INIT;
    list.n_commands = 1;
    list.commands = (Tw__Command **)&command;
    return count_in(self, tw__commands__pack(&list, self->commands + self->commands_size), payload_size);
}

tw_packed_message tw_batch_pack(tw_batch *self, Tw__Batch header) {
    header.sequence = self->sequence;
    header.count = self->count;
    header.commands = (ProtobufCBinaryData){self->commands_size, self->commands};
    const size_t envelope_size = tw__envelope__pack(&TW_ENVELOPE(BATCH, batch, &header), self->envelope);
    return (tw_packed_message){self->envelope, envelope_size, self->payload, self->payload_size};
}
