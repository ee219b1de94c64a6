// What can be found out about the process that we have been loaded into.
#pragma once

#include "core/base.h"

// Whether the environment variable lists libtensorwire.so.
bool tw_variable_names_us(const char *variable);

// A dlopen() handle of the libggml in this process, or NULL.
void *tw_find_loaded_ggml(void);

// The file name of a program or library in this process that has ggml linked into it, or NULL.
const char *tw_find_private_ggml(void);

// Whether this thread is handling a signal that asks the program to stop. It may then have been interrupted anywhere,
// so it must take no lock of ours and wait for nothing.
bool tw_is_in_signal_handler(void);
