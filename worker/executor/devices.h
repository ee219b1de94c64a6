// Loads the engines, and picks the devices that the worker offers.
#pragma once

#include "backends/backend.h"
#include "worker/ledger.h"
#include "worker/options.h"

typedef struct {
    const tw_engine *engine;
    const char *engine_name;
    size_t index; // within the engine
    tw_device_info info;
    uint64_t cap; // from --memory, or UINT64_MAX
} tw_offer;

typedef struct {
    tw_offer devices[TW_MAX_DEVICES];
    size_t count;
} tw_offers;

// Every device of every engine. `last_words` may be NULL.
TW_MUST_CHECK bool tw_find_devices(tw_offers *found, const tw_options *options, void (*last_words)(const char *),
                                   tw_error *error);

// Applies --device and --memory.
TW_MUST_CHECK bool tw_choose_devices(tw_offers *chosen, const tw_offers *found, const tw_options *options,
                                     tw_error *error);

// Equal for equal lists.
uint64_t tw_offers_hash(const tw_offers *offers);
