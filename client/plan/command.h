#pragma once

#include "client/plan/flags.h"

// For `tensorwire run --plan`: shows the plan on standard error, and gives the flags to put after the program's own.
// They last as long as the process. `texts` holds the planner's own options. Returns 0, or the status to exit with.
int tw_plan_for_program(const tw_llama_flags **flags, tw_wish_texts *texts, const char *path, char *const *arguments,
                        const tw_worker_list *workers, const tw_settings *settings, tw_error *error);
