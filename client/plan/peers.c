#include "client/plan/peers.h"

#include <math.h>

#include "client/cluster/remote_engine.h"
#include "client/plan/mockup.h"
#include "client/plan/probe.h"
#include "client/plan/stopwatch.h"
#include "core/clock.h"
#include "core/text.h"

#define PATIENCE (20 * TW_MILLISECOND)
#define MORE_ROUNDS 4

typedef struct {
    tw_engine_device ends[2];
    tw_buffer *buffers[2];
    uint64_t size;
    int rounds;
} rally;

tw_worker_identity tw_identify_worker(const tw_session *session) {
    char instance[2 * TW_TOKEN_BYTES + 1];
    tw_hex_encode(instance, tw_session_instance(session), TW_TOKEN_BYTES);
    tw_worker_identity identity;
    tw_format(identity.text, sizeof identity.text, "%s %s", tw_session_address(session)->text, instance);
    return identity;
}

// Sends the bytes there and back, and waits for the end.
static bool play(void *context, tw_error *error) {
    const rally *self = context;
    const tw_region ball = tw_plain_region(TW_NO_BUFFER, self->size);
    for (int stroke = 0; stroke < 2 * self->rounds; stroke++) {
        const int from = stroke % 2, to = 1 - from;
        if (!tw_remote_copy(self->ends[from].device, self->buffers[from], &ball, self->ends[to].device,
                            self->buffers[to], &ball, error)) {
            return false;
        }
    }
    int32_t word;
    const tw_region first = tw_plain_region(TW_NO_BUFFER, sizeof word);
    return self->ends[0].engine->read(self->ends[0].device, self->buffers[0], &first, &word, error);
}

static bool time_rally(rally *self, uint64_t size, int rounds, tw_run_times *times, tw_error *error) {
    self->size = size;
    self->rounds = rounds;
    return tw_time_action(play, self, PATIENCE, times, error);
}

// Differences leave out the ways between the client and the two.
static bool measure(tw_cluster_device *const remotes[2], uint64_t bulk, tw_hop *hop, tw_error *error) {
    rally self = {0};
    bool going = true;
    for (int end = 0; going && end < 2; end++) {
        going = tw_remote_engine_open(&self.ends[end], remotes[end], error) &&
                self.ends[end].engine->allocate(self.ends[end].device, bulk, &self.buffers[end], error);
    }
    // The large one comes first, so that the bypasses, which it does not use, have opened by the time of the others.
    tw_run_times once, often, large;
    going = going && time_rally(&self, bulk, 1, &large, error) && time_rally(&self, sizeof(int32_t), 1, &once, error) &&
            time_rally(&self, sizeof(int32_t), 1 + MORE_ROUNDS, &often, error);
    if (going) {
        *hop = (tw_hop){fmax(often.quickest - once.quickest, TW_SHORTEST_TIME) / (2 * MORE_ROUNDS),
                        fmax(large.quickest - once.quickest, TW_SHORTEST_TIME) / 2 / (double)bulk};
    }
    for (int end = 0; end < 2 && self.ends[end].device; end++) {
        if (self.buffers[end]) {
            self.ends[end].engine->release(self.ends[end].device, self.buffers[end]);
        }
        self.ends[end].engine->close(self.ends[end].device);
    }
    return going;
}

bool tw_measure_peers(tw_cluster_device *a, tw_cluster_device *b, uint64_t memory, tw_memo *memo, tw_peer_link *link,
                      tw_error *error) {
    char key[2 * sizeof(tw_worker_identity) + 16];
    tw_format(key, sizeof key, "link %s %s", tw_identify_worker(tw_cluster_session(a)).text,
              tw_identify_worker(tw_cluster_session(b)).text);
    double values[3];
    if (tw_memo_recall(memo, key, values, TW_COUNT(values))) {
        *link = (tw_peer_link){{values[0], values[1]}, values[2] > 0};
        return true;
    }
    const uint64_t bulk = TW_MIN(TW_BULK_BYTES, memory / sizeof(int32_t) * sizeof(int32_t));
    if (!measure((tw_cluster_device *[]){a, b}, bulk, &link->hop, error)) {
        return false;
    }
    link->is_relayed = tw_cluster_is_relayed(a, b) || tw_cluster_is_relayed(b, a);
    tw_memo_keep(memo, key, (double[]){link->hop.latency, link->hop.seconds_per_byte, link->is_relayed},
                 TW_COUNT(values), 24 * TW_HOUR);
    return true;
}
