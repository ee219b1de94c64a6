#include "client/link/inbound.h"

#include <inttypes.h>
#include <string.h>

#include "client/link/copy.h"
#include "client/link/progress.h"
#include "client/link/reads.h"
#include "client/link/trace.h"
#include "client/link/uploads.h"
#include "core/log.h"
#include "core/text.h"
#include "proto/convert.h"

#define MAX_ALIGNMENT TW_MIB

static bool broke_protocol(tw_error *error, const char *how) {
    return tw_fail(error, TW_INVALID, "it broke the protocol: %s", how);
}

static void raise_counter(tw_link *link, uint64_t *counter, uint64_t amount) {
    pthread_mutex_lock(&link->lock);
    *counter += amount;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_broadcast(&link->changed);
}

static bool take_welcome(tw_link *link, const Tw__Welcome *welcome, tw_error *error) {
    if (!tw_check_protocols(TW_PROTOCOL, TW_VERSION, welcome->protocol, welcome->release, error)) {
        return false;
    }
    if (link->welcomed || welcome->devices == 0 || welcome->devices > TW_MAX_DEVICES ||
        welcome->token.len != TW_TOKEN_BYTES || welcome->instance.len != TW_TOKEN_BYTES) {
        return broke_protocol(error, "a malformed welcome");
    }
    link->address_for_peers = link->address;
    if (*welcome->advertised &&
        !tw_address_parse(&link->address_for_peers, welcome->advertised, TW_DEFAULT_PORT, error)) {
        return false;
    }
    memcpy(link->token, welcome->token.data, TW_TOKEN_BYTES);
    memcpy(link->instance, welcome->instance.data, TW_TOKEN_BYTES);
    link->keeps_weights = welcome->keeps_weights;
    link->clock_offset = tw_shift_clock(welcome->clock, link->greeted_at / 2 + tw_now() / 2, -1);
    for (uint32_t device = 0; device < welcome->devices; device++) {
        if (!(link->streams[device] = tw_stream_new(link, device))) {
            return tw_fail_memory(error);
        }
        link->stream_count++;
    }
    raise_counter(link, &link->welcomed, 1);
    return true;
}

static bool take_ready(tw_link *link, const Tw__Ready *ready, tw_error *error) {
    tw_stream *stream = ready->device < link->stream_count ? link->streams[ready->device] : NULL;
    if (!stream || stream->ready || __builtin_popcountll(ready->alignment) != 1 || ready->alignment > MAX_ALIGNMENT ||
        ready->max_buffer == 0) {
        return broke_protocol(error, "a malformed description of a device");
    }
    tw_remote_info *info = &stream->info;
    tw_escape(info->name, sizeof info->name, ready->name);
    tw_escape(info->description, sizeof info->description, ready->description);
    tw_escape(info->ggml, sizeof info->ggml, ready->ggml);
    info->alignment = ready->alignment;
    info->max_buffer = ready->max_buffer;
    info->exact_sizes = ready->exact_sizes;
    info->free_bytes = ready->free_bytes;
    info->total_bytes = ready->total_bytes;
    if (!tw_vocabulary_from_message(&info->vocabulary, ready, error)) {
        return false;
    }
    tw_log(TW_LOG_INFO, "worker %s offers %s (%s), %s free of %s, with ggml %s", link->address.text, info->name,
           info->description, tw_size_text(info->free_bytes).text, tw_size_text(info->total_bytes).text, info->ggml);
    tw_trace_name_device(link->number, link->address.text, stream->device, info->name);
    raise_counter(link, &stream->ready, 1);
    return true;
}

static bool take_read_bytes(tw_stream *stream, const uint8_t *bytes, size_t size, tw_error *error) {
    tw_link *link = stream->link;
    while (size) {
        tw_request *request = tw_list_first(&stream->reads);
        if (!request) {
            return broke_protocol(error, "bytes that nobody asked for");
        }
        const size_t taken = TW_MIN(size, request->read.left);
        if (!tw_read_take(stream, request, bytes, taken, error)) {
            return false;
        }
        bytes += taken;
        size -= taken;
        if (request->read.left == 0) {
            tw_stream_retire(stream, tw_list_pop(&stream->reads));
            pthread_cond_broadcast(&link->changed);
        }
    }
    return true;
}

