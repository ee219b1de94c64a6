#include "worker/executor/choice.h"

#include <string.h>

#include "core/text.h"

static bool is_of_engine(const tw_offer *offer, const char *engine) {
    return strcmp(offer->engine_name, engine) == 0;
}

static bool are_siblings(const tw_offer *a, const tw_offer *b) {
    return is_of_engine(a, b->engine_name) && tw_is_of_family(a->info.name, b->info.name);
}

// The partitions of one CUDA or ROCm GPU can share its address. Under Vulkan, that means two drivers for one GPU.
static bool are_one_gpu(const tw_offer *a, const tw_offer *b) {
    return *a->info.identity && strcmp(a->info.identity, b->info.identity) == 0 &&
           (!are_siblings(a, b) || (tw_is_native_gpu(a) && tw_is_of_family(a->info.name, "Vulkan")));
}

// Without both addresses nothing tells two GPUs apart, and to offer one twice would promise its memory twice.
static bool duplicates(const tw_offer *later, const tw_offer *earlier) {
    const bool may_be_one = later->info.kind == earlier->info.kind && !are_siblings(later, earlier) &&
                            (!*later->info.identity || !*earlier->info.identity);
    return are_one_gpu(later, earlier) || (may_be_one && (later->info.kind == TW_KIND_CPU || tw_is_native_gpu(later)));
}

// Who gets a device that several engines drive. Within a rank, the first that was found.
typedef enum {
    FASTER_CUDA_OR_HIP,
    FASTER_VULKAN,
    GGML_DISCRETE_GPU,
    GGML_INTEGRATED_GPU,
    CUDA_OR_HIP,
    VULKAN,
    BEST_CPU,
    WORST_CPU = BEST_CPU + 3,
    NEVER,
} rank;

static rank rank_of(const tw_offer *offer) {
    if (offer->info.kind == TW_KIND_NAMED_ONLY || offer->self_test.standing == TW_TEST_FAILED) {
        return NEVER;
    }
    if (offer->info.kind == TW_KIND_CPU) {
        return (rank)(WORST_CPU - tw_cpu_merit(offer));
    }
    if (!tw_is_native_gpu(offer)) {
        return offer->info.kind == TW_KIND_DISCRETE_GPU ? GGML_DISCRETE_GPU : GGML_INTEGRATED_GPU;
    }
    const bool is_faster = offer->self_test.standing == TW_FASTER_THAN_GGML;
    if (tw_is_of_family(offer->info.name, "Vulkan")) {
        return is_faster ? FASTER_VULKAN : VULKAN;
    }
    return is_faster ? FASTER_CUDA_OR_HIP : CUDA_OR_HIP;
}

static bool is_taken(const tw_offer *offer, const tw_offers *found, const bool *is_default) {
    bool taken = false;
    for (size_t i = 0; i < found->count; i++) {
        taken |= is_default[i] && duplicates(offer, &found->devices[i]);
    }
    return taken;
}

// Duplicates go first, because two engines may disagree on whether a GPU is integrated.
void tw_mark_defaults(const tw_offers *found, bool is_default[TW_MAX_FOUND]) {
    memset(is_default, 0, found->count * sizeof *is_default);
    tw_device_kind highest = TW_KIND_NAMED_ONLY;
    for (rank turn = 0; turn < NEVER; turn++) {
        for (size_t i = 0; i < found->count; i++) {
            const tw_offer *offer = &found->devices[i];
            if (rank_of(offer) == turn && !is_taken(offer, found, is_default)) {
                is_default[i] = true;
                highest = TW_MAX(highest, offer->info.kind);
            }
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        is_default[i] = is_default[i] && found->devices[i].info.kind == highest && kept++ < TW_MAX_DEVICES;
    }
}

const tw_offer *tw_rival_of(const tw_offer *native, const tw_offers *found) {
    const tw_offer *rival = NULL;
    for (const tw_offer *other = found->devices; other < found->devices + found->count; other++) {
        if (is_of_engine(other, "ggml") && are_one_gpu(native, other) && (!rival || rank_of(other) < rank_of(rival))) {
            rival = other;
        }
    }
    return rival;
}

static bool fail_for_name(const tw_offers *found, const char *name, tw_error *error) {
    char known[sizeof error->message] = "";
    for (size_t i = 0; i < found->count; i++) {
        tw_append(known, sizeof known, "%s%s", i ? ", " : "", tw_full_name(&found->devices[i]).text);
    }
    for (const tw_absence *absence = found->absences; absence < found->absences + found->absence_count; absence++) {
        if (absence->family && tw_is_of_family(name, absence->family)) {
            tw_append(known, sizeof known, "; %s", absence->why);
        }
    }
    return tw_fail(error, TW_NOT_FOUND, "there is no device '%s'; this machine has %s", name, known);
}

static bool choose_named(tw_offers *chosen, const tw_offers *found, const char *name, bool to_serve, tw_error *error) {
    const tw_offer *named = tw_offer_named(found, name);
    if (!named) {
        return fail_for_name(found, name, error);
    }
    // What ggml's own names mean together is left to the user, as with llama.cpp's rpc-server.
    for (const tw_offer *other = chosen->devices; to_serve && other < chosen->devices + chosen->count; other++) {
        if ((tw_is_native_gpu(named) || tw_is_native_gpu(other)) && are_one_gpu(named, other)) {
            return tw_fail(error, TW_INVALID, "%s and %s are the same GPU, at %s; name one of them",
                           tw_full_name(other).text, tw_full_name(named).text, named->info.identity);
        }
    }
    chosen->devices[chosen->count++] = *named;
    return true;
}

bool tw_choose_devices(tw_offers *chosen, const tw_offers *found, const tw_options *options, tw_error *error) {
    chosen->count = chosen->absence_count = 0;
    for (size_t i = 0; i < options->device_count; i++) {
        if (!choose_named(chosen, found, options->devices[i], options->action == TW_SERVE, error)) {
            return false;
        }
    }
    bool is_default[TW_MAX_FOUND];
    tw_mark_defaults(found, is_default);
    for (size_t i = 0; i < found->count && options->device_count == 0; i++) {
        if (is_default[i]) {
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
