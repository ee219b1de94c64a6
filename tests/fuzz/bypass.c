// What comes on a bypass, through the executor's own reader. Until the first bytes that were not sealed with the key,
// each record must come out as it went in. Nothing may come out after them.
//
// The input is a series of steps: a byte for the kind, and a part (see fuzz.h).
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "worker/executor/bypasses.h"

#define MAX_STEPS 32

enum {
    WHOLE,  // a sealed record, whose envelope is the part's last bytes
    HALVED, // the same, in two pieces
    RAW,    // the part itself
    STEP_KINDS,
};

static void put(int fd, const uint8_t *bytes, size_t size) {
    send(fd, bytes, size, MSG_NOSIGNAL);
}

static void put_record(int fd, tw_seal *seal, tw_bypasses *reader, tw_input part, bool is_halved) {
    static uint8_t sealed[UINT16_MAX + TW_SEAL_OVERHEAD];
    const uint32_t envelope_size = (uint32_t)part.size % 64;
    const tw_sealed_sizes sizes = {(uint32_t)part.size - envelope_size, envelope_size};
    TW_INSIST(tw_seal_record(seal, sealed, part.data, sizes));
    const size_t size = tw_sealed_size(sizes), first = is_halved ? size / 2 : 0;
    put(fd, sealed, first);
    TW_INSIST(!tw_bypasses_can_receive(reader) || !tw_bypasses_receive(reader, &(tw_record){0}));
    put(fd, sealed + first, size - first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tw_channel channel;
    tw_error error;
    int ends[2];
    TW_INSIST(tw_channel_create(&channel, &(tw_briefing){.survey.device_count = 1}, &error));
    TW_INSIST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    // One channel serves as both sides here, so offers go in at the executor's end.
    const tw_bypass_offer offer = {.index = 5, .key = {1, 2, 3}, .fd = ends[0]};
    TW_INSIST(tw_offer_bypass(&(tw_offer_socket){.fd = channel.executors_offer_fd}, &offer));
    tw_channel_bypass_page(&channel)->queues[0].offers++;
    tw_bypasses *reader = tw_bypasses_new(&channel, 0);
    tw_seal seal;
    TW_INSIST(tw_bypasses_can_receive(reader) && tw_seal_open(&seal, offer.key, true));

    tw_input input = {data, size};
    bool is_spoiled = false;
    for (int step = 0; step < MAX_STEPS && input.size; step++) {
        const int kind = tw_take_byte(&input) % STEP_KINDS;
        const tw_input part = tw_take_part(&input);
        if (kind == RAW) {
            put(ends[1], part.data, part.size);
            is_spoiled |= part.size > 0;
        } else {
            put_record(ends[1], &seal, reader, part, kind == HALVED);
        }
        tw_record record;
        const uint8_t *bytes = tw_bypasses_can_receive(reader) ? tw_bypasses_receive(reader, &record) : NULL;
        TW_INSIST((bytes != NULL) == (kind != RAW && !is_spoiled));
        TW_INSIST(!bytes || (record.payload_size + record.envelope_size == part.size &&
                             memcmp(bytes, part.data, part.size) == 0));
    }
    tw_seal_close(&seal);
    tw_bypasses_free(reader);
    tw_channel_close(&channel);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
