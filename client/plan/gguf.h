// Reads a model's outline with ggml's GGUF library, which must have been loaded.
#pragma once

#include "client/plan/model.h"
#include "core/error.h"

// For a model in several files, `path` is the first.
TW_MUST_CHECK bool tw_read_model(tw_model *model, const char *path, tw_error *error);
