// The loaded ggml's ops and types as a vocabulary, and the way back to its own numbers.
#pragma once

#include "backends/ggml/bridge/dialect.h"

void tw_ggml_learn_words(void);

const tw_vocabulary *tw_ggml_vocabulary(void);

// Sets everything that `from` says by itself: no sources, view, buffer or address.
void tw_ggml_translate(struct ggml_tensor *tensor, const tw_tensor *from);
