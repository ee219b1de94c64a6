// A program that does not map its model hands over weights from its own memory. They are looked for in the GGUF files
// that it has open, so that recovery need not keep a copy of the model.
#pragma once

#include "client/recovery/entry.h"
#include "core/model_listing.h"

void tw_origins_start(tw_model_lister *list_model);

// On the program's thread, since it may have closed the file by the time that the upload is traced.
void tw_origins_notice(const tw_upload *upload);

// If a file holds the very bytes of an upload of weights, the entry gets that file in place of its payload.
void tw_origins_trace(tw_entry *entry);

// Lets go of the files. They are busy if weights have come since the last call.
void tw_origins_forget(bool even_if_busy);
