#include "core/file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"

bool tw_write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        done += (size_t)TW_MAX(written, 0);
    }
    return true;
}

bool tw_read_at(int fd, void *data, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0) {
            errno = ENODATA;
            return false;
        }
        if (got < 0 && errno != EINTR) {
            return false;
        }
        done += (size_t)TW_MAX(got, 0);
    }
    return true;
}

bool tw_check_descriptors(size_t count, tw_error *error) {
    int fds[16];
    assert(count <= TW_COUNT(fds));
    size_t opened = 0;
    while (opened < count && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0) {
        opened++;
    }
    const bool enough = opened == count || tw_fail_errno(error, "short of file descriptors");
    while (opened) {
        close(fds[--opened]);
    }
    return enough;
}

long tw_read_text(const char *path, char *text, size_t capacity) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return -1;
    }
    size_t length = 0;
    ssize_t got;
    while ((got = read(fd, text + length, capacity - 1 - length)) > 0) {
        length += (size_t)got;
    }
    const int cause = errno;
    close(fd);
    errno = cause;
    text[length] = '\0';
    return got < 0 ? -1 : (long)length;
}

// Of this process's user if `name` is empty. NULL if it is not known.
static const char *home_of(const char *name, char storage[PATH_MAX]) {
    const char *home = *name ? NULL : getenv("HOME");
    if (home && *home) {
        return home;
    }
    struct passwd entry, *user = NULL;
    if (*name) {
        getpwnam_r(name, &entry, storage, PATH_MAX, &user);
    } else {
        getpwuid_r(getuid(), &entry, storage, PATH_MAX, &user);
    }
    return user ? user->pw_dir : NULL;
}

bool tw_expand_path(char path[PATH_MAX], const char *given, tw_error *error) {
    const char *rest = given + strcspn(given, "/"), *home = NULL;
    char name[256], storage[PATH_MAX];
    if (*given == '~' && access(given, F_OK) != 0 &&
        tw_format(name, sizeof name, "%.*s", (int)(rest - given - 1), given + 1)) {
        home = home_of(name, storage);
    }
    return tw_format(path, PATH_MAX, "%s%s", home ? home : "", home ? rest : given) ||
           tw_fail(error, TW_INVALID, "the path is too long: %s", given);
}

bool tw_make_folders(const char *path, tw_error *error) {
    char partial[PATH_MAX];
    if (!tw_format(partial, sizeof partial, "%s/", path)) {
        return tw_fail(error, TW_INVALID, "the path is too long: %s", path);
    }
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0700) != 0 && errno != EEXIST) {
            return tw_fail_errno(error, "cannot create %s", partial);
        }
        *slash = '/';
    }
    return true;
}

static bool user_folder(char path[PATH_MAX], const char *variable, const char *below_home, tw_error *error) {
    const char *base = getenv(variable);
    if (base && base[0] == '/') {
        tw_format(path, PATH_MAX, "%s/tensorwire", base);
        return true;
    }
    char storage[PATH_MAX];
    const char *home = home_of("", storage);
    if (!home) {
        return tw_fail(error, TW_NOT_FOUND, "neither %s nor HOME is set", variable);
    }
    tw_format(path, PATH_MAX, "%s/%s/tensorwire", home, below_home);
    return true;
}

bool tw_config_folder(char path[PATH_MAX], tw_error *error) {
    return user_folder(path, "XDG_CONFIG_HOME", ".config", error);
}

bool tw_cache_folder(char path[PATH_MAX], tw_error *error) {
    return user_folder(path, "XDG_CACHE_HOME", ".cache", error);
}

bool tw_key_path(char path[PATH_MAX], const char *named, tw_error *error) {
    named = named ? named : getenv("TENSORWIRE_KEY_FILE");
    if (named && *named) {
        return tw_expand_path(path, named, error);
    }
    if (!tw_config_folder(path, error)) {
        return false;
    }
    tw_append(path, PATH_MAX, "/key");
    return true;
}

bool tw_beside_program(char path[PATH_MAX], const char *relative, tw_error *error) {
    char program[PATH_MAX] = {0};
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) {
        return tw_fail_errno(error, "cannot tell where this program is installed");
    }
    char joined[PATH_MAX];
    tw_format(joined, sizeof joined, "%s/%s", dirname(program), relative);
    return realpath(joined, path) || tw_fail_errno(error, "%s", joined);
}

bool tw_find_program(char path[PATH_MAX], const char *name) {
    for (const char *rest = getenv("PATH"); rest && *rest;) {
        const size_t length = strcspn(rest, ":");
        char joined[PATH_MAX];
        struct stat file;
        tw_error ignored;
        if (tw_format(joined, sizeof joined, "%.*s/%s", length ? (int)length : 1, length ? rest : ".", name) &&
            tw_expand_path(path, joined, &ignored) && stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
            access(path, X_OK) == 0) {
            return true;
        }
        rest += length + (rest[length] == ':');
    }
    return false;
}

// The folder of a program on PATH, or the one above it if that is named bin.
static bool find_prefix_of(char path[PATH_MAX], const char *name) {
    char program[PATH_MAX], resolved[PATH_MAX];
    if (!tw_find_program(program, name) || !realpath(program, resolved)) {
        return false;
    }
    char *folder = dirname(resolved);
    const bool in_bin = strcmp(strrchr(folder, '/'), "/bin") == 0;
    return tw_format(path, PATH_MAX, "%s", in_bin ? dirname(folder) : folder);
}

static bool has_ggml(const char *prefix) {
    char pattern[PATH_MAX];
    glob_t found;
    tw_format(pattern, sizeof pattern, "%s/{,bin/,lib*/,lib/*/}libggml.so*", prefix);
    const bool has = glob(pattern, GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return has;
}

bool tw_find_llama_prefix(char path[PATH_MAX], const char *build_folder) {
    const char *named = getenv("LLAMA_PREFIX");
    tw_error ignored;
    if (named && *named) {
        return tw_expand_path(path, named, &ignored);
    }
    // A program named llama may be the installer's static one, or another project's.
    if (find_prefix_of(path, "llama-cli") || find_prefix_of(path, "llama-server") ||
        (find_prefix_of(path, "llama") && has_ggml(path))) {
        return true;
    }
    char installed[PATH_MAX];
    tw_format(installed, sizeof installed, "%s/../.deps/llama", build_folder);
    return tw_beside_program(path, installed, &ignored);
}
