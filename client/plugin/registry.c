#include "client/plugin/registry.h"

#include <dlfcn.h>
#include <link.h>
#include <openssl/crypto.h>
#include <string.h>
#include <unistd.h>

#include "client/link/trace.h"
#include "client/plugin/fatal.h"
#include "client/plugin/remote.h"
#include "client/recovery/recovery.h"
#include "client/worker_list.h"
#include "core/log.h"
#include "core/text.h"

// A registry lists a run of `remotes`.
typedef struct {
    struct ggml_backend_reg ggml;
    char name[TW_MAX_HOST + 16];
    size_t first;
    size_t count;
} registry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tw_settings settings;
static pid_t owner; // of the links; a forked child has none of their threads
static tw_remote *remotes[TW_MAX_WORKERS * TW_MAX_DEVICES];
static size_t remote_count;
static registry registries[TW_MAX_WORKERS + 1]; // "RPC" itself, then one per link

static const char *get_name(ggml_backend_reg_t ggml) {
    return ((registry *)ggml->context)->name;
}

static size_t get_device_count(ggml_backend_reg_t ggml) {
    return ((registry *)ggml->context)->count;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t ggml, size_t index) {
    const registry *self = ggml->context;
    return index < self->count ? &remotes[self->first + index]->device : NULL;
}

static void *get_function(ggml_backend_reg_t ggml, const char *name) {
    (void)ggml;
    return strcmp(name, "ggml_backend_rpc_add_server") == 0 ? (void *)tw_registry_add_worker : NULL;
}

static void init_registry(registry *self) {
    self->ggml =
        (struct ggml_backend_reg){TW_GGML_API_VERSION, get_name, get_device_count, get_device, get_function, self};
    self->first = remote_count;
}

static void prepare_first_link(void) {
    tw_error error;
    if (settings.insecure) {
        tw_log(TW_LOG_WARN, "--insecure: weights, prompts and answers cross the network as plain text");
    }
    if (settings.trace_path && !tw_trace_start(settings.trace_path, &error)) {
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    // Our threads may still be hashing while the program runs its exit handlers.
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    if (settings.recovery && !tw_recovery_start(&settings, tw_gguf_list_tensors, &error)) {
        tw_stop(error.code == TW_INVALID || error.code == TW_NOT_FOUND ? TW_EXIT_BAD_SETUP : TW_EXIT_WORKER_LOST,
                &error);
    }
    tw_remember_terminal();
    owner = getpid();
}

static registry *add_worker(const char *text) {
    tw_error error;
    tw_address address;
    tw_link *link;
    if (!tw_address_parse(&address, text, TW_DEFAULT_PORT, &error)) {
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    if (!owner) {
        prepare_first_link();
    }
    if (!tw_link_open(&link, &address, &settings, tw_ggml_identify().text, &error)) {
        tw_stop(TW_EXIT_WORKER_LOST, &error);
    }
    registry *self = &registries[link->number];
    if (self->count == 0) {
        init_registry(self);
        tw_format(self->name, sizeof self->name, "RPC[%s]", address.text);
    }
    for (; self->count < link->stream_count; self->count++, remote_count++) {
        if (!(remotes[remote_count] = tw_remote_new(link->streams[self->count], remote_count, &registries[0].ggml))) {
            tw_stop(TW_EXIT_WORKER_LOST, &(tw_error){TW_EXHAUSTED, "out of memory"});
        }
    }
    return self;
}

static bool is_blank(const char *text) {
    return text[strspn(text, " \t\r\n")] == '\0';
}

ggml_backend_reg_t tw_registry_add_worker(const char *address) {
    tw_registry();
    pthread_mutex_lock(&lock);
    ggml_backend_reg_t added = is_blank(address) ? NULL : &add_worker(address)->ggml;
    pthread_mutex_unlock(&lock);
    return added;
}

static void add_workers_of_list(const char *text) {
    static tw_worker_list list;
    tw_error error;
    if (!tw_worker_list_add(&list, text, &error)) {
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    for (size_t i = 0; i < list.count; i++) {
        add_worker(list.addresses[i].text);
    }
}

static int note_library(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    const char *slash = strrchr(library->dlpi_name, '/');
    return slash && strncmp(slash, "/libggml.so", 11) == 0 && tw_format(path, PATH_MAX, "%s", library->dlpi_name);
}

// Programs in other languages load ggml privately, where only its file name gives it away.
void *tw_find_loaded_ggml(void) {
    char path[PATH_MAX];
    if (dl_iterate_phdr(note_library, path)) {
        return dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    }
    return dlsym(RTLD_DEFAULT, "ggml_backend_register") ? dlopen(NULL, RTLD_LAZY) : NULL;
}

static void start(void) {
    tw_error error;
    void *library = tw_find_loaded_ggml();
    if (!tw_settings_read(&settings, &error) ||
        !(library || tw_fail(&error, TW_UNSUPPORTED, "this program's ggml is not a shared library")) ||
        !tw_ggml_bind(library, &error)) {
        tw_stop(TW_EXIT_BAD_SETUP, &error);
    }
    init_registry(&registries[0]);
    tw_format(registries[0].name, sizeof registries[0].name, "RPC");
    if (settings.workers) {
        add_workers_of_list(settings.workers);
    }
    registries[0].count = remote_count;
}

ggml_backend_reg_t tw_registry(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return &registries[0].ggml;
}

// After the program's own exit handlers and destructors, which may still use its devices.
__attribute__((destructor)) static void stop(void) {
    if (owner == getpid()) {
        tw_links_close();
        tw_trace_finish();
    }
}
