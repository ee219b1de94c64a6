// The commands for one remote device, which take effect in the order in which they were queued. Queueing never waits
// for the worker, only for room. A failure goes to the link, and shows at the next wait or check.
#pragma once

#include "client/link/link.h"

// From the device's Ready.
typedef struct {
    char name[32];
    char description[128];
    char ggml[64];
    uint64_t alignment;
    uint64_t max_buffer;
    bool exact_sizes;
    bool opaque_weights;
    uint64_t free_bytes;
    uint64_t total_bytes;
    tw_vocabulary vocabulary;
} tw_remote_info;

struct tw_stream {
    tw_link *link;
    uint32_t device;

    // Under the link's lock. Counters only rise.
    uint64_t ready; // `info` is constant once this is 1
    tw_remote_info info;
    uint64_t announced; // like `ready`, but a rebuild takes it back to 0
    tw_list held;
    uint64_t held_bytes;
    uint64_t held_runs;
    tw_list released;
    uint64_t bytes_queued;
    uint64_t bytes_freed;
    uint64_t reads_queued;
    uint64_t reads_done;
    uint64_t reads_awaited;
    tw_list spare_readers;
    uint64_t slots_given;
    uint64_t deliveries_booked; // their cost
    uint64_t deliveries_done;

    // The pump's.
    tw_list unsent;
    tw_list questions; // these three have been sent, and await their replies
    tw_list reads;
    tw_list receives;
    tw_list offered; // chunks of weights that the worker may have
    tw_list missed;  // and those that it did not
    uint64_t weights_in_flight;
    uint64_t last_sequence;
    uint64_t cost_sent;
    uint64_t cost_unacknowledged; // of batches and deliveries since a reply was last asked for
    uint64_t credit;
    bool is_another_model; // of device than `info` describes

    // Recovery's. The pump times the one Fetch that may be under way.
    struct tw_mirror *mirror;
    int64_t fetch_began;
    _Atomic int64_t fetch_ended;
};

TW_MUST_CHECK tw_stream *tw_stream_new(tw_link *link, uint32_t device);

// A request with `command`, if any, packed in. NULL, with the link failed, when memory runs out.
TW_MUST_CHECK tw_request *tw_request_new(tw_stream *stream, tw_request_kind kind, const Tw__Command *command,
                                         size_t payload_size);

// Returns the number of reads queued so far.
uint64_t tw_stream_queue(tw_stream *stream, tw_request *request);

// For recovery's own requests: these are not recorded, and pass while the program's must wait. Returns what
// `bytes_freed` must reach for the queue to be within its limit.
uint64_t tw_stream_push(tw_stream *stream, tw_request *request);

// A request for the upload, which holds the file, or has room for the bytes. NULL as above.
TW_MUST_CHECK tw_request *tw_request_new_upload(tw_stream *stream, const tw_upload *upload);

// `payload` is copied, and at most a chunk.
void tw_stream_command(tw_stream *stream, const Tw__Command *command, const void *payload, size_t payload_size);

// Costs a round trip.
TW_MUST_CHECK bool tw_stream_ask(tw_stream *stream, const Tw__Command *command, tw_answer *answer, tw_error *error);

// The source is `rows` runs of bytes, `stride` apart, that together fill the region. It may be reused at once: its
// bytes are copied or, if it is a read-only mapping of a file, read from that file later.
void tw_stream_write(tw_stream *stream, const tw_region *region, const void *data, size_t rows, size_t stride);

// A buffer's bytes as one tensor, in a type that the device has. Engines remember the tensors that they have met, so it
// is always the same one.
tw_tensor tw_stream_whole_buffer(const tw_stream *stream, uint32_t buffer, uint64_t size, uint32_t usage);

// Says that the buffer's contents are undefined from here on, so that no checkpoint need save them.
void tw_stream_reset_buffer(tw_stream *stream, uint32_t buffer);

// With no pump at work: empties the stream, and makes it ready for a new session. The program's reads and questions are
// moved to `owed`, if that is not NULL.
void tw_stream_empty(tw_stream *stream, tw_list *owed);

// For the link, with its lock held.
void tw_stream_release_held(tw_stream *stream);

// For the pump: frees a request, and makes its room available.
void tw_stream_retire(tw_stream *stream, tw_request *request);
