#include "client/plan/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/file.h"
#include "core/text.h"

#define USUAL_CONTEXT 4096
#define USUAL_MICRO_BATCH 512
#define USUAL_SEQUENCES 4 // llama-server's

static bool is_among(const char *argument, const char *names) {
    char padded[64];
    if (!tw_format(padded, sizeof padded, " %s ", argument)) {
        return false;
    }
    // llama.cpp takes --ctx_size for --ctx-size.
    for (char *letter = padded; strncmp(argument, "--", 2) == 0 && *letter; letter++) {
        *letter = (char)(*letter == '_' ? '-' : *letter);
    }
    return strstr(names, padded) != NULL;
}

// The last one counts. `names` has a space before and after each.
static const char *find_value(char *const *arguments, const char *names, const char *variable) {
    const char *value = variable ? getenv(variable) : NULL;
    for (char *const *argument = arguments + 1; *argument; argument++) {
        value = is_among(*argument, names) ? (argument[1] ? argument[1] : "") : value;
    }
    return value;
}

// llama-bench runs each combination of the numbers that it is given, in lists and ranges.
static uint64_t largest_in(const char *list, uint64_t otherwise) {
    uint64_t largest = list ? 0 : otherwise;
    while (list && *(list += strcspn(list, "0123456789"))) {
        char *end;
        const uint64_t number = strtoull(list, &end, 10);
        largest = TW_MAX(largest, TW_MIN(number, TW_MAX_CONTEXT));
        list = end;
    }
    return largest;
}

static void read_bench_arguments(tw_plan_option_texts *texts, char *const *arguments) {
    const uint64_t prompt = largest_in(find_value(arguments, " -p --n-prompt ", NULL), 512);
    const uint64_t generated = largest_in(find_value(arguments, " -n --n-gen ", NULL), 128);
    const uint64_t both = 2 * largest_in(find_value(arguments, " -pg ", NULL), 0);
    const uint64_t depth = largest_in(find_value(arguments, " -d --n-depth ", NULL), 0);
    tw_format(texts->bench_context, sizeof texts->bench_context, "%" PRIu64,
              depth + TW_MAX(TW_MAX(prompt, generated), TW_MAX(both, 1)));
    texts->context = texts->bench_context;
}

static bool is_bench(char *const *arguments) {
    const char *slash = strrchr(arguments[0], '/'), *name = slash ? slash + 1 : arguments[0];
    return strcmp(name, "llama-bench") == 0 ||
           (strcmp(name, "llama") == 0 && arguments[1] && strcmp(arguments[1], "bench") == 0);
}

void tw_add_shards(tw_plan_option_texts *texts, const char *list) {
    while (list && *(list += strspn(list, ","))) {
        const size_t length = strcspn(list, ",");
        char given[PATH_MAX], path[PATH_MAX];
        tw_error ignored;
        texts->has_too_many_shards |=
            !tw_format(given, sizeof given, "%.*s", (int)length, list) || !tw_expand_path(path, given, &ignored) ||
            !tw_append(texts->shards, sizeof texts->shards, "%s%s", *texts->shards ? "," : "", path);
        list += length;
    }
}

void tw_read_llama_arguments(tw_plan_option_texts *texts, char *const *arguments) {
    const char *own_placement = NULL;
    const struct {
        const char *names, *variable, **value;
    } flags[] = {
        {" -m --model ", "LLAMA_ARG_MODEL", &texts->model},
        {" -c --ctx-size ", "LLAMA_ARG_CTX_SIZE", &texts->context},
        {" -ub --ubatch-size ", "LLAMA_ARG_UBATCH", &texts->micro_batch},
        {" -np --parallel ", "LLAMA_ARG_N_PARALLEL", &texts->sequences},
        {" -ctk --cache-type-k ", "LLAMA_ARG_CACHE_TYPE_K", &texts->key_type},
        {" -ctv --cache-type-v ", "LLAMA_ARG_CACHE_TYPE_V", &texts->value_type},
        {" -fa --flash-attn ", "LLAMA_ARG_FLASH_ATTN", &texts->flash_attention},
        {" -t --threads ", "LLAMA_ARG_THREADS", &texts->threads},
        {" -ngl --gpu-layers --n-gpu-layers ", "LLAMA_ARG_N_GPU_LAYERS", &texts->gpu_layers},
        {" -dev --device ", "LLAMA_ARG_DEVICE", &texts->devices},
        {" -fit --fit ", "LLAMA_ARG_FIT", &texts->fit},
        {" --kv-unified-per-slot ", "LLAMA_ARG_KV_UNIFIED_PER_SLOT", &texts->slot_context},
        {" --moe-cache-mib ", "LLAMA_ARG_MOE_CACHE_MIB", &texts->expert_cache},
        {" -sm --split-mode ", "LLAMA_ARG_SPLIT_MODE", &texts->split_mode},
        {" --tensor-split -ts ", "LLAMA_ARG_TENSOR_SPLIT", &own_placement},
        {" --override-tensor -ot ", "LLAMA_ARG_OVERRIDE_TENSOR", &own_placement},
        {" --cpu-moe -cmoe ", "LLAMA_ARG_CPU_MOE", &own_placement},
        {" --n-cpu-moe -ncmoe ", "LLAMA_ARG_N_CPU_MOE", &own_placement},
        {" --n-cpu-ffn -ncffn ", "LLAMA_ARG_N_CPU_FFN", &own_placement},
    };
    texts->is_for_bench = is_bench(arguments);
    tw_add_shards(texts, texts->is_for_bench ? NULL : getenv("LLAMA_ARG_SHARD"));
    for (char *const *argument = arguments + 1; *argument; argument++) {
        tw_add_shards(texts, is_among(*argument, " --shard --ple ") ? argument[1] : NULL);
    }
    for (size_t i = 0; i < TW_COUNT(flags); i++) {
        *flags[i].value = find_value(arguments, flags[i].names, texts->is_for_bench ? NULL : flags[i].variable);
        if (flags[i].value == &own_placement && own_placement) {
            texts->own_placement = flags[i].names + 1;
        }
    }
    if (texts->split_mode && strcmp(texts->split_mode, "layer") != 0) {
        texts->own_placement = "--split-mode";
    }
    if (texts->is_for_bench) {
        read_bench_arguments(texts, arguments);
    }
}

