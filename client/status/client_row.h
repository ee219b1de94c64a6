// What is known of one client. All of its text has been escaped, and is printable ASCII.
#pragma once

#include "client/health.h"

typedef struct {
    char name[96], release[36];
    bool can_move;
    tw_health health;
    char refusal[512]; // empty unless it has refused the drain that is under way
} tw_client_row;

// A state that this release does not know is "unknown".
static inline const char *tw_health_word(const tw_health *health) {
    static const char *const WORDS[] = {"unknown", "serving", "waiting", "rebuilding", "unprotected", "failed"};
    return WORDS[(size_t)health->state < TW_COUNT(WORDS) ? health->state : TW_STATE(UNKNOWN)];
}
