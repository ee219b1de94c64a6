#include "client/weights/model_file.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/weights/digest_memo.h"
#include "core/checksum.h"
#include "core/clock.h"
#include "core/file.h"
#include "core/list.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/text.h"

struct tw_model_file {
    tw_item item;
    char path[PATH_MAX];
    struct stat seen;
    size_t users;
    int fd; // open while there are users
    tw_digest_memo memo;
    tw_map checksums; // of chunks that were read while the memo had no digest of them, by the hash of their place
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

typedef enum {
    UNCHANGED,
    STATUS_CHANGED, // as by chmod or a rename; or by a writer that has put the old modification time back
    TOUCHED,
    CHANGED,
} change;

static change compare(const struct stat *a, const struct stat *b) {
    return a->st_dev != b->st_dev || a->st_ino != b->st_ino || a->st_size != b->st_size ? CHANGED
           : tw_nanoseconds(a->st_mtim) != tw_nanoseconds(b->st_mtim)                   ? TOUCHED
           : tw_nanoseconds(a->st_ctim) != tw_nanoseconds(b->st_ctim)                   ? STATUS_CHANGED
                                                                                        : UNCHANGED;
}

static tw_model_file *find_or_add(const char *path, const struct stat *seen) {
    for (tw_item *item = files.first; item; item = item->next) {
        tw_model_file *file = (tw_model_file *)item;
        if (compare(&file->seen, seen) == UNCHANGED) {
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

void tw_model_file_forget_all(void) {
    pthread_mutex_lock(&lock);
    for (tw_model_file *file; (file = (tw_model_file *)tw_list_pop(&files));) {
        assert(file->users == 0);
        tw_digest_memo_close(&file->memo);
        tw_map_free(&file->checksums);
        free(file);
    }
    pthread_mutex_unlock(&lock);
}

uint64_t tw_model_file_size(const tw_model_file *file) {
    return (uint64_t)file->seen.st_size;
}

static tw_chunk_place place_of(const tw_file_range *range, uint64_t at, size_t size) {
    return (tw_chunk_place){range->offset, range->row_size, range->stride, at, size};
}

// What is known of the bytes that were first found at a place.
typedef struct {
    bool has_digest;
    bool has_checksum;
    tw_digest digest;
    uint64_t checksum;
} witness;

static witness witness_of(const tw_model_file *file, const tw_chunk_place *place) {
    witness found;
    pthread_mutex_lock(&lock);
    found.has_digest = tw_digest_memo_get(&file->memo, place, &found.digest);
    found.has_checksum = tw_map_get(&file->checksums, tw_hash(0, place, sizeof *place), &found.checksum);
    pthread_mutex_unlock(&lock);
    return found;
}

// If memory runs out, the chunk merely cannot be read once the file has been touched.
static void keep_checksum(tw_model_file *file, const tw_chunk_place *place, const void *data) {
    const uint64_t checksum = tw_checksum(data, place->size);
    pthread_mutex_lock(&lock);
    const bool is_kept = tw_map_put(&file->checksums, tw_hash(0, place, sizeof *place), checksum);
    pthread_mutex_unlock(&lock);
    if (!is_kept) {
        tw_log(TW_LOG_DEBUG, "out of memory for the checksums of %s", file->path);
    }
}

// A chunk that has no witness is trusted for as long as the file has its old modification time.
static bool is_as_first_found(const witness *known, change seen, const void *data, size_t size) {
    if (seen == UNCHANGED || seen == CHANGED) {
        return seen == UNCHANGED;
    }
    return known->has_digest     ? tw_digest_matches(&known->digest, data, size)
           : known->has_checksum ? known->checksum == tw_checksum(data, size)
                                 : seen == STATUS_CHANGED;
}

// `is_witnessed` says whether the chunk already has a digest or a checksum.
static bool read_and_check(const tw_file_range *range, const tw_chunk_place *place, void *data, bool *is_witnessed,
                           tw_error *error) {
    tw_model_file *file = range->file;
    bool is_read = true;
    for (uint64_t done = 0, part; is_read && done < place->size; done += part) {
        part = place->size - done;
        const uint64_t offset = range->offset + tw_locate_in_range(range, place->at + done, &part);
        is_read = tw_read_at(file->fd, (uint8_t *)data + done, part, offset) ||
                  tw_fail_errno(error, "cannot read %s", file->path);
    }
    // A write changes the times before the bytes, so the status is taken after the read.
    struct stat now;
    const change seen = fstat(file->fd, &now) == 0 ? compare(&file->seen, &now) : CHANGED;
    if (!is_read && seen != CHANGED) {
        return false;
    }
    if (seen != UNCHANGED) {
        pthread_mutex_lock(&lock);
        tw_digest_memo_leave_disk(&file->memo);
        pthread_mutex_unlock(&lock);
    }
    const witness known = witness_of(file, place);
    *is_witnessed = known.has_digest || known.has_checksum;
    return is_as_first_found(&known, seen, data, place->size) ||
           tw_fail(error, TW_INVALID, "%s changed while it was being loaded", file->path);
}

bool tw_model_file_read(const tw_file_range *range, uint64_t at, void *data, size_t size, tw_error *error) {
    const tw_chunk_place place = place_of(range, at, size);
    bool is_witnessed;
    if (!read_and_check(range, &place, data, &is_witnessed, error)) {
        return false;
    }
    if (!is_witnessed) {
        keep_checksum(range->file, &place, data);
    }
    return true;
}

bool tw_model_file_digest(const tw_file_range *range, uint64_t at, void *data, size_t size, tw_digest *digest,
                          tw_error *error) {
    const tw_chunk_place place = place_of(range, at, size);
    // A recalled digest stands for bytes that nobody reads again, so none is kept while a write could go unnoticed.
    const bool has_settled = tw_file_has_settled(&range->file->seen);
    bool is_witnessed;
    if (!read_and_check(range, &place, data, &is_witnessed, error) || !tw_digest_compute(digest, data, size, error)) {
        return false;
    }
    if (has_settled) {
        pthread_mutex_lock(&lock);
        tw_digest_memo_put(&range->file->memo, &place, digest);
        pthread_mutex_unlock(&lock);
    } else if (!is_witnessed) {
        keep_checksum(range->file, &place, data);
    }
    return true;
}

bool tw_model_file_recall(const tw_file_range *range, uint64_t at, size_t size, tw_digest *digest) {
    const tw_chunk_place place = place_of(range, at, size);
    pthread_mutex_lock(&lock);
    const bool recalled = tw_digest_memo_get(&range->file->memo, &place, digest);
    pthread_mutex_unlock(&lock);
    return recalled;
}
