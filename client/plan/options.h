// The options of a plan: the planner's own, and those of llama.cpp's that bear on it.
#pragma once

#include "client/plan/demand.h"
#include "core/error.h"

// Each is the user's text, or NULL.
typedef struct {
    const char *model, *context, *micro_batch, *sequences, *key_type, *value_type, *flash_attention, *threads;
    const char *gpu_layers, *devices, *fit, *slot_context, *expert_cache, *load_mode, *split_mode;
    const char *goal, *workers_only, *remeasure;

    const char *own_placement; // the name of a flag with which the user places tensors
    bool is_for_bench;         // llama-bench has a spelling of its own
    char bench_context[24];
    char shards[TW_SHARDS_BYTES]; // every --shard, with commas between
    bool has_too_many_shards;
} tw_plan_option_texts;

typedef struct {
    const tw_plan_option_texts *texts;
    tw_run_shape shape; // a context of 0 stands for the model's own
    tw_goal goal;
    int threads;         // of the client's CPU; 0 for its cores
    uint64_t gpu_layers; // or UINT64_MAX
} tw_plan_options;

void tw_add_shards(tw_plan_option_texts *texts, const char *list);

// Adds what a llama.cpp program is told by its arguments and its LLAMA_ARG_ variables. The program may be one of the
// separate ones, or `llama` followed by a subcommand.
void tw_read_llama_arguments(tw_plan_option_texts *texts, char *const *arguments);

TW_MUST_CHECK bool tw_parse_plan_options(tw_plan_options *options, const tw_plan_option_texts *texts, tw_error *error);
