#include "backends/ggml/bridge/api.h"

#include <dlfcn.h>
#include <string.h>

#include "backends/ggml/bridge/constructors.h"
#include "backends/ggml/bridge/graph.h"
#include "backends/ggml/bridge/layout.h"
#include "core/text.h"

struct tw_ggml_functions tw_ggml;
struct tw_gguf_functions tw_gguf;
struct tw_ggml_newer_functions tw_ggml_newer;

#define GGML_ENTRY(name) {"ggml_" #name, &tw_ggml.name},
#define GGUF_ENTRY(name) {"gguf_" #name, &tw_gguf.name},

static const struct {
    const char *symbol;
    void *member;
} ENTRIES[] = {TW_GGML_FUNCTIONS(GGML_ENTRY) TW_GGUF_FUNCTIONS(GGUF_ENTRY)};

static void *bound_library;

void *tw_ggml_find(const char *symbol) {
    return dlsym(bound_library, symbol);
}

static bool find_functions(tw_error *error) {
    for (size_t i = 0; i < TW_COUNT(ENTRIES); i++) {
        void *function = tw_ggml_find(ENTRIES[i].symbol);
        if (!function) {
            return tw_fail(error, TW_UNSUPPORTED, "it has no %s", ENTRIES[i].symbol);
        }
        memcpy(ENTRIES[i].member, &function, sizeof function);
    }
    tw_ggml_newer.op_alloc_size_may_expand = tw_ggml_find("ggml_op_alloc_size_may_expand");
    if (!tw_ggml_newer.op_alloc_size_may_expand) {
        tw_ggml_newer.op_alloc_size_may_expand =
            tw_ggml_find("ggml_backend_op_alloc_size_may_expand"); // its first name
    }
    return true;
}

// Tensors come first, since the other checks hand some to ggml.
bool tw_ggml_bind(void *library, tw_error *error) {
    bound_library = library;
    if (find_functions(error) && tw_ggml_check_graphs(error) && tw_ggml_check_constructors(error) &&
        tw_ggml_find_layouts(error)) {
        return true;
    }
    tw_error_prefix(error, "Tensorwire " TW_VERSION " cannot use ggml %s",
                    tw_ggml.version ? tw_ggml.version() : "of this age");
    tw_append(error->message, sizeof error->message,
              "; use a llama.cpp with ggml " TW_GGML_TESTED ", or upgrade Tensorwire");
    return false;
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
