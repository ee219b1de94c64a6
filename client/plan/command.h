#pragma once

#include "client/plan/flags.h"

// For `tensorwire plan`: prints the plan, or what is missing for one, on standard output, and sets the status to exit
// with. Returns false if the planning itself fails.
TW_MUST_CHECK bool tw_show_plan(const tw_plan_options *options, const tw_worker_list *workers,
                                const tw_settings *settings, bool json, int *status, tw_error *error);

// For `tensorwire run --plan`: shows the plan on standard error, and gives the flags to put after the program's own.
// They last as long as the process. `texts` holds the planner's own options. Returns 0, or the status to exit with.
int tw_plan_for_program(const tw_llama_flags **flags, tw_plan_option_texts *texts, const char *path,
                        char *const *arguments, const tw_worker_list *workers, const tw_settings *settings,
                        tw_error *error);
