#include "client/cluster/copy.h"

#include "client/cluster/commands.h"
#include "proto/convert.h"

// A large copy is cut up, so that it fits in what may wait at the receiver.
#define PIECE_BYTES (TW_DELIVERY_BYTES / 4)

// Only activations between workers may lose precision, and only if the user asked for that.
static Tw__Encoding choose_encoding(const tw_cluster_device *from, const tw_region *source) {
    const int f32 = tw_vocabulary_find_type(&tw_cluster_info(from)->vocabulary, "f32");
    const bool is_activation = source->tensor.usage == TW_USAGE_COMPUTE && source->start % sizeof(float) == 0 &&
                               (int)source->tensor.type == f32;
    return is_activation ? tw_cluster_settings(from)->activations : TW__ENCODING__ENCODING_RAW;
}

// The Send is submitted before its Receive. Every wait on a worker is then for something that was submitted earlier,
// which rules out a cycle.
static bool copy_piece(tw_cluster_device *from, const tw_region *source, tw_cluster_device *to, const tw_region *target,
                       Tw__Send send, tw_error *error) {
    const uint64_t chunks = tw_chunk_count(source->size);
    const uint64_t cost = source->size + chunks * tw_cost(TW_DELIVERY_ENVELOPE_BYTES, 0);
    tw_fence room;
    send.slot = tw_queue_book_deliveries(tw_cluster_queue(to), chunks, cost, &room);
    if (!tw_cluster_wait(to, room, error)) {
        return false;
    }

    tw_region_message storage;
    send.region = tw_region_to_message(&storage, source);
    tw_cluster_command(from, &TW_COMMAND(SEND, send, &send));

    Tw__Receive receive = TW__RECEIVE__INIT;
    receive.region = tw_region_to_message(&storage, target);
    receive.slot = send.slot;
    tw_request *request = tw_request_new(TW_REQUEST_RECEIVE, &TW_COMMAND(RECEIVE, receive, &receive), NULL, 0);
    if (request) {
        request->delivery_cost = cost;
    }
    tw_cluster_submit(to, request);
    return true;
}

static void copy_within(tw_cluster_device *device, const tw_region *source, const tw_region *target) {
    tw_region_message source_storage;
    tw_region_message target_storage;
    Tw__Copy copy = TW__COPY__INIT;
    copy.source = tw_region_to_message(&source_storage, source);
    copy.target = tw_region_to_message(&target_storage, target);
    tw_cluster_command(device, &TW_COMMAND(COPY, copy, &copy));
}

void tw_cluster_copy(tw_cluster_device *from, const tw_region *source, tw_cluster_device *to, const tw_region *target) {
    if (from == to && !tw_regions_overlap(source, target)) {
        copy_within(from, source, target);
        return;
    }
    tw_error error;
    bool going = tw_cluster_open_route(from, to, &error);
    Tw__Send send = TW__SEND__INIT;
    send.device = tw_cluster_index(to);
    if (tw_cluster_session(from) != tw_cluster_session(to)) {
        send.route = tw_session_number(tw_cluster_session(to));
        send.relayed = tw_cluster_is_relayed(from, to);
        send.encoding = choose_encoding(from, source);
    }
    for (uint64_t done = 0; going && done < source->size; done += PIECE_BYTES) {
        const uint64_t size = TW_MIN(source->size - done, PIECE_BYTES);
        going = copy_piece(from, &(tw_region){source->tensor, source->start + done, size}, to,
                           &(tw_region){target->tensor, target->start + done, size}, send, &error);
    }
    if (!going) {
        // The target is stale, so nothing may be computed from it.
        tw_session_share_failure(tw_cluster_session(to), &error);
    }
}
