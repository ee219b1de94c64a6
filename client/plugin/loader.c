// libtensorwire.so, which `tensorwire run` preloads. It needs nothing but libc, and loads the plugin itself only once
// the program's ggml is there. The plugin's OpenSSL, ZeroMQ and libstdc++ would otherwise be loaded first, and take the
// place of the newer ones that the program brings.
//
// The way in depends on how the program got its ggml:
//
//   - linked to it: the constructor attaches us, since nothing else would before llama.cpp parses --rpc;
//   - loaded later, as bindings do: we stand before the functions that count backends and devices, and attach then;
//   - with backends as modules: ggml finds ggml_backend_init() through GGML_BACKEND_PATH;
//   - with upstream's RPC backend linked in: our ggml_backend_rpc_* functions take the place of its own.
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/plugin/entry.h"
#include "client/plugin/process.h"
#include "client/settings.h"
#include "core/log.h"
#include "core/text.h"

static const tw_plugin_entries *_Atomic entries;

static void load(void) {
    Dl_info self;
    char resolved[PATH_MAX], path[PATH_MAX] = TW_PLUGIN_FILE;
    if (dladdr(&entries, &self) && realpath(self.dli_fname, resolved)) {
        tw_format(path, sizeof path, "%s/" TW_PLUGIN_FILE, dirname(resolved));
    }
    void *library = dlopen(path, RTLD_NOW);
    entries = library ? dlsym(library, TW_PLUGIN_SYMBOL) : NULL;
    if (entries == NULL) {
        tw_log(TW_LOG_ERROR, "cannot load the plugin: %s", dlerror());
        _exit(TW_EXIT_BAD_SETUP);
    }
}

static const tw_plugin_entries *plugin(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return entries;
}

// A preloaded library also lands in shells and other children that have no ggml. There it does nothing.
__attribute__((constructor)) static void attach(void) {
    // The lock is recursive because attaching makes ggml count its backends.
    static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static bool has_begun;
    pthread_mutex_lock(&lock);
    if (!has_begun && tw_variable_names_us("LD_PRELOAD") && tw_find_loaded_ggml()) {
        has_begun = true;
        plugin()->attach();
    }
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void warn_about_private_ggml(void) {
    const char *workers = getenv("TENSORWIRE_RPC");
    const char *owner = !entries && workers && *workers ? tw_find_private_ggml() : NULL;
    if (owner) {
        tw_log(TW_LOG_WARN,
               "the workers of TENSORWIRE_RPC were not used: %s has a ggml of its own linked in, which no plugin can "
               "reach. Use a llama.cpp with shared libraries: a release tarball, a distribution's or conda-forge's "
               "package, llama-cpp-python, or a build with -DBUILD_SHARED_LIBS=ON",
               owner);
    }
}

// ---- ggml's own functions, which we stand before

// The function that `caller` would have reached without us. A library that was loaded privately has a scope of its own.
static void *next_function(const char *name, const void *caller) {
    Dl_info owner;
    void *function = dlsym(RTLD_NEXT, name);
    void *library = !function && dladdr(caller, &owner) ? dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library) {
        function = dlsym(library, name);
        dlclose(library);
    }
    // The caller is out of sight after a tail call.
    if (!function && (library = tw_find_loaded_ggml())) {
        function = dlsym(library, name);
    }
    if (!function) {
        tw_log(TW_LOG_ERROR, "this program calls %s, but has no ggml that defines it", name);
        _exit(TW_EXIT_BAD_SETUP);
    }
    return function;
}

#define NEXT(function) ((__typeof__(function) *)next_function(#function, __builtin_return_address(0)))

TW_EXPORT size_t ggml_backend_reg_count(void) {
    attach();
    return NEXT(ggml_backend_reg_count)();
}

TW_EXPORT size_t ggml_backend_dev_count(void) {
    attach();
    return NEXT(ggml_backend_dev_count)();
}

// A device hears nothing of the graphs that run without it.
TW_EXPORT enum ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched,
                                                                  struct ggml_cgraph *graph) {
    if (entries) {
        entries->review_graph(graph);
    }
    return NEXT(ggml_backend_sched_graph_compute_async)(sched, graph);
}

TW_EXPORT struct ggml_backend_buffer *ggml_backend_alloc_ctx_tensors_from_buft(struct ggml_context *ctx,
                                                                               ggml_backend_buffer_type_t buft) {
    ggml_backend_buffer_t buffer = NEXT(ggml_backend_alloc_ctx_tensors_from_buft)(ctx, buft);
    if (buffer && entries) {
        entries->note_allocation(ctx);
    }
    return buffer;
}

// ---- A module of ggml's, and ggml-rpc.h

TW_EXPORT ggml_backend_reg_t ggml_backend_init(void) {
    return plugin()->init_as_module();
}

TW_EXPORT ggml_backend_reg_t ggml_backend_rpc_reg(void) {
    return plugin()->registry();
}

TW_EXPORT ggml_backend_reg_t ggml_backend_rpc_add_server(const char *endpoint) {
    return plugin()->add_server(endpoint);
}

TW_EXPORT ggml_backend_t ggml_backend_rpc_init(const char *endpoint, uint32_t device) {
    return plugin()->init_backend(endpoint, device);
}

TW_EXPORT bool ggml_backend_is_rpc(ggml_backend_t backend) {
    return entries && entries->is_ours(backend);
}

TW_EXPORT ggml_backend_buffer_type_t ggml_backend_rpc_buffer_type(const char *endpoint, uint32_t device) {
    return plugin()->buffer_type(endpoint, device);
}

TW_EXPORT void ggml_backend_rpc_get_device_memory(const char *endpoint, uint32_t device, size_t *free, size_t *total) {
    plugin()->device_memory(endpoint, device, free, total);
}
