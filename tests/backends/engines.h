// Opens devices as the executor does. A program that uses this must lie beside the engines.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "backends/conformance/test.h"
#include "worker/executor/devices.h"

static inline void tw_insist(bool succeeded, const tw_error *error) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", error->message);
        exit(EXIT_FAILURE);
    }
}

static inline const tw_offers *tw_all_devices(void) {
    static tw_offers found;
    tw_error error;
    tw_insist(found.count || tw_find_devices(&found, &(tw_options){.threads = 1}, NULL, &error), &error);
    return &found;
}

static inline tw_engine_device tw_open_device(const tw_offer *offer) {
    tw_error error = {.message = "there is no such device"};
    tw_engine_device opened = {0};
    tw_insist(offer && (opened.engine = offer->engine)->open(offer->index, &opened.device, &error), &error);
    return opened;
}

static inline tw_engine_device tw_open_cpu(const char *name, int threads) {
    const tw_offer *offer = tw_offer_named(tw_all_devices(), name);
    tw_error error = {.message = "there is no such CPU"};
    tw_insist(offer && offer->engine->load(&(tw_engine_options){.threads = threads}, &error), &error);
    return tw_open_device(offer);
}

// The one that TW_DEVICE names, or else native:CPU.
static inline const tw_offer *tw_device_under_test(void) {
    const char *named = getenv("TW_DEVICE");
    const tw_offer *offer = tw_offer_named(tw_all_devices(), named ? named : "native:CPU");
    tw_error error;
    tw_insist(offer || tw_fail(&error, TW_NOT_FOUND, "there is no %s; see rpc-worker --list-devices", named), &error);
    return offer;
}

// The first bytes of a buffer of a native engine, which looks at nothing else of a region.
static inline tw_region tw_first_bytes(uint64_t size) {
    return (tw_region){.size = size};
}

static inline bool tw_run_once(tw_engine_device on, const tw_graph *graph, tw_buffer *const *buffers, tw_error *error) {
    tw_program *program;
    if (!on.engine->compile(on.device, graph, buffers, &program, error)) {
        return false;
    }
    const bool ran = on.engine->run(on.device, program, error) && on.engine->wait(on.device, error);
    on.engine->discard(on.device, program);
    return ran;
}
