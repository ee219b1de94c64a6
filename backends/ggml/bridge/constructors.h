// Checks that the loaded ggml puts the parameters of common ops where core/ops.def says.
#pragma once

#include "core/error.h"

TW_MUST_CHECK bool tw_ggml_check_constructors(tw_error *error);
