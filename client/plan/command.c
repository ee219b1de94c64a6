// `tensorwire plan`, and the planning part of `tensorwire run --plan`.
#include "client/plan/command.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/plan/report.h"
#include "core/log.h"

// A process makes one plan, since it can open its links only once.
static tw_plan plan;
static tw_llama_flags planned_flags;

static bool make_plan(const tw_wishes *wishes, const char *program, const tw_worker_list *workers,
                      const tw_settings *settings, tw_error *error) {
    tw_members *members = &plan.survey.members;
    tw_gather_members(members, workers, settings);
    // A program would stop at a worker that is missing, so there is no use in planning around it.
    const bool is_stuck = members->absentee_count && (program || !members->count);
    const bool made = (!is_stuck || tw_fail(error, TW_UNAVAILABLE, "worker %s: %s", members->absentees[0].address->text,
                                            members->absentees[0].cause)) &&
                      tw_take_survey(&plan.survey, wishes, program, error) && tw_make_plan(&plan, wishes, error);
    tw_links_close();
    if (made && plan.fits) {
        tw_plan_flags(&planned_flags, &plan, !program);
    }
    return made;
}

// llama-bench's -fa once took 0 or 1 and was off by default. Since it has taken "auto", that is the default.
static bool bench_chooses_attention(const char *path, char *const *arguments) {
    char help[32 * TW_KIB] = "";
    char *words[] = {arguments[0], "--help", NULL, NULL};
    if (arguments[1] && strcmp(arguments[1], "bench") == 0) {
        words[1] = "bench";
        words[2] = "--help";
    }
    const int output = memfd_create("help", MFD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    pid_t child;
    if (output >= 0 && posix_spawn_file_actions_init(&actions) == 0) {
        if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
            posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO) == 0 &&
            posix_spawn(&child, path, &actions, NULL, words, environ) == 0) {
            waitpid(child, NULL, 0);
        }
        posix_spawn_file_actions_destroy(&actions);
    }
    const char *line = pread(output, help, sizeof help - 1, 0) > 0 ? strstr(help, "--flash-attn") : NULL;
    if (output >= 0) {
        close(output);
    }
    return line && memmem(line, strcspn(line, "\n"), "auto", strlen("auto"));
}

int tw_plan_for_program(const tw_llama_flags **flags, tw_wish_texts *texts, const char *path, char *const *arguments,
                        const tw_worker_list *workers, const tw_settings *settings, tw_error *error) {
    tw_wishes wishes;
    *flags = &planned_flags;
    tw_read_llama_arguments(texts, arguments);
    if (texts->own_placement) {
        tw_log(TW_LOG_WARN, "%.*s places the model by hand, so no plan is applied",
               (int)strcspn(texts->own_placement, " "), texts->own_placement);
        return 0;
    }
    if (!workers->count) {
        tw_error_set(error, TW_INVALID, "a plan needs workers: name them with --rpc or in TENSORWIRE_RPC");
        return TW_EXIT_BAD_SETUP;
    }
    if (texts->is_for_bench && !texts->flash_attention && !bench_chooses_attention(path, arguments)) {
        texts->flash_attention = "0";
    }
    if (!tw_parse_wishes(&wishes, texts, error) || !make_plan(&wishes, path, workers, settings, error)) {
        return error->code == TW_UNAVAILABLE ? TW_EXIT_WORKER_LOST : TW_EXIT_BAD_SETUP;
    }
    if (tw_log_wants(TW_LOG_WARN)) {
        tw_print_plan(stderr, &plan, plan.fits ? &planned_flags : NULL);
    }
    return plan.fits || tw_fail(error, TW_EXHAUSTED, "%s", tw_describe_shortfall(&plan).text) ? 0 : TW_EXIT_BAD_SETUP;
}

// Unlike the other options, --shard may be repeated. The words have been checked.
static bool collect_shards(tw_wish_texts *texts, char **words, const tw_flag *flags, const char *const *shard,
                           tw_error *error) {
    while (*words) {
        const tw_flag *flag = tw_find_flag(flags, *words);
        if (!flag) {
            words++;
        } else if (!tw_take_flag(flag, &words, error)) {
            return false;
        } else if (flag->value == shard) {
            tw_add_shards(texts, *shard);
        }
    }
    return true;
}

int tw_plan_command(char **words) {
    static tw_cluster_arguments arguments;
    static tw_wish_texts texts;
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
        {"--for", NULL, true, &texts.goal},
        {"--workers-only", NULL, false, &texts.workers_only},
        {"--remeasure", NULL, false, &texts.remeasure},
        {0},
    };
    tw_wishes wishes;
    tw_error error;
    if (!tw_parse_cluster_arguments(&arguments, words, flags, &error) ||
        !collect_shards(&texts, words, flags, &shard, &error) || !tw_parse_wishes(&wishes, &texts, &error) ||
        !make_plan(&wishes, NULL, &arguments.workers, &arguments.settings, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return error.code == TW_UNAVAILABLE ? TW_EXIT_WORKER_LOST : TW_EXIT_USAGE;
    }
    const tw_llama_flags *shown = plan.fits ? &planned_flags : NULL;
    if (!arguments.json) {
        tw_print_plan(stdout, &plan, shown);
    } else if (!tw_print_plan_json(stdout, &plan, shown, &error)) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    fflush(stdout);
    if (!plan.fits) {
        tw_log(TW_LOG_ERROR, "%s", tw_describe_shortfall(&plan).text);
    }
    return plan.survey.members.absentee_count ? TW_EXIT_WORKER_LOST : plan.fits ? EXIT_SUCCESS : EXIT_FAILURE;
}
