// What plugin.so offers to the loader, libtensorwire.so. Both come from one build.
#pragma once

#include <ggml-backend.h>

#include "core/base.h"

typedef struct {
    // Adds the workers' devices to ggml's list, unless ggml is about to load us as a module.
    void (*attach)(void);

    // Told of each graph that the program is about to compute, on whichever devices.
    void (*review_graph)(struct ggml_cgraph *graph);

    // Told of each context whose tensors ggml has just allocated.
    void (*note_allocation)(struct ggml_context *context);

    ggml_backend_reg_t (*init_as_module)(void);

    // ggml-rpc.h, for programs that call it directly.
    ggml_backend_reg_t (*registry)(void);
    ggml_backend_reg_t (*add_server)(const char *endpoint);
    ggml_backend_t (*init_backend)(const char *endpoint, uint32_t device);
    bool (*is_ours)(ggml_backend_t backend);
    ggml_backend_buffer_type_t (*buffer_type)(const char *endpoint, uint32_t device);
    void (*device_memory)(const char *endpoint, uint32_t device, size_t *free_bytes, size_t *total_bytes);
} tw_plugin_entries;

#define TW_PLUGIN_FILE "tensorwire/plugin.so" // from the loader's folder
#define TW_PLUGIN_SYMBOL "tw_plugin"
TW_EXPORT extern const tw_plugin_entries tw_plugin;
