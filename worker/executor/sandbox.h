// Confines the executor before it loads a driver or reads a client's bytes. docs/security.md lists what it stops.
#pragma once

#include "core/error.h"

typedef struct {
    const char *writable_folders[2]; // or NULL
    const char *secret_file;         // made unreadable; or NULL
} tw_sandbox;

// Whether this kernel can restrict files. System calls are restricted either way.
bool tw_sandbox_restricts_files(void);

// Call while the process has one thread.
TW_MUST_CHECK bool tw_sandbox_enter(const tw_sandbox *sandbox, tw_error *error);
