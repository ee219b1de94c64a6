#include "client/link/copy.h"

#include "client/recovery/recovery.h"
#include "core/log.h"
#include "proto/convert.h"

// A large copy is cut up, so that it fits in what may wait at the receiver.
#define PIECE_BYTES (TW_DELIVERY_BYTES / 4)

static void request_route(tw_link *from, tw_link *to) {
    Tw__Route request = TW__ROUTE__INIT;
    request.route = to->number;
    request.address = to->address_for_peers.text;
    request.token = (ProtobufCBinaryData){TW_TOKEN_BYTES, to->token};
    request.timeout_ms = (uint32_t)(from->settings->timeout / TW_MILLISECOND);
    request.sender = from->session && to->session ? from->number : 0;
    tw_link_post(from, &TW_ENVELOPE(ROUTE, route, &request), NULL, 0);
}

void tw_copy_reopen_routes(tw_link *from) {
    tw_link *to;
    for (uint32_t number = 1; (to = tw_link_by_number(number)); number++) {
        if (from->routes[number].requested) {
            request_route(from, to);
        }
    }
}

static bool find_route(tw_link *from, tw_link *to, bool *direct, tw_error *error) {
    tw_link_route *route = &from->routes[to->number];
    tw_recovery_enter();
    pthread_mutex_lock(&from->lock);
    const bool first = !from->failed && !atomic_exchange(&route->requested, true);
    pthread_mutex_unlock(&from->lock);
    if (first) {
        request_route(from, to);
        from->counts.waits++;
    }
    tw_recovery_leave();
    if (!tw_link_wait(from, &route->decided, 1, error)) {
        return false;
    }
    *direct = route->direct;
    return true;
}

bool tw_copy_learn_route(tw_link *from, const Tw__RouteState *state) {
    const tw_link *to = tw_link_by_number(state->route);
    if (!to) {
        return false;
    }
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (*state->problem) {
        tw_log(atomic_flag_test_and_set(&warned) ? TW_LOG_INFO : TW_LOG_WARN,
               "worker %s cannot reach worker %s, so activations are relayed through this machine, which is slower; "
               "start %s with --advertise and an address that the other workers can reach (%s)",
               from->address.text, to->address.text, to->address.text, state->problem);
    }
    tw_link_route *route = &from->routes[to->number];
    pthread_mutex_lock(&from->lock);
    const bool expected = route->requested;
    if (expected) {
        route->direct = !*state->problem;
        route->decided = 1;
    }
    pthread_mutex_unlock(&from->lock);
    pthread_cond_broadcast(&from->changed);
    return expected;
}

bool tw_copy_relay(tw_link *from, const Tw__Envelope *delivery, const void *payload, size_t payload_size) {
    tw_link *to = tw_link_by_number(delivery->delivery->route);
    if (!to || !from->routes[to->number].requested) {
        return false;
    }
    from->counts.bytes_relayed += payload_size;
    tw_link_post(to, delivery, payload, payload_size);
    return true;
}

// Only activations between workers may lose precision, and only if the user asked.
static Tw__Encoding choose_encoding(const tw_stream *from, const tw_region *source, const tw_stream *to) {
    const bool is_activation = source->tensor.usage == TW_USAGE_COMPUTE && source->start % sizeof(float) == 0 &&
                               (int)source->tensor.type == tw_vocabulary_find_type(&from->info.vocabulary, "f32");
    return is_activation && from->link != to->link ? from->link->settings->activations : TW__ENCODING__ENCODING_RAW;
}

// The Send is queued before its Receive. Every wait on a worker is then for something queued earlier, which rules out
// a cycle.
static bool copy_piece(tw_stream *from, const tw_region *source, tw_stream *to, const tw_region *target, Tw__Send send,
                       tw_error *error) {
    const uint64_t chunks = tw_chunk_count(source->size);
    const uint64_t cost = source->size + chunks * tw_cost(TW_DELIVERY_ENVELOPE_BYTES, 0);
    pthread_mutex_lock(&to->link->lock);
    send.slot = to->slots_given;
    to->slots_given += chunks;
    to->deliveries_booked += cost;
    const uint64_t must_be_done = to->deliveries_booked - TW_MIN(to->deliveries_booked, TW_DELIVERY_BYTES);
    pthread_mutex_unlock(&to->link->lock);
    if (!tw_link_wait(to->link, &to->deliveries_done, must_be_done, error)) {
        return false;
    }

    tw_region_message storage;
    send.region = tw_region_to_message(&storage, source);
    tw_stream_command(from, &TW_COMMAND(SEND, send, &send), NULL, 0);

    Tw__Receive receive = TW__RECEIVE__INIT;
    receive.region = tw_region_to_message(&storage, target);
    receive.slot = send.slot;
    tw_request *request = tw_request_new(to, TW_REQUEST_RECEIVE, &TW_COMMAND(RECEIVE, receive, &receive), 0);
    if (request) {
        request->delivery_cost = cost;
        tw_stream_queue(to, request);
    }
    return true;
}

static void copy_within(tw_stream *stream, const tw_region *source, const tw_region *target) {
    tw_region_message source_storage;
    tw_region_message target_storage;
    Tw__Copy copy = TW__COPY__INIT;
    copy.source = tw_region_to_message(&source_storage, source);
    copy.target = tw_region_to_message(&target_storage, target);
    tw_stream_command(stream, &TW_COMMAND(COPY, copy, &copy), NULL, 0);
}

void tw_copy(tw_stream *from, const tw_region *source, tw_stream *to, const tw_region *target) {
    if (from == to && !tw_regions_overlap(source, target)) {
        copy_within(from, source, target);
        return;
    }
    tw_error error;
    bool direct = true;
    bool going = from->link == to->link || find_route(from->link, to->link, &direct, &error);
    Tw__Send send = TW__SEND__INIT;
    send.route = from->link == to->link ? 0 : to->link->number;
    send.relayed = !direct;
    send.device = to->device;
    send.encoding = choose_encoding(from, source, to);
    for (uint64_t done = 0; going && done < source->size; done += PIECE_BYTES) {
        const uint64_t size = TW_MIN(source->size - done, PIECE_BYTES);
        going = copy_piece(from, &(tw_region){source->tensor, source->start + done, size}, to,
                           &(tw_region){target->tensor, target->start + done, size}, send, &error);
    }
    if (!going) {
        tw_link_share_failure(to->link, &error); // the target is stale, so nothing may be computed from it
    }
}
