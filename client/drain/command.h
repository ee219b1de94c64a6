#pragma once

#include "client/settings.h"
#include "proto/address.h"

// Asks the worker's clients to move, and waits until they have. With `undo`, lets the worker take work again. Returns
// the status to exit with.
int tw_drain_worker(const tw_address *worker, const tw_settings *settings, bool undo);
