// Measurements kept in the cache folder. Whatever is missing, damaged or old is simply measured again.
#pragma once

#include <jansson.h>

#include "core/base.h"

#define TW_HOUR INT64_C(3600)

typedef struct {
    json_t *entries; // may be NULL
    bool is_distrusted, has_changed;
} tw_memo;

// With `remeasure`, nothing is recalled.
tw_memo tw_memo_open(bool remeasure);

// Saves what has changed, or warns.
void tw_memo_close(tw_memo *memo);

// Values are finite and not negative.
TW_MUST_CHECK bool tw_memo_recall(const tw_memo *memo, const char *key, double *values, size_t count);
void tw_memo_keep(tw_memo *memo, const char *key, const double *values, size_t count, int64_t seconds);
