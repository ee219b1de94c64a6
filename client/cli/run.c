#include "client/cli/run.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/settings.h"
#include "core/file.h"
#include "core/text.h"

// As shells have them.
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

static bool find_program(char path[PATH_MAX], const char *name, tw_error *error) {
    if (strchr(name, '/')) {
        tw_format(path, PATH_MAX, "%s", name);
        return access(path, F_OK) == 0 || tw_fail_errno(error, "cannot run %s", name);
    }
    return tw_find_program(path, name) ||
           (tw_find_llama_prefix(path, "..") && tw_append(path, PATH_MAX, "/bin/%s", name) &&
            access(path, X_OK) == 0) ||
           tw_fail(error, TW_NOT_FOUND, "cannot find %s on PATH or under $LLAMA_PREFIX", name);
}

static bool mentions(const void *contents, size_t size, const char *text) {
    return memmem(contents, size, text, strlen(text)) != NULL;
}

// A ggml that is linked into the program is out of a plugin's reach, and the program would run locally without a word.
// The scheduler's debugging variable gives it away, in stripped programs too.
static bool check_linking(const char *path, tw_error *error) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    const size_t size = fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) ? (size_t)file.st_size : 0;
    void *contents = size > 4 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    const bool has_own_ggml = contents != MAP_FAILED && memcmp(contents, "\177ELF", 4) == 0 &&
                              !mentions(contents, TW_MIN(size, 4 * TW_MIB), "libggml-base.so") &&
                              mentions(contents, size, "GGML_SCHED_DEBUG");
    if (contents != MAP_FAILED) {
        munmap(contents, size);
    }
    if (fd >= 0) {
        close(fd);
    }
    return !has_own_ggml || tw_fail(error, TW_UNSUPPORTED,
                                    "%s has ggml linked statically; use a build with -DBUILD_SHARED_LIBS=ON", path);
}

static bool preload_plugin(tw_error *error) {
    char plugin[PATH_MAX];
    if (!tw_beside_program(plugin, "../lib/libtensorwire.so", error)) {
        return false;
    }
    setenv("GGML_BACKEND_PATH", plugin, 0);

    // LD_PRELOAD cannot hold a path with a space, but can hold a bare name that the library path leads to.
    char list[4 * PATH_MAX];
    const char *entry = plugin;
    if (strchr(plugin, ':')) {
        return tw_fail(error, TW_UNSUPPORTED, "the loader cannot use %s; move Tensorwire to a path without ':'",
                       plugin);
    }
    if (strchr(plugin, ' ')) {
        entry = strrchr(plugin, '/') + 1;
        const char *folders = getenv("LD_LIBRARY_PATH");
        tw_format(list, sizeof list, "%.*s%s%s", (int)(entry - plugin - 1), plugin, folders && *folders ? ":" : "",
                  folders ? folders : "");
        setenv("LD_LIBRARY_PATH", list, 1);
    }
    const char *others = getenv("LD_PRELOAD");
    tw_format(list, sizeof list, "%s%s%s", others ? others : "", others && *others ? ":" : "", entry);
    return setenv("LD_PRELOAD", list, 1) == 0 || tw_fail_errno(error, "cannot set LD_PRELOAD");
}

int tw_run_program(char **arguments, tw_error *error) {
    char path[PATH_MAX];
    tw_settings settings;
    if (!find_program(path, arguments[0], error)) {
        return EXIT_NOT_FOUND;
    }
    if (!tw_settings_read(&settings, error) || !check_linking(path, error) || !preload_plugin(error)) {
        return TW_EXIT_BAD_SETUP;
    }
    // With LLVM's OpenMP, ggml's idle threads spin for 200 ms, which a worker on the same machine pays for.
    setenv("KMP_BLOCKTIME", "1", 0);
    execv(path, arguments);
    tw_error_set_errno(error, "cannot run %s", path);
    return EXIT_NOT_EXECUTABLE;
}
