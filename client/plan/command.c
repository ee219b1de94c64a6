// `tensorwire plan`, and the planning part of `tensorwire run --plan`.
#include "client/plan/command.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/plan/report.h"
#include "core/log.h"

// A process makes one plan, which is too large for the stack.
static tw_plan plan;
static tw_llama_flags planned_flags;

static bool make_plan(const tw_plan_options *options, const char *program, const tw_worker_list *workers,
                      const tw_settings *settings, tw_error *error) {
    tw_members *members = &plan.survey.members;
    if (!tw_gather_members(members, workers, settings, error)) {
        return false;
    }
    // A program would stop at a worker that is missing, so there is no use in planning around it.
    const bool is_stuck = members->absentee_count && (program || !members->count);
    const bool made = (!is_stuck || tw_fail(error, TW_UNAVAILABLE, "worker %s: %s", members->absentees[0].address->text,
                                            members->absentees[0].cause)) &&
                      tw_take_survey(&plan.survey, options, program, error) && tw_make_plan(&plan, options, error);
    tw_cluster_close(members->cluster);
    if (made && plan.fits) {
        tw_plan_flags(&planned_flags, &plan, !program);
    }
    return made;
}

// llama-bench's -fa once took 0 or 1 and was off by default. Since it has taken "auto", that is the default.
static bool bench_chooses_attention(const char *path, char *const *arguments) {
    char help[32 * TW_KIB] = "";
    char *help_arguments[] = {arguments[0], "--help", NULL, NULL};
    if (arguments[1] && strcmp(arguments[1], "bench") == 0) {
        help_arguments[1] = "bench";
        help_arguments[2] = "--help";
    }
    const int output = memfd_create("help", MFD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    pid_t child;
    if (output >= 0 && posix_spawn_file_actions_init(&actions) == 0) {
        if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
            posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO) == 0 &&
            posix_spawn(&child, path, &actions, NULL, help_arguments, environ) == 0) {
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

int tw_plan_for_program(const tw_llama_flags **flags, tw_plan_option_texts *texts, const char *path,
                        char *const *arguments, const tw_worker_list *workers, const tw_settings *settings,
                        tw_error *error) {
    tw_plan_options options;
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
    if (!tw_parse_plan_options(&options, texts, error) || !make_plan(&options, path, workers, settings, error)) {
        return error->code == TW_UNAVAILABLE ? TW_EXIT_WORKER_LOST : TW_EXIT_BAD_SETUP;
    }
    if (tw_log_wants(TW_LOG_WARN)) {
        tw_print_plan(stderr, &plan, plan.fits ? &planned_flags : NULL);
    }
    return plan.fits || tw_fail(error, TW_EXHAUSTED, "%s", tw_describe_shortfall(&plan).text) ? 0 : TW_EXIT_BAD_SETUP;
}

static int print_plan(bool json) {
    tw_error error;
    const tw_llama_flags *shown = plan.fits ? &planned_flags : NULL;
    if (!json) {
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

bool tw_show_plan(const tw_plan_options *options, const tw_worker_list *workers, const tw_settings *settings, bool json,
                  int *status, tw_error *error) {
    if (!make_plan(options, NULL, workers, settings, error)) {
        return false;
    }
    *status = print_plan(json);
    return true;
}
