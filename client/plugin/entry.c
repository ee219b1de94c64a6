#include "client/plugin/entry.h"

#include "client/plugin/buffer.h"
#include "client/plugin/fatal.h"
#include "client/plugin/placement.h"
#include "client/plugin/process.h"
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

static ggml_backend_reg_t init_as_module(void) {
    return tw_ggml_offer_as_module(displace_upstream());
}

static void attach(void) {
    ggml_backend_reg_t ours = tw_registry();
    // Programs load their modules only if they find the registry empty, so it must stay empty or be complete.
    if (tw_ggml.backend_reg_count() == 0) {
        if (tw_variable_names_us("GGML_BACKEND_PATH")) {
            return;
        }
        tw_ggml.backend_load_all();
    }
    displace_upstream();
    tw_ggml.backend_register(ours);
}

static ggml_backend_dev_t find_device(const char *endpoint, uint32_t index) {
    ggml_backend_reg_t worker = tw_registry_add_worker(endpoint);
    return worker ? tw_ggml.backend_reg_dev_get(worker, index) : NULL;
}

static ggml_backend_t init_backend(const char *endpoint, uint32_t device) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    return found ? tw_backend_new(found, NULL) : NULL;
}

static ggml_backend_buffer_type_t buffer_type(const char *endpoint, uint32_t device) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    return found ? tw_ggml.backend_dev_buffer_type(found) : NULL;
}

static void device_memory(const char *endpoint, uint32_t device, size_t *free_bytes, size_t *total_bytes) {
    ggml_backend_dev_t found = find_device(endpoint, device);
    *free_bytes = *total_bytes = 0;
    if (found) {
        tw_ggml.backend_dev_memory(found, free_bytes, total_bytes);
    }
}

static void note_allocation(struct ggml_context *context) {
    tw_place_forgotten_views(context);
    tw_review_placement_again();
}

const tw_plugin_entries tw_plugin = {
    .attach = attach,
    .review_graph = tw_review_placement,
    .note_allocation = note_allocation,
    .init_as_module = init_as_module,
    .registry = tw_registry,
    .add_server = tw_registry_add_worker,
    .init_backend = init_backend,
    .is_ours = tw_backend_is_ours,
    .buffer_type = buffer_type,
    .device_memory = device_memory,
};
