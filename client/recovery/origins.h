// A program that does not map its model hands over weights from its own memory. They are looked for in the GGUF files
// that it has open, so that recovery need not keep a copy of the model.
#pragma once

#include "client/recovery/entry.h"
#include "core/model_listing.h"

void tw_origins_start(tw_model_lister *list_model);

// If a file holds the very bytes of an upload of weights, the entry gets that file in place of its payload. The file is
// held until tw_origins_forget().
void tw_origins_trace(tw_entry *entry);
void tw_origins_forget(void);

// Only if no weights have come since the last call. The program may close its file before the last of them are traced.
void tw_origins_forget_if_idle(void);
