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

    // The ggml engine and its CPU, which compute what a native engine declines; or NULL.
    const tw_engine *fallback;
    size_t fallback_index;
} tw_offer;

typedef struct {
    tw_offer devices[TW_MAX_DEVICES];
    size_t count;
    char unavailable[1024]; // a line for each engine that could not be loaded, saying why
} tw_offers;

// Every device of every engine that loads. It fails only if an engine that the options ask for does not, or none.
// `last_words` may be NULL.
TW_MUST_CHECK bool tw_find_devices(tw_offers *found, const tw_options *options, void (*last_words)(const char *),
                                   tw_error *error);

// The first that answers to a name such as "CPU" or "native:CPU", in any letter case; or NULL.
const tw_offer *tw_offer_named(const tw_offers *offers, const char *name);

// Applies --device and --memory.
TW_MUST_CHECK bool tw_choose_devices(tw_offers *chosen, const tw_offers *found, const tw_options *options,
                                     tw_error *error);

// The engine that knows the most of ggml: its version, and how to read a model file.
static inline const tw_engine *tw_offer_ggml(const tw_offer *offer) {
    return offer->fallback ? offer->fallback : offer->engine;
}

// Equal for equal lists.
uint64_t tw_offers_hash(const tw_offers *offers);
