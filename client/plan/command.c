// `tensorwire plan`, and the planning part of `tensorwire run --plan`.
#include "client/plan/command.h"

#include <stdlib.h>
#include <string.h>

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
    if (!tw_parse_wishes(&wishes, texts, error) || !make_plan(&wishes, path, workers, settings, error)) {
        return error->code == TW_UNAVAILABLE ? TW_EXIT_WORKER_LOST : TW_EXIT_BAD_SETUP;
    }
    if (tw_log_wants(TW_LOG_WARN)) {
        tw_print_plan(stderr, &plan, plan.fits ? &planned_flags : NULL);
    }
    return plan.fits || tw_fail(error, TW_EXHAUSTED, "%s", tw_describe_shortfall(&plan).text) ? 0 : TW_EXIT_BAD_SETUP;
}

int tw_plan_command(char **words) {
    static tw_cluster_arguments arguments;
    static tw_wish_texts texts;
    const tw_flag flags[] = {
        {"--model", "-m", true, &texts.model},
        {"--ctx-size", "-c", true, &texts.context},
        {"--ubatch-size", "-ub", true, &texts.micro_batch},
        {"--cache-type-k", "-ctk", true, &texts.key_type},
        {"--cache-type-v", "-ctv", true, &texts.value_type},
        {"--threads", "-t", true, &texts.threads},
        {"--for", NULL, true, &texts.goal},
        {"--workers-only", NULL, false, &texts.workers_only},
        {"--remeasure", NULL, false, &texts.remeasure},
        {0},
    };
    tw_wishes wishes;
    tw_error error;
    if (!tw_parse_cluster_arguments(&arguments, words, flags, &error) || !tw_parse_wishes(&wishes, &texts, &error) ||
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
