// A program that does not map its model hands over weights from its own memory. This module looks for those bytes in
// the GGUF files that the program has open, so that recovery need not keep a copy of the model.
#pragma once

#include "client/recovery/entry.h"
#include "core/model_listing.h"

typedef struct tw_origins tw_origins;

// NULL when memory runs out. Freeing accepts NULL.
TW_MUST_CHECK tw_origins *tw_origins_new(tw_model_lister *list_model);
void tw_origins_free(tw_origins *self);

// Call this on the program's thread, because the program may have closed the file by the time that the upload is
// traced.
void tw_origins_notice(tw_origins *self, const tw_upload *upload);

// If a file holds the very bytes of an upload of weights, the entry gets that file in place of its payload.
void tw_origins_trace(tw_origins *self, tw_entry *entry);

// Lets go of the files. They count as busy if weights have come since the last call.
void tw_origins_forget(tw_origins *self, bool even_if_busy);
