#include "client/link/greeting.h"

#include <assert.h>
#include <string.h>

#include "client/link/inbound.h"
#include "client/link/trace.h"
#include "client/recovery/recovery.h"
#include "core/file.h"
#include "core/forms.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"
#include "proto/convert.h"

#define MAX_ALIGNMENT TW_MIB
#define LONGEST_PAUSE (200 * TW_MILLISECOND)

bool tw_load_client_keys(tw_keyring *keyring, const tw_settings *settings, tw_error *error) {
    *keyring = (tw_keyring){.insecure = settings->insecure};
    char path[PATH_MAX];
    return keyring->insecure ||
           (tw_key_path(path, NULL, error) && (tw_keyring_load(keyring, path, error) || error->code == TW_NOT_FOUND));
}

bool tw_dial(tw_link *link, const tw_address *place, int64_t timeout, tw_error *error) {
    tw_keyring keyring;
    tw_connection connection;
    if (!tw_load_client_keys(&keyring, link->settings, error) ||
        !tw_connection_open(&connection, link->context, place, &keyring, 0, timeout, error)) {
        return false;
    }
    tw_connection_close(&link->connection);
    link->connection = connection;
    memmove(&link->place, place, sizeof *place);
    return true;
}

void tw_greet(tw_link *link) {
    assert(link->phase != TW_LINK_OPEN);
    Tw__Hello hello = TW__HELLO__INIT;
    hello.protocol = TW_PROTOCOL;
    hello.release = TW_VERSION;
    hello.ggml = link->ggml;
    if (tw_recovery_is_on()) {
        hello.ticket = (ProtobufCBinaryData){TW_TOKEN_BYTES, link->ticket};
        hello.attempt = ++link->attempt;
        hello.grace_ms = (uint32_t)((link->settings->timeout + TW_REDIAL_TIMEOUT) / TW_MILLISECOND);
        hello.resume = link->phase == TW_LINK_RESUMING;
        hello.received = link->receipts.count;
    }
    link->greeted_at = tw_now();
    link->counts.messages += tw_send(link->connection.socket, &TW_ENVELOPE(HELLO, hello, &hello), NULL, 0);
}

void tw_reconnect(tw_link *link, const tw_error *trouble) {
    assert(link->session && link->phase != TW_LINK_GREETING);
    if (!link->troubled_at) {
        tw_log(TW_LOG_WARN, "worker %s: %s; waiting for it to come back", link->address.text, trouble->message);
        link->troubled_at = tw_now() - link->silence;
    }
    link->phase = TW_LINK_RESUMING;
    tw_error cause = *trouble;
    // A forwarded port may take each connection only to drop it, so even the first try has a pause.
    for (int64_t pause = 5 * TW_MILLISECOND; !tw_link_is_stopping(link); pause = TW_MIN(2 * pause, LONGEST_PAUSE)) {
        const int64_t left = tw_longest_absence(link->settings) - link->silence;
        if (left <= 0) {
            tw_link_lose(link, TW_LOST_CONTACT, &cause);
            return;
        }
        const int64_t start = tw_now();
        tw_sleep(pause);
        const bool dialled = tw_dial(link, &link->place, TW_MIN(left, TW_REDIAL_TIMEOUT), &cause);
        // Time in which this process did not run is no silence of the worker's.
        link->silence += TW_MIN(tw_now() - start, 2 * TW_REDIAL_TIMEOUT);
        if (dialled) {
            tw_greet(link);
            return;
        }
        tw_error_prefix(&cause, "%s; and now", trouble->message);
    }
}

static bool resume(tw_link *link, const Tw__Welcome *welcome, tw_error *error) {
    if (welcome->session != link->session) {
        return tw_broke_protocol(error, "it resumed another session");
    }
    if (!tw_backlog_resume(&link->backlog, welcome->received, error)) {
        return false;
    }
    if (!tw_recovery_is_rebuilding()) {
        tw_log(TW_LOG_WARN, "worker %s: restored after %.1f s, by resuming where the connection broke off",
               link->address.text, (double)(tw_now() - link->troubled_at) / (double)TW_SECOND);
        link->troubled_at = 0;
    }
    return true;
}

static bool can_stand_in(const tw_link *link, const Tw__Welcome *welcome, tw_error *error) {
    return (welcome->session || tw_fail(error, TW_UNSUPPORTED, "its release of Tensorwire cannot recover")) &&
           (welcome->devices >= link->stream_count ||
            tw_fail(error, TW_UNSUPPORTED, "it has %u devices, and %zu are needed", welcome->devices,
                    (size_t)link->stream_count));
}

static bool begin_session(tw_link *link, const Tw__Welcome *welcome, tw_error *error) {
    if (link->welcomed && !can_stand_in(link, welcome, error)) {
        return tw_link_lose(link, TW_LOST_CONTACT, error);
    }
    link->address_for_peers = link->place;
    if (*welcome->advertised &&
        !tw_address_parse(&link->address_for_peers, welcome->advertised, TW_DEFAULT_PORT, error)) {
        return false;
    }
    memcpy(link->token, welcome->token.data, TW_TOKEN_BYTES);
    link->session = tw_recovery_is_on() ? welcome->session : 0;
    link->backlog.keeps = link->session != 0;
    link->devices_offered = welcome->devices;
    link->keeps_weights = welcome->keeps_weights;
    link->clock_offset = tw_shift_clock(welcome->clock, link->greeted_at / 2 + tw_now() / 2, -1);
    if (link->welcomed) {
        return true;
    }
    memcpy(link->instance, welcome->instance.data, TW_TOKEN_BYTES);
    for (uint32_t device = 0; device < welcome->devices; device++) {
        if (!(link->streams[device] = tw_stream_new(link, device))) {
            return tw_fail_memory(error);
        }
        link->stream_count++;
    }
    tw_link_raise(link, &link->welcomed);
    return true;
}

