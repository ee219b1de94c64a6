// Finds and loads an installed ggml with all of its backends.
#pragma once

#include "core/error.h"

// `prefix` is a llama.cpp installation or build tree, or NULL for the system's library path.
TW_MUST_CHECK bool tw_ggml_load_library(const char *prefix, tw_error *error);
