// The arguments of `tensorwire plan`.
#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/plan/command.h"
#include "core/log.h"

// Unlike the other options, --shard may be repeated. The arguments have been checked.
static bool collect_shards(tw_plan_option_texts *texts, char **arguments, const tw_flag *flags,
                           const char *const *shard, tw_error *error) {
    while (*arguments) {
        const tw_flag *flag = tw_find_flag(flags, *arguments);
        if (!flag) {
            arguments++;
        } else if (!tw_take_flag(flag, &arguments, error)) {
            return false;
        } else if (flag->value == shard) {
            tw_add_shards(texts, *shard);
        }
    }
    return true;
}

int tw_plan_command(char **arguments) {
    static tw_cluster_arguments cluster;
    static tw_plan_option_texts texts;
    const char *shard = NULL;
    const tw_flag flags[] = {
        {"--model", "-m", true, &texts.model},
        {"--ctx-size", "-c", true, &texts.context},
        {"--ubatch-size", "-ub", true, &texts.micro_batch},
        {"--cache-type-k", "-ctk", true, &texts.key_type},
        {"--cache-type-v", "-ctv", true, &texts.value_type},
        {"--threads", "-t", true, &texts.threads},
        {"--shard", "--ple", true, &shard},
        {"--moe-cache-mib", NULL, true, &texts.expert_cache},
        {"--load-mode", "-lm", true, &texts.load_mode},
        {"--split-mode", "-sm", true, &texts.split_mode},
        {"--for", NULL, true, &texts.goal},
        {"--workers-only", NULL, false, &texts.workers_only},
        {"--remeasure", NULL, false, &texts.remeasure},
        {0},
    };
    tw_plan_options options;
    tw_error error;
    int status;
    if (!tw_parse_cluster_arguments(&cluster, arguments, flags, &error) ||
        !collect_shards(&texts, arguments, flags, &shard, &error) || !tw_parse_plan_options(&options, &texts, &error) ||
        !tw_show_plan(&options, &cluster.workers, &cluster.settings, cluster.json, &status, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return error.code == TW_UNAVAILABLE ? TW_EXIT_WORKER_LOST : TW_EXIT_USAGE;
    }
    return status;
}
