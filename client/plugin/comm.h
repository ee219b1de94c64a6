// ggml's `ggml_backend_comm_*` functions, with which a tensor split sums a tensor across its devices.
#pragma once

// Returns the function of that name, or NULL.
void *tw_comm_function(const char *name);