// A negative number asks llama.cpp to choose.
static bool parse_count(const char *text, const char *flag, uint64_t least, uint64_t most, uint64_t *number,
                        tw_error *error) {
    return !text || (least == 1 && strcmp(text, "-1") == 0) ||
           (tw_parse_number(text, most, number) && *number >= least) ||
           tw_fail(error, TW_INVALID, "%s is '%s'; a plan needs one number from %" PRIu64 " to %" PRIu64, flag, text,
                   least, most);
}

static bool parse_type(const char *text, const char *flag, tw_type *type, tw_error *error) {
    for (*type = 0; *type < TW_KNOWN_TYPES; ++*type) {
        if (strcmp(tw_known_type(*type)->name, text ? text : "f16") == 0) {
            return true;
        }
    }
    return tw_fail(error, TW_INVALID, "%s is '%s'; a plan needs one type, such as f16 or q8_0", flag, text);
}

bool tw_parse_plan_options(tw_plan_options *options, const tw_plan_option_texts *texts, tw_error *error) {
    *options = (tw_plan_options){
        .texts = texts,
        .shape = {.context = USUAL_CONTEXT, .micro_batch = USUAL_MICRO_BATCH, .sequences = USUAL_SEQUENCES},
        .goal = texts->goal && strcmp(texts->goal, "prompt") == 0 ? TW_FOR_PROMPT : TW_FOR_DECODE,
        .gpu_layers = UINT64_MAX,
    };
    tw_run_shape *shape = &options->shape;
    const char *layers = texts->gpu_layers;
    shape->flash_attention = !texts->flash_attention || is_among(texts->flash_attention, " on 1 true enabled auto -1 ");
    uint64_t threads = 0, cache_mib = 0, slot_context = 0;
    if (layers && is_among(layers, " all -2 ")) {
        options->gpu_layers = TW_MAX_LAYERS + 1;
        layers = NULL;
    }
    const bool parsed =
        ((texts->model && *texts->model) || tw_fail(error, TW_INVALID, "a plan needs the model's file: -m FILE")) &&
        (!texts->goal || is_among(texts->goal, " decode prompt ") ||
         tw_fail(error, TW_INVALID, "--for is '%s'; use decode or prompt", texts->goal)) &&
        (!texts->split_mode || strcmp(texts->split_mode, "layer") == 0 ||
         tw_fail(error, TW_INVALID, "-sm is '%s'; use layer, or leave it out for the plan to choose",
                 texts->split_mode)) &&
        parse_count(texts->context, "-c", 0, TW_MAX_CONTEXT, &shape->context, error) &&
        parse_count(texts->micro_batch, "-ub", 1, TW_MAX_MICRO_BATCH, &shape->micro_batch, error) &&
        parse_count(texts->sequences, "-np", 1, TW_MAX_SEQUENCES, &shape->sequences, error) &&
        (!texts->has_too_many_shards || tw_fail(error, TW_INVALID, "the paths of --shard are past a plan's limit of %s",
                                                tw_size_text(TW_SHARDS_BYTES).text)) &&
        parse_count(texts->expert_cache, "--moe-cache-mib", 0, INT32_MAX, &cache_mib, error) &&
        parse_count(texts->slot_context, "--kv-unified-per-slot", 0, TW_MAX_CONTEXT, &slot_context, error) &&
        parse_count(texts->threads, "-t", 1, 1024, &threads, error) &&
        ((layers && is_among(layers, " auto -1 ")) ||
         parse_count(layers, "-ngl", 0, INT32_MAX, &options->gpu_layers, error)) &&
        parse_type(texts->key_type, "-ctk", &shape->key_type, error) &&
        parse_type(texts->value_type, "-ctv", &shape->value_type, error);
    if (slot_context && !texts->context) {
        shape->context = TW_MIN(shape->sequences * slot_context, TW_MAX_CONTEXT);
    }
    options->threads = (int)threads;
    shape->expert_cache = cache_mib * TW_MIB;
    // llama-bench's contexts can be tiny, and llama.cpp cuts the micro-batch to the context before rounding that up.
    shape->micro_batch = texts->is_for_bench ? TW_MIN(shape->micro_batch, shape->context) : shape->micro_batch;
    return parsed;
}
