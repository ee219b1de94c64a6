// Shows a plan, or why there is none.
#pragma once

#include <stdio.h>

#include "client/plan/flags.h"

// `flags` is NULL if the plan does not fit.
void tw_print_plan(FILE *output, const tw_plan *plan, const tw_llama_flags *flags);
TW_MUST_CHECK bool tw_print_plan_json(FILE *output, const tw_plan *plan, const tw_llama_flags *flags, tw_error *error);
