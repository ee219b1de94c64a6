// What the user tells the client through the environment.
#pragma once

#include "proto/protocol.h"

// How a program ends when it cannot go on: EX_UNAVAILABLE and EX_CONFIG of sysexits.h.
#define TW_EXIT_WORKER_LOST 69
#define TW_EXIT_BAD_SETUP 78

typedef struct {
    int64_t timeout;          // TENSORWIRE_TIMEOUT
    bool insecure;            // TENSORWIRE_INSECURE
    Tw__Encoding activations; // TENSORWIRE_ACTIVATIONS
    const char *trace_path;   // TENSORWIRE_TRACE, or NULL
    const char *workers;      // TENSORWIRE_RPC, or NULL

    bool recovery;               // TENSORWIRE_RECOVERY
    const char *spares;          // TENSORWIRE_SPARES, or NULL
    int64_t checkpoint_interval; // TENSORWIRE_CHECKPOINT
    uint64_t journal_limit;      // TENSORWIRE_JOURNAL
} tw_settings;

// Also starts the log.
TW_MUST_CHECK bool tw_settings_read(tw_settings *settings, tw_error *error);
