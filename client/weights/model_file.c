#include "client/weights/model_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/weights/digest_memo.h"
#include "core/clock.h"
#include "core/file.h"
#include "core/list.h"
#include "core/memory.h"
#include "core/text.h"

struct tw_model_file {
    tw_item item;
    char path[PATH_MAX];
    struct stat seen;
    size_t users;
    int fd; // open while there are users
    tw_digest_memo memo;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tw_list files;

typedef struct {
    uint64_t start;
    uint64_t end;
    bool is_shared_and_read_only;
    uint64_t offset;
    uint64_t inode;
    const char *path;
} mapping;

// "start-end permissions offset device inode path"
static mapping parse_mapping(char *line) {
    mapping parsed;
    parsed.start = strtoull(line, &line, 16);
    parsed.end = strtoull(line + 1, &line, 16);
    parsed.is_shared_and_read_only = strncmp(line, " r--s ", 6) == 0;
    parsed.offset = strtoull(line + 6, &line, 16);
    parsed.inode = strtoull(line + 1 + strcspn(line + 1, " "), &line, 10);
    line[strcspn(line, "\n")] = '\0';
    parsed.path = line + strspn(line, " ");
    return parsed;
}

static int open_regular_file(const char *path, struct stat *seen) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && (fstat(fd, seen) != 0 || !S_ISREG(seen->st_mode))) {
        close(fd);
        return -1;
    }
    return fd;
}

// Asked anew each time, because the program may have mapped something else at the same address.
static int open_mapped_file(uintptr_t address, size_t size, char path[PATH_MAX], uint64_t *offset, struct stat *seen) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        return -1;
    }
    char line[PATH_MAX + 128];
    mapping found = {0};
    while (found.end <= address && fgets(line, sizeof line, maps) && strchr(line, '\n')) {
        found = parse_mapping(line);
    }
    fclose(maps);
    if (!found.is_shared_and_read_only || address < found.start ||
        !tw_range_fits(address - found.start, size, found.end - found.start)) {
        return -1;
    }
    *offset = found.offset + (address - found.start);
    tw_format(path, PATH_MAX, "%s", found.path);
    const int fd = open_regular_file(path, seen);
    if (fd >= 0 && seen->st_ino != found.inode) {
        close(fd);
        return -1;
    }
    return fd;
}

static bool same_contents(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           tw_nanoseconds(a->st_mtim) == tw_nanoseconds(b->st_mtim);
}

static tw_model_file *find_or_add(const char *path, const struct stat *seen) {
    for (tw_item *item = files.first; item; item = item->next) {
        tw_model_file *file = (tw_model_file *)item;
        if (same_contents(&file->seen, seen) && tw_nanoseconds(file->seen.st_ctim) == tw_nanoseconds(seen->st_ctim)) {
            return file;
        }
    }
    tw_model_file *file = tw_new(tw_model_file);
    if (file) {
        tw_format(file->path, sizeof file->path, "%s", path);
        file->seen = *seen;
        char folder[PATH_MAX];
        tw_error ignored;
        tw_digest_memo_open(&file->memo, tw_cache_folder(folder, &ignored) ? folder : NULL, seen);
        tw_list_push(&files, &file->item);
    }
    return file;
}

static tw_model_file *adopt(int fd, const char *path, const struct stat *seen) {
    pthread_mutex_lock(&lock);
    tw_model_file *file = find_or_add(path, seen);
    if (file && file->users++ == 0) {
        file->fd = fd;
    } else {
        close(fd);
    }
    pthread_mutex_unlock(&lock);
    return file;
}

tw_model_file *tw_model_file_behind(const void *data, size_t size, uint64_t *offset) {
    char path[PATH_MAX];
    struct stat seen;
    const int fd = open_mapped_file((uintptr_t)data, size, path, offset, &seen);
    return fd < 0 ? NULL : adopt(fd, path, &seen);
}

tw_model_file *tw_model_file_open(const char *path) {
    struct stat seen;
    const int fd = open_regular_file(path, &seen);
    return fd < 0 ? NULL : adopt(fd, path, &seen);
}

void tw_model_file_hold(tw_model_file *file) {
    if (file) {
        pthread_mutex_lock(&lock);
        file->users++;
        pthread_mutex_unlock(&lock);
    }
}

void tw_model_file_release(tw_model_file *file) {
    if (file) {
        pthread_mutex_lock(&lock);
        if (--file->users == 0) {
            close(file->fd);
        }
        pthread_mutex_unlock(&lock);
    }
}

uint64_t tw_model_file_size(const tw_model_file *file) {
    return (uint64_t)file->seen.st_size;
}

bool tw_model_file_read(const tw_file_range *range, uint64_t at, void *data, size_t size, tw_error *error) {
    const tw_model_file *file = range->file;
    for (uint64_t done = 0; done < size;) {
        uint64_t part = size - done;
        const uint64_t offset = range->offset + tw_locate_in_range(range, at + done, &part);
        if (!tw_read_at(file->fd, (uint8_t *)data + done, part, offset)) {
            return tw_fail_errno(error, "cannot read %s", file->path);
        }
        done += part;
    }
    struct stat now;
    return (fstat(file->fd, &now) == 0 && same_contents(&file->seen, &now)) ||
           tw_fail(error, TW_INVALID, "%s changed while it was being loaded", file->path);
}

static tw_chunk_place place_of(const tw_file_range *range, uint64_t at, size_t size) {
    return (tw_chunk_place){range->offset, range->row_size, range->stride, at, size};
}

bool tw_model_file_recall(const tw_file_range *range, uint64_t at, size_t size, tw_digest *digest) {
    const tw_chunk_place place = place_of(range, at, size);
    pthread_mutex_lock(&lock);
    const bool recalled = tw_digest_memo_get(&range->file->memo, &place, digest);
    pthread_mutex_unlock(&lock);
    return recalled;
}

void tw_model_file_remember(const tw_file_range *range, uint64_t at, size_t size, const tw_digest *digest) {
    const tw_chunk_place place = place_of(range, at, size);
    pthread_mutex_lock(&lock);
    tw_digest_memo_put(&range->file->memo, &place, digest);
    pthread_mutex_unlock(&lock);
}
