#include "worker/executor/devices.h"

#include <dlfcn.h>
#include <string.h>
#include <strings.h>

#include "core/map.h"
#include "core/text.h"
#include "worker/executor/machine.h"

// The modules, in order of preference: for a name without an engine, and for the devices offered by default.
static const struct {
    const char *engine;
    const char *file;
} MODULES[] = {{"ggml", "engine-ggml.so"}, {"native", "engine-native-cpu.so"}};

static bool add_engine(tw_offers *found, const char *name, const char *file, const tw_engine_options *options,
                       tw_error *error) {
    char path[PATH_MAX];
    if (!tw_beside_program(path, file, error)) {
        return tw_fail_within(error, "this rpc-worker was built without it");
    }
    void *module = dlopen(path, RTLD_NOW);
    const tw_engine *engine = module ? dlsym(module, TW_ENGINE_SYMBOL) : NULL;
    if (!engine) {
        return tw_fail(error, TW_UNSUPPORTED, "%s", dlerror());
    }
    if (!engine->load(options, error)) {
        return false;
    }
    const bool is_first = found->count == 0;
    for (size_t index = 0; index < engine->device_count() && found->count < TW_MAX_DEVICES; index++) {
        tw_offer *offer = &found->devices[found->count++];
        *offer = (tw_offer){.engine = engine, .engine_name = name, .index = index, .cap = UINT64_MAX};
        engine->describe(index, &offer->info);
        offer->info.by_default &= is_first;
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

static bool is_asked_for(const char *engine, const tw_options *options) {
    const size_t length = strlen(engine);
    bool asked = options->ggml_prefix && strcmp(engine, "ggml") == 0;
    for (size_t i = 0; i < options->device_count; i++) {
        asked |= strncasecmp(options->devices[i], engine, length) == 0 && options->devices[i][length] == ':';
    }
    return asked;
}

// "CPU" or "ggml:CPU", in any letter case.
static bool answers_to(const tw_offer *offer, const char *name) {
    char qualified[64];
    tw_format(qualified, sizeof qualified, "%s:%s", offer->engine_name, offer->info.name);
    return strcasecmp(name, offer->info.name) == 0 || strcasecmp(name, qualified) == 0;
}

const tw_offer *tw_offer_named(const tw_offers *offers, const char *name) {
    for (size_t i = 0; i < offers->count; i++) {
        if (answers_to(&offers->devices[i], name)) {
            return &offers->devices[i];
        }
    }
    return NULL;
}

static void assign_fallbacks(tw_offers *found) {
    const tw_offer *cpu = tw_offer_named(found, "ggml:CPU");
    for (size_t i = 0; cpu && i < found->count; i++) {
        if (found->devices[i].engine != cpu->engine) {
            found->devices[i].fallback = cpu->engine;
            found->devices[i].fallback_index = cpu->index;
        }
    }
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
    found->unavailable[0] = '\0';
    for (size_t i = 0; i < TW_COUNT(MODULES); i++) {
        if (!add_engine(found, MODULES[i].engine, MODULES[i].file, &engine_options, error)) {
            tw_error_prefix(error, "the %s engine is unavailable", MODULES[i].engine);
            if (is_asked_for(MODULES[i].engine, options)) {
                return false;
            }
            tw_append(found->unavailable, sizeof found->unavailable, "%s\n", error->message);
        }
    }
    assign_fallbacks(found);
    return found->count > 0 || tw_fail(error, TW_UNAVAILABLE, "%s", tw_trim(found->unavailable));
}

static bool choose_named(tw_offers *chosen, const tw_offers *found, const char *name, tw_error *error) {
    const tw_offer *named = tw_offer_named(found, name);
    if (named) {
        chosen->devices[chosen->count++] = *named;
        return true;
    }
    char names[384] = "";
    for (size_t i = 0; i < found->count; i++) {
        const tw_offer *offer = &found->devices[i];
        tw_append(names, sizeof names, "%s%s:%s", i ? ", " : "", offer->engine_name, offer->info.name);
    }
    return tw_fail(error, TW_NOT_FOUND, "there is no device '%s'; this machine has %s", name, names);
}

bool tw_choose_devices(tw_offers *chosen, const tw_offers *found, const tw_options *options, tw_error *error) {
    chosen->count = 0;
    memcpy(chosen->unavailable, found->unavailable, sizeof chosen->unavailable);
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
        const tw_offer *offer = &offers->devices[i];
        hash = tw_hash(hash, offer->engine_name, strlen(offer->engine_name));
        hash = tw_hash(hash, offer->info.name, strlen(offer->info.name));
    }
    return hash;
}
