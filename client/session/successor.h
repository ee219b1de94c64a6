// Decides whether one device can take the place of another. The program has laid out its tensors and numbered its ops
// and types for the first device, and will never ask again.
#pragma once

#include "client/session/handshake.h"

// Whether a successor that has passed tw_check_successor() needs a Renumber before any other command.
bool tw_must_renumber(const tw_remote_info *earlier, const tw_remote_info *successor);

// A message with the storage that it points to. It also points into `earlier`, so neither may move.
typedef struct {
    Tw__Renumber message;
    uint32_t ops[TW_MAX_OPS];
    uint32_t types[TW_MAX_TYPES];
    char *lacking_ops[TW_MAX_OPS];
    char *lacking_types[TW_MAX_TYPES];
} tw_renumber_message;

void tw_renumber_to_message(tw_renumber_message *storage, const tw_remote_info *earlier,
                            const tw_remote_info *successor);

// Tells the program to keep off the ops and types that the successor lacks, until there is another successor.
void tw_withdraw_lacks(const tw_remote_info *earlier, const tw_remote_info *successor);
