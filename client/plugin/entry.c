// The ways into the plugin. Which one a program takes depends on how its ggml was built:
//
//   - backends linked in: the constructor registers us, since nothing else would before llama.cpp parses --rpc;
//   - backends as modules, or ggml loaded later: ggml finds ggml_backend_init() through GGML_BACKEND_PATH;
//   - upstream's RPC backend linked in: being preloaded, our ggml_backend_rpc_* functions take the place of its own.
#include <stdlib.h>
#include <string.h>

#include "client/plugin/fatal.h"
#include "client/plugin/registry.h"
#include "client/plugin/remote.h"

// Returns our registry, having made way for it.
static ggml_backend_reg_t displace_upstream(void) {
    ggml_backend_reg_t ours = tw_registry();
    ggml_backend_reg_t rival = tw_ggml.backend_reg_by_name("RPC");
    if (rival && rival != ours) {
        tw_ggml.backend_unload(rival);
        rival = tw_ggml.backend_reg_by_name("RPC");
    }
    if (rival && rival != ours) {
        tw_stop(TW_EXIT_BAD_SETUP, &(tw_error){TW_UNSUPPORTED, "this program's own RPC backend cannot be replaced; "
                                                               "build llama.cpp with -DGGML_RPC=OFF"});
    }
    return ours;
}

TW_EXPORT ggml_backend_reg_t ggml_backend_init(void) {
    return displace_upstream();
}

static bool is_named_in(const char *variable) {
    const char *value = getenv(variable);
    return value && strstr(value, "libtensorwire.so");
}

// A preloaded library also lands in shells and other children that have no ggml. There it does nothing.
__attribute__((constructor)) static void register_with_ggml(void) {
    if (!is_named_in("LD_PRELOAD") || !tw_find_loaded_ggml()) {
        return;
    }
    ggml_backend_reg_t ours = tw_registry();
    // Programs load their modules only if they find the registry empty, so it must stay empty or be complete.
    if (tw_ggml.backend_reg_count() == 0) {
        if (is_named_in("GGML_BACKEND_PATH")) {
            return;
        }
        tw_ggml.backend_load_all();
    }
    displace_upstream();
    tw_ggml.backend_register(ours);
}

// ---- ggml-rpc.h, for programs that call it directly

static ggml_backend_dev_t find_device(const char *endpoint, uint32_t index) {
    ggml_backend_reg_t worker = tw_registry_add_worker(endpoint);
    return worker ? worker->get_device(worker, index) : NULL;
}

TW_EXPORT ggml_backend_reg_t ggml_backend_rpc_reg(void) {
    return tw_registry();
}

TW_EXPORT ggml_backend_reg_t ggml_backend_rpc_add_server(const char *endpoint) {
    return tw_registry_add_worker(endpoint);
}

TW_EXPORT ggml_backend_t ggml_backend_rpc_init(const char *endpoint, uint32_t device) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    return found ? tw_backend_new(found, NULL) : NULL;
}

TW_EXPORT bool ggml_backend_is_rpc(ggml_backend_t backend) {
    return tw_backend_is_ours(backend);
}

TW_EXPORT ggml_backend_buffer_type_t ggml_backend_rpc_buffer_type(const char *endpoint, uint32_t device) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    return found ? found->get_buffer_type(found) : NULL;
}

TW_EXPORT void ggml_backend_rpc_get_device_memory(const char *endpoint, uint32_t device, size_t *free, size_t *total) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    *free = *total = 0;
    if (found) {
        found->get_memory(found, free, total);
    }
}
