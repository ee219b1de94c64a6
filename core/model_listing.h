// How those who have no ggml learn what a GGUF file holds.
#pragma once

#include "core/base.h"

// Told where each tensor of a model file lies. False stops the listing.
typedef bool tw_model_visitor(void *context, const char *name, uint64_t offset, uint64_t size);

typedef bool tw_model_lister(const char *path, tw_model_visitor *visit, void *context);
