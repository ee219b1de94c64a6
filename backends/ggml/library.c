#include "backends/ggml/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "backends/ggml/bridge/api.h"
#include "core/file.h"
#include "core/log.h"
#include "core/text.h"

static const char *const FOLDERS[] = {
    "lib", "lib64", "bin", ".", "build/bin", "src", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"};
static const char *const FILE_NAMES[] = {"libggml.so.0", "libggml.so"};

static void forward_log(enum ggml_log_level level, const char *text, void *context) {
    (void)context;
    const int length = (int)strcspn(text, "\n");
    if (length) {
        tw_log(level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN ? TW_LOG_WARN : TW_LOG_DEBUG, "ggml: %.*s",
               length, text);
    }
}

static bool find_library(char folder[PATH_MAX], char path[PATH_MAX], const char *prefix) {
    for (size_t i = 0; i < TW_COUNT(FOLDERS); i++) {
        tw_format(folder, PATH_MAX, "%s/%s", prefix, FOLDERS[i]);
        for (size_t j = 0; j < TW_COUNT(FILE_NAMES); j++) {
            if (tw_format(path, PATH_MAX, "%s/%s", folder, FILE_NAMES[j]) && access(path, R_OK) == 0) {
                return true;
            }
        }
    }
    return false;
}

// `cmake --install` leaves libggml without a run path, so it finds its parts only if they are loaded already.
static void load_parts(const char *folder, const char *name_pattern) {
    char pattern[PATH_MAX];
    glob_t found;
    if (tw_format(pattern, sizeof pattern, "%s/%s", folder, name_pattern) && glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            dlopen(found.gl_pathv[i], RTLD_NOW);
        }
        globfree(&found);
    }
}

static bool bind_and_listen(void *library, tw_error *error) {
    if (!tw_ggml_bind(library, error)) {
        return false;
    }
    tw_ggml.log_set(forward_log, NULL);
    return true;
}

// LLVM's OpenMP registers itself in /dev/shm or /tmp, and otherwise in the environment. The sandbox leaves it the last
// way, which works, but only after two warnings that no setting turns off.
static void start_openmp_quietly(void *library) {
    int (*start)(void) = dlsym(library, "kmp_get_blocktime");
    const int log = start ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    const int nowhere = log >= 0 ? open("/dev/null", O_WRONLY | O_CLOEXEC) : -1;
    if (nowhere >= 0) {
        dup2(nowhere, STDERR_FILENO);
        start();
        dup2(log, STDERR_FILENO);
        close(nowhere);
    }
    if (log >= 0) {
        close(log);
    }
}

static bool load_from_system(tw_error *error) {
    void *library = dlopen(FILE_NAMES[0], RTLD_NOW);
    if (!library) {
        return tw_fail(error, TW_NOT_FOUND, "no llama.cpp was found; name one with --ggml DIR or $LLAMA_PREFIX");
    }
    if (!bind_and_listen(library, error)) {
        return false;
    }
    tw_ggml.backend_load_all();
    start_openmp_quietly(library);
    return true;
}

bool tw_ggml_load_library(const char *prefix, tw_error *error) {
    if (!prefix) {
        return load_from_system(error);
    }
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (!find_library(folder, path, prefix)) {
        return tw_fail(error, TW_NOT_FOUND,
                       "there is no libggml.so under %s; name a llama.cpp built with shared libraries with --ggml DIR",
                       prefix);
    }
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        load_parts(folder, "libggml-base.so*");
        load_parts(folder, "libggml-*.so*");
        library = dlopen(path, RTLD_NOW);
    }
    if (!library) {
        return tw_fail(error, TW_UNSUPPORTED, "cannot load %s", dlerror());
    }
    if (!bind_and_listen(library, error)) {
        return false;
    }
    // Backends built as modules lie beside the library, or beside the programs.
    tw_ggml.backend_load_all_from_path(folder);
    if (!tw_ggml.backend_reg_by_name("CPU") && tw_format(folder, sizeof folder, "%s/bin", prefix)) {
        tw_ggml.backend_load_all_from_path(folder);
    }
    start_openmp_quietly(library);
    return true;
}