bool tw_take_welcome(tw_link *link, const Tw__Welcome *welcome, tw_error *error) {
    if (!tw_check_protocols(TW_PROTOCOL, TW_VERSION, welcome->protocol, welcome->release, error)) {
        return false;
    }
    if (link->phase == TW_LINK_OPEN || welcome->devices == 0 || welcome->devices > TW_MAX_DEVICES ||
        welcome->token.len != TW_TOKEN_BYTES || welcome->instance.len != TW_TOKEN_BYTES) {
        return tw_broke_protocol(error, "a malformed welcome");
    }
    if (!(link->phase == TW_LINK_RESUMING ? resume : begin_session)(link, welcome, error)) {
        return false;
    }
    link->phase = TW_LINK_OPEN;
    return true;
}

static bool describe(tw_remote_info *info, const Tw__Ready *ready, tw_error *error) {
    tw_escape(info->name, sizeof info->name, ready->name);
    tw_escape(info->description, sizeof info->description, ready->description);
    tw_escape(info->ggml, sizeof info->ggml, ready->ggml);
    info->alignment = ready->alignment;
    info->max_buffer = ready->max_buffer;
    info->exact_sizes = ready->exact_sizes;
    info->opaque_weights = ready->opaque_weights;
    info->free_bytes = ready->free_bytes;
    info->total_bytes = ready->total_bytes;
    return tw_vocabulary_from_message(&info->vocabulary, ready, error);
}

// The commands to be replayed name ops and types by number.
static bool understands(const tw_vocabulary *had, const tw_vocabulary *has, tw_error *error) {
    for (uint32_t i = 0; i < had->op_count; i++) {
        const tw_op_info *old = &had->ops[i], *new = &has->ops[i];
        if (old->revision && (i >= has->op_count || strcmp(old->name, new->name) != 0 ||
                              old->revision != new->revision || old->params > new->params)) {
            return tw_fail(error, TW_UNSUPPORTED, "it lacks %s as it was meant before", old->name);
        }
    }
    for (uint32_t i = 0; i < had->type_count; i++) {
        const tw_type_info *old = &had->types[i], *new = &has->types[i];
        if (old->block_elements &&
            (i >= has->type_count || strcmp(old->name, new->name) != 0 || old->block_bytes != new->block_bytes ||
             old->block_elements != new->block_elements)) {
            return tw_fail(error, TW_UNSUPPORTED, "it lacks the type %s", old->name);
        }
    }
    const uint32_t lacking = had->forms & ~has->forms & TW_ALL_FORMS;
    return !lacking || tw_fail(error, TW_UNSUPPORTED, "it lacks ops %s", tw_form_text(lacking));
}

// The program has placed its tensors for the first device, and will never ask again.
static bool take_successor(tw_stream *stream, const Tw__Ready *ready, tw_error *error) {
    const tw_remote_info *had = &stream->info;
    tw_remote_info *has = tw_new(tw_remote_info);
    if (!(has || tw_fail_memory(error)) || !describe(has, ready, error)) {
        free(has);
        return false;
    }
    stream->is_another_model = strcmp(had->description, has->description) != 0 || strcmp(had->ggml, has->ggml) != 0;
    const bool pads_alike = has->exact_sizes || (!had->exact_sizes && !stream->is_another_model);
    const bool fits = ((has->alignment <= had->alignment && pads_alike && has->opaque_weights <= had->opaque_weights) ||
                       tw_fail(error, TW_UNSUPPORTED, "its %s lays tensors out in another way", has->name)) &&
                      understands(&had->vocabulary, &has->vocabulary, error);
    free(has);
    return fits || tw_link_lose(stream->link, TW_LOST_CONTACT, error);
}

static bool take_first(tw_stream *stream, const Tw__Ready *ready, tw_error *error) {
    tw_link *link = stream->link;
    const tw_remote_info *info = &stream->info;
    if (!describe(&stream->info, ready, error)) {
        return false;
    }
    tw_log(TW_LOG_INFO, "worker %s offers %s (%s), %s free of %s, with ggml %s", link->address.text, info->name,
           info->description, tw_size_text(info->free_bytes).text, tw_size_text(info->total_bytes).text, info->ggml);
    tw_trace_name_device(link->number, link->address.text, stream->device, info->name);
    tw_link_raise(link, &stream->ready);
    return true;
}

bool tw_take_ready(tw_link *link, const Tw__Ready *ready, tw_error *error) {
    if (ready->device >= link->stream_count && ready->device < link->devices_offered) {
        return true;
    }
    tw_stream *stream = ready->device < link->stream_count ? link->streams[ready->device] : NULL;
    if (!stream || stream->announced || __builtin_popcountll(ready->alignment) != 1 ||
        ready->alignment > MAX_ALIGNMENT || ready->max_buffer == 0) {
        return tw_broke_protocol(error, "a malformed description of a device");
    }
    if (!(stream->ready ? take_successor : take_first)(stream, ready, error)) {
        return false;
    }
    tw_link_raise(link, &stream->announced);
    return true;
}
