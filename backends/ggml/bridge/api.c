#include "backends/ggml/bridge/api.h"

#include <dlfcn.h>
#include <string.h>

struct tw_ggml_functions tw_ggml;
struct tw_gguf_functions tw_gguf;

#define GGML_ENTRY(name) {"ggml_" #name, &tw_ggml.name},
#define GGUF_ENTRY(name) {"gguf_" #name, &tw_gguf.name},

static const struct {
    const char *symbol;
    void *member;
} ENTRIES[] = {TW_GGML_FUNCTIONS(GGML_ENTRY) TW_GGUF_FUNCTIONS(GGUF_ENTRY)};

bool tw_ggml_bind(void *library, tw_error *error) {
    for (size_t i = 0; i < TW_COUNT(ENTRIES); i++) {
        void *function = dlsym(library, ENTRIES[i].symbol);
        if (!function) {
            return tw_fail(error, TW_UNSUPPORTED, "this ggml has no %s; Tensorwire is tested with ggml 0.12 to 0.21",
                           ENTRIES[i].symbol);
        }
        memcpy(ENTRIES[i].member, &function, sizeof function);
    }
    return tw_ggml_probe(error);
}

bool tw_gguf_list_tensors(const char *path, tw_model_visitor *visit, void *context) {
    struct gguf_context *model = tw_gguf.init_from_file(path, (struct gguf_init_params){.no_alloc = true});
    bool listed = model != NULL;
    for (int64_t i = 0; listed && i < tw_gguf.get_n_tensors(model); i++) {
        listed = visit(context, tw_gguf.get_tensor_name(model, i),
                       tw_gguf.get_data_offset(model) + tw_gguf.get_tensor_offset(model, i),
                       tw_gguf.get_tensor_size(model, i));
    }
    tw_gguf.free(model);
    return listed;
}
