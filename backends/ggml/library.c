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

#define NEWEST_SONAME 9

// Where installations, build trees and distributions keep libraries, as patterns.
static const char *const FOLDERS[] = {
    "lib", "lib64", "bin", ".", "build/bin", "src", "lib/*-linux-gnu", "lib/*-linux-gnu/ggml", "lib/*-linux-gnu/llama"};

// One file of a llama.cpp.
typedef struct {
    char folder[PATH_MAX];
    char suffix[8]; // ".so.1"
    char path[PATH_MAX];
} found_library;

static void forward_log(enum ggml_log_level level, const char *text, void *context) {
    (void)context;
    const int length = (int)strcspn(text, "\n");
    if (length) {
        tw_log(level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN ? TW_LOG_WARN : TW_LOG_DEBUG, "ggml: %.*s",
               length, text);
    }
}

// Calls `visit` with each match until it returns true. `folder` is no pattern, whatever characters it has.
static bool find_files(const char *folder, const char *pattern, bool (*visit)(const char *path, void *context),
                       void *context) {
    char whole[2 * PATH_MAX] = "";
    for (const char *letter = folder; *letter; letter++) {
        tw_append(whole, sizeof whole, strchr("*?[\\", *letter) ? "\\%c" : "%c", *letter);
    }
    glob_t found;
    if (!tw_append(whole, sizeof whole, "/%s", pattern) || glob(whole, 0, NULL, &found) != 0) {
        return false;
    }
    bool done = false;
    for (size_t i = 0; i < found.gl_pathc && !done; i++) {
        done = visit(found.gl_pathv[i], context);
    }
    globfree(&found);
    return done;
}

static bool keep_if_readable(const char *path, void *context) {
    found_library *library = context;
    return access(path, R_OK) == 0 && tw_format(library->path, sizeof library->path, "%s", path) &&
           tw_format(library->folder, sizeof library->folder, "%.*s", (int)(strrchr(path, '/') - path), path);
}

// ".so.9" down to ".so.0", and ".so" for -1.
static void make_suffix(found_library *library, int soname) {
    tw_format(library->suffix, sizeof library->suffix, soname < 0 ? ".so" : ".so.%d", soname);
}

static bool find_library(found_library *library, const char *prefix, const char *name) {
    for (size_t i = 0; i < TW_COUNT(FOLDERS); i++) {
        for (int soname = NEWEST_SONAME; soname >= -1; soname--) {
            char pattern[64];
            make_suffix(library, soname);
            tw_format(pattern, sizeof pattern, "%s/%s%s", FOLDERS[i], name, library->suffix);
            if (find_files(prefix, pattern, keep_if_readable, library)) {
                return true;
            }
        }
    }
    return false;
}

static bool load_part(const char *path, void *context) {
    (void)context;
    dlopen(path, RTLD_NOW);
    return false;
}

// `cmake --install` and pip leave libggml without a run path, so it finds its parts only if they are loaded already.
static void *open_library(const found_library *library) {
    static const char *const PARTS[] = {"libggml-base", "libggml-*"};
    void *handle = dlopen(library->path, RTLD_NOW);
    for (size_t i = 0; !handle && i < TW_COUNT(PARTS); i++) {
        char pattern[32];
        tw_format(pattern, sizeof pattern, "%s%s", PARTS[i], library->suffix);
        find_files(library->folder, pattern, load_part, NULL);
        handle = dlopen(library->path, RTLD_NOW);
    }
    return handle;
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

static void *open_from_system(tw_error *error) {
    found_library library;
    for (int soname = NEWEST_SONAME; soname >= 0; soname--) {
        make_suffix(&library, soname);
        tw_format(library.path, sizeof library.path, "libggml%s", library.suffix);
        void *handle = dlopen(library.path, RTLD_NOW);
        if (handle) {
            return handle;
        }
    }
    tw_error_set(error, TW_NOT_FOUND, "no llama.cpp was found; name one with --ggml DIR or $LLAMA_PREFIX");
    return NULL;
}

// Where ggml is a package of its own, as in Homebrew, libllama leads to it.
static void *open_from_prefix(found_library *library, const char *prefix, tw_error *error) {
    if (!find_library(library, prefix, "libggml") && !find_library(library, prefix, "libllama")) {
        tw_error_set(error, TW_NOT_FOUND,
                     "there is no libggml.so under %s; name a llama.cpp built with shared libraries with --ggml DIR",
                     prefix);
        return NULL;
    }
    void *handle = open_library(library);
    if (!handle) {
        tw_error_set(error, TW_UNSUPPORTED, "cannot load %s", dlerror());
    }
    return handle;
}

// Backends built as modules lie beside the library, beside the programs, or in a folder that a distribution has
// compiled into ggml. Every build has one for the CPU.
static void load_backends(const char *prefix, const found_library *library) {
    if (prefix) {
        char programs[PATH_MAX];
        tw_ggml.backend_load_all_from_path(library->folder);
        if (!tw_ggml.backend_reg_by_name("CPU") && tw_format(programs, sizeof programs, "%s/bin", prefix)) {
            tw_ggml.backend_load_all_from_path(programs);
        }
    }
    if (!prefix || !tw_ggml.backend_reg_by_name("CPU")) {
        tw_ggml.backend_load_all();
    }
}

bool tw_ggml_load_library(const char *prefix, tw_error *error) {
    found_library library;
    void *handle = prefix ? open_from_prefix(&library, prefix, error) : open_from_system(error);
    if (!handle || !bind_and_listen(handle, error)) {
        return false;
    }
    load_backends(prefix, &library);
    start_openmp_quietly(handle);
    return true;
}
