#include "worker/front/client_state.h"

#include <assert.h>

#include "core/text.h"

// The allowances are for a client's name and the field tags, and for the devices and the rest of the Status.
static_assert(TW_MAX_CLIENTS * (sizeof(tw_client_state) + 256) + 16 * TW_KIB <= TW_ENVELOPE_BYTES,
              "the Status of a full worker must fit in an envelope");

void tw_client_state_take_hello(tw_client_state *self, const Tw__Hello *hello) {
    tw_escape(self->release, sizeof self->release, hello->release);
    self->can_move = hello->can_move;
}

void tw_client_state_take(tw_client_state *self, const Tw__ClientState *message) {
    self->state = (uint32_t)message->state < TW_CLIENT_STATES ? message->state : TW__CLIENT_STATE__STATE__UNKNOWN;
    tw_escape(self->detail, sizeof self->detail, message->detail);
    self->refused_drain = message->refused_drain;
    tw_escape(self->refusal, sizeof self->refusal, *message->refusal ? message->refusal : "it gave no reason");
}

static bool has_refused(const tw_client_state *self, uint64_t drain) {
    return drain && self->refused_drain == drain;
}

bool tw_client_state_will_move(const tw_client_state *self, uint64_t drain) {
    return self->can_move && !has_refused(self, drain) && self->state != TW__CLIENT_STATE__STATE__WAITING &&
           self->state != TW__CLIENT_STATE__STATE__REBUILDING && self->state != TW__CLIENT_STATE__STATE__FAILED;
}

void tw_client_state_describe(tw_client_state *self, uint64_t drain, Tw__ClientStatus *status) {
    tw__client_status__init(status);
    status->release = self->release;
    status->can_move = self->can_move;
    status->state = self->state;
    status->detail = self->detail;
    if (has_refused(self, drain)) {
        status->refusal = self->refusal;
    }
}
