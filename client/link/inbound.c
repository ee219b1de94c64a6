#include "client/link/inbound.h"

#include <string.h>

#include "client/link/copy.h"
#include "client/link/greeting.h"
#include "client/link/progress.h"
#include "client/link/reads.h"
#include "client/link/trace.h"
#include "client/link/uploads.h"
#include "client/recovery/recovery.h"
#include "core/text.h"

static void finish_read(tw_stream *stream) {
    tw_request *request = tw_list_pop(&stream->reads);
    if (request->kind == TW_REQUEST_FETCH) {
        stream->fetch_ended = tw_now();
        tw_recovery_wake();
    }
    tw_stream_retire(stream, request);
    pthread_cond_broadcast(&stream->link->changed);
}

static bool take_read_bytes(tw_stream *stream, const uint8_t *bytes, size_t size, tw_error *error) {
    while (size) {
        tw_request *request = tw_list_first(&stream->reads);
        if (!request) {
            return tw_broke_protocol(error, "bytes that nobody asked for");
        }
        const size_t taken = TW_MIN(size, request->read.repeated ? request->read.repeated : request->read.left);
        if (request->read.repeated) {
            request->read.repeated -= taken;
        } else if (request->kind == TW_REQUEST_FETCH) {
            memcpy(request->read.into, bytes, taken);
            request->read.into += taken;
            request->read.left -= taken;
        } else if (!tw_read_take(stream, request, bytes, taken, error)) {
            return false;
        }
        bytes += taken;
        size -= taken;
        if (request->read.left == 0) {
            finish_read(stream);
        }
    }
    return true;
}

// A reply comes just before the bytes of a Fetch, and is all that an empty one gets.
static void notice_fetch(tw_stream *stream, uint64_t completed) {
    const tw_request *next = tw_list_first(&stream->reads);
    if (next && next->kind == TW_REQUEST_FETCH && next->sequence == completed + 1 &&
        next->read.left == next->read.size) {
        stream->fetch_began = tw_now();
        if (next->read.size == 0) {
            finish_read(stream);
        }
    }
}

static bool take_answer(tw_stream *stream, const Tw__Answer *given, tw_error *error) {
    tw_request *question = tw_list_first(&stream->questions);
    if (!question || question->sequence != given->sequence) {
        return tw_uploads_miss(stream, given->sequence) || tw_broke_protocol(error, "an answer without a question");
    }
    tw_answer answer = {1, "", given->support, given->slack, given->free_bytes, given->total_bytes};
    tw_format(answer.refusal, sizeof answer.refusal, "%s", given->refusal);
    if (question->allocates && !*given->refusal) {
        tw_recovery_record_outcome(question);
    }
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
        return tw_broke_protocol(error, "a reply to commands that were never sent");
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
    notice_fetch(stream, reply->completed);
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
           tw_broke_protocol(error, "a command was completed without its result");
}

static bool take_failure(tw_link *link, const Tw__Failure *failure, tw_error *error) {
    tw_error_set(error, TW_UNAVAILABLE, "%s", failure->message);
    return tw_link_lose(link,
                        link->phase == TW_LINK_GREETING ? TW_LOST_CONTACT
                        : failure->interrupted          ? TW_INTERRUPTED
                                                        : TW_CRASHED,
                        error);
}

static bool take_route_state(tw_link *link, const Tw__RouteState *state, tw_error *error) {
    if (state->broke) {
        tw_error_set(error, TW_UNAVAILABLE, "%s", state->problem);
        return tw_link_lose(link, TW_INTERRUPTED, error);
    }
    return tw_copy_learn_route(link, state) || tw_broke_protocol(error, "an unknown route");
}

bool tw_inbound_handle(tw_link *link, const Tw__Envelope *envelope, const uint8_t *payload, size_t payload_size,
                       tw_error *error) {
    switch (envelope->body_case) {
    case TW__ENVELOPE__BODY_WELCOME:
        return tw_take_welcome(link, envelope->welcome, error);
    case TW__ENVELOPE__BODY_READY:
        return tw_take_ready(link, envelope->ready, error);
    case TW__ENVELOPE__BODY_REPLY:
        return take_reply(link, envelope->reply, payload, payload_size, error);
    case TW__ENVELOPE__BODY_ROUTE_STATE:
        return take_route_state(link, envelope->route_state, error);
    case TW__ENVELOPE__BODY_DELIVERY:
        return tw_copy_relay(link, envelope, payload, payload_size) || tw_broke_protocol(error, "a stray delivery");
    case TW__ENVELOPE__BODY_FAILURE:
        return take_failure(link, envelope->failure, error);
    case TW__ENVELOPE__BODY_HEARTBEAT:
        return !link->backlog.keeps || tw_backlog_acknowledge(&link->backlog, envelope->heartbeat->received, error);
    default:
        return true; // something from a later release that this one can do without
    }
}
