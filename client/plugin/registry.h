// The ggml registry named "RPC", which llama.cpp asks to add each worker of --rpc.
#pragma once

#include "client/plugin/remote.h"

// The first call reads the settings, binds the loaded ggml and connects to the workers of TENSORWIRE_RPC. A failure
// ends the process, here and below: carrying on would run the model locally, unasked.
ggml_backend_reg_t tw_registry(void);

// A registry of the worker's devices, the same one each time; NULL for a blank address.
ggml_backend_reg_t tw_registry_add_worker(const char *address);

// The devices of all workers so far, by the number in their names. NULL past the last.
tw_remote *tw_registry_remote(size_t number);
