// A list of workers as users give it: addresses between commas, where "@FILE" stands for those in a file.
#pragma once

#include "core/limits.h"
#include "proto/address.h"

typedef struct {
    tw_address addresses[TW_MAX_WORKERS]; // each once
    size_t count;
} tw_worker_list;

// Appends to the list, which starts zeroed.
TW_MUST_CHECK bool tw_worker_list_add(tw_worker_list *list, const char *text, tw_error *error);

bool tw_worker_list_has(const tw_worker_list *list, const tw_address *address);

// With commas between. The caller frees it; NULL when memory runs out.
TW_MUST_CHECK char *tw_worker_list_text(const tw_worker_list *list);