static bool take_answer(tw_stream *stream, const Tw__Answer *given, tw_error *error) {
    tw_request *question = tw_list_first(&stream->questions);
    if (!question || question->sequence != given->sequence) {
        return tw_uploads_miss(stream, given->sequence) || broke_protocol(error, "an answer without a question");
    }
    tw_answer answer = {1, "", given->support, given->slack, given->free_bytes, given->total_bytes};
    tw_format(answer.refusal, sizeof answer.refusal, "%s", given->refusal);
    pthread_mutex_lock(&stream->link->lock);
    if (!stream->link->failed) {
        *question->answer = answer;
    }
    pthread_mutex_unlock(&stream->link->lock);
    tw_stream_retire(stream, tw_list_pop(&stream->questions));
    pthread_cond_broadcast(&stream->link->changed);
    return true;
}

static bool first_is_done(const tw_list *requests, uint64_t completed) {
    const tw_request *first = tw_list_first(requests);
    return first && first->sequence <= completed;
}

static bool take_reply(tw_link *link, const Tw__Reply *reply, const uint8_t *payload, size_t payload_size,
                       tw_error *error) {
    tw_stream *stream = reply->device < link->stream_count ? link->streams[reply->device] : NULL;
    if (!stream || reply->completed > stream->last_sequence || reply->credit < stream->credit ||
        reply->credit > stream->cost_sent) {
        return broke_protocol(error, "a reply to commands that were never sent");
    }
    tw_trace_reply(link->number, reply, payload_size);
    const uint64_t weights_arrived = TW_MIN(stream->weights_in_flight, reply->credit - stream->credit);
    if (weights_arrived) {
        stream->weights_in_flight -= weights_arrived;
        tw_progress_advance(link, weights_arrived, false);
    }
    stream->credit = reply->credit;
    if (!take_read_bytes(stream, payload, payload_size, error)) {
        return false;
    }
    for (size_t i = 0; i < reply->n_answers; i++) {
        if (!take_answer(stream, reply->answers[i], error)) {
            return false;
        }
    }
    tw_uploads_settle(stream, reply->completed);
    while (first_is_done(&stream->receives, reply->completed)) {
        tw_request *receive = tw_list_pop(&stream->receives);
        pthread_mutex_lock(&link->lock);
        const bool awaited = stream->deliveries_booked - stream->deliveries_done > TW_DELIVERY_BYTES;
        stream->deliveries_done += receive->delivery_cost;
        pthread_mutex_unlock(&link->lock);
        if (awaited) {
            pthread_cond_broadcast(&link->changed);
        }
        tw_stream_retire(stream, receive);
    }
    return (!first_is_done(&stream->reads, reply->completed) && !first_is_done(&stream->questions, reply->completed)) ||
           broke_protocol(error, "a command was completed without its result");
}

bool tw_inbound_handle(tw_link *link, const Tw__Envelope *envelope, const uint8_t *payload, size_t payload_size,
                       tw_error *error) {
    switch (envelope->body_case) {
    case TW__ENVELOPE__BODY_WELCOME:
        return take_welcome(link, envelope->welcome, error);
    case TW__ENVELOPE__BODY_READY:
        return take_ready(link, envelope->ready, error);
    case TW__ENVELOPE__BODY_REPLY:
        return take_reply(link, envelope->reply, payload, payload_size, error);
    case TW__ENVELOPE__BODY_ROUTE_STATE:
        return tw_copy_learn_route(link, envelope->route_state) || broke_protocol(error, "an unknown route");
    case TW__ENVELOPE__BODY_DELIVERY:
        return tw_copy_relay(link, envelope, payload, payload_size) || broke_protocol(error, "a stray delivery");
    case TW__ENVELOPE__BODY_FAILURE:
        return tw_fail(error, TW_UNAVAILABLE, "%s", envelope->failure->message);
    default:
        return true; // a heartbeat, or something from a later release that this one can do without
    }
}
