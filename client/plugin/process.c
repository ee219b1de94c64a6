#include "client/plugin/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

// Strings come early in a segment. GPU kernels, which can take gigabytes, come later.
#define SEARCHED_BYTES (32 * TW_MIB)

bool tw_variable_names_us(const char *variable) {
    const char *value = getenv(variable);
    return value && strstr(value, "libtensorwire.so");
}

static bool is_named(const struct dl_phdr_info *library, const char *start) {
    const char *slash = strrchr(library->dlpi_name, '/');
    return slash && strncmp(slash + 1, start, strlen(start)) == 0;
}

static int note_shared_ggml(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    return is_named(library, "libggml.so") && tw_format(path, PATH_MAX, "%s", library->dlpi_name);
}

// Programs in other languages load ggml privately, where only its file name gives it away.
void *tw_find_loaded_ggml(void) {
    char path[PATH_MAX];
    if (dl_iterate_phdr(note_shared_ggml, path)) {
        return dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    }
    return dlsym(RTLD_DEFAULT, "ggml_backend_register") ? dlopen(NULL, RTLD_LAZY) : NULL;
}

// The text of an assertion in ggml's scheduler gives it away, in stripped files too.
static int note_private_ggml(struct dl_phdr_info *library, size_t size, void *name) {
    static const char ASSERTION[] = "n_backends <= GGML_SCHED_MAX_BACKENDS";
    (void)size;
    if (is_named(library, "libggml-base.so") || is_named(library, "libtensorwire.so")) {
        return false;
    }
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum;
         segment++) {
        const void *start = (const void *)(library->dlpi_addr + segment->p_vaddr); // NOLINT(performance-no-int-to-ptr)
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem(start, TW_MIN(segment->p_filesz, SEARCHED_BYTES), ASSERTION, strlen(ASSERTION))) {
            *(const char **)name = *library->dlpi_name ? library->dlpi_name : program_invocation_name;
            return true;
        }
    }
    return false;
}

const char *tw_find_private_ggml(void) {
    const char *name = NULL;
    dl_iterate_phdr(note_private_ggml, &name);
    return name;
}

// The kernel blocks a signal while its handler runs.
bool tw_is_in_signal_handler(void) {
    static const int STOPPING[] = {SIGINT, SIGTERM, SIGHUP};
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (size_t i = 0; i < TW_COUNT(STOPPING); i++) {
        struct sigaction action;
        if (sigismember(&blocked, STOPPING[i]) && sigaction(STOPPING[i], NULL, &action) == 0 &&
            action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
            return true;
        }
    }
    return false;
}
