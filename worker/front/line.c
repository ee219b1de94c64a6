#include "worker/front/line.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

#define LONGEST_GRACE (3600 * TW_SECOND)

static void attach(tw_line *line, const tw_peer *peer, const Tw__Hello *hello) {
    line->peer = *peer;
    line->attempt = hello->attempt;
    line->dropped_at = 0;
}

void tw_line_open(tw_line *line, tw_listener *listener, const tw_peer *peer, const Tw__Hello *hello) {
    tw_backlog_clear(&line->backlog);
    *line = (tw_line){.listener = listener};
    if (hello->ticket.len == TW_TOKEN_BYTES) {
        memcpy(line->ticket, hello->ticket.data, TW_TOKEN_BYTES);
        line->grace = TW_MIN(hello->grace_ms * TW_MILLISECOND, LONGEST_GRACE);
    }
    line->backlog.keeps = line->grace != 0;
    attach(line, peer, hello);
}

bool tw_line_resume(tw_line *line, const tw_peer *peer, const Tw__Hello *hello, tw_error *error) {
    attach(line, peer, hello);
    return tw_backlog_resume(&line->backlog, hello->received, error);
}

bool tw_line_has_ticket(const tw_line *line, const Tw__Hello *hello) {
    return line->grace && hello->ticket.len == TW_TOKEN_BYTES &&
           CRYPTO_memcmp(hello->ticket.data, line->ticket, TW_TOKEN_BYTES) == 0;
}

static bool start_message(tw_line *line) {
    if (line->dropped_at) {
        return false;
    }
    const bool started = tw_listener_send_to(line->listener, &line->peer);
    line->dropped_at = !started && errno == EHOSTUNREACH ? tw_now() : 0;
    return started;
}

bool tw_line_tell(tw_line *line, const Tw__Envelope *envelope) {
    return start_message(line) && tw_send(tw_listener_socket(line->listener), envelope, NULL, 0);
}

void tw_line_flush(tw_line *line) {
    while (line->backlog.unsent_count && start_message(line) &&
           tw_backlog_send(&line->backlog, tw_listener_socket(line->listener), 0)) {
    }
}

void tw_line_beat(tw_line *line, bool suspended) {
    Tw__Heartbeat heartbeat = tw_receipts_acknowledge(&line->receipts);
    heartbeat.suspended = suspended;
    tw_line_tell(line, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
}
