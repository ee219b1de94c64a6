#include "worker/executor/devices.h"

#include <dlfcn.h>
#include <string.h>
#include <strings.h>

#include "core/map.h"
#include "core/text.h"
#include "worker/executor/machine.h"

static bool add_engine(tw_offers *found, const char *name, const tw_engine_options *options, tw_error *error) {
    char file[64];
    char path[PATH_MAX];
    tw_format(file, sizeof file, "engine-%s.so", name);
    if (!tw_beside_program(path, file, error)) {
        return false;
    }
    void *module = dlopen(path, RTLD_NOW);
    const tw_engine *engine = module ? dlsym(module, TW_ENGINE_SYMBOL) : NULL;
    if (!engine) {
        return tw_fail(error, TW_UNSUPPORTED, "%s", dlerror());
    }
    if (!engine->load(options, error)) {
        return false;
    }
    for (size_t index = 0; index < engine->device_count() && found->count < TW_MAX_DEVICES; index++) {
        tw_offer *offer = &found->devices[found->count++];
        *offer = (tw_offer){.engine = engine, .engine_name = name, .index = index, .cap = UINT64_MAX};
        engine->describe(index, &offer->info);
    }
    return true;
}

static const tw_options *chosen_by;

// Whichever engine was named with it.
static bool is_named(const char *device) {
    bool named = false;
    for (size_t i = 0; i < chosen_by->device_count; i++) {
        const char *colon = strchr(chosen_by->devices[i], ':');
        named |= strcasecmp(colon ? colon + 1 : chosen_by->devices[i], device) == 0;
    }
    return named;
}

bool tw_find_devices(tw_offers *found, const tw_options *options, void (*last_words)(const char *), tw_error *error) {
    char prefix[PATH_MAX];
    const tw_engine_options engine_options = {
        .ggml_prefix = options->ggml_prefix                    ? options->ggml_prefix
                       : tw_find_llama_prefix(prefix, "../..") ? prefix
                                                               : NULL,
        .threads = options->threads ? options->threads : tw_count_cores(""),
        .is_wanted = options->device_count && options->action != TW_LIST_DEVICES ? is_named : NULL,
        .last_words = last_words,
    };
    chosen_by = options;
    found->count = 0;
    return add_engine(found, "ggml", &engine_options, error) || tw_fail_within(error, "the ggml engine is unavailable");
}

// "CPU" or "ggml:CPU", in any letter case.
static bool answers_to(const tw_offer *offer, const char *name) {
    char qualified[64];
    tw_format(qualified, sizeof qualified, "%s:%s", offer->engine_name, offer->info.name);
    return strcasecmp(name, offer->info.name) == 0 || strcasecmp(name, qualified) == 0;
}

static bool choose_named(tw_offers *chosen, const tw_offers *found, const char *name, tw_error *error) {
    char names[384] = "";
    for (size_t i = 0; i < found->count; i++) {
        const tw_offer *offer = &found->devices[i];
        if (answers_to(offer, name)) {
            chosen->devices[chosen->count++] = *offer;
            return true;
        }
        tw_append(names, sizeof names, "%s%s:%s", i ? ", " : "", offer->engine_name, offer->info.name);
    }
    return tw_fail(error, TW_NOT_FOUND, "there is no device '%s'; this machine has %s", name, names);
}

bool tw_choose_devices(tw_offers *chosen, const tw_offers *found, const tw_options *options, tw_error *error) {
    chosen->count = 0;
    for (size_t i = 0; i < options->device_count; i++) {
        if (!choose_named(chosen, found, options->devices[i], error)) {
            return false;
        }
    }
    for (size_t i = 0; i < found->count && options->device_count == 0; i++) {
        if (found->devices[i].info.by_default) {
            chosen->devices[chosen->count++] = found->devices[i];
        }
    }
    if (options->memory_count > 1 && options->memory_count != chosen->count) {
        return tw_fail(error, TW_INVALID, "--memory lists %zu sizes, and the number of devices is %zu",
                       options->memory_count, chosen->count);
    }
    for (size_t i = 0; i < chosen->count && options->memory_count; i++) {
        chosen->devices[i].cap = options->memory[options->memory_count > 1 ? i : 0];
    }
    return true;
}

uint64_t tw_offers_hash(const tw_offers *offers) {
    uint64_t hash = offers->count;
    for (size_t i = 0; i < offers->count; i++) {
        hash = tw_hash(hash, offers->devices[i].info.name, strlen(offers->devices[i].info.name));
    }
    return hash;
}
