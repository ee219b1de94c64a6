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
