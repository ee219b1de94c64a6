#include "worker/front/senders.h"

#include <openssl/crypto.h>

bool tw_senders_reset(tw_senders *senders, tw_listener *listener, tw_error *error) {
    senders->listener = listener;
    senders->count = 0;
    return tw_random_bytes(senders->token, TW_TOKEN_BYTES, error);
}

static tw_sender *find_or_add(tw_senders *senders, uint32_t number) {
    for (size_t i = 0; number && i < senders->count; i++) {
        if (senders->all[i].number == number) {
            return &senders->all[i];
        }
    }
    if (senders->count == TW_COUNT(senders->all)) {
        return NULL;
    }
    senders->all[senders->count] = (tw_sender){.number = number};
    return &senders->all[senders->count++];
}

bool tw_senders_admit(tw_senders *senders, const tw_peer *peer, const Tw__Probe *probe) {
    const bool knows_token =
        probe->token.len == TW_TOKEN_BYTES && CRYPTO_memcmp(probe->token.data, senders->token, TW_TOKEN_BYTES) == 0;
    tw_sender *sender = knows_token ? find_or_add(senders, probe->sender) : NULL;
    if (!sender || probe->attempt < sender->attempt) {
        return false;
    }
    sender->peer = *peer;
    sender->attempt = probe->attempt;
    Tw__Probe echo = TW__PROBE__INIT;
    echo.token = probe->token;
    echo.received = sender->receipts.count;
    tw_listener_tell(senders->listener, peer, &TW_ENVELOPE(PROBE, probe, &echo));
    return true;
}

tw_sender *tw_senders_find(tw_senders *senders, const tw_peer *peer) {
    for (size_t i = 0; i < senders->count; i++) {
        if (tw_peer_equals(&senders->all[i].peer, peer)) {
            return &senders->all[i];
        }
    }
    return NULL;
}

void tw_senders_beat(tw_senders *senders, tw_sender *sender) {
    Tw__Heartbeat heartbeat = tw_receipts_acknowledge(&sender->receipts);
    tw_listener_tell(senders->listener, &sender->peer, &TW_ENVELOPE(HEARTBEAT, heartbeat, &heartbeat));
}
